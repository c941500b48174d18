/* The leases and the roster: each alone, then together as a training run uses them. */
#include "support.h"

#include "cluster/roster.h"
#include "executor/leases.h"

#include <inttypes.h>
#include <stdio.h>

#define TTL_MS 100
#define SEEDS 300
#define JOBS 120
#define MEMBERS 4
#define GENERATION 7
#define FAULTY_TICKS 600
#define MAX_TICKS 20000

static void test_a_lease_ends_at_its_deadline_and_a_late_result_counts_once(void **state)
{
    leases jobs;
    leases_init(&jobs, TTL_MS);
    const uint64_t job = leases_add(&jobs);
    assert_int_equal(leases_grant(&jobs, 1, 1000), job);
    leases_expire(&jobs, 1000 + TTL_MS - 1);
    assert_int_equal(jobs.waiting, 0);
    leases_expire(&jobs, 1000 + TTL_MS);
    assert_int_equal(jobs.waiting, 1);

    assert_int_equal(leases_grant(&jobs, 2, 2000), job);
    leases_return(&jobs, job, 1);
    lease_worker first = {.id = 1};
    leases_add_worker(&jobs, &first);
    leases_remove_worker(&jobs, &first);
    assert_int_equal(jobs.waiting, 0);
    assert_int_equal(jobs.reissued, 1);
    assert_true(leases_finish(&jobs, job));
    assert_false(leases_finish(&jobs, job));
    assert_false(leases_finish(&jobs, job + 1));
    assert_int_equal(jobs.unfinished, 0);
}

static void test_an_old_result_is_not_taken_for_the_job_in_its_place(void **state)
{
    leases jobs;
    leases_init(&jobs, TTL_MS);
    while (leases_have_room(&jobs)) {
        leases_add(&jobs);
    }
    assert_int_equal(jobs.unfinished, LEASES_WINDOW);
    assert_true(leases_finish(&jobs, 1));
    assert_false(leases_have_room(&jobs));
    assert_true(leases_finish(&jobs, 0));
    assert_int_equal(leases_add(&jobs), LEASES_WINDOW);
    assert_false(leases_finish(&jobs, 0));

    leases_cancel(&jobs);
    assert_false(leases_finish(&jobs, 5));
    const uint64_t job = leases_add(&jobs);
    assert_int_equal(job, LEASES_WINDOW + 1);
    assert_int_equal(leases_grant(&jobs, 1, 0), job);
}

static uint64_t join(roster *members, roster_entry *entry, const char *name, member_role role)
{
    *entry = (roster_entry){.role = role};
    snprintf(entry->name.text, sizeof entry->name.text, "%s", name);
    EXPECT_OK(roster_join(members, entry, &last_error));
    return entry->id;
}

static uint64_t pick(leases *jobs, uint64_t now_ms)
{
    const lease_worker *picked = leases_pick_worker(jobs, now_ms);
    return picked != NULL ? picked->id : 0;
}

static void test_jobs_go_to_the_least_busy_worker_that_is_staying(void **state)
{
    leases jobs;
    leases_init(&jobs, TTL_MS);
    lease_worker wide = {.id = 1, .slots = 2};
    lease_worker narrow = {.id = 2, .slots = 1};
    lease_worker leaving = {.id = 3, .slots = 8, .is_leaving = true};
    leases_add_worker(&jobs, &wide);
    leases_add_worker(&jobs, &narrow);
    leases_add_worker(&jobs, &leaving);
    assert_int_equal(leases_count_workers(&jobs), 2);
    assert_int_equal(leases_count_slots(&jobs), 3);
    const uint64_t order[] = {wide.id, narrow.id, wide.id, 0};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        assert_int_equal(pick(&jobs, 0), order[i]);
    }
}

