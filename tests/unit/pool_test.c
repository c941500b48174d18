#include "support.h"

#include "base/machine.h"
#include "base/pool.h"

#include <fenv.h>
#include <stdatomic.h>

#define MOST_TASKS 40
#define MOST_THREADS 33

typedef struct {
    size_t runs[MOST_TASKS]; /* Not atomic, so that ThreadSanitizer checks the pool's ordering. */
    atomic_bool is_taken[MOST_THREADS];
    size_t threads;
} id_index;

static muster_status count_run(void *context, size_t task, size_t thread, muster_error *error)
{
    id_index *self = context;
    if (thread >= self->threads || atomic_exchange(&self->is_taken[thread], true)) {
        return FAIL(error, MUSTER_INVALID, "thread %zu is not free", thread);
    }
    self->runs[task]++;
    self->is_taken[thread] = false;
    return MUSTER_OK;
}

static void every_task_runs_once_in_every_round(void **state)
{
    static const struct {
        size_t threads;
        size_t rounds;
    } rows[] = {{1, 100}, {2, 2000}, {5, 1000}, {MOST_THREADS, 200}};
    dice luck = {.seed = 1};
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        pool *it;
        EXPECT_OK(pool_create(rows[r].threads, &it, &last_error));
        assert_int_equal(pool_threads(it), rows[r].threads);
        for (size_t round = 0; round < rows[r].rounds; round++) {
            id_index seen = {.threads = rows[r].threads};
            const size_t count = roll_below(&luck, MOST_TASKS);
            EXPECT_OK((round % 3 > 0 ? pool_run : pool_run_evenly)(it, count, count_run, &seen,
                                                                   &last_error));
            for (size_t task = 0; task < MOST_TASKS; task++) {
                EXPECT(seen.runs[task] == (task < count), "%zu threads, round %zu, task %zu",
                       rows[r].threads, round, task);
            }
        }
        pool_free(it);
    }
}

typedef struct {
    pthread_barrier_t barrier;
    atomic_uint threads_seen;
} meeting;

static muster_status meet(void *context, size_t task, size_t thread, muster_error *error)
{
    meeting *self = context;
    self->threads_seen |= 1U << thread;
    pthread_barrier_wait(&self->barrier);
    return MUSTER_OK;
}

static void idle_helpers_all_come_back(void **state)
{
    pool *it;
    meeting all;
    EXPECT_OK(pool_create(7, &it, &last_error));
    pthread_barrier_init(&all.barrier, NULL, 7);
    for (uint64_t round = 0; round < 30; round++) {
        clock_sleep_ms(round % 3); /* Finds them polling in some rounds, and asleep in others. */
        all.threads_seen = 0;
        EXPECT_OK(pool_run(it, 7, meet, &all, &last_error));
        assert_int_equal(all.threads_seen, 0x7f);
    }
    pthread_barrier_destroy(&all.barrier);
    pool_free(it);
}

/* Three tasks that each share out parts, again and again. */
typedef struct {
    pool *threads;
    size_t runs[3][MOST_TASKS]; /* Not atomic, as above. */
    meeting all;
} sharing;

static void count_part(void *context, size_t part, size_t thread)
{
    ((size_t *)context)[part]++;
}

static muster_status share_often(void *context, size_t task, size_t thread, muster_error *error)
{
    sharing *self = context;
    memset(self->runs[task], 0, sizeof self->runs[task]);
    for (size_t count = 0; count <= MOST_TASKS; count++) {
        pool_share(self->threads, thread, count, count_part, self->runs[task]);
        for (size_t part = 0; part < MOST_TASKS; part++) {
            if (self->runs[task][part] != count - MIN(count, part)) {
                return FAIL(error, MUSTER_INVALID, "part %zu of %zu", part, count);
            }
        }
    }
    return MUSTER_OK;
}

static void every_shared_part_has_run_once_when_its_task_goes_on(void **state)
{
    for (size_t threads = 1; threads < 10; threads += 2) {
        sharing work;
        EXPECT_OK(pool_create(threads, &work.threads, &last_error));
        for (size_t round = 0; round < 50; round++) {
            EXPECT_OK(pool_run(work.threads, 3, share_often, &work, &last_error));
        }
        pool_free(work.threads);
    }
}

static void meet_in_part(void *context, size_t part, size_t thread)
{
    meet(context, part, thread, NULL);
}

static muster_status share_meeting(void *context, size_t task, size_t thread, muster_error *error)
{
    sharing *self = context;
    pool_share(self->threads, thread, 5, meet_in_part, &self->all);
    return MUSTER_OK;
}

static void idle_threads_all_take_parts(void **state)
{
    sharing work;
    EXPECT_OK(pool_create(5, &work.threads, &last_error));
    pthread_barrier_init(&work.all.barrier, NULL, 5);
    for (uint64_t round = 0; round < 30; round++) {
        clock_sleep_ms(round % 3);
        work.all.threads_seen = 0;
        EXPECT_OK(pool_run(work.threads, 1, share_meeting, &work, &last_error));
        assert_int_equal(work.all.threads_seen, 0x1f);
    }
    pthread_barrier_destroy(&work.all.barrier);
    pool_free(work.threads);
}

/* Task 3 fails only once task 8 is about to. */
static muster_status fail_some(void *context, size_t task, size_t thread, muster_error *error)
{
    if (task == 3 || task == 8) {
        pthread_barrier_wait(context);
    }
    return task % 5 == 3 ? FAIL(error, task == 3 ? MUSTER_IO : MUSTER_DAMAGED, "task %zu.", task)
                         : MUSTER_OK;
}

static void the_lowest_failure_is_reported_and_then_forgotten(void **state)
{
    pool *it;
    pthread_barrier_t barrier;
    EXPECT_OK(pool_create(4, &it, &last_error));
    pthread_barrier_init(&barrier, NULL, 2);
    for (size_t round = 0; round < 100; round++) {
        EXPECT_FAILURE(pool_run(it, 20, fail_some, &barrier, &last_error), MUSTER_IO, "task 3.");
        EXPECT_OK(pool_run(it, 3, fail_some, &barrier, &last_error));
    }
    pthread_barrier_destroy(&barrier);
    pool_free(it);
}

static bool rounds_up(void)
{
    volatile float one = 1;
    return one + 1e-10f > 1;
}

static muster_status check_rounding(void *context, size_t task, size_t thread, muster_error *error)
{
    return rounds_up() ? FAIL(error, MUSTER_INVALID, "thread %zu rounds up", thread) : MUSTER_OK;
}

static void tasks_round_to_nearest_whatever_the_caller_does(void **state)
{
    pool *it;
    fesetround(FE_UPWARD);
    EXPECT_OK(pool_create(3, &it, &last_error));
    EXPECT_OK(pool_run(it, 100, check_rounding, NULL, &last_error));
    assert_true(rounds_up());
    fesetround(FE_TONEAREST);
    pool_free(it);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_in_every_round),
        cmocka_unit_test(idle_helpers_all_come_back),
        cmocka_unit_test(every_shared_part_has_run_once_when_its_task_goes_on),
        cmocka_unit_test(idle_threads_all_take_parts),
        cmocka_unit_test(the_lowest_failure_is_reported_and_then_forgotten),
        cmocka_unit_test(tasks_round_to_nearest_whatever_the_caller_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
