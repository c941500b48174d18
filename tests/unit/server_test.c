/* A parameter server on several threads, over sockets on this host. */
#include "support.h"

#include "base/background.h"
#include "checkpoint/records.h"
#include "net/listener_threads.h"
#include "ps/client.h"
#include "ps/server.h"

#define CLIENTS ((size_t)4)
#define WIDTH ((size_t)8)
#define DENSE ((size_t)100)
#define KEYS ((size_t)1920) /* In each slice. */
#define STEPS ((uint64_t)12)

static const secret_key KEY = {{1}};
static job_events unheard = {.lock = PTHREAD_MUTEX_INITIALIZER};

static muster_status never_cancel(void *context, muster_error *error)
{
    return MUSTER_OK;
}

static ps_server *start_server(const char *run, size_t threads)
{
    ps_server_settings settings = {.run = run,
                                   .key = &KEY,
                                   .bind.host = "127.0.0.1",
                                   .threads = threads,
                                   .max_bytes = UINT64_MAX,
                                   .events = &unheard};
    ps_server *server;
    EXPECT_OK(kernel_choose(NULL, &settings.kernel, &last_error));
    EXPECT_OK(ps_server_start(&settings, &server, &last_error));
    return server;
}

static void open_client(ps_client *self, endpoint address)
{
    const ps_client_settings settings = {.key = &KEY, .timeout_ms = 60000, .check = never_cancel};
    EXPECT_OK(ps_client_init(self, &settings, &last_error));
    ps_client_use(self, &(ps_team){.assignment_id = 1,
                                   .width = WIDTH,
                                   .dense_count = DENSE,
                                   .count = 1,
                                   .addresses = {address}});
}

/* One client, and what its thread is to do next. */
typedef struct {
    ps_client client;
    background thread;
    slice_tag tag;
    layer_job job;
    shard_record records[SHARD_COUNT];
} caller;

/* Its gradients depend on what it pulls. Each step has some keys that are new. */
static muster_status compute(void *context, muster_error *error)
{
    caller *self = context;
    uint64_t keys[KEYS];
    float values[KEYS * WIDTH];
    float dense[DENSE];
    gradients made = {.list.keys.at = keys, .sparse.at = values, .dense.at = dense};
    for (size_t i = 0; i < KEYS; i++) {
        const size_t shard = i / (KEYS / SHARD_COUNT);
        const uint64_t variant = i % 2 == 0 ? 0 : self->tag.step * CLIENTS + self->tag.index;
        keys[i] = (uint64_t)shard << (64 - SHARD_BITS) | random_at(variant, i) >> SHARD_BITS;
        made.list.starts[shard + 1] = (uint32_t)i + 1;
    }
    TRY(ps_client_pull(&self->client, self->tag, &made.list, values, dense, error));
    dense[self->tag.index] += 1;
    return ps_client_push(&self->client, self->tag, &made, error);
}

static muster_status write_snapshot(void *context, muster_error *error)
{
    caller *self = context;
    return ps_client_write(&self->client, &self->job, self->records, error);
}

/* Trains, and saves halfway. Unless it is `concurrent`, the server and the clients do one thing at
 * a time. Gives the records of that save, and then of one at the end. */