static void test_a_failing_worker_rests_and_is_given_up_in_the_end(void **state)
{
    leases jobs;
    leases_init(&jobs, TTL_MS);
    lease_worker worker = {.id = 1, .slots = 2};
    leases_add_worker(&jobs, &worker);
    assert_true(leases_note_answer(&worker, true, 0));
    assert_true(leases_note_answer(&worker, false, 0)); /* A success resets the count. */
    for (uint64_t round = 1; round <= LEASES_MAX_FAILURES; round++) {
        const uint64_t now_ms = round * LEASES_REST_MS;
        assert_int_equal(pick(&jobs, now_ms - 1), 0);
        for (size_t slot = 0; slot < 2; slot++) {
            assert_int_equal(pick(&jobs, now_ms), worker.id);
        }
        for (size_t slot = 0; slot < 2; slot++) {
            assert_int_equal(leases_note_answer(&worker, true, now_ms),
                             round < LEASES_MAX_FAILURES);
        }
    }
}

/* Leases with three workers of one slot, whose ids are 1 to 3. */
static void add_three(leases *jobs, lease_worker workers[3])
{
    leases_init(jobs, TTL_MS);
    for (size_t i = 0; i < 3; i++) {
        workers[i] = (lease_worker){.id = i + 1, .slots = 1};
        leases_add_worker(jobs, &workers[i]);
    }
}

static void expect_shares(const lease_worker workers[3], const char *even, const char *odd)
{
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(workers[i].shares[0], even[i] - '0');
        assert_int_equal(workers[i].shares[1], odd[i] - '0');
    }
}

static void test_shares_follow_speed_and_the_extra_slices_alternate(void **state)
{
    static leases jobs;
    lease_worker workers[3];
    add_three(&jobs, workers);
    assert_int_equal(leases_share_out(&jobs, 4, 0), 3);
    expect_shares(workers, "211", "121");

    workers[0].row_ns = 100;
    workers[1].row_ns = 150; /* Within the noise. */
    workers[2].row_ns = 400;
    leases_share_out(&jobs, 9, 0);
    expect_shares(workers, "441", "441");
    assert_int_equal(leases_share_out(&jobs, 4, 0), 2);
    expect_shares(workers, "220", "220");
    for (int idle = 0; workers[2].shares[0] == 0; idle++) {
        EXPECT(idle < 100, "a slow worker is never tried again");
        leases_share_out(&jobs, 4, 0);
    }

    workers[0].is_leaving = workers[1].is_overdue = true;
    leases_share_out(&jobs, 4, 0);
    expect_shares(workers, "004", "004");
    workers[2].rests_until_ms = 1;
    assert_int_equal(leases_share_out(&jobs, 4, 0), 0);
}

static void test_an_overdue_workers_jobs_go_to_others_however_busy(void **state)
{
    static leases jobs;
    lease_worker workers[3];
    add_three(&jobs, workers);
    for (uint64_t job = 0; job < 6; job++) {
        assert_int_equal(leases_add(&jobs), job);
        assert_ptr_equal(leases_pick_for_spanning(&jobs, job, 3 - job % 3, 0),
                         &workers[2 - job % 3]);
        leases_grant_spanning(&jobs, job, 3 - job % 3);
    }
    leases_expire(&jobs, 1000 * (uint64_t)TTL_MS);
    assert_int_equal(jobs.waiting, 0);
    leases_note_overdue(&jobs, 0);
    assert_int_equal(jobs.waiting, 2);
    assert_ptr_equal(leases_pick_for_spanning(&jobs, 0, 3, 0), &workers[1]);
    assert_ptr_equal(leases_pick_for_spanning(&jobs, 3, 3, 0), &workers[0]);

    /* With nobody else left, it gets others' jobs, but not its own again. */
    leases_remove_worker(&jobs, &workers[0]);
    leases_remove_worker(&jobs, &workers[1]);
    assert_null(leases_pick_for_spanning(&jobs, 0, 3, 0));
    assert_ptr_equal(leases_pick_for_spanning(&jobs, 1, 2, 0), &workers[2]);
    leases_note_answer(&workers[2], false, 0);
    assert_ptr_equal(leases_pick_for_spanning(&jobs, 0, 3, 0), &workers[2]);
}

