/* Slices on their way to the workers, and results on their way back. This is the handler of the
 * trainer's control server.
 *
 * A job may name its rows. A worker that cannot read them says so, and from then on gets the rows
 * with every job. The queue reads those itself, only while there is such a worker.
 *
 * The functions that queue and collect are for the one thread that runs the steps. */
#ifndef MUSTER_EXECUTOR_SLICE_QUEUE_H
#define MUSTER_EXECUTOR_SLICE_QUEUE_H

#include "cluster/control_server.h"
#include "dataset/segments.h"

typedef struct slice_queue slice_queue;

/* A job, or its result. */
typedef struct {
    uint64_t id;
    byte_array body;
    byte_array payload;
    const segment_set *segments; /* Where the rows are that a job names, or NULL. */
    size_t names_bytes; /* The start of the payload that names them. The rows may follow. */
} job_message;

typedef enum {
    COLLECT_ALL,           /* Until every job has its result, or a stop is asked for. */
    COLLECT_ALL_THEN_STOP, /* Like COLLECT_ALL, but a stop waits for as long as there are workers.
                            */
    COLLECT_UNTIL_ROOM,    /* Until a new job would find a free worker, or a stop is asked for. */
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

/* Queues a job and sets *id; ids rise by one. It takes the content of both arrays, and leaves spare
 * ones in their place. Unless `segments` is NULL, the payload is runs of rows in them. At most
 * 1,024 may be queued before the next slice_queue_collect(). */
MUST_USE muster_status slice_queue_submit(slice_queue *self, byte_array *body, byte_array *payload,
                                          const segment_set *segments, uint64_t *id,
                                          muster_error *error);

/* Waits, and then points at the results that came since the last call, one for each job, in any
 * order. They last until the next call. COLLECT_UNTIL_ROOM also waits until fewer than `most_jobs`
 * are unfinished. Fails as control_server_check() does, and with MUSTER_TIMEOUT if the workers are
 * gone or stuck. */
MUST_USE muster_status slice_queue_collect(slice_queue *self, collect_goal goal, size_t most_jobs,
                                           const job_message **results, size_t *count,
                                           muster_error *error);

#endif
