/* The trainer's messages, to and from bytes. A reader refuses what is not safe to compute. */
#ifndef MUSTER_EXECUTOR_SLICE_WIRE_H
#define MUSTER_EXECUTOR_SLICE_WIRE_H

#include "executor/executor.h"
#include "features/side_table.h"
#include "ps/client.h"

/* How a worker answers a job whose rows it was to read itself, and cannot. */
#define SLICE_NEEDS_ROWS MUSTER_DAMAGED

/* What a worker needs for all the slices of one assignment. */
typedef struct {
    compute_plan plan;
    side_table items; /* Where a reader keeps what plan.layout.items points at. */
    ps_team team;
    bool is_exact;
} worker_config;

MUST_USE muster_status worker_config_write(const worker_config *from, byte_array *body,
                                           byte_array *payload, muster_error *error);
/* `same_host` is the coordinator's, for servers that run beside it. `out` borrows `payload`,
 * which is aligned for words. */
MUST_USE muster_status worker_config_read(span body, span payload, const char *same_host,
                                          worker_config *out, muster_error *error);

/* A copy of a config that was read, which borrows the same payload. */
static inline void worker_config_copy(const worker_config *from, worker_config *out)
{
    *out = *from;
    out->plan.layout.items = from->plan.layout.items != NULL ? &out->items : NULL;
}

/* So that a job's message fits in a frame. */
#define JOB_MAX_SLICES 16384

/* A job while its slices are being added. Starts as all zeros. */
typedef struct {
    bool spans_steps;          /* As in a SliceJob. The owner sets it. */
    bool trains;               /* As its slices do. */
    slice_kind kind;           /* Of its slices. */
    const shared_order *order; /* In which its slices have their places, or NULL. */
    uint64_t epoch;            /* Of those places. */
    byte_array headers;        /* One for each slice. */
    byte_array payload;        /* The job's. */
} job_draft;

/* Empties a draft, and keeps its memory. */
static inline void job_draft_clear(job_draft *self)
{
    self->headers.count = self->payload.count = 0;
}

/* Adds a slice with its rows, and the floats that they receive. If the place of its `batch` has an
 * order, it gets a place in that instead. */
MUST_USE muster_status job_draft_add(job_draft *self, const slice_job *added, const graph *of,
                                     order_place batch, muster_error *error);

/* Replaces `body` with the message of a draft that has slices. */
MUST_USE muster_status job_draft_pack(const job_draft *self, byte_array *body, muster_error *error);

static inline void job_draft_free(job_draft *self)
{
    free(self->headers.at);
    free(self->payload.at);
}

/* A slice as it has come. It borrows from the message's payload. */
typedef struct {
    slice_job job;     /* It has no `rows`, `received` or `made` yet. */
    uint64_t position; /* Of its first row in the job's epoch, if that has an order. */
    span data;         /* For slice_job_take_rows(). It is empty if the rows did not come. */
} received_slice;

/* A job as it has come. */
typedef struct {
    bool spans_steps;             /* As in a SliceJob. If not, it has one slice. */
    order_label order;            /* All zeros unless its slices have places in a shared order. */
    uint64_t epoch;               /* Of those places. */
    ARRAY(received_slice) slices; /* At least one. */
} received_job;

static inline void received_job_free(received_job *self)
{
    free(self->slices.at);
}

/* `payload` is aligned for words. Free `out` even after a failure. */
MUST_USE muster_status slice_job_read(span body, span payload, received_job *out,
                                      muster_error *error);

/* Lists the rows of `data` in `rows`. The job borrows both. Leaves `made` to the caller. */
MUST_USE muster_status slice_job_take_rows(slice_job *job, span data, const compute_plan *of,
                                           row_list *rows, muster_error *error);

/* The floats that a job which scores rows of a shared order gives for each: its weight, and every
 * truth. */
static inline size_t slice_truth_width(const compute_plan *of)
{
    return 1 + graph_heads(&of->graph);
}

/* Writes those floats for the job's rows. */
void slice_write_truths(const slice_job *job, const compute_plan *of, float *out);

MUST_USE muster_status slice_result_write(const slice_result *from, size_t rows, byte_array *out,
                                          muster_error *error);
/* Reads a result, and adds it to a report. */
MUST_USE muster_status slice_result_add(span bytes, step_report *to, muster_error *error);

#endif
