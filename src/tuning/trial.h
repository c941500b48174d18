/* One trial of --tune: the steps and validations of a run, with nothing saved or published. It
 * makes the very validations that the run with its flags would make. */
#ifndef MUSTER_TUNING_TRIAL_H
#define MUSTER_TUNING_TRIAL_H

#include "train/train.h"

typedef struct {
    uint64_t steps;  /* That it has trained for. */
    evaluation best; /* Its loss is NaN if the trial has diverged or could not be built. */
    /* The best loss, less what it gained in the second half of its steps. A trial that is still
     * improving is expected to get about there. */
    double outlook;
    bool has_ended; /* More rows would change nothing. */
} trial_result;

/* Everything is borrowed. */
typedef struct {
    const train_settings *settings; /* Its threads are the trial's own. */
    const training_data *data;
    const model *parent; /* The model of --init-from, or NULL. */
    const training_plan *plan;
    const claim *owner; /* The trial ends once it is lost. NULL in a worker. */
    uint64_t most_rows; /* To train on, or UINT64_MAX to go on to the end of the schedule. */
    const char *stage;  /* What its progress is shown as. */
    _Atomic uint64_t *rows_done; /* By all the trials of that stage. */
} trial_job;

/* Whether a trial starts from a checkpoint of step 0, and not from an empty table. */
static inline bool trial_has_start(const trial_job *job)
{
    return job->parent != NULL || job->plan->steps.store.rules.is_closed;
}

/* Runs it on an executor that was made for plan->steps, whose parameters it replaces. `start` is
 * the checkpoint of step 0, or NULL. It may be called again after MUSTER_LOST. */
MUST_USE muster_status trial_run(const trial_job *job, executor *on, const manifest *start,
                                 trial_result *out, muster_error *error);

/* Runs it on the job's threads and the GPUs `devices`, with a table of its own. It may write in the
 * directory `scratch`, and leaves nothing there. */
MUST_USE muster_status trial_run_here(const trial_job *job, const char *scratch, range devices,
                                      trial_result *out, muster_error *error);

/* The result of a trial that has no loss to show. */
static inline trial_result trial_failed(uint64_t steps)
{
    return (trial_result){
        .steps = steps, .best = figures_none(), .outlook = NAN, .has_ended = true};
}

/* NULL if memory runs out. */
json_t *trial_result_to_json(const trial_result *self);
trial_result trial_result_from_json(const json_t *from);

#endif
