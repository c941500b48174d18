/* Whoever computes slices and owns the parameters. The step loop sees nothing else of them. */
#ifndef MUSTER_EXECUTOR_EXECUTOR_H
#define MUSTER_EXECUTOR_EXECUTOR_H

#include "checkpoint/checkpoint.h"
#include "executor/plan.h"
#include "ps/step_log.h"

/* Of the work that a call saw finished. */
typedef struct {
    size_t rows;
    slice_result slices;  /* Summed in slice order. */
    uint64_t feed_ns;     /* To put the batch together. */
    uint64_t apply_ns;    /* To update the parameters. */
    bool has_peer;        /* The work was shared with another party. */
    uint64_t wait_ns;     /* For the other party. */
    uint64_t ids;         /* In the table, or 0 if that is not known. */
    uint64_t duration_ns; /* Of a queued step, which the caller cannot time. */
} step_report;

/* Any call may fail with MUSTER_LOST: the parameters are gone, and `begin` must come next. After
 * MUSTER_STOPPED they are as they were before the call, unless steps are queued. */
typedef struct executor executor;
struct executor {
    /* The parameters, if they are all in this process's memory. Otherwise NULL. */
    store *held;

    /* Sets the parameters to those of a checkpoint, or to their first values if it is NULL. */
    muster_status (*begin)(executor *self, const manifest *from, muster_error *error);
    /* Changes no parameter. Adds to `report`. */
    muster_status (*compute)(executor *self, const batch_job *job, step_report *report,
                             muster_error *error);
    /* Takes the parameters to the next step, with the gradients of the job just computed. Adds
     * to `report`. An async executor returns before the step is applied. */
    muster_status (*apply)(executor *self, const batch_job *job, step_report *report,
                           muster_error *error);
    /* Waits until all the steps before `step` are applied, and adds to `report`. It must precede
     * `snapshot`, and a job that does not train. */
    muster_status (*drain)(executor *self, uint64_t step, step_report *report, muster_error *error);
    /* Takes a snapshot of the parameters, which are at `step`, for checkpoint_write(). If training
     * `goes_on`, another thread may write it while this one computes and applies. Until the writing
     * is over there is no other snapshot, and neither `begin` nor `free`. */
    muster_status (*snapshot)(executor *self, const claim *owner, uint64_t step, bool goes_on,
                              snapshot_source *out, muster_error *error);
    void (*free)(executor *self);
    /* The rows of which it has a copy, so that a job may give only their numbers. Or NULL. */
    const struct dataset *held_rows;
    /* It has room for two towers' events in an epoch's order, so that a job may refer to them. */
    bool holds_lineup;
    /* Ranks the items of two towers on its GPU, or is NULL if the threads are to. */
    struct gpu_search *search;

    /* The four below are NULL unless steps can be queued, in place of `compute` and `apply`. While
     * any is queued and not taken, the only other calls allowed are `begin` and `free`. */

    /* How many more steps it would like to be queued now. At least 1 if none is. */
    size_t (*room)(executor *self);
    /* Copies what it needs of the job. The last step of those that `room` asked for, or of
     * fewer, must have `precedes_pause`. None of them starts before that one is queued. */
    muster_status (*queue)(executor *self, const batch_job *job, muster_error *error);
    /* Waits until the oldest queued step has been applied, and sets `report`. */
    muster_status (*take)(executor *self, step_report *report, muster_error *error);
    /* Drops the queued steps that are not yet applied, with no help from any worker, and sets the
     * step that the parameters are at. There is no more training before the next `begin`. */
    muster_status (*halt)(executor *self, uint64_t *step, muster_error *error);
};

/* Computes a job that trains, and applies it. */
MUST_USE static inline muster_status executor_take_step(executor *self, const batch_job *job,
                                                        step_report *report, muster_error *error)
{
    TRY(self->compute(self, job, report, error));
    return self->apply(self, job, report, error);
}

/* The `drain` of an executor that is not async. */
static inline muster_status executor_drain_nothing(executor *self, uint64_t step,
                                                   step_report *report, muster_error *error)
{
    return MUSTER_OK;
}

static inline void step_report_add(step_report *self, const slice_result *added, size_t rows)
{
    slice_outcome sum = {.result = self->slices, .rows = self->rows};
    slice_outcome_add(&sum, &(slice_outcome){.result = *added, .rows = rows});
    self->slices = sum.result;
    self->rows = sum.rows;
}

#endif
