#include "base/pool.h"

#include "base/array.h"
#include "base/machine.h"

#include <errno.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* The gaps within a training step are shorter than a wake-up, so a waiting thread first polls. It
 * yields between polls, which costs little alone and frees the core when cores are shared. */
#define POLL_NS 200000

struct pool {
    /* The round: written before `unclaimed` is raised, and read only by who has claimed a task. */
    pool_task task;
    void *context;
    size_t count;

    atomic_size_t unclaimed;
    atomic_size_t unfinished;
    atomic_size_t sleepers;
    atomic_size_t named; /* Threads that have taken their number. */
    atomic_bool closing;

    pthread_mutex_t lock; /* For sleeping, and for recording a failure. */
    pthread_cond_t changed;
    size_t failed_task;   /* The lowest task that failed. */
    muster_status status; /* That task's status. */
    muster_error error;   /* That task's message. */

    size_t helper_count;
    pthread_t helpers[POOL_MAX_THREADS];
};

static bool has_work(pool *self)
{
    return self->unclaimed > 0 || self->closing;
}

static bool is_finished(pool *self)
{
    return self->unfinished == 0;
}

static void await(pool *self, bool (*ready)(pool *))
{
    const uint64_t sleep_at_ns = clock_ns() + POLL_NS;
    while (!ready(self) && clock_ns() < sleep_at_ns) {
        sched_yield();
    }
    if (ready(self)) {
        return;
    }
    pthread_mutex_lock(&self->lock);
    self->sleepers++;
    while (!ready(self)) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    self->sleepers--;
    pthread_mutex_unlock(&self->lock);
}

static void wake(pool *self)
{
    if (self->sleepers > 0) {
        pthread_mutex_lock(&self->lock);
        pthread_cond_broadcast(&self->changed);
        pthread_mutex_unlock(&self->lock);
    }
}

static void run_task(pool *self, size_t task, size_t thread)
{
    muster_error error;
    const muster_status status = self->task(self->context, task, thread, &error);
    if (status != MUSTER_OK) {
        pthread_mutex_lock(&self->lock);
        if (self->status == MUSTER_OK || task < self->failed_task) {
            self->failed_task = task;
            self->status = status;
            self->error = error;
        }
        pthread_mutex_unlock(&self->lock);
    }
}

unsigned float_mode_enter(void)
{
    unsigned before = 0;
#ifdef __x86_64__
    before = _mm_getcsr();
    _mm_setcsr(0x9fc0); /* Exceptions masked, round to nearest, subnormals are zero. */
#endif
    return before;
}

void float_mode_leave(unsigned before)
{
#ifdef __x86_64__
    _mm_setcsr(before);
#endif
}

static void work(pool *self, size_t thread)
{
    const unsigned callers_mode = float_mode_enter();
    for (size_t left = self->unclaimed; left > 0;) {
        if (atomic_compare_exchange_weak(&self->unclaimed, &left, left - 1)) {
            run_task(self, self->count - left, thread);
            if (--self->unfinished == 0 && thread != 0) {
                wake(self);
            }
            left = self->unclaimed;
        }
    }
    float_mode_leave(callers_mode);
}

static void help(void *context)
{
    pool *self = context;
    const size_t thread = ++self->named;
    while (!self->closing) {
        work(self, thread);
        await(self, has_work);
    }
}

muster_status pool_create(size_t threads, pool **out, muster_error *error)
{
    assert(threads >= 1 && threads <= POOL_MAX_THREADS);
    TRY(ALLOCATE(out, 1, error));
    pool *self = *out;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    for (; self->helper_count + 1 < threads; self->helper_count++) {
        if (thread_start(&self->helpers[self->helper_count], help, self, error) != MUSTER_OK) {
            pool_free(self);
            *out = NULL;
            return MUSTER_IO;
        }
    }
    return MUSTER_OK;
}

size_t pool_threads(const pool *self)
{
    return self->helper_count + 1;
}

muster_status pool_run(pool *self, size_t count, pool_task task, void *context, muster_error *error)
{
    self->task = task;
    self->context = context;
    self->count = count;
    self->status = MUSTER_OK;
    self->unfinished = count;
    self->unclaimed = count;
    if (count > 1) {
        wake(self);
    }
    work(self, 0);
    await(self, is_finished);
    if (self->status != MUSTER_OK) {
        *error = self->error;
    }
    return self->status;
}

void pool_free(pool *self)
{
    if (self == NULL) {
        return;
    }
    self->closing = true;
    wake(self);
    for (size_t i = 0; i < self->helper_count; i++) {
        pthread_join(self->helpers[i], NULL);
    }
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

typedef struct {
    void (*body)(void *);
    void *context;
    locale_t locale;
} thread_plan;

static void *thread_main(void *context)
{
    const thread_plan plan = *(thread_plan *)context;
    free(context);
    uselocale(plan.locale);
    plan.body(plan.context);
    return NULL;
}

muster_status thread_start(pthread_t *thread, void (*body)(void *), void *context,
                           muster_error *error)
{
    thread_plan *plan;
    TRY(ALLOCATE(&plan, 1, error));
    *plan = (thread_plan){.body = body, .context = context, .locale = uselocale(NULL)};
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int cause = pthread_create(thread, NULL, thread_main, plan);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause != 0) {
        free(plan);
        errno = cause;
        return FAIL_SYSTEM(error, "start", "a thread");
    }
    return MUSTER_OK;
}

void thread_pause(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t duration_ms)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const uint64_t later_ns = (uint64_t)now.tv_nsec + duration_ms * NS_PER_MS;
    const struct timespec until = {.tv_sec = now.tv_sec + (time_t)(later_ns / NS_PER_SECOND),
                                   .tv_nsec = (long)(later_ns % NS_PER_SECOND)};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}

void thread_assert_locked(pthread_mutex_t *lock)
{
    const int result = pthread_mutex_trylock(lock);
    assert(result != 0);
}
