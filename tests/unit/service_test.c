/* A parameter server's answers, with no sockets. */
#include "support.h"

#include "ps/service.h"

#include <sched.h>

#define ASSIGNMENT 5
#define WIDTH 2
#define HELD_SHARDS 2
#define DENSE 32 /* All of it falls in the shards that are held. */
#define SECOND_SHARD ((uint64_t)1 << (64 - SHARD_BITS))

typedef struct {
    uint64_t keys[2];
    float sparse[2 * WIDTH];
    float dense[DENSE];
} push_payload;

typedef struct {
    float values[2 * WIDTH + DENSE];
} weights;

static const uint64_t KEYS[] = {11, SECOND_SHARD + 3};

static void test_each_step_arrives_first_once_in_any_order(void **state)
{
    enum {
        START = 1000,
        STEPS = 3 * ARRIVALS_WINDOW
    };
    for (uint64_t seed = 1; seed <= 20; seed++) {
        dice luck = {.seed = seed};
        arrivals seen = {.complete = START};
        bool *has_come = zeroed(STEPS + 2 * ARRIVALS_WINDOW, sizeof *has_come);
        for (uint64_t gap = START; gap < STEPS;) {
            const size_t reach = roll_below(&luck, 2) == 0 ? 12 : ARRIVALS_WINDOW + 100;
            const uint64_t step = gap - 8 + roll_below(&luck, reach);
            const arrival_kind known =
                step < START || has_come[step] ? ARRIVAL_REPEAT : ARRIVAL_FIRST;
            const arrival_kind want = step >= gap + ARRIVALS_WINDOW ? ARRIVAL_TOO_EARLY : known;
            assert_int_equal(arrivals_classify(&seen, step), want);
            if (want == ARRIVAL_FIRST) {
                arrivals_record(&seen, step);
                has_come[step] = true;
            }
            while (has_come[gap]) {
                gap++;
            }
            assert_int_equal(seen.complete, gap);
        }
        free(has_come);
    }
}

static service *new_service(const char *run)
{
    service *self = zeroed(1, sizeof *self);
    service_settings settings = {.run = run, .max_bytes = (uint64_t)1 << 30};
    EXPECT_OK(kernel_choose("portable", &settings.kernel, &last_error));
    EXPECT_OK(pool_create(1, &settings.threads, &last_error));
    service_init(self, &settings);
    return self;
}

static void free_service(service *self)
{
    service_close(self);
    pool_free(self->settings.threads);
    free(self);
}

#define REQUEST(CASE, member, value, at_assignment, at_step)                                       \
    (&(Wire__Request){.assignment_id = (at_assignment),                                            \
                      .step = (at_step),                                                           \
                      .body_case = WIRE__REQUEST__BODY_##CASE,                                     \
                      .member = (value)})

static muster_status ask(service *self, const Wire__Request *request, const void *payload,
                         size_t size)
{
    SCOPED(service_reply_free) service_reply reply = {0};
    return service_answer(self, request, (span){payload, size}, &reply, &last_error);
}

static Wire__Open opening(bool applies_on_arrival)
{
    return (Wire__Open){.end_shard = HELD_SHARDS,
                        .applies_on_arrival = applies_on_arrival,
                        .dense_count = DENSE,
                        .dense_rate = 0.1F,
                        .width = WIDTH,
                        .rate = 0.1F,
                        .accumulator = 1,
                        .deviation = 0.1F};
}

static muster_status open_with(service *self, uint64_t assignment_id, uint64_t step,
                               Wire__Open asked)
{
    static const float first[DENSE];
    return ask(self, REQUEST(OPEN, open, &asked, assignment_id, step), first, sizeof first);
}

static service *opened(const char *run, bool applies_on_arrival)
{
    service *self = new_service(run);
    EXPECT_OK(open_with(self, ASSIGNMENT, 0, opening(applies_on_arrival)));
    return self;
}

static muster_status pull(service *self, uint64_t assignment_id, uint64_t step, weights *out)
{
    Wire__Pull asked = {.trains = true, .wants_dense = true};
    SCOPED(service_reply_free) service_reply reply = {0};
    TRY(service_answer(self, REQUEST(PULL, pull, &asked, assignment_id, step),
                       (span){(const char *)KEYS, sizeof KEYS}, &reply, &last_error));
    assert_int_equal(reply.payload.count, sizeof *out);
    memcpy(out, reply.payload.at, sizeof *out);
    return MUSTER_OK;
}

