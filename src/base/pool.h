/* A fixed set of threads that run numbered tasks. The caller works too, as thread 0. */
#ifndef MUSTER_BASE_POOL_H
#define MUSTER_BASE_POOL_H

#include "base/thread.h"

#define POOL_MAX_THREADS 1024

typedef struct pool pool;

/* `thread` is below pool_threads(), and no two running tasks have the same one. */
typedef muster_status (*pool_task)(void *context, size_t task, size_t thread, muster_error *error);

MUST_USE muster_status pool_create(size_t threads, pool **out, muster_error *error);
size_t pool_threads(const pool *self);

/* Runs tasks 0 to count - 1, started in that order, and waits for all of them. Returns the failure
 * of the lowest task that failed. Every task gets the same floating-point mode, whatever the
 * caller's: round to nearest, and on x86 subnormal numbers flushed to zero. Not reentrant. */
MUST_USE muster_status pool_run(pool *self, size_t count, pool_task task, void *context,
                                muster_error *error);

/* As pool_run(). With no pool, it runs the tasks on this thread, in its own floating-point mode. */
MUST_USE static inline muster_status pool_run_or_loop(pool *self, size_t count, pool_task task,
                                                      void *context, muster_error *error)
{
    for (size_t i = 0; self == NULL && i < count; i++) {
        TRY(task(context, i, 0, error));
    }
    return self != NULL ? pool_run(self, count, task, context, error) : MUSTER_OK;
}

/* As pool_run(), for many short tasks that may run in any order. Each thread begins with an equal
 * stretch of them, which is the same in every call, and so finds their data in its own cache. It
 * then helps with the others' stretches. These tasks may not call pool_share(). */
MUST_USE muster_status pool_run_evenly(pool *self, size_t count, pool_task task, void *context,
                                       muster_error *error);

/* One part of a task's work. It cannot fail, and may not call pool_share(). */
typedef void (*pool_part)(void *context, size_t part, size_t thread);

/* For a task of pool_run() that is running on `thread`: runs parts 0 to count - 1, and waits for
 * all of them. Threads that have no task take some, and the caller runs the rest. */
void pool_share(pool *self, size_t thread, size_t count, pool_part part, void *context);

/* Accepts NULL. */
void pool_free(pool *self);

/* Gives this thread the tasks' floating-point mode, and returns the mode that it had. */
unsigned float_mode_enter(void);
/* Restores the mode that float_mode_enter() returned. */
void float_mode_leave(unsigned before);

#endif