static void test_a_replacement_gets_what_the_lost_worker_has_left(void **state)
{
    leases jobs;
    lease_worker workers[3];
    add_three(&jobs, workers);
    leases_remove_worker(&jobs, &workers[2]);
    /* The second worker has a job of each of two series, and the first gets one of the third. */
    const uint64_t holders[] = {2, 3, 2, 1};
    for (uint64_t job = 0; job < COUNT_OF(holders); job++) {
        leases_add(&jobs);
        if (holders[job] != 3) {
            assert_int_equal(leases_pick_for_spanning(&jobs, job, holders[job], 0)->id,
                             holders[job]);
            leases_grant_spanning(&jobs, job, holders[job]);
        }
    }
    assert_ptr_equal(leases_pick_for_spanning(&jobs, 1, 3, 0), &workers[0]);
}

static void test_only_the_loss_of_a_holder_loses_shards(void **state)
{
    roster members = {0};
    roster_entry spare;
    roster_entry holder;
    join(&members, &spare, "spare", ROLE_SERVER);
    join(&members, &holder, "holder", ROLE_SERVER);
    holder.holds_shards = true;
    roster_leave(&members, spare.id);
    roster_leave(&members, spare.id);
    assert_false(members.has_lost_shards);
    assert_int_equal(roster_count(&members, ROLE_SERVER), 1);
    roster_leave(&members, holder.id);
    assert_true(members.has_lost_shards);
    roster_free(&members);
}

static void test_a_barrier_names_who_is_missing(void **state)
{
    roster members = {0};
    roster_entry first;
    roster_entry second;
    char names[64];
    join(&members, &first, "a", ROLE_WORKER);
    join(&members, &second, "b", ROLE_WORKER);
    roster_arrive(&first, "exit", GENERATION, GENERATION);
    roster_arrive(&first, "exit", GENERATION, GENERATION);
    roster_arrive(&second, "start", GENERATION, GENERATION);
    roster_arrive(&second, "exit", GENERATION - 1, GENERATION);
    assert_int_equal(roster_list_absent(&members, names, sizeof names), 1);
    assert_string_equal(names, "b");

    roster_leave(&members, first.id);
    join(&members, &first, "a", ROLE_WORKER);
    assert_int_equal(roster_list_absent(&members, names, sizeof names), 2);
    assert_string_equal(names, "b, a");
    assert_int_equal(roster_list_absent(&members, names, 2), 2);
    roster_free(&members);
}

typedef enum {
    RESULT,
    FAILURE,
    ARRIVAL,
    OTHER_NAME,
    OTHER_GENERATION,
} message_kind;

typedef struct {
    message_kind kind;
    size_t member;
    uint64_t member_id;
    uint64_t job;
    uint64_t due_ms;
} message;

/* The state machines, and beside them what the test knows to be true. */
typedef struct {
    leases jobs;
    roster members;
    roster_entry entries[MEMBERS];
    lease_worker workers[MEMBERS];

    dice luck;
    bool has_faults;
    uint64_t now_ms;
    ARRAY(message) in_transit;
    struct {
        uint64_t member_id; /* 0 while it is dead. */
        bool has_arrived;
        bool awaits_loss; /* A job of its was lost, and will take up a slot until it restarts. */
    } truth[MEMBERS];
    uint64_t newest_id;
    uint64_t granted_ms[JOBS];
    int finishes[JOBS];
    size_t finished;
    size_t repeats;
} simulation;

