#include "train/loop.h"

#include "base/machine.h"
#include "checkpoint/checkpoint.h"

#include <inttypes.h>

#define PATIENCE 2
#define PATIENCE_STEPS 200 /* With short epochs, two of them are too little to judge by. */
#define LEAST_GAIN 2e-4    /* Of the logloss of always guessing the base rate. */
#define SLICES_SCORED_AT_ONCE 128

schedule schedule_of(const options *given, const corpus *data, const plan *steps)
{
    const double rate = data->positive_weight / data->weight;
    const bool validates = data->valid_count > 0;
    schedule out = {
        .steps_per_epoch = divide_up(data->train_count, steps->batch_rows),
        .last_step = given->max_steps != UNSET ? (uint64_t)given->max_steps : LOOP_NEVER,
        .validate_every = LOOP_NEVER,
        .patience = LOOP_NEVER,
        .least_gain = (float)(-LEAST_GAIN * (rate * log(rate) + (1 - rate) * log(1 - rate))),
    };
    if (given->epochs != UNSET) {
        out.last_step = MIN(out.last_step, (uint64_t)given->epochs * out.steps_per_epoch);
    } else if (!validates && given->max_steps == UNSET) {
        out.last_step = out.steps_per_epoch;
    }
    if (!validates) {
        return out;
    }
    out.validate_every =
        given->eval_every != UNSET ? (uint64_t)given->eval_every : out.steps_per_epoch;
    if (given->patience != UNSET) {
        out.patience = (uint64_t)given->patience;
    } else if (given->epochs == UNSET) {
        out.patience = MAX(PATIENCE, divide_up(PATIENCE_STEPS, out.validate_every));
    }
    return out;
}

static stopping stopping_in(const manifest *saved)
{
    return stopping_from_json(json_object_get(saved->state, "stopping"), saved->best_step);
}

muster_status schedule_check(const schedule *planned, const manifest *saved, const char *run,
                             muster_error *error)
{
    const bool is_too_long = saved->step > planned->last_step;
    if (!is_too_long && stopping_in(saved).most_stale < planned->patience) {
        return MUSTER_OK;
    }
    return FAIL(
        error, MUSTER_INVALID,
        "%s has trained for %s steps (%.3g epochs), past where %s would stop it. Raise that, "
        "choose another --out, or replace the run with --fresh",
        run, text_count(saved->step).text, (double)saved->step / (double)planned->steps_per_epoch,
        is_too_long ? "this --epochs or --max-steps" : "this --patience");
}

json_t *loop_state(const loop *self)
{
    return json_pack("{sO ss so}", "identity", self->identity, "kernel", self->job->loops->name,
                     "stopping", stopping_to_json(&self->stopping));
}

static muster_status save(loop *self, muster_error *error)
{
    if (self->saved_step == self->step) {
        return MUSTER_OK;
    }
    const uint64_t start_ns = clock_ns();
    manifest draft = {.step = self->step, .best_step = self->stopping.best_step};
    TRY(checkpoint_begin(self->owner, &draft, error));
    draft.state = loop_state(self);
    const muster_status status =
        checkpoint_commit(self->owner, &draft, self->crew->save(self->crew, &draft, error),
                          (size_t)self->job->options.keep_checkpoints, error);
    manifest_free(&draft);
    TRY(status);
    self->saved_step = self->step;
    self->saved_at_ns = clock_ns();
    meters_record_checkpoint(self->meters, self->saved_at_ns - start_ns);
    return MUSTER_OK;
}

static bool is_save_due(const loop *self)
{
    const interval every = self->job->options.checkpoint_every;
    if (self->stopping.best_step == self->step) {
        return true;
    }
    return every.steps != UNSET
               ? self->step % (uint64_t)every.steps == 0
               : clock_ns() - self->saved_at_ns >= (uint64_t)every.milliseconds * NS_PER_MS;
}

static muster_status fail_diverged(const loop *self, muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "training diverged at step %" PRIu64
                ": the loss is not finite; lower --learning-rate",
                self->step);
}

static muster_status validate(loop *self, score_report *out, muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    const size_t at_once = SLICES_SCORED_AT_ONCE * self->plan->slice_rows;
    const row_list *batch = &self->valid_rows.batch;
    TRY(ARRAY_RESERVE(&self->logits, MIN(at_once, self->data->valid_count), error));
    TRY(ARRAY_RESERVE(&self->scores.rows, self->data->valid_count, error));
    TRY(order_seek(&self->valid_rows, 0, 0, error));
    for (uint64_t done = 0; done < self->data->valid_count; done += batch->count) {
        watcher_progress(&self->job->watcher, "validating", done, self->data->valid_count);
        TRY(order_next(&self->valid_rows, at_once, error));
        TRY(self->crew->score(self->crew, self->step, batch, self->logits.at, error));
        for (size_t i = 0; i < batch->count; i++) {
            TRY(scores_add(&self->scores, self->logits.at[i], row_label(batch->at[i]),
                           row_weight(batch->at[i]), 0, error));
        }
    }
    if (self->scores.weight == 0) {
        return FAIL(error, MUSTER_INVALID, "the validation rows' weights add up to zero");
    }
    TRY(scores_finish(&self->scores, out, error));
    meters_record_validation(self->meters, out, clock_ns() - start_ns);
    return isfinite(out->logloss) ? MUSTER_OK : fail_diverged(self, error);
}

