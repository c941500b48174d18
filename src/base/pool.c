#include "base/pool.h"

#include "base/array.h"
#include "base/machine.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* The gaps within a training step are shorter than a wake-up, so a waiting thread first polls.
 * After a few microseconds it yields between polls, which frees the core when cores are shared. */
#define SPIN_NS 4000
#define POLL_NS 200000
#define LINE_BYTES 128 /* Processors fetch cache lines in pairs. */

/* Numbered calls that any thread may claim. The other fields are written before `unclaimed` is
 * raised, and are read only by a thread that has claimed a call and not yet counted it finished. */
typedef struct {
    _Alignas(LINE_BYTES) atomic_ptrdiff_t unclaimed; /* A late claim takes it below zero. */
    pool_part call;
    void *context;
    size_t end;                /* The number after that of the last call. */
    atomic_size_t *unfinished; /* Counts the calls down. */
    size_t waiter;             /* The thread that waits until that is zero. */
} offer;

/* What one thread offers: the parts of its task, or its stretch of pool_run_evenly(). */
typedef struct {
    offer calls;
    _Alignas(LINE_BYTES) atomic_size_t unfinished_parts;
} thread_offer;

struct pool {
    offer tasks; /* Those of pool_run(). */
    _Alignas(LINE_BYTES) atomic_size_t unfinished_tasks;

    _Alignas(LINE_BYTES) pool_task task; /* Of the round. */
    void *context;                       /* Of the round. */

    _Alignas(LINE_BYTES) atomic_size_t sleepers;
    atomic_size_t named; /* Threads that have taken their number. */
    atomic_bool closing;

    pthread_mutex_t lock; /* For sleeping, and for recording a failure. */
    pthread_cond_t changed;
    size_t failed_task;   /* The lowest task that failed. */
    muster_status status; /* That task's status. */
    muster_error error;   /* That task's message. */

    size_t threads;
    size_t helper_count; /* Of those that have been started. */
    pthread_t helpers[POOL_MAX_THREADS];
    thread_offer offers[]; /* [threads] */
};

static bool has_offer(pool *self)
{
    bool found = self->tasks.unclaimed > 0;
    for (size_t i = 0; i < self->threads && !found; i++) {
        found = self->offers[i].calls.unclaimed > 0;
    }
    return found;
}

static bool is_helper_needed(pool *self, size_t thread)
{
    return self->closing || has_offer(self);
}

static bool is_caller_needed(pool *self, size_t thread)
{
    return self->unfinished_tasks == 0 || has_offer(self);
}

static bool are_parts_finished(pool *self, size_t thread)
{
    return self->offers[thread].unfinished_parts == 0;
}

/* Lets the core's other hardware thread run. */
static void pause_core(void)
{
#ifdef __x86_64__
    _mm_pause();
#endif
}

/* Whether `ready` came true in time. */
static bool poll_for(pool *self, size_t thread, bool (*ready)(pool *, size_t))
{
    const uint64_t start_ns = clock_ns();
    for (uint64_t waited_ns = 0; waited_ns < POLL_NS; waited_ns = clock_ns() - start_ns) {
        if (ready(self, thread)) {
            return true;
        }
        if (waited_ns < SPIN_NS) {
            pause_core();
        } else {
            sched_yield();
        }
    }
    return false;
}

/* A thread that wakes too late for one offer polls again, or it would be late for the next too. */
static void await(pool *self, size_t thread, bool (*ready)(pool *, size_t))
{
    while (!poll_for(self, thread, ready)) {
        LOCK_SCOPE(&self->lock);
        self->sleepers++;
        if (!ready(self, thread)) {
            pthread_cond_wait(&self->changed, &self->lock);
        }
        self->sleepers--;
    }
}

static void wake(pool *self)
{
    if (self->sleepers > 0) {
        pthread_mutex_lock(&self->lock);
        pthread_cond_broadcast(&self->changed);
        pthread_mutex_unlock(&self->lock);
    }
}