static void train(const char *run, bool is_concurrent, bool uses_tcp,
                  shard_record out[2][SHARD_COUNT])
{
    ps_server *server = start_server(run, is_concurrent ? 3 : 1);
    endpoint address = ps_server_address(server);
    if (uses_tcp) {
        address.socket[0] = '\0';
    }
    caller *callers = zeroed(CLIENTS + 1, sizeof *callers);
    for (size_t i = 0; i <= CLIENTS; i++) {
        open_client(&callers[i].client, address);
    }
    ps_client *first = &callers[0].client;
    caller *writer = &callers[CLIENTS];
    const store_plan plan = {
        .rules = {.width = WIDTH, .rates.rate = 0.1f, .accumulator = 1, .deviation = 0.1f},
        .dense_count = DENSE,
        .dense_rate = 0.1f};
    EXPECT_OK(ps_client_assign(first, &plan, 0, false, NULL, (float[DENSE]){0}, &last_error));
    for (uint64_t step = 0; step < 2 * STEPS; step++) {
        for (uint32_t i = 0; i < CLIENTS; i++) {
            callers[i].tag = (slice_tag){.step = step, .index = i, .trains = true};
            EXPECT_OK(is_concurrent
                          ? background_start(&callers[i].thread, compute, &callers[i], &last_error)
                          : compute(&callers[i], &last_error));
        }
        for (size_t i = 0; i < CLIENTS; i++) {
            EXPECT_OK(background_finish(&callers[i].thread, &last_error));
        }
        EXPECT_OK(ps_client_apply(first, step, CLIENTS, (aging){0}, &(uint64_t){0}, &last_error));
        if (step == STEPS - 1) {
            EXPECT_OK(ps_client_snapshot(first, STEPS, ".", &(snapshot_sizes){0}, &last_error));
        }
        if (step == STEPS - 1 + is_concurrent) {
            writer->job = (layer_job){.directory = "."};
            EXPECT_OK(is_concurrent
                          ? background_start(&writer->thread, write_snapshot, writer, &last_error)
                          : write_snapshot(writer, &last_error));
        }
    }
    EXPECT_OK(background_finish(&writer->thread, &last_error));
    memcpy(out[0], writer->records, sizeof writer->records);
    path_remove(records_base_file(run, 0).text);
    EXPECT_OK(ps_client_snapshot(first, 2 * STEPS, ".", &(snapshot_sizes){0}, &last_error));
    EXPECT_OK(ps_client_write(first, &writer->job, out[1], &last_error));
    path_remove(records_base_file(run, 0).text);
    ps_server_stop(server);
    for (size_t i = 0; i <= CLIENTS; i++) {
        ps_client_close(&callers[i].client);
    }
    free(callers);
}

static void requests_and_a_save_side_by_side_give_the_bytes_of_one_at_a_time(void **state)
{
    shard_record want[2][SHARD_COUNT];
    train(*state, false, false, want);
    assert_true(want[0][0].entries > 0 && want[1][0].entries > want[0][0].entries);
    for (int uses_tcp = 0; uses_tcp < 2; uses_tcp++) {
        shard_record got[2][SHARD_COUNT];
        train(*state, true, uses_tcp, got);
        assert_memory_equal(got, want, sizeof want);
    }
}

/* Calls on one of a program's two tables, about `count` rows of shard 0. */
static muster_status call_table(ps_client *client, Wire__TableCall__Verb verb, size_t which,
                                size_t count, float *rows, muster_error *error)
{
    const table_spec spec = {
        .name = {(char)('a' + which)}, .width = 1, .optimizer = MUSTER_SGD, .rate = 1};
    uint64_t keys[KEYS];
    size_t starts[SHARD_COUNT + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        keys[i] = random_at(2, i) >> SHARD_BITS;
    }
    for (size_t shard = 1; shard <= SHARD_COUNT; shard++) {
        starts[shard] = count;
    }
    Wire__TableCall call = WIRE__TABLE_CALL__INIT;
    call.verb = verb;
    call.name = (char *)spec.name;
    const ps_items none = {0};
    const ps_items values = {.items = rows, .item_size = sizeof *rows, .starts = starts};
    const ps_items sent[] = {
        verb == WIRE__TABLE_CALL__VERB__DEFINE
            ? (ps_items){.items = &spec, .item_size = sizeof spec}
            : (ps_items){.items = keys, .item_size = sizeof *keys, .starts = starts},
        verb == WIRE__TABLE_CALL__VERB__PUSH ? values : none};
    return ps_client_call(client, &call, 0, sent,
                          verb == WIRE__TABLE_CALL__VERB__PULL ? values : none, error);
}

