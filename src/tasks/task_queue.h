/* The coordinator's side of tasks. A task is long work that one worker does alone, on all its
 * threads: a trial of --tune, or encoding a split of the input.
 *
 * A task is pure, so it is leased as a slice is, and the first result counts. A task whose worker
 * is lost goes to another. One that takes very long also goes to an idle worker, in case the first
 * is stuck.
 *
 * A task never fails a run. A worker that cannot do one takes no more of the batch. The caller does
 * whatever is left in its own way, and so meets any real error itself. */
#ifndef MUSTER_TASKS_TASK_QUEUE_H
#define MUSTER_TASKS_TASK_QUEUE_H

#include "cluster/control_server.h"
#include "executor/leases.h"

#define TASKS_MAX LEASES_WINDOW /* In one batch. */

typedef struct task_queue task_queue;

/* The bytes that describe each task of a batch. Starts as all zeros. */
typedef ARRAY(byte_array) task_list;

static inline void task_list_free(task_list *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free(self->at[i].at);
    }
    free(self->at);
}

/* Tasks of one kind, which go out in the order of their numbers. Everything is borrowed. */
typedef struct {
    const char *kind;     /* Tells a worker what to do. Messages use it as a noun. */
    span common;          /* What every task is sent. */
    const task_list *own; /* What each is sent beside that. */
    const char *scratch;  /* From task_scratch_make(). The tasks write only there. */
    /* Gets each task's first result, on the caller's thread. It is aligned for words. */
    muster_status (*take)(void *context, size_t task, span result, muster_error *error);
    void *context; /* The first argument of `take`. */
} task_batch;

/* Makes a directory in the claim for a batch to write in. */
MUST_USE muster_status task_scratch_make(const claim *owner, path *out, muster_error *error);

/* Removes it, with whatever lost workers have left there. Accepts one that is all zeros. */
void task_scratch_remove(const path *self);

/* `flags` are the command's, which every task carries. Borrows its arguments. */
MUST_USE muster_status task_queue_create(const control_server_settings *settings,
                                         const strings *flags, const claim *owner, task_queue **out,
                                         muster_error *error);

/* The handler of tasks, for the run's control server. */
const control_handler *task_queue_handler(task_queue *self);

/* Returns once every task has its result, or no worker is left that might do the rest. If there is
 * no worker at all, it first waits --timeout for one. It fails if `take` does, on a stop, and once
 * the claim is lost. */
MUST_USE muster_status task_queue_run(task_queue *self, control_server *control,
                                      const task_batch *batch, muster_error *error);

/* Call this after its control server has closed. Accepts NULL. */
void task_queue_free(task_queue *self);

#endif
