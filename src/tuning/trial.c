#include "tuning/trial.h"

#include "net/key.h"
#include "train/feed.h"
#include "train/initial_checkpoint.h"
#include "train/validator.h"

#include <sys/stat.h>

/* A trial in progress. */
typedef struct {
    const trial_job *job;
    executor *executor;
    feed rows;
    validator validator;
    stopping stopping;
    uint64_t step;
    double halfway_loss; /* The best in the first half of the steps, or NaN. */
    bool has_diverged;
} trial;

static uint64_t last_step_of(const trial_job *job)
{
    const schedule *planned = &job->plan->schedule;
    const uint64_t per_epoch = job->data->train_count;
    if (job->most_rows == UINT64_MAX) {
        return planned->last_step;
    }
    return MIN(planned->last_step,
               job->most_rows / per_epoch * planned->steps_per_epoch +
                   divide_up(job->most_rows % per_epoch, job->plan->steps.batch_rows));
}

static muster_status take_step(trial *self, muster_error *error)
{
    const trial_job *job = self->job;
    const uint64_t per_epoch = job->plan->schedule.steps_per_epoch;
    TRY(job->owner != NULL ? claim_explain(job->owner, MUSTER_OK, error) : MUSTER_OK);
    TRY(job_events_check(job->settings->events, error));
    if (self->step % per_epoch == 0) {
        TRY(feed_seek(&self->rows, self->step / per_epoch, 0, error));
    }
    TRY(feed_next(&self->rows, job->plan->steps.batch_rows, error));
    const batch_job batch = feed_job(&self->rows, self->step);
    step_report report = {0};
    TRY(executor_take_step(self->executor, &batch, &report, error));
    self->has_diverged = !isfinite(report.slices.loss);
    self->step++;
    const uint64_t rows = feed_batch(&self->rows)->count;
    job_events_progress(job->settings->events, job->stage,
                        atomic_fetch_add(job->rows_done, rows) + rows, 0);
    return MUSTER_OK;
}

static muster_status validate(trial *self, muster_error *error)
{
    const trial_job *job = self->job;
    const validation_job validation = {.settings = job->settings,
                                       .data = job->data,
                                       .steps = &job->plan->steps,
                                       .executor = self->executor,
                                       .step = self->step,
                                       .stops_at_once = true};
    evaluation scored = figures_none();
    step_report last = {0};
    TRY(self->executor->drain(self->executor, self->step, &last, error));
    TRY(validator_run(&self->validator, &validation, &scored, error));
    self->has_diverged |= !isfinite(scored.loss) || !isfinite(last.slices.loss);
    stopping_record(&self->stopping, self->step, &scored, job->plan->schedule.least_gain);
    return MUSTER_OK;
}

static bool has_ended(const trial *self)
{
    return self->has_diverged ||
           schedule_is_over(&self->job->plan->schedule, self->step, &self->stopping);
}

static muster_status train(trial *self, const manifest *start, muster_error *error)
{
    const trial_job *job = self->job;
    const uint64_t last_step = last_step_of(job);
    TRY(self->executor->begin(self->executor, start, error));
    while (self->step < last_step && !has_ended(self)) {
        TRY(take_step(self, error));
        if (self->step == last_step || schedule_validates_at(&job->plan->schedule, self->step)) {
            TRY(validate(self, error));
        }
        if (self->step <= divide_up(last_step, 2)) {
            self->halfway_loss = self->stopping.best.loss;
        }
    }
    return MUSTER_OK;
}

muster_status trial_run(const trial_job *job, executor *on, const manifest *start,
                        trial_result *out, muster_error *error)
{
    trial self = {.job = job,
                  .executor = on,
                  .rows = feed_create(job->data, job->plan, job->data->train, EVENT_NEW,
                                      job->settings->threads),
                  .stopping = STOPPING_START,
                  .halfway_loss = NAN};
    feed_use_held_rows(&self.rows, on);
    const muster_status status = train(&self, start, error);
    feed_free(&self.rows);
    validator_free(&self.validator);
    const double loss = self.stopping.best.loss;
    const bool may_gain = !has_ended(&self) && !isnan(self.halfway_loss);
    *out = self.has_diverged
               ? trial_failed(self.step)
               : (trial_result){.steps = self.step,
                                .best = self.stopping.best,
                                .outlook = may_gain ? loss - (self.halfway_loss - loss) : loss,
                                .has_ended = has_ended(&self)};
    return status;
}

static void remove_start(manifest *self)
{
    if (self->directory.text[0] != '\0') {
        path_remove(self->directory.text);
    }
    manifest_free(self);
}

/* Writes the shards of step 0 in a directory that no other trial has. It is never committed. */
static muster_status write_start(const trial_job *job, const char *scratch, manifest *out,
                                 muster_error *error)
{
    out->directory = path_format("%s/trial-%s", scratch, random_name().text);
    if (mkdir(out->directory.text, 0777) != 0) {
        return FAIL_SYSTEM(error, "create the directory", out->directory.text);
    }
    return initial_checkpoint_write(job->settings, job->data, job->parent, job->plan, out, error);
}

muster_status trial_run_here(const trial_job *job, const char *scratch, range devices,
                             trial_result *out, muster_error *error)
{
    const train_settings *settings = job->settings;
    SCOPED(remove_start) manifest start = {0};
    TRY(trial_has_start(job) ? write_start(job, scratch, &start, error) : MUSTER_OK);
    executor *own = NULL;
    executor_settings here = train_executor_settings(settings, job->data, &job->plan->steps);
    here.is_trial = true;
    muster_status status = process_executor_create(&here, devices, &own, error);
    if (status == MUSTER_OK) {
        const unsigned mode = float_mode_enter(); /* Every thread must validate alike. */
        status = trial_run(job, own, trial_has_start(job) ? &start : NULL, out, error);
        float_mode_leave(mode);
    }
    if (own != NULL) {
        own->free(own);
    }
    return status;
}

json_t *trial_result_to_json(const trial_result *self)
{
    json_t *out = json_pack("{sI so sb}", "steps", (json_int_t)self->steps, "outlook",
                            json_figure(self->outlook), "has_ended", self->has_ended);
    figures_store(&self->best, "best_", out);
    return out;
}

trial_result trial_result_from_json(const json_t *from)
{
    return (trial_result){.steps = json_count_at(from, "steps"),
                          .best = figures_load(from, "best_"),
                          .outlook = json_real_at(from, "outlook"),
                          .has_ended = json_is_true(json_object_get(from, "has_ended"))};
}