static muster_status push(service *self, uint64_t assignment_id, uint64_t step, uint32_t index,
                          float gradient)
{
    const push_payload sent = {
        {KEYS[0], KEYS[1]}, {gradient, gradient, gradient, gradient}, {gradient}};
    Wire__Push asked = {.slice = index, .keys = 2};
    return ask(self, REQUEST(PUSH, push, &asked, assignment_id, step), &sent, sizeof sent);
}

static muster_status apply(service *self, uint64_t assignment_id, uint64_t step, uint32_t slices)
{
    return ask(self, REQUEST(APPLY, apply, &(Wire__Apply){.slices = slices}, assignment_id, step),
               "", 0);
}

static muster_status snapshot(service *self, uint64_t assignment_id, uint64_t step, char *directory)
{
    Wire__Snapshot asked = {.spill_directory = directory};
    return ask(self, REQUEST(SNAPSHOT, snapshot, &asked, assignment_id, step), "", 0);
}

static muster_status write_snapshot(service *self, uint64_t assignment_id, char *directory)
{
    Wire__Write asked = {.directory = directory};
    SCOPED(service_reply_free) service_reply reply = {0};
    do {
        TRY(service_answer(self, REQUEST(WRITE, write, &asked, assignment_id, 0), span_of(""),
                           &reply, &last_error));
    } while (reply.is_writing && sched_yield() == 0);
    return MUSTER_OK;
}

static void expect_refusals(service *self, uint64_t assignment_id, uint64_t step, const char *words)
{
    weights ignored;
    EXPECT_FAILURE(pull(self, assignment_id, step, &ignored), MUSTER_LOST, words);
    EXPECT_FAILURE(push(self, assignment_id, step, 0, 9), MUSTER_LOST, words);
    EXPECT_FAILURE(apply(self, assignment_id, step, 1), MUSTER_LOST, words);
    EXPECT_FAILURE(snapshot(self, assignment_id, step, "."), MUSTER_LOST, words);
}

static bool agree(service *one, service *other, uint64_t step)
{
    weights first;
    weights second;
    EXPECT_OK(pull(one, ASSIGNMENT, step, &first));
    EXPECT_OK(pull(other, ASSIGNMENT, step, &second));
    return same_bytes(&first, &second, sizeof first);
}

static void test_a_server_that_holds_nothing_serves_nothing(void **state)
{
    service *self = new_service(*state);
    expect_refusals(self, 0, 0, "does not hold");
    expect_refusals(self, ASSIGNMENT, 0, "does not hold");

    EXPECT_OK(open_with(self, ASSIGNMENT, 0, opening(false)));
    Wire__Open restoring = opening(false);
    restoring.has_checkpoint = true;
    assert_int_not_equal(open_with(self, ASSIGNMENT + 1, 40, restoring), MUSTER_OK);
    expect_refusals(self, ASSIGNMENT, 0, "does not hold");
    expect_refusals(self, ASSIGNMENT + 1, 0, "does not hold");
    expect_refusals(self, ASSIGNMENT + 1, 40, "does not hold");

    EXPECT_FAILURE(open_with(self, ASSIGNMENT + 2, 40, opening(false)), MUSTER_IO, "malformed");
    expect_refusals(self, ASSIGNMENT + 2, 0, "does not hold");
    free_service(self);
}

static void test_another_assignment_or_step_is_refused_and_changes_nothing(void **state)
{
    service *calm = opened(*state, false);
    service *pestered = opened(*state, false);
    for (uint64_t step = 0; step < 3; step++) {
        expect_refusals(pestered, ASSIGNMENT - 1, step, "that assignment");
        expect_refusals(pestered, ASSIGNMENT + 1, step, "that assignment");
        expect_refusals(pestered, ASSIGNMENT, step - 1, "about step");
        expect_refusals(pestered, ASSIGNMENT, step + 1, "about step");
        EXPECT_FAILURE(open_with(pestered, ASSIGNMENT - step, 0, opening(false)), MUSTER_LOST,
                       "later");
        EXPECT_OK(push(calm, ASSIGNMENT, step, 0, 1));
        EXPECT_OK(push(pestered, ASSIGNMENT, step, 0, 1));
        EXPECT_OK(apply(calm, ASSIGNMENT, step, 1));
        EXPECT_OK(apply(pestered, ASSIGNMENT, step, 1));
    }
    assert_true(agree(calm, pestered, 3));
    free_service(calm);
    free_service(pestered);
}

