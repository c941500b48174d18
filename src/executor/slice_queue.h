/* Slices on their way to the workers, and results on their way back. This is the handler of the
 * trainer's control server.
 *
 * A job may give only the places of its rows in a shared order. A worker that cannot read them says
 * so, and from then on gets the rows with every job. The queue reads those itself, only for such a
 * worker.
 *
 * The functions that queue and collect are for the one thread that runs the steps. */
#ifndef MUSTER_EXECUTOR_SLICE_QUEUE_H
#define MUSTER_EXECUTOR_SLICE_QUEUE_H

#include "cluster/control_server.h"
#include "executor/slice_wire.h"

typedef struct slice_queue slice_queue;

/* A job, or its result. */
typedef struct {
    uint64_t id;
    byte_array body;
    byte_array payload;
    const shared_order *order; /* That a job's slices have their places in, or NULL. */
    bool needs_rows;    /* It is to go to a worker that cannot read them, and waits for them. */
    bool spans_steps;   /* If so, its result is not kept. */
    bool is_holding_up; /* The servers were last seen waiting for it. */
    uint64_t worker;    /* The id of the one that it is meant for, or 0. */
} job_message;

typedef enum {
    COLLECT_ALL,           /* Until every job has its result, or a stop is asked for. */
    COLLECT_ALL_THEN_STOP, /* Like COLLECT_ALL, but a stop waits for as long as there are workers.
                            */
    COLLECT_UNTIL_ROOM,    /* Until a new job would find a free worker, or a stop is asked for. */
    COLLECT_OLDEST,        /* What slice_queue_await() waits for. */
} collect_goal;

/* Takes the run's kernel, timeout and events from `settings`. With `needs_same_kernel`, a worker
 * that computes with another kernel is refused. */
MUST_USE muster_status slice_queue_create(const control_server_settings *settings,
                                          bool needs_same_kernel, slice_queue **out,
                                          muster_error *error);

/* Call this after its control server has closed. Accepts NULL. */
void slice_queue_free(slice_queue *self);

const control_handler *slice_queue_handler(slice_queue *self);

/* Drops all jobs and results, and forgets the workers' failures. */
void slice_queue_cancel(slice_queue *self);

/* Sends the workers the config for all jobs until the next cancel. */
MUST_USE muster_status slice_queue_start(slice_queue *self, control_server *control, span config,
                                         span payload, muster_error *error);

/* One worker's slices of each step. */
typedef struct {
    uint64_t worker; /* Its id, or 0 for whichever comes. */
    range slices[2]; /* Their numbers within an even step, and within an odd one. */
} slice_share;

/* Divides a step's slices among the workers, for jobs that span steps. `out` has room for
 * STORE_MAX_SLICES. Returns how many shares there are, and sets how many slices run `at_once`. */
size_t slice_queue_share_out(slice_queue *self, size_t slices, slice_share *out, size_t *at_once);

/* What a job has become in the queue. */
typedef struct {
    uint64_t id;  /* Ids rise by one. */
    size_t bytes; /* Of the rows that go with it. */
} submitted_job;

/* Queues a job, and leaves the draft empty. One that spans steps goes to `worker` if it can. At
 * most LEASES_WINDOW may be unfinished, and half as many queued before a slice_queue_collect(). */
MUST_USE muster_status slice_queue_submit(slice_queue *self, job_draft *job, uint64_t worker,
                                          submitted_job *out, muster_error *error);

/* Lets the jobs go out that have been submitted. Waiting for jobs does that too. */
void slice_queue_flush(slice_queue *self);

/* Waits, and then points at the results that came since the last call, one for each job, in any
 * order. They last until the next call. COLLECT_UNTIL_ROOM also waits until fewer than `most_jobs`
 * are unfinished. Fails as control_server_check() does, and with MUSTER_TIMEOUT if the workers are
 * gone or stuck. */
MUST_USE muster_status slice_queue_collect(slice_queue *self, collect_goal goal, size_t most_jobs,
                                           const job_message **results, size_t *count,
                                           muster_error *error);

/* What the servers say of jobs that span steps. */
typedef struct {
    bool has_advanced; /* Some slice has been confirmed since they were last asked. */
    uint64_t end_done; /* Every slice of the jobs before this id is applied. */
    u64_array awaited; /* The ids of the jobs whose slices the current step lacks. */
} job_progress;

/* Asks the servers. It is given the last answer, to replace. */
typedef muster_status (*progress_source)(void *context, job_progress *out, muster_error *error);

/* Waits until the jobs before `end_id`, which span steps, are done. If that is slow or a job fails,
 * it calls `ask`. A worker that has held up a step for the timeout loses its jobs to others.
 * Fails as slice_queue_collect() does, or as `ask` does. */
MUST_USE muster_status slice_queue_await(slice_queue *self, uint64_t end_id, progress_source ask,
                                         void *context, muster_error *error);

#endif
