#include "train/loop.h"

#include "base/machine.h"
#include "party/generation.h"

#include <inttypes.h>

#define SLICES_SCORED_AT_ONCE 128
#define LEAST_FUTILE_ROLLBACKS 10
#define STOP_GRACE_MS 4000 /* For two parties to reach a step at which they can stop. */

json_t *loop_state(const loop *self)
{
    json_t *state =
        json_pack("{sO ss so s{sI so so}}", "identity", self->identity, "kernel",
                  self->job->loops->name, "stopping", stopping_to_json(&self->stopping),
                  "validation", "step", (json_int_t)self->validated_step, "logloss",
                  json_figure(self->validation.logloss), "auc", json_figure(self->validation.auc));
    if (self->partner != NULL) {
        json_object_update_new(state, json_pack("{sI so}", GENERATION_PREVIOUS,
                                                (json_int_t)self->saved_step, "leak",
                                                leak_to_json(&self->partner->leak)));
    }
    return state;
}

static bool has_labels(const loop *self)
{
    return self->partner == NULL || self->partner->has_labels;
}

/* Two parties stop only where the label holder says so. */
static muster_status check_stop(const loop *self, muster_error *error)
{
    return self->partner == NULL ? watcher_check(&self->job->watcher, error) : MUSTER_OK;
}

static uint64_t rows_before(const loop *self, uint64_t step)
{
    const uint64_t per_epoch = self->schedule.steps_per_epoch;
    return step / per_epoch * self->data->train_count + step % per_epoch * self->plan->batch_rows;
}

static muster_status seek(loop *self, muster_error *error)
{
    const uint64_t per_epoch = self->schedule.steps_per_epoch;
    return order_seek(&self->train_rows, self->step / per_epoch,
                      rows_before(self, self->step % per_epoch), error);
}

void loop_go_to(loop *self, const manifest *from)
{
    const json_t *validation = from != NULL ? json_object_get(from->state, "validation") : NULL;
    self->start = from;
    self->has_begun = false;
    self->step = self->saved_step = from != NULL ? from->step : 0;
    self->stopping = from != NULL ? schedule_stopping_in(from) : STOPPING_START;
    self->validated_step = json_count_at(validation, "step");
    self->validation = (score_report){.logloss = json_real_at(validation, "logloss"),
                                      .auc = json_real_at(validation, "auc")};
    if (self->partner != NULL) {
        leak_from_json(&self->partner->leak,
                       from != NULL ? json_object_get(from->state, "leak") : NULL);
    }
}

static muster_status begin(loop *self, muster_error *error)
{
    if (self->has_begun) {
        return MUSTER_OK;
    }
    TRY(self->crew->begin(self->crew, self->start, error));
    self->has_begun = true;
    self->saved_at_ns = clock_ns();
    return seek(self, error);
}

static muster_status fail_diverged(const loop *self, muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "training diverged at step %" PRIu64
                ": the loss is not finite; lower --learning-rate or --dense-rate, and add --fresh",
                (uint64_t)self->step);
}

static muster_status record(loop *self, const step_report *report, uint64_t start_ns,
                            muster_error *error)
{
    meters_record_step(self->meters, report, clock_ns() - start_ns);
    return isfinite(report->slices.loss) || !has_labels(self) ? MUSTER_OK
                                                              : fail_diverged(self, error);
}

/* Waits until the parameters are those of `step`. */
static muster_status drain(loop *self, muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    step_report report = {0};
    if (!self->has_begun || self->crew->drain == NULL) {
        return MUSTER_OK;
    }
    TRY(self->crew->drain(self->crew, self->step, &report, error));
    return record(self, &report, start_ns, error);
}

/* Consumes `draft`. */
static muster_status write_and_go_on(loop *self, manifest *draft, size_t keep, muster_error *error)
{
    file unsynced;
    muster_status status = self->crew->write(self->crew, draft, &unsynced, error);
    if (status == MUSTER_OK) {
        return committer_start(&self->committer, self->owner, draft, &unsynced, keep,
                               self->meters->durable, error);
    }
    status = checkpoint_commit(self->owner, draft, status, keep, error);
    manifest_free(draft);
    return status;
}