static void run_task(void *context, size_t task, size_t thread)
{
    pool *self = context;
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

/* Offers the tasks of the round from number `first` up to `end`. */
static void offer_tasks(pool *self, offer *out, size_t first, size_t end)
{
    out->call = run_task;
    out->context = self;
    out->end = end;
    out->unfinished = &self->unfinished_tasks;
    out->waiter = 0;
    out->unclaimed = (ptrdiff_t)(end - first);
}

/* Makes calls until none is left to claim. They are counted as finished all at once, since every
 * thread writes that counter. Until then the offer cannot be replaced by another. */
static void take_offer(pool *self, offer *from, size_t thread)
{
    size_t made = 0;
    for (; from->unclaimed > 0; made++) {
        const ptrdiff_t left = from->unclaimed--;
        if (left <= 0) {
            break;
        }
        from->call(from->context, from->end - (size_t)left, thread);
    }
    const bool is_awaited = made > 0 && from->waiter != thread;
    if (made > 0 && atomic_fetch_sub(from->unfinished, made) == made && is_awaited) {
        wake(self);
    }
}

static void work(pool *self, size_t thread)
{
    const unsigned callers_mode = float_mode_enter();
    take_offer(self, &self->tasks, thread);
    for (size_t i = thread; i < thread + self->threads; i++) {
        take_offer(self, &self->offers[i < self->threads ? i : i - self->threads].calls, thread);
    }
    float_mode_leave(callers_mode);
}

static void help(void *context)
{
    pool *self = context;
    const size_t thread = ++self->named;
    while (!self->closing) {
        work(self, thread);
        await(self, thread, is_helper_needed);
    }
}

muster_status pool_create(size_t threads, pool **out, muster_error *error)
{
    assert(threads >= 1 && threads <= POOL_MAX_THREADS);
    const size_t size = sizeof(pool) + threads * sizeof(thread_offer);
    pool *self = *out = aligned_alloc(LINE_BYTES, size);
    if (self == NULL) {
        return FAIL_MEMORY(error);
    }
    memset(self, 0, size);
    self->threads = threads;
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
    return self->threads;
}

static void begin_round(pool *self, size_t count, pool_task task, void *context)
{
    self->task = task;
    self->context = context;
    self->status = MUSTER_OK;
    self->unfinished_tasks = count;
}

static muster_status finish_round(pool *self, size_t count, muster_error *error)
{
    if (count > 1) {
        wake(self);
    }
    while (self->unfinished_tasks > 0) {
        work(self, 0);
        await(self, 0, is_caller_needed);
    }
    if (self->status != MUSTER_OK) {
        *error = self->error;
    }
    return self->status;
}

muster_status pool_run(pool *self, size_t count, pool_task task, void *context, muster_error *error)
{
    begin_round(self, count, task, context);
    offer_tasks(self, &self->tasks, 0, count);
    return finish_round(self, count, error);
}

muster_status pool_run_evenly(pool *self, size_t count, pool_task task, void *context,
                              muster_error *error)
{
    begin_round(self, count, task, context);
    for (size_t i = 0; i < self->threads; i++) {
        offer_tasks(self, &self->offers[i].calls, count * i / self->threads,
                    count * (i + 1) / self->threads);
    }
    return finish_round(self, count, error);
}

void pool_share(pool *self, size_t thread, size_t count, pool_part part, void *context)
{
    thread_offer *own = &self->offers[thread];
    own->unfinished_parts = count;
    own->calls.call = part;
    own->calls.context = context;
    own->calls.end = count;
    own->calls.unfinished = &own->unfinished_parts;
    own->calls.waiter = thread;
    own->calls.unclaimed = (ptrdiff_t)count;
    wake(self);
    take_offer(self, &own->calls, thread);
    await(self, thread, are_parts_finished);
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
