/* Whole runs with a thread for each rank, so that the sanitizers see every part of the runtime. */
#include "support.h"

#include "base/machine.h"
#include "base/pool.h"
#include "coordinator/server_team.h"
#include "party/tensors.h"
#include "runtime/run.h"
#include "runtime/supervisor.h"

#define RANKS 3
#define JOBS 500

#define REQUIRE(condition)                                                                         \
    TRY((condition) ? MUSTER_OK : FAIL(error, MUSTER_FAILED, "not %s", #condition))

/* libuv closes descriptors by a raw system call, which ThreadSanitizer does not see. So when
 * another thread is given the same number, it reports a race on the descriptor. */
#ifdef __SANITIZE_THREAD__
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "race_top:^open\nrace_top:^close\nrace_top:^fopen\nrace_top:^pipe\nrace_top:^socket\n"
           "race_top:^accept\nrace_top:^eventfd\nrace_top:^epoll_create\n";
}
#endif

typedef muster_status (*rank_body)(muster_run *run, muster_error *error);

typedef struct {
    run_settings settings;
    rank_body body;
    pthread_t thread;
    muster_status status;
    muster_error error;
    bool has_metrics;
} rank_thread;

static void be_rank(void *context)
{
    rank_thread *self = context;
    muster_run *run;
    self->status = run_join(&self->settings, &run, &self->error);
    if (self->status == MUSTER_OK) {
        const muster_status own = self->body(run, &self->error);
        self->status =
            muster_run_finish(run, own == MUSTER_OK ? NULL : self->error.text, &self->error);
        const char *merged = muster_run_metrics(run);
        self->has_metrics = merged != NULL && strstr(merged, "\"value\":6") != NULL;
        muster_run_free(run);
    }
}

/* Returns how many ranks saw the counter of share_tables(). */
static int expect_run(const char *directory, rank_body body, muster_status status,
                      const char *words)
{
    rank_thread *ranks = zeroed(RANKS, sizeof *ranks);
    for (int i = 0; i < RANKS; i++) {
        ranks[i].body = body;
        ranks[i].settings = (run_settings){.name = rank_name((size_t)i),
                                           .rank = i,
                                           .size = RANKS,
                                           .directory = directory,
                                           .timeout_ms = 60000,
                                           .start_timeout_ms = 60000,
                                           .keep_checkpoints = 2,
                                           .bind = "127.0.0.1",
                                           .metrics_every_ms = 10};
        EXPECT_OK(thread_start(&ranks[i].thread, be_rank, &ranks[i], &last_error));
    }
    int with_metrics = 0;
    for (int i = 0; i < RANKS; i++) {
        pthread_join(ranks[i].thread, NULL);
    }
    for (int i = 0; i < RANKS; i++) {
        EXPECT(ranks[i].status == status && strstr(ranks[i].error.text, words) != NULL,
               "rank %d ended with %d: %s", i, ranks[i].status, ranks[i].error.text);
        with_metrics += ranks[i].has_metrics;
    }
    free(ranks);
    return with_metrics;
}

static muster_status share_tables(muster_run *run, muster_error *error)
{
    const muster_table_options wanted = {.size = sizeof wanted,
                                         .dim = 2,
                                         .optimizer = MUSTER_SGD,
                                         .learning_rate = 1,
                                         .is_exact = true};
    const int rank = muster_run_rank(run);
    const uint64_t ids[] = {UINT64_MAX, (uint64_t)rank};
    float rows[] = {-1, -2, -3, -4};
    muster_table *shared;
    uint64_t step;
    muster_bytes got;
    TRY(muster_table_open(run, "shared", &wanted, &shared, error));
    TRY(muster_checkpoint_load(run, &step, &got, error));
    const bool is_own = step == 0 ? got.size == 0 : *(int *)got.data == rank;
    muster_bytes_free(&got);
    REQUIRE(is_own);
    TRY(muster_table_push(shared, ids, 2, rows, error));
    TRY(muster_checkpoint_save(run, ++step, &rank, sizeof rank, error));
    TRY(muster_table_pull(shared, ids, 2, rows, error));
    REQUIRE(rows[1] == (float)(2 * RANKS * step) && rows[2] == (float)(3 * step));
    TRY(muster_table_ids(shared, &got, error));
    const bool is_listed = got.size == 4 * sizeof *ids && ((uint64_t *)got.data)[3] == UINT64_MAX;
    muster_bytes_free(&got);
    REQUIRE(is_listed);
    muster_metric_add(run, "ranks", NULL, (uint64_t)rank + 1);
    return muster_run_barrier(run, "end", 0, error);
}

static void tables_and_states_go_on_from_a_checkpoint(void **state)
{
    assert_int_equal(expect_run(*state, share_tables, MUSTER_OK, ""), RANKS);
    assert_int_equal(expect_run(*state, share_tables, MUSTER_OK, ""), RANKS);
}

static muster_status work(muster_run *run, muster_error *error)
{
    muster_bytes plan;
    TRY(muster_run_setting(run, "plan", &plan, error));
    const bool is_plan = strcmp(plan.data, "add") == 0;
    muster_bytes_free(&plan);
    REQUIRE(is_plan);
    for (const muster_farm_batch *batch;;) {
        TRY(muster_farm_take(run, 0, &batch, error));
        if (batch == NULL) {
            return MUSTER_OK;
        }
        for (size_t i = 0; i < batch->count; i++) {
            const uint64_t sum = *(uint64_t *)batch->model + *(uint64_t *)batch->jobs[i].data;
            TRY(muster_farm_answer(run, batch->jobs[i].id, &sum, sizeof sum, error));
        }
    }
}

static muster_status farm_out(muster_run *run, muster_error *error)
{
    if (muster_run_rank(run) > 0) {
        return work(run, error);
    }
    TRY(muster_run_publish(run, "plan", "add", 3, error));
    for (uint64_t i = 1; i <= JOBS; i++) {
        TRY(i % 100 == 1 ? muster_farm_publish(run, &(uint64_t){i / 100 * 1000}, 8, NULL, error)
                         : MUSTER_OK);
        TRY(muster_farm_submit(run, &i, sizeof i, NULL, NULL, error));
    }
    for (uint64_t i = JOBS; i > 0; i--) {
        muster_farm_result result;
        TRY(muster_farm_collect(run, i, 0, &result, error));
        const uint64_t sum = *(uint64_t *)result.bytes.data;
        muster_bytes_free(&result.bytes);
        REQUIRE(sum == (i - 1) / 100 * 1000 + i);
    }
    TRY(muster_checkpoint_save(run, 1, NULL, 0, error));
    return muster_farm_submit(run, &(uint64_t){0}, 8, NULL, NULL, error); /* Nobody collects it. */
}

static void a_farm_gives_each_result(void **state)
{
    expect_run(*state, farm_out, MUSTER_OK, "");
}

static muster_status fail_at_rank_one(muster_run *run, muster_error *error)
{
    TRY(muster_run_barrier(run, "start", 0, error));
    return muster_run_rank(run) == 1 ? FAIL(error, MUSTER_IO, "no disk")
                                     : muster_run_barrier(run, "never", 0, error);
}

static void a_failure_is_every_ranks(void **state)
{
    expect_run(*state, fail_at_rank_one, MUSTER_FAILED, "rank-1 failed: no disk");
}

static atomic_int arrivals;

static muster_status meet_often(muster_run *run, muster_error *error)
{
    dice draws = {.seed = (uint64_t)muster_run_rank(run)};
    for (int round = 1; round <= 1000; round++) {
        if (roll_below(&draws, 200) ==
            0) { /* About when the others stop waiting in shared memory. */
            clock_sleep_ms(15 + roll_below(&draws, 10));
        }
        arrivals++;
        TRY(muster_run_barrier(run, "round", 0, error));
        const int seen = arrivals;
        REQUIRE(seen >= round * RANKS && seen < (round + 1) * RANKS);
    }
    REQUIRE(shm_barrier_count(&run->barrier) == 1000);
    return MUSTER_OK;
}

static void barriers_hold_whether_ranks_are_prompt_or_late(void **state)
{
    expect_run(*state, meet_often, MUSTER_OK, "");
}

static void stop(void *run)
{
    muster_run_stop(run);
}

static muster_status stop_from_a_thread(muster_run *run, muster_error *error)
{
    pthread_t stopper;
    TRY(muster_run_barrier(run, "start", 0, error));
    if (muster_run_rank(run) != 2) {
        return muster_run_barrier(run, "never", 0, error);
    }
    TRY(thread_start(&stopper, stop, run, error));
    const muster_status status = muster_run_barrier(run, "another", 0, error);
    pthread_join(stopper, NULL);
    return status;
}

static void a_stop_is_every_ranks(void **state)
{
    expect_run(*state, stop_from_a_thread, MUSTER_STOPPED, "stopped");
}

static void options_of_other_releases_are_understood_or_refused(void **state)
{
    const path out = path_format("out=%s", (char *)*state);
    struct {
        muster_run_options known;
        uint64_t later;
    } wanted = {{.flags = (const char *[]){out.text, NULL}}, 1};
    muster_run *run;
    EXPECT_FAILURE(muster_run_join(&wanted.known, &run, &last_error), MUSTER_INVALID, "sizeof");
    wanted.known.size = sizeof wanted;
    EXPECT_FAILURE(muster_run_join(&wanted.known, &run, &last_error), MUSTER_INVALID, "upgrade");
    assert_null(run);
    wanted.known.size = offsetof(muster_run_options, listener);
    EXPECT_OK(muster_run_join(&wanted.known, &run, NULL));
    EXPECT_FAILURE(muster_farm_submit(run, "", MUSTER_MAX_BYTES + 1, NULL, NULL, &last_error),
                   MUSTER_INVALID, "over the limit");
    muster_metric_event(run, "odd", NULL, "[not an object");
    EXPECT_OK(muster_run_finish(run, NULL, NULL));
    muster_metric_step(run, 5);
    EXPECT_FAILURE(muster_farm_submit(run, "", 0, NULL, NULL, &last_error), MUSTER_INVALID,
                   "finished");
    muster_run_free(run);
}

static void a_tensor_is_taken_only_if_its_shape_fits_its_bytes(void **state)
{
    const muster_tensor sent = {MUSTER_INT16, 2, {2, 3}, {(int16_t[6]){[5] = 7}, 12}};
    dice draws = {.seed = 1};
    size_t refused = 0;
    for (int attempt = 0; attempt < 3000; attempt++) {
        byte_array message = {0};
        tensor_queue queue = {.bytes = 0};
        muster_tensor got;
        EXPECT_OK(tensor_pack("x", 4, &sent, &message, &last_error));
        ((uint8_t *)message.at)[roll_below(&draws, message.count)] ^=
            (uint8_t)(attempt > 0 ? roll(&draws) : 0);
        refused += tensor_queue_add(&queue, &message, &last_error) != MUSTER_OK;
        if (tensor_queue_take(&queue, "x", 4, &got)) {
            assert_true(got.axes <= MUSTER_MAX_AXES && got.bytes.size == 12);
            muster_bytes_free(&got.bytes);
        } else {
            assert_true(attempt > 0);
        }
        tensor_queue_free(&queue);
        free(message.at);
    }
    assert_true(refused > 100);
}

/* A quorum that is content with no server stands for servers that were lost just after they came.
 */
static void a_team_whose_servers_are_lost_uses_its_own_only_if_it_may(void **state)
{
    static job_events events = {.lock = PTHREAD_MUTEX_INITIALIZER};
    static coordinator host;
    static server_team team;
    const _Atomic uint64_t step = 0;
    const control_server_quorum wanted = {.servers = 1};
    const control_server_settings control = {.events = &events, .timeout_ms = 10000};
    server_team_settings settings = {.events = &events,
                                     .most_servers = 1,
                                     .timeout_ms = control.timeout_ms,
                                     .own_server.threads = 1};
    chief_service *service;
    uint64_t generation;
    EXPECT_OK(kernel_choose(NULL, &settings.own_server.kernel, &last_error));
    EXPECT_OK(chief_service_create(&(chief_service_settings){.size = 1, .events = &events},
                                   &service, &last_error));
    EXPECT_OK(claim_probe(*state, control.timeout_ms, &events, &generation, &last_error));
    EXPECT_OK(coordinator_take_directory(&host, *state, generation, &control,
                                         (control_handlers){.jobs = chief_service_handler(service)},
                                         &step, &last_error));

    EXPECT_OK(server_team_open(&team, &host, &settings, &last_error));
    EXPECT_FAILURE(server_team_form(&team, &wanted, &last_error), MUSTER_LOST, "lost every server");
    server_team_close(&team);

    settings.own_server.replaces_lost = true;
    EXPECT_OK(server_team_open(&team, &host, &settings, &last_error));
    EXPECT_OK(server_team_form(&team, &wanted, &last_error));
    EXPECT_OK(ps_client_assign_tables(&team.client, 0, &last_error));
    server_team_close(&team);

    coordinator_end(&host, NULL, MUSTER_OK, "", false);
    claim_release(&host.owner);
    chief_service_free(service);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(tables_and_states_go_on_from_a_checkpoint),
        TEST_IN_DIRECTORY(a_farm_gives_each_result),
        TEST_IN_DIRECTORY(barriers_hold_whether_ranks_are_prompt_or_late),
        TEST_IN_DIRECTORY(a_failure_is_every_ranks),
        TEST_IN_DIRECTORY(a_stop_is_every_ranks),
        TEST_IN_DIRECTORY(a_team_whose_servers_are_lost_uses_its_own_only_if_it_may),
        TEST_IN_DIRECTORY(options_of_other_releases_are_understood_or_refused),
        cmocka_unit_test(a_tensor_is_taken_only_if_its_shape_fits_its_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