/* The checkpoint is durable on return, unless training `goes_on`. */
static muster_status save(loop *self, bool goes_on, muster_error *error)
{
    TRY(committer_finish(&self->committer, error));
    if (self->saved_step == self->step) {
        return MUSTER_OK;
    }
    TRY(drain(self, error));
    const uint64_t start_ns = clock_ns();
    manifest draft = {.step = self->step, .best_step = self->stopping.best_step};
    TRY(checkpoint_begin(self->owner, &draft, error));
    draft.state = loop_state(self);
    const size_t keep = (size_t)self->job->options.keep_checkpoints;
    if (goes_on && self->partner == NULL && self->crew->write != NULL) {
        TRY(write_and_go_on(self, &draft, keep, error));
    } else {
        const muster_status status =
            checkpoint_commit(self->owner, &draft, self->crew->save(self->crew, &draft, error),
                              self->partner == NULL ? keep : SIZE_MAX, error);
        manifest_free(&draft);
        TRY(status);
        metric_set(self->meters->durable, (double)self->step);
    }
    if (self->partner != NULL) {
        bridge_set_stop_grace(self->partner->exchange.bridge,
                              STOP_GRACE_MS); /* Anew: saving takes time. */
        TRY(generation_confirm(&self->partner->exchange, self->owner, &draft, keep, error));
    }
    self->saved_step = self->step;
    self->saved_at_ns = clock_ns();
    meters_record_checkpoint(self->meters, self->step, self->saved_at_ns - start_ns);
    return MUSTER_OK;
}

static bool is_save_due(const loop *self)
{
    const interval every = self->job->options.checkpoint_every;
    if (self->stopping.best_step == self->step) {
        return true;
    }
    return every.steps != UNSET
               ? self->step / (uint64_t)every.steps > self->saved_step / (uint64_t)every.steps
               : !committer_is_busy(&self->committer) &&
                     clock_ns() - self->saved_at_ns >= (uint64_t)every.milliseconds * NS_PER_MS;
}

static muster_status score_rows(loop *self, muster_error *error)
{
    const size_t at_once = self->partner != NULL ? self->plan->batch_rows
                                                 : SLICES_SCORED_AT_ONCE * self->plan->slice_rows;
    const row_list *batch = &self->valid_rows.batch;
    scores_free(&self->scores); /* Of a validation that was cut short. */
    memset(&self->meters->plots, 0, sizeof self->meters->plots);
    TRY(ARRAY_RESERVE(&self->logits, MIN(at_once, self->data->valid_count), error));
    self->scores.flip = self->plan->compute.flip;
    TRY(ARRAY_RESERVE(&self->scores.rows, has_labels(self) ? self->data->valid_count : 0, error));
    TRY(order_seek(&self->valid_rows, 0, 0, error));
    for (uint64_t done = 0; done < self->data->valid_count; done += batch->count) {
        watcher_progress(&self->job->watcher, "validating", done, self->data->valid_count);
        TRY(check_stop(self, error));
        TRY(order_next(&self->valid_rows, at_once, error));
        const batch_job job = {.step = self->step, .batch = batch, .made = self->logits.at};
        TRY(self->crew->compute(self->crew, &job, &(step_report){0}, error));
        for (size_t i = 0; has_labels(self) && i < batch->count; i++) {
            TRY(scores_add(&self->scores, self->logits.at[i], row_label(batch->at[i]),
                           row_weight(batch->at[i]), 0, error));
            plots_add(&self->meters->plots, self->logits.at[i], row_label(batch->at[i]),
                      row_weight(batch->at[i]));
        }
    }
    return MUSTER_OK;
}

static muster_status validate(loop *self, muster_error *error)
{
    TRY(begin(self, error));
    TRY(drain(self, error));
    const uint64_t start_ns = clock_ns();
    TRY(score_rows(self, error));
    self->validated_step = self->step;
    if (!has_labels(self)) {
        meters_record_validation(self->meters, self->step, NULL, clock_ns() - start_ns);
        return MUSTER_OK;
    }
    TRY(scores_finish(&self->scores, &self->validation, error));
    meters_record_validation(self->meters, self->step, &self->validation, clock_ns() - start_ns);
    return isfinite(self->validation.logloss) ? MUSTER_OK : fail_diverged(self, error);
}

static void judge(loop *self)
{
    stopping_record(&self->stopping, self->step, &self->validation, self->schedule.least_gain);
    if (self->stopping.best_step == self->step) {
        meters_record_best(self->meters, self->step, &self->validation);
    }
}

/* A line of the table, for the rows trained since the last one. */
static void show_epoch(loop *self)
{
    const tally trained = self->meters->since_report;
    const bool has_validated = self->validated_step == self->step;
    if (trained.rows == 0) {
        return;
    }
    self->meters->since_report = (tally){0};
    watcher_event(&self->job->watcher, "epoch",
                  json_pack("{sf sI so so so so sb}", "epoch",
                            (double)self->step / (double)self->schedule.steps_per_epoch, "step",
                            (json_int_t)self->step, "train_logloss",
                            json_figure(trained.loss / (double)trained.rows), "valid_logloss",
                            json_figure(has_validated ? self->validation.logloss : NAN),
                            "valid_auc", json_figure(has_validated ? self->validation.auc : NAN),
                            "rows_per_second",
                            json_figure((double)trained.rows * 1e9 / (double)trained.duration_ns),
                            "best", self->stopping.best_step == self->step));
    meters_write(self->meters, self->step, true);
}