static void test_a_repeated_slice_is_dropped(void **state)
{
    service *once = opened(*state, false);
    service *twice = opened(*state, false);
    EXPECT_OK(push(once, ASSIGNMENT, 0, 0, 1));
    EXPECT_OK(push(once, ASSIGNMENT, 0, 1, 2));
    EXPECT_OK(push(twice, ASSIGNMENT, 0, 1, 2));
    EXPECT_OK(push(twice, ASSIGNMENT, 0, 1, 9));
    EXPECT_OK(push(twice, ASSIGNMENT, 0, 0, 1));
    EXPECT_OK(apply(once, ASSIGNMENT, 0, 2));
    EXPECT_OK(apply(twice, ASSIGNMENT, 0, 2));
    assert_int_equal(table_count(store_table(&twice->store)), 2);
    assert_true(agree(once, twice, 1));
    free_service(once);
    free_service(twice);
}

/* Confirms one of a step's two slices, as a server would take it. Returns whether that ended it. */
static bool confirm(service *self, uint64_t step, uint32_t index)
{
    const slice_outcome outcome = {.result.loss = 1 + index, .rows = 10};
    Wire__Confirm asked = {.slice = index, .slices = 2};
    SCOPED(service_reply_free) service_reply reply = {0};
    EXPECT_OK(service_answer(self, REQUEST(CONFIRM, confirm, &asked, ASSIGNMENT, step),
                             (span){(const char *)&outcome, sizeof outcome}, &reply, &last_error));
    if (reply.completes_step) {
        service_end_step(self);
    }
    return reply.completes_step;
}

static bool is_put_off(service *self, uint64_t step, uint32_t index)
{
    Wire__Pull asked = {.trains = true, .waits = true, .slice = index};
    SCOPED(service_reply_free) service_reply reply = {0};
    const muster_status status =
        service_answer(self, REQUEST(PULL, pull, &asked, ASSIGNMENT, step),
                       (span){(const char *)KEYS, sizeof KEYS}, &reply, &last_error);
    assert_int_equal(status == MUSTER_OK, step == self->store.step);
    return reply.is_early;
}

static void pull_and_push_both(service *self, uint64_t step)
{
    for (uint32_t i = 0; i < 2; i++) {
        assert_false(is_put_off(self, step, i));
        EXPECT_OK(push(self, ASSIGNMENT, step, i, (float)(1 + i)));
    }
}

static void test_a_step_is_applied_once_every_slice_is_confirmed(void **state)
{
    service *told = opened(*state, false);
    service *confirmed = opened(*state, false);
    for (uint64_t step = 0; step < 3; step++) {
        EXPECT_OK(push(told, ASSIGNMENT, step, 0, 1));
        EXPECT_OK(push(told, ASSIGNMENT, step, 1, 2));
        EXPECT_OK(apply(told, ASSIGNMENT, step, 2));

        pull_and_push_both(confirmed, step);
        assert_false(confirm(confirmed, step, 1));
        assert_false(confirm(confirmed, step, 1));
        assert_true(is_put_off(confirmed, step + 1, 0));
        assert_true(confirm(confirmed, step, 0));
        assert_false(is_put_off(confirmed, step, 0)); /* It is refused for good. */
        assert_true(confirmed->store.trusts_pulls);
        assert_true(agree(told, confirmed, step + 1));
        const slice_outcome *sum = &confirmed->log.records[step].slices;
        assert_true(sum->rows == 20 && sum->result.loss == 3);
    }
    free_service(told);
    free_service(confirmed);
}

static void test_a_halted_server_takes_a_step_only_to_catch_up(void **state)
{
    service *ahead = opened(*state, false);
    service *behind = opened(*state, false);
    pull_and_push_both(ahead, 0);
    pull_and_push_both(behind, 0);
    assert_true(!confirm(ahead, 0, 0) && confirm(ahead, 0, 1) && !confirm(behind, 0, 0));
    Wire__Progress halting = {.halts = true};
    EXPECT_OK(ask(behind, REQUEST(PROGRESS, progress, &halting, ASSIGNMENT, 0), "", 0));
    assert_false(confirm(behind, 0, 1));
    Wire__Apply catching_up = {.catches_up = true};
    for (int repeat = 0; repeat < 2; repeat++) {
        EXPECT_OK(ask(behind, REQUEST(APPLY, apply, &catching_up, ASSIGNMENT, 0), "", 0));
        assert_true(agree(ahead, behind, 1));
    }
    free_service(ahead);
    free_service(behind);
}

