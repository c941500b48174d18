/* One piece of work on a thread of its own, whose outcome its owner collects later. */
#ifndef MUSTER_BASE_BACKGROUND_H
#define MUSTER_BASE_BACKGROUND_H

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>

typedef muster_status (*background_work)(void *context, muster_error *error);

/* All zeros is an idle one. It must not move while it is started. */
typedef struct {
    background_work work;
    void *context;        /* The argument of `work`. */
    bool is_started;      /* The thread has been started, and not yet joined. */
    pthread_t thread;     /* It runs `work`. */
    atomic_bool is_done;  /* The thread has set `status` and `error`. */
    muster_status status; /* What `work` returned. */
    muster_error error;   /* Why it failed. */
} background;

/* Any earlier work must have been finished. */
MUST_USE muster_status background_start(background *self, background_work work, void *context,
                                        muster_error *error);

/* Whether background_finish() would have to wait. */
static inline bool background_is_busy(const background *self)
{
    return self->is_started && !self->is_done;
}

/* Waits for the work, if any was started, and gives its status once. */
MUST_USE muster_status background_finish(background *self, muster_error *error);

/* Waits for the work, for an owner that no longer cares how it ends. */
void background_discard(background *self);

#endif