static void show_progress(const loop *self)
{
    const schedule *planned = &self->schedule;
    if (planned->patience == SCHEDULE_NEVER) { /* The end is known. */
        watcher_progress(&self->job->watcher, "training", rows_before(self, self->step),
                         rows_before(self, planned->last_step));
        return;
    }
    char stage[32] = "";
    text_append(stage, sizeof stage, "epoch %" PRIu64, self->step / planned->steps_per_epoch + 1);
    watcher_progress(&self->job->watcher, stage,
                     rows_before(self, self->step % planned->steps_per_epoch),
                     self->data->train_count);
}

static muster_status take_step(loop *self, muster_error *error)
{
    TRY(claim_explain(self->owner, MUSTER_OK, error));
    if (!committer_is_busy(&self->committer)) {
        TRY(committer_finish(&self->committer, error));
    }
    TRY(check_stop(self, error));
    TRY(begin(self, error));
    const uint64_t start_ns = clock_ns();
    step_report report = {0};
    show_progress(self);
    TRY(order_next(&self->train_rows, self->plan->batch_rows, error));
    report.feed_ns = clock_ns() - start_ns;
    const batch_job job = {.step = self->step, .batch = &self->train_rows.batch, .trains = true};
    TRY(self->crew->compute(self->crew, &job, &report, error));
    TRY(self->crew->apply(self->crew, &job, &report, error));
    TRY(record(self, &report, start_ns, error));
    stopping_go_on(&self->stopping);
    self->step++;
    return self->step % self->schedule.steps_per_epoch == 0 ? seek(self, error) : MUSTER_OK;
}

/* A last validation off the schedule is saved beside `stopping`, and enters it only afterwards. A
 * longer run would not have made it, so it must not sway a run that resumes from here. */
static muster_status conclude(loop *self, muster_error *error)
{
    const uint64_t every = self->schedule.validate_every;
    if (every != SCHEDULE_NEVER && self->validated_step != self->step) {
        TRY(validate(self, error));
    }
    TRY(save(self, false, error));
    if (every != SCHEDULE_NEVER && self->step % every != 0 && has_labels(self)) {
        judge(self);
    }
    show_epoch(self);
    if (every == SCHEDULE_NEVER) {
        self->stopping.best_step = self->step;
    }
    return MUSTER_OK;
}

static bool is_at_end(const loop *self)
{
    return self->step >= self->schedule.last_step ||
           self->stopping.stale >= self->schedule.patience;
}

bool loop_is_over(const loop *self)
{
    return is_at_end(self) &&
           (self->schedule.validate_every == SCHEDULE_NEVER || self->validated_step == self->step);
}

static muster_status decide(loop *self, verdict *out, muster_error *error)
{
    *out = (verdict){.is_best = self->stopping.best_step == self->step,
                     .ends = is_at_end(self),
                     .saves = is_save_due(self)};
    if (self->partner == NULL) {
        return MUSTER_OK;
    }
    out->stops = self->job->watcher.stop_wanted;
    TRY(partner_decide(self->partner, self->step, out, error));
    self->stopping.best_step = out->is_best ? self->step : self->stopping.best_step;
    return MUSTER_OK;
}

static muster_status stop_together(loop *self, muster_error *error)
{

    TRY(save(self, false, error));
    const muster_status status = bridge_finish(self->partner->exchange.bridge, error);
    (void)status; /* Both have saved, and that is all that matters. */
    return MUSTER_STOPPED;
}

/* Does what is due at this step. That comes before the step, since a stop may have been saved
 * before it was done. */
static muster_status pause_at_step(loop *self, bool *ends, muster_error *error)
{
    const schedule *planned = &self->schedule;
    const bool validates =
        self->step % planned->validate_every == 0 && self->validated_step != self->step;
    if (validates) {
        TRY(validate(self, error));
    }
    if (validates && has_labels(self)) {
        judge(self);
    }
    verdict decided;
    TRY(decide(self, &decided, error));
    *ends = decided.ends;
    if (decided.ends) {
        return conclude(self, error);
    }
    if (validates || self->step % planned->steps_per_epoch == 0) {
        show_epoch(self);
    }
    if (decided.stops) {
        return stop_together(self, error);
    }
    return decided.saves ? save(self, true, error) : MUSTER_OK;
}