/* Validates if asked to, and gives a line of the table. */
static muster_status review(loop *self, bool validates, muster_error *error)
{
    score_report scored = {.logloss = NAN, .auc = NAN};
    if (validates) {
        TRY(validate(self, &scored, error));
        stopping_record(&self->stopping, self->step, &scored, self->schedule.least_gain);
    }
    const tally trained = self->meters->since_report;
    self->meters->since_report = (tally){0};
    if (trained.rows == 0) {
        return MUSTER_OK;
    }
    watcher_event(&self->job->watcher, "epoch",
                  json_pack("{sf sI so so so so sb}", "epoch",
                            (double)self->step / (double)self->schedule.steps_per_epoch, "step",
                            (json_int_t)self->step, "train_logloss",
                            json_figure(trained.loss / (double)trained.rows), "valid_logloss",
                            json_figure(scored.logloss), "valid_auc", json_figure(scored.auc),
                            "rows_per_second",
                            json_figure((double)trained.rows * 1e9 / (double)trained.duration_ns),
                            "best", self->stopping.best_step == self->step));
    meters_write(self->meters, self->step, true);
    return MUSTER_OK;
}

static uint64_t rows_before(const loop *self, uint64_t step)
{
    const uint64_t per_epoch = self->schedule.steps_per_epoch;
    return step / per_epoch * self->data->train_count + step % per_epoch * self->plan->batch_rows;
}

static void show_progress(const loop *self)
{
    const schedule *planned = &self->schedule;
    if (planned->patience == LOOP_NEVER) { /* The end is known. */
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

static muster_status seek(loop *self, muster_error *error)
{
    const uint64_t per_epoch = self->schedule.steps_per_epoch;
    return order_seek(&self->train_rows, self->step / per_epoch,
                      rows_before(self, self->step % per_epoch), error);
}

static muster_status take_step(loop *self, muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    step_report report;
    show_progress(self);
    stopping_go_on(&self->stopping);
    TRY(order_next(&self->train_rows, self->plan->batch_rows, error));
    TRY(self->crew->train(self->crew, self->step, &self->train_rows.batch, &report, error));
    if (!isfinite(report.slices.loss)) {
        return fail_diverged(self, error);
    }
    self->step++;
    meters_record_step(self->meters, self->train_rows.batch.count, &report, clock_ns() - start_ns);

    const bool ends_epoch = self->step % self->schedule.steps_per_epoch == 0;
    const bool validates = self->step % self->schedule.validate_every == 0;
    if (ends_epoch) {
        TRY(seek(self, error));
    }
    if (validates || (ends_epoch && self->step < self->schedule.last_step)) {
        TRY(review(self, validates, error));
    }
    meters_write(self->meters, self->step, false);
    return is_save_due(self) ? save(self, error) : MUSTER_OK;
}

static muster_status begin(loop *self, const manifest *from, muster_error *error)
{
    self->step = from != NULL ? from->step : 0;
    self->stopping = from != NULL ? stopping_in(from) : STOPPING_START;
    self->saved_step = self->step;
    self->saved_at_ns = clock_ns();
    TRY(self->crew->begin(self->crew, from, error));
    return seek(self, error);
}

muster_status loop_run(loop *self, crew *hands, const manifest *from, muster_error *error)
{
    pool *threads = self->job->threads;
    self->crew = hands;
    self->train_rows = (order){
        .set = self->data->train, .shuffles = !self->job->options.no_shuffle, .threads = threads};
    self->valid_rows = (order){.set = self->data->valid, .threads = threads};
    TRY(begin(self, from, error));
    while (self->step < self->schedule.last_step &&
           self->stopping.stale < self->schedule.patience) {
        TRY(claim_explain(self->owner, MUSTER_OK, error));
        if (self->job->watcher.stop_wanted) {
            TRY(save(self, error));
            return FAIL(error, MUSTER_STOPPED,
                        "stopped and saved at step %" PRIu64 "; run the same command to go on",
                        self->step);
        }
        TRY(take_step(self, error));
    }
    /* A last validation off the schedule comes after the save. A longer run would not have made it,
     * so it must leave no trace in what such a run resumes from. */
    TRY(save(self, error));
    const uint64_t every = self->schedule.validate_every;
    TRY(review(self, every != LOOP_NEVER && self->step % every != 0, error));
    if (every == LOOP_NEVER) {
        self->stopping.best_step = self->step;
    }
    return MUSTER_OK;
}

void loop_free(loop *self)
{
    order_free(&self->train_rows);
    order_free(&self->valid_rows);
    scores_free(&self->scores);
    free(self->logits.at);
    self->logits = (f32_array){0};
}