/* Each step adds 1 to more rows of both tables. The first caller also saves them now and then. */
static muster_status count_up(void *context, muster_error *error)
{
    caller *self = context;
    for (size_t turn = 0; turn < 2 * STEPS; turn++) {
        const size_t count = (turn / 2 + 1) * (KEYS / STEPS);
        const size_t which = (turn + self->tag.index) % 2;
        float rows[KEYS];
        TRY(call_table(&self->client, WIRE__TABLE_CALL__VERB__DEFINE, which, 0, NULL, error));
        TRY(call_table(&self->client, WIRE__TABLE_CALL__VERB__PULL, which, count, rows, error));
        for (size_t i = 0; i < count; i++) {
            rows[i] = -1;
        }
        TRY(call_table(&self->client, WIRE__TABLE_CALL__VERB__PUSH, which, count, rows, error));
        if (self->tag.index == 0 && turn % 5 == 4) {
            self->job = (layer_job){.directory = ".", .step = turn, .layer = 1};
            TRY(ps_client_snapshot(&self->client, 0, ".", &(snapshot_sizes){0}, error));
            TRY(write_snapshot(self, error));
        }
    }
    return MUSTER_OK;
}

static void pushes_to_a_programs_tables_from_several_threads_all_count(void **state)
{
    ps_server *server = start_server(*state, CLIENTS);
    caller *callers = zeroed(CLIENTS, sizeof *callers);
    for (uint32_t i = 0; i < CLIENTS; i++) {
        open_client(&callers[i].client, ps_server_address(server));
        callers[i].tag.index = i;
    }
    ps_client *first = &callers[0].client;
    EXPECT_OK(ps_client_assign_tables(first, 0, &last_error));
    for (size_t i = 0; i < CLIENTS; i++) {
        EXPECT_OK(background_start(&callers[i].thread, count_up, &callers[i], &last_error));
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        EXPECT_OK(background_finish(&callers[i].thread, &last_error));
    }
    for (size_t which = 0; which < 2; which++) {
        float rows[KEYS] = {0};
        EXPECT_OK(call_table(first, WIRE__TABLE_CALL__VERB__PULL, which, KEYS, rows, &last_error));
        for (size_t i = 0; i < KEYS; i++) {
            const size_t pushes = CLIENTS * (STEPS - i / (KEYS / STEPS));
            EXPECT(rows[i] == (float)pushes, "row %zu is %g", i, rows[i]);
        }
    }
    ps_server_stop(server);
    for (size_t i = 0; i < CLIENTS; i++) {
        ps_client_close(&callers[i].client);
    }
    free(callers);
}

/* Answers with the number of the thread, where a server would count its ids. */
static void tell_thread(void *context, listener_client *from, const ProtobufCMessage *message,
                        span payload)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.ids = listener_threads_number(from);
    channel_send(from->channel, &reply.base, NULL, 0);
}

static void clients_are_dealt_evenly_to_the_threads(void **state)
{
    const listener_rules rules = {.key = KEY,
                                  .incoming = &wire__request__descriptor,
                                  .events = &unheard,
                                  .on_message = tell_thread};
    listener_threads *listening;
    EXPECT_OK(listener_threads_start(&(endpoint){0}, &rules, 3, &listening, &last_error));
    ps_client *clients = zeroed(6, sizeof *clients);
    for (size_t i = 0; i < 6; i++) {
        open_client(&clients[i], listener_threads_address(listening));
        uint64_t thread = UINT64_MAX;
        /* Thread 0 answers until the connection has moved. */
        for (int calls = 0; thread != i % 3; calls++) {
            EXPECT(calls < 1000, "client %zu stays on thread %zu", i, (size_t)thread);
            EXPECT_OK(ps_client_apply(&clients[i], 0, 0, (aging){0}, &thread, &last_error));
        }
    }
    for (size_t i = 0; i < 6; i++) {
        ps_client_close(&clients[i]);
    }
    listener_threads_stop(listening);
    free(clients);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(requests_and_a_save_side_by_side_give_the_bytes_of_one_at_a_time),
        TEST_IN_DIRECTORY(pushes_to_a_programs_tables_from_several_threads_all_count),
        cmocka_unit_test(clients_are_dealt_evenly_to_the_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