static muster_status advance(loop *self, muster_error *error)
{
    for (;;) {
        bool ends = false;
        if (schedule_pauses_at(&self->schedule, self->step)) {
            TRY(pause_at_step(self, &ends, error));
        }
        if (ends) {
            return MUSTER_OK;
        }
        meters_write(self->meters, self->step, false);
        TRY(take_step(self, error));
    }
}

static muster_status roll_back(loop *self, muster_error *error)
{
    const muster_error cause = *error;
    const bool needs_checkpoint = self->start != NULL || self->saved_step > 0;
    /* A coordinator that was replaced loses its servers too, and must not rewind the metrics. */
    if (claim_explain(self->owner, MUSTER_LOST, error) == MUSTER_BUSY) {
        return MUSTER_BUSY;
    }
    TRY(checkpoint_recover(self->owner, self->job->threads, &self->job->watcher, &self->recovered,
                           error));
    if (self->recovered.state == NULL && needs_checkpoint) {
        return FAIL(error, MUSTER_IO,
                    "%s, and no checkpoint is whole; run the same command to start over",
                    cause.text);
    }
    loop_go_to(self, self->recovered.state != NULL ? &self->recovered : NULL);
    self->rollbacks++;
    watcher_warn(&self->job->watcher, "%s; going back to step %" PRIu64, cause.text,
                 self->saved_step);
    meters_rewind(self->meters, self->step);
    return MUSTER_OK;
}

static muster_status stop(loop *self, muster_error *error)
{
    const muster_status status = save(self, false, error);
    if (status != MUSTER_OK && status != MUSTER_LOST && status != MUSTER_STOPPED &&
        status != MUSTER_TIMEOUT) {
        return status;
    }
    return FAIL(error, MUSTER_STOPPED,
                status == MUSTER_OK ? "stopped and saved at step %" PRIu64
                                      "; run the same command to go on"
                                    : "stopped with too few members left to save; the same command "
                                      "goes on from step %" PRIu64,
                self->saved_step);
}

/* The servers are still there, so the steps so far need not be lost. Batches that are applied on
 * arrival cannot be drained without a worker, and go back to the last checkpoint. */
static muster_status give_up(loop *self, muster_error *error)
{
    muster_error unsaved;
    if (self->crew->drain == NULL && save(self, false, &unsaved) != MUSTER_OK) {
        watcher_warn(&self->job->watcher, "cannot save: %s", unsaved.text);
    }
    return FAIL(error, MUSTER_TIMEOUT, "%s; the same command goes on from step %" PRIu64,
                error->text, self->saved_step);
}

static muster_status run_with_partner(loop *self, muster_error *error)
{
    bridge_set_stop_grace(self->partner->exchange.bridge, STOP_GRACE_MS);
    const muster_status status = advance(self, error);
    if (status != MUSTER_STOPPED) {
        return status;
    }
    return FAIL(
        error, status,
        "%s step %" PRIu64 "; the same commands at both parties, without --fresh, go on from there",
        !self->job->watcher.stop_wanted  ? "the other party stopped the run, which is saved at"
        : self->saved_step == self->step ? "stopped and saved at"
                                         : "stopped without the other party; the last save was at",
        self->saved_step);
}

muster_status loop_run(loop *self, crew *hands, muster_error *error)
{
    const options *given = &self->job->options;
    self->crew = hands;
    self->train_rows.set = self->data->train;
    self->train_rows.shuffles = !given->no_shuffle;
    self->valid_rows.set = self->data->valid;
    self->train_rows.threads = self->valid_rows.threads = self->job->threads;
    if (self->partner != NULL) {
        return run_with_partner(self, error);
    }
    uint64_t furthest_step = 0;
    int64_t futile = 0;
    muster_status status;
    while ((status = advance(self, error)) == MUSTER_LOST) {
        futile = self->step > furthest_step ? 0 : futile + 1;
        furthest_step = MAX(furthest_step, self->step);
        if (futile > MAX(given->max_restarts, LEAST_FUTILE_ROLLBACKS)) {
            return FAIL(error, MUSTER_IO,
                        "went back %" PRId64
                        " times without getting further; the last cause was %s",
                        futile, error->text);
        }
        TRY(roll_back(self, error));
    }
    if (status == MUSTER_TIMEOUT && self->has_begun) {
        return give_up(self, error);
    }
    return status == MUSTER_STOPPED ? stop(self, error) : status;
}

void loop_free(loop *self)
{
    const muster_status unread = committer_finish(&self->committer, &(muster_error){{0}});
    (void)unread; /* Only a run that has failed for another cause leaves one at work. */
    manifest_free(&self->recovered);
    order_free(&self->train_rows);
    order_free(&self->valid_rows);
    scores_free(&self->scores);
    free(self->logits.at);
    self->logits = (f32_array){0};
}