static void test_every_later_request_hears_why_a_step_was_not_applied(void **state)
{
    service *self = opened(*state, false);
    EXPECT_OK(push(self, ASSIGNMENT, 0, 0, 1));
    assert_true(!confirm(self, 0, 0) && confirm(self, 0, 1));
    Wire__Progress asked = {0};
    EXPECT_FAILURE(ask(self, REQUEST(PROGRESS, progress, &asked, ASSIGNMENT, 0), "", 0),
                   MUSTER_INVALID, "lacks slice 1");
    EXPECT_OK(open_with(self, ASSIGNMENT + 1, 0, opening(false)));
    EXPECT_OK(ask(self, REQUEST(PROGRESS, progress, &asked, ASSIGNMENT + 1, 0), "", 0));
    free_service(self);
}

static void test_a_repeated_batch_is_dropped_in_async_mode(void **state)
{
    service *once = opened(*state, true);
    service *twice = opened(*state, true);
    const uint64_t order[] = {1, 2, 0};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        EXPECT_OK(push(once, ASSIGNMENT, order[i], 0, 1));
        assert_false(agree(once, twice, 0));
        for (size_t earlier = 0; earlier <= i; earlier++) {
            EXPECT_OK(push(twice, ASSIGNMENT, order[i], 0, 1));
            EXPECT_OK(push(twice, ASSIGNMENT, order[earlier], 0, 9));
        }
        assert_true(agree(once, twice, 0));
        /* With a step missing, there is no point at which it could be saved. */
        assert_int_equal(apply(twice, ASSIGNMENT, i + 1, 0),
                         order[i] == 0 ? MUSTER_OK : MUSTER_LOST);
    }
    expect_refusals(twice, ASSIGNMENT - 1, 3, "that assignment");
    EXPECT_FAILURE(push(twice, ASSIGNMENT, 3 + ARRIVALS_WINDOW, 0, 1), MUSTER_IO, "malformed");
    free_service(once);
    free_service(twice);
}

static void test_malformed_pushes_are_refused_and_take_no_slices_place(void **state)
{
    const struct {
        const char *claim;
        uint64_t keys[2];
        uint32_t count;
        size_t size;
    } rows[] = {
        {"short", {1, 2}, 2, sizeof(push_payload) - 4},
        {"empty", {1, 2}, 2, 0},
        {"long", {1, 2}, 1, sizeof(push_payload)},
        {"a huge count", {1, 2}, UINT32_MAX, sizeof(push_payload)},
        {"shards out of order", {SECOND_SHARD, 1}, 2, sizeof(push_payload)},
        {"another server's key", {1, HELD_SHARDS * SECOND_SHARD}, 2, sizeof(push_payload)},
    };
    for (int is_async = 0; is_async < 2; is_async++) {
        service *self = opened(*state, is_async);
        for (size_t i = 0; i < COUNT_OF(rows); i++) {
            const push_payload sent = {.keys = {rows[i].keys[0], rows[i].keys[1]}};
            Wire__Push asked = {.keys = rows[i].count};
            EXPECT(ask(self, REQUEST(PUSH, push, &asked, ASSIGNMENT, 0), &sent, rows[i].size) ==
                       MUSTER_IO,
                   "%s", rows[i].claim);
        }
        EXPECT_OK(push(self, ASSIGNMENT, 0, 0, 1));
        EXPECT_OK(apply(self, ASSIGNMENT, (uint64_t)is_async, 1));
        assert_int_equal(table_count(store_table(&self->store)), 2);
        free_service(self);
    }
}

static void test_other_malformed_requests_are_refused(void **state)
{
    service *self = opened(*state, false);
    Wire__Open bad[] = {opening(false), opening(false), opening(false), opening(false)};
    bad[0].first_shard = HELD_SHARDS;
    bad[1].end_shard = SHARD_COUNT + 1;
    bad[2].width = 0;
    bad[3].optimizer = 4;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        EXPECT_FAILURE(open_with(self, ASSIGNMENT + 1, 0, bad[i]), MUSTER_IO, "malformed");
    }
    const uint64_t foreign = UINT64_MAX;
    const Wire__Request *pulling =
        REQUEST(PULL, pull, &(Wire__Pull){.trains = true}, ASSIGNMENT, 0);
    EXPECT_FAILURE(ask(self, pulling, &foreign, sizeof foreign), MUSTER_IO, "malformed");
    EXPECT_FAILURE(ask(self, &(Wire__Request){.assignment_id = ASSIGNMENT}, "", 0), MUSTER_IO,
                   "malformed");
    EXPECT_FAILURE(push(self, ASSIGNMENT, 0, STORE_MAX_SLICES, 1), MUSTER_INVALID, "at most");
    EXPECT_FAILURE(apply(self, ASSIGNMENT, 0, 1), MUSTER_INVALID, "lacks slice 0");
    free_service(self);
}