#define HOLDS(self, condition)                                                                     \
    EXPECT(condition, "seed %" PRIu64 " at %" PRIu64 " ms: %s", (self)->luck.seed, (self)->now_ms, \
           #condition)

static bool fault_occurs(simulation *self, size_t one_in)
{
    return self->has_faults && roll_below(&self->luck, one_in) == 0;
}

static void send_message(simulation *self, message sent)
{
    if (fault_occurs(self, 15)) {
        self->truth[sent.member].awaits_loss = true;
        return;
    }
    do {
        sent.due_ms =
            self->now_ms + roll_below(&self->luck, fault_occurs(self, 6) ? 3 * TTL_MS : 20);
        EXPECT_OK(ARRAY_APPEND(&self->in_transit, &sent, 1, &last_error));
    } while (fault_occurs(self, 6));
}

static void remove_member(simulation *self, size_t member)
{
    if (self->truth[member].member_id != 0) {
        leases_remove_worker(&self->jobs, &self->workers[member]);
    }
    roster_leave(&self->members, self->truth[member].member_id);
    memset(&self->truth[member], 0, sizeof self->truth[member]);
}

/* The earlier process may still be on the roster, if its death has not been noticed. */
static void restart(simulation *self, size_t member)
{
    const char name[] = {(char)('a' + member), '\0'};
    const roster_entry *twin = roster_find_name(&self->members, name);
    HOLDS(self, (twin != NULL ? twin->id : 0) == self->truth[member].member_id);
    remove_member(self, member);
    self->truth[member].member_id = join(&self->members, &self->entries[member], name, ROLE_WORKER);
    self->workers[member] =
        (lease_worker){.id = self->truth[member].member_id, .slots = 1 + (uint32_t)member};
    leases_add_worker(&self->jobs, &self->workers[member]);
    HOLDS(self, self->truth[member].member_id > self->newest_id);
    self->newest_id = self->truth[member].member_id;
}

static void take_result(simulation *self, message got)
{
    const bool is_open = leases_find(&self->jobs, got.job) != NULL;
    const bool has_failed = is_open && got.kind == FAILURE;
    HOLDS(self, is_open == (self->finishes[got.job] == 0));
    if (has_failed) {
        leases_return(&self->jobs, got.job, got.member_id);
    } else if (leases_finish(&self->jobs, got.job)) {
        self->finishes[got.job]++;
        self->finished++;
    } else {
        self->repeats++;
    }
    if (!leases_note_answer(&self->workers[got.member], has_failed, self->now_ms)) {
        remove_member(self, got.member);
    }
}

static void deliver(simulation *self, message got)
{
    const bool is_current = got.member_id == self->truth[got.member].member_id;
    if (got.kind >= ARRIVAL) {
        roster_entry *sender = roster_find(&self->members, got.member_id);
        if (sender != NULL) {
            roster_arrive(sender, got.kind == OTHER_NAME ? "start" : "exit",
                          GENERATION - (got.kind == OTHER_GENERATION), GENERATION);
        }
        self->truth[got.member].has_arrived |= is_current && got.kind == ARRIVAL;
    } else if (is_current) {
        take_result(self, got);
    }
}

static void dispatch(simulation *self)
{
    leases_expire(&self->jobs, self->now_ms);
    for (const lease_worker *worker;
         self->jobs.waiting > 0 &&
         (worker = leases_pick_worker(&self->jobs, self->now_ms)) != NULL;) {
        const uint64_t job = leases_grant(&self->jobs, worker->id, self->now_ms);
        HOLDS(self, self->finishes[job] == 0 && worker->busy <= worker->slots);
        self->granted_ms[job] = self->now_ms;
        send_message(self, (message){.kind = fault_occurs(self, 10) ? FAILURE : RESULT,
                                     .member = (size_t)(worker - self->workers),
                                     .member_id = worker->id,
                                     .job = job});
    }
}

/* Returns how many have yet to reach the barrier. */
static size_t check(const simulation *self)
{
    size_t waiting = 0;
    for (uint64_t job = 0; job < self->jobs.next; job++) {
        const lease *found = leases_find(&self->jobs, job);
        HOLDS(self, self->finishes[job] == (found == NULL));
        waiting += found != NULL && found->phase == LEASE_WAITING;
        if (found != NULL && found->phase == LEASE_HELD) {
            HOLDS(self, self->now_ms < self->granted_ms[job] + TTL_MS);
            HOLDS(self, roster_find(&self->members, found->holder) != NULL);
        }
    }
    HOLDS(self, self->jobs.waiting == waiting);
    HOLDS(self, self->jobs.unfinished == self->jobs.next - self->finished);

    size_t alive = 0;
    size_t absent = 0;
    char names[64];
    for (size_t i = 0; i < MEMBERS; i++) {
        alive += self->truth[i].member_id != 0;
        absent += self->truth[i].member_id != 0 && !self->truth[i].has_arrived;
    }
    HOLDS(self, leases_count_workers(&self->jobs) == alive);
    HOLDS(self, roster_count(&self->members, ROLE_WORKER) == alive);
    HOLDS(self, roster_list_absent(&self->members, names, sizeof names) == absent);
    return absent;
}

static void tick(simulation *self)
{
    self->now_ms += 1 + roll_below(&self->luck, 5);
    if (self->jobs.next < JOBS && roll_below(&self->luck, 3) == 0) {
        leases_add(&self->jobs);
    }
    const size_t member = roll_below(&self->luck, MEMBERS);
    const uint64_t number = self->truth[member].member_id;
    if (fault_occurs(self, 40)) {
        remove_member(self, member);
    } else if (number == 0 || fault_occurs(self, 40) ||
               (!self->has_faults && self->truth[member].awaits_loss)) {
        restart(self, member);
    } else if (!self->has_faults || fault_occurs(self, 8)) {
        send_message(self, (message){.kind = ARRIVAL + (message_kind)roll_below(&self->luck, 3),
                                     .member = member,
                                     .member_id = number});
    }
    for (size_t i = self->in_transit.count; i-- > 0;) {
        const message next = self->in_transit.at[i];
        if (next.due_ms <= self->now_ms) {
            self->in_transit.at[i] = self->in_transit.at[--self->in_transit.count];
            deliver(self, next);
        }
    }
    dispatch(self);
}

static void test_every_job_finishes_once_and_all_meet_whatever_the_schedule(void **state)
{
    size_t repeats = 0;
    uint64_t reissued = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        simulation *self = zeroed(1, sizeof *self);
        leases_init(&self->jobs, TTL_MS);
        self->luck.seed = seed;
        for (size_t ticks = 0; check(self) > 0 || self->finished < JOBS; ticks++) {
            HOLDS(self, ticks < MAX_TICKS);
            self->has_faults = ticks < FAULTY_TICKS;
            tick(self);
        }
        repeats += self->repeats;
        reissued += self->jobs.reissued;
        roster_free(&self->members);
        free(self->in_transit.at);
        free(self);
    }
    EXPECT(repeats > SEEDS && reissued > SEEDS, "the schedules are too mild to show anything");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lease_ends_at_its_deadline_and_a_late_result_counts_once),
        cmocka_unit_test(test_an_old_result_is_not_taken_for_the_job_in_its_place),
        cmocka_unit_test(test_jobs_go_to_the_least_busy_worker_that_is_staying),
        cmocka_unit_test(test_a_failing_worker_rests_and_is_given_up_in_the_end),
        cmocka_unit_test(test_shares_follow_speed_and_the_extra_slices_alternate),
        cmocka_unit_test(test_an_overdue_workers_jobs_go_to_others_however_busy),
        cmocka_unit_test(test_a_replacement_gets_what_the_lost_worker_has_left),
        cmocka_unit_test(test_only_the_loss_of_a_holder_loses_shards),
        cmocka_unit_test(test_a_barrier_names_who_is_missing),
        cmocka_unit_test(test_every_job_finishes_once_and_all_meet_whatever_the_schedule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