static void test_a_pull_of_part_of_a_key_is_refused(void **state)
{
    service *self = opened(*state, false);
    const Wire__Request *pulling =
        REQUEST(PULL, pull, &(Wire__Pull){.trains = true}, ASSIGNMENT, 0);
    const muster_status status = ask(self, pulling, KEYS, sizeof KEYS - 1);
    free_service(self);
    assert_int_equal(status, MUSTER_IO);
}

static void test_shards_are_saved_only_within_the_run(void **state)
{
    const path run = path_join(*state, "run");
    EXPECT_OK(directory_make(path_join(run.text, "inner").text, &last_error));
    service *self = opened(run.text, false);
    char *const outside[] = {*state, "../run", "inner/../..", "..", "./.."};
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        EXPECT_FAILURE(snapshot(self, ASSIGNMENT, 0, outside[i]), MUSTER_IO, "malformed");
        EXPECT_OK(snapshot(self, ASSIGNMENT, 0, "inner"));
        EXPECT_FAILURE(write_snapshot(self, ASSIGNMENT, outside[i]), MUSTER_IO, "malformed");
    }
    EXPECT_OK(write_snapshot(self, ASSIGNMENT, "inner"));
    free_service(self);
}

static void test_a_snapshot_is_written_once_and_only_for_its_assignment(void **state)
{
    service *self = opened(*state, false);
    EXPECT_FAILURE(write_snapshot(self, ASSIGNMENT, "."), MUSTER_LOST, "no snapshot");
    EXPECT_OK(snapshot(self, ASSIGNMENT, 0, "."));
    EXPECT_OK(push(self, ASSIGNMENT, 0, 0, 1));
    EXPECT_OK(apply(self, ASSIGNMENT, 0, 1));
    EXPECT_FAILURE(write_snapshot(self, ASSIGNMENT - 1, "."), MUSTER_LOST, "that assignment");
    EXPECT_OK(write_snapshot(self, ASSIGNMENT, "."));
    assert_int_equal(self->write.records[0].entries, 0); /* The step came after the snapshot. */
    EXPECT_OK(write_snapshot(self, ASSIGNMENT, "."));    /* A repeat only asks. */
    EXPECT_FAILURE(write_snapshot(self, ASSIGNMENT, "other"), MUSTER_LOST, "no snapshot");

    EXPECT_OK(snapshot(self, ASSIGNMENT, 1, "."));
    EXPECT_FAILURE(write_snapshot(self, ASSIGNMENT, "."), MUSTER_IO, "File exists");
    EXPECT_OK(snapshot(self, ASSIGNMENT, 1, "."));
    EXPECT_OK(open_with(self, ASSIGNMENT + 1, 0, opening(false)));
    EXPECT_FAILURE(write_snapshot(self, ASSIGNMENT + 1, "."), MUSTER_LOST, "no snapshot");
    free_service(self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_step_arrives_first_once_in_any_order),
        TEST_IN_DIRECTORY(test_a_server_that_holds_nothing_serves_nothing),
        TEST_IN_DIRECTORY(test_another_assignment_or_step_is_refused_and_changes_nothing),
        TEST_IN_DIRECTORY(test_a_repeated_slice_is_dropped),
        TEST_IN_DIRECTORY(test_a_step_is_applied_once_every_slice_is_confirmed),
        TEST_IN_DIRECTORY(test_a_halted_server_takes_a_step_only_to_catch_up),
        TEST_IN_DIRECTORY(test_every_later_request_hears_why_a_step_was_not_applied),
        TEST_IN_DIRECTORY(test_a_repeated_batch_is_dropped_in_async_mode),
        TEST_IN_DIRECTORY(test_malformed_pushes_are_refused_and_take_no_slices_place),
        TEST_IN_DIRECTORY(test_other_malformed_requests_are_refused),
        TEST_IN_DIRECTORY(test_a_pull_of_part_of_a_key_is_refused),
        TEST_IN_DIRECTORY(test_shards_are_saved_only_within_the_run),
        TEST_IN_DIRECTORY(test_a_snapshot_is_written_once_and_only_for_its_assignment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
