#include "train/loop.h"

#include "base/machine.h"
#include "train/comparison.h"

#include <inttypes.h>

#define TREES_PER_LINE 10 /* Of the table of epochs. Each tree is an epoch. */

loop loop_create(const train_settings *settings, const training_data *data,
                 const training_plan *planned, coordinator *host, meters *measured,
                 loop_hooks hooks)
{
    return (loop){.settings = settings,
                  .data = data,
                  .plan = planned,
                  .host = host,
                  .meters = measured,
                  .hooks = hooks,
                  .stopping = STOPPING_START};
}

/* Only the partner of a label holder does not. */
static bool knows_loss(const loop *self)
{
    return self->data->schema.label != NULL || self->data->schema.is_retrieval;
}

static muster_status check_stop(const loop *self, muster_error *error)
{
    return self->hooks.stops_at_once ? job_events_check(self->settings->events, error) : MUSTER_OK;
}

/* How many of the schedule's steps have been applied. */
static uint64_t steps_done(const loop *self)
{
    return self->step - self->plan->schedule.first_step;
}

/* The rows that the first so many of the schedule's steps learn. */
static uint64_t rows_before(const loop *self, uint64_t steps)
{
    const uint64_t per_epoch = self->plan->schedule.steps_per_epoch;
    return steps / per_epoch * self->data->train_count +
           steps % per_epoch * self->plan->steps.batch_rows;
}

/* A line of the table, for the rows trained since the last one. */
static void show_epoch(loop *self)
{
    const tally trained = self->meters->since_report;
    const bool has_validated = self->validated_step == self->step;
    meters_write(self->meters, self->step, true); /* With no rows, a validation may yet be new. */
    if (trained.rows == 0 || self->plan->period > 0) { /* --follow has a line for each file. */
        return;
    }
    self->meters->since_report = (tally){0};
    const schema *columns = &self->data->schema;
    const evaluation scored = has_validated ? self->validation : figures_none();
    json_t *fields = json_pack("{sf sI sn}", "epoch",
                               (double)self->step / (double)self->plan->schedule.steps_per_epoch,
                               "step", (json_int_t)self->step, "train_logloss");
    json_object_set_new(fields, figures_are_of_one_label(columns) ? "train_logloss" : "train_loss",
                        json_figure(trained.loss / (double)trained.rows));
    json_object_update_new(fields, figures_report(&scored, columns));
    json_object_update_new(
        fields, json_pack("{so sb}", "rows_per_second",
                          json_figure((double)trained.rows * 1e9 / (double)trained.duration_ns),
                          "best", self->stopping.best_step == self->step));
    job_events_event(self->settings->events, "epoch", fields);
}

static void show_progress(const loop *self)
{
    const schedule *planned = &self->plan->schedule;
    if (plan_has_trees(&self->plan->steps)) {
        job_events_progress(self->settings->events,
                            text_format("tree %" PRIu64, (uint64_t)self->step + 1).text,
                            rows_before(self, self->step), rows_before(self, planned->last_step));
        return;
    }
    if (planned->patience == SCHEDULE_NEVER) { /* The end is known. */
        job_events_progress(self->settings->events, "training", rows_before(self, steps_done(self)),
                            rows_before(self, planned->last_step - planned->first_step));
        return;
    }
    char stage[32] = "";
    text_append(stage, sizeof stage, "epoch %" PRIu64, self->step / planned->steps_per_epoch + 1);
    job_events_progress(self->settings->events, stage,
                        rows_before(self, self->step % planned->steps_per_epoch),
                        self->data->train_count);
}

static muster_status seek(loop *self, muster_error *error)
{
    const uint64_t per_epoch = self->plan->schedule.steps_per_epoch;
    return feed_seek(&self->train_rows, self->plan->period + steps_done(self) / per_epoch,
                     rows_before(self, steps_done(self) % per_epoch), error);
}

muster_status loop_begin(loop *self, muster_error *error)
{
    if (self->has_begun) {
        return MUSTER_OK;
    }
    if (!self->is_executor_prepared) {
        TRY(self->executor->begin(self->executor, self->start, error));
    }
    self->is_executor_prepared = false;
    self->has_begun = true;
    self->is_fed = false;
    self->saved_at_ns = clock_ns();
    return MUSTER_OK;
}

static muster_status begin(loop *self, muster_error *error)
{
    TRY(loop_begin(self, error));
    if (self->is_fed) {
        return MUSTER_OK;
    }
    self->is_fed = true;
    feed_free(&self->train_rows);
    self->train_rows =
        feed_create(self->data, self->plan, self->data->train, EVENT_NEW, self->settings->threads);
    feed_use_held_rows(&self->train_rows, self->executor);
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
    return isfinite(report->slices.loss) || !knows_loss(self) ? MUSTER_OK
                                                              : fail_diverged(self, error);
}

/* Waits until the parameters are those of `step`. */
static muster_status drain(loop *self, muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    step_report report = {0};
    if (!self->has_begun) {
        return MUSTER_OK;
    }
    TRY(self->executor->drain(self->executor, self->step, &report, error));
    return self->settings->is_async || report.rows > 0 ? record(self, &report, start_ns, error)
                                                       : MUSTER_OK;
}

/* Waits for the committer, and reports a failure of the work that it was given. */
static muster_status await_committer(loop *self, muster_error *error)
{
    const muster_status status = background_finish(&self->committer.thread, error);
    if (status != MUSTER_OK && self->is_unconfirmed) {
        self->saved_step = self->previous_step;
        self->is_unconfirmed = false;
    }
    return status;
}

/* Has the logits of a job's rows put in self->logits. Those of training itself will do, unless it
 * hides some units or histories. */
static muster_status ask_for_logits(loop *self, batch_job *job, muster_error *error)
{
    const compute_plan *compute = &self->plan->steps.compute;
    TRY(ARRAY_RESERVE(&self->logits, job->batch->count * graph_heads(&compute->graph), error));
    if (compute->dropout == 0 && compute->history_dropout == 0) {
        job->kind = SLICE_WHOLE_SCORED;
        job->made = self->logits.at;
        return MUSTER_OK;
    }
    const batch_job scoring = {.step = job->step, .batch = job->batch, .made = self->logits.at};
    return self->executor->compute(self->executor, &scoring, &(step_report){0}, error);
}

static aging aging_of_step(const loop *self)
{
    const training_plan *planned = self->plan;
    const bool expires = planned->period > 0 && planned->expire_after != UINT64_MAX &&
                         self->step + 1 == planned->schedule.last_step;
    return (aging){.period = planned->period,
                   .expire_after = expires ? (uint32_t)planned->expire_after : 0,
                   .rate_cut =
                       planned->period > 0
                           ? aging_rate_cut(steps_done(self), planned->schedule.steps_per_epoch)
                           : 0};
}

static bool is_save_due(const loop *self, bool has_validated);

/* The next step at which the loop may need the parameters, or needs every step's report. */
static uint64_t next_standstill(const loop *self)
{
    const schedule *planned = &self->plan->schedule;
    const uint64_t step = self->step;
    const uint64_t every = self->settings->save_every_steps;
    const uint64_t steps =
        MIN(schedule_steps_to_validation(planned, step),
            planned->steps_per_epoch - steps_done(self) % planned->steps_per_epoch);
    return step + (every > 0 ? MIN(steps, every - step % every) : steps);
}

/* Gives the executor as many steps as it has room for. A save that is due lets them run out. */
static muster_status queue_steps(loop *self, muster_error *error)
{
    const size_t room = self->executor->room(self->executor);
    if (room == 0 || (self->queued > 0 && is_save_due(self, false))) {
        return MUSTER_OK;
    }
    const uint64_t first = self->step + self->queued;
    const uint64_t end = MIN(first + room, next_standstill(self));
    for (uint64_t step = first; step < end; step++) {
        TRY(feed_next(&self->train_rows, self->plan->steps.batch_rows, error));
        batch_job job = feed_job(&self->train_rows, step);
        job.precedes_pause = step + 1 == end;
        TRY(self->executor->queue(self->executor, &job, error));
    }
    self->queued += end - first;
    return MUSTER_OK;
}

static muster_status count_queued_step(loop *self, muster_error *error)
{
    step_report report;
    TRY(self->executor->take(self->executor, &report, error));
    TRY(record(self, &report, clock_ns() - report.duration_ns, error));
    stopping_go_on(&self->stopping);
    self->queued--;
    self->step++;
    return MUSTER_OK;
}

/* Takes the next step on an executor that works ahead of the loop. */
static muster_status take_queued_step(loop *self, muster_error *error)
{
    TRY(self->queued == 0 ? queue_steps(self, error) : MUSTER_OK); /* A few, to start it soon. */
    TRY(queue_steps(self, error));
    TRY(count_queued_step(self, error));
    return steps_done(self) % self->plan->schedule.steps_per_epoch == 0 ? seek(self, error)
                                                                        : MUSTER_OK;
}

/* Ends training at whichever of the queued steps the executor has reached. */
static muster_status halt(loop *self, muster_error *error)
{
    uint64_t reached;
    TRY(self->executor->halt(self->executor, &reached, error));
    self->queued = reached - self->step;
    while (self->queued > 0) {
        TRY(count_queued_step(self, error));
    }
    return MUSTER_OK;
}

static muster_status take_step(loop *self, muster_error *error)
{
    TRY(claim_explain(&self->host->owner, MUSTER_OK, error));
    if (!committer_is_busy(&self->committer)) {
        TRY(await_committer(self, error));
    }
    TRY(check_stop(self, error));
    TRY(begin(self, error));
    show_progress(self);
    if (self->executor->queue != NULL && self->plan->period == 0 &&
        self->hooks.observe_step == NULL) { /* A queued step has no aging and gives no logits. */
        return take_queued_step(self, error);
    }
    const uint64_t start_ns = clock_ns();
    step_report report = {0};
    TRY(feed_next(&self->train_rows, self->plan->steps.batch_rows, error));
    report.feed_ns = clock_ns() - start_ns;
    batch_job job = feed_job(&self->train_rows, self->step);
    TRY(feed_peek(&self->train_rows, self->plan->steps.batch_rows, &job.next, error));
    job.precedes_pause = schedule_pauses_at(&self->plan->schedule, self->step + 1);
    job.aging = aging_of_step(self);
    const bool is_observed = self->hooks.observe_step != NULL;
    TRY(is_observed ? ask_for_logits(self, &job, error) : MUSTER_OK);
    TRY(executor_take_step(self->executor, &job, &report, error));
    TRY(record(self, &report, start_ns, error));
    stopping_go_on(&self->stopping);
    self->step++;
    if (is_observed) {
        TRY(self->hooks.observe_step(self->hooks.context, job.batch, self->logits.at, error));
    }
    return steps_done(self) % self->plan->schedule.steps_per_epoch == 0 ? seek(self, error)
                                                                        : MUSTER_OK;
}

static validation_job validation_of(const loop *self, plots *shown)
{
    return (validation_job){.settings = self->settings,
                            .data = self->data,
                            .steps = &self->plan->steps,
                            .executor = self->executor,
                            .step = self->step,
                            .stops_at_once = self->hooks.stops_at_once,
                            .plots = shown};
}

/* Scores the model of --init-from, for the run's end to compare its own with. */
static muster_status validate_parent(loop *self, muster_error *error)
{
    TRY(begin(self, error));
    const validation_job job = validation_of(self, NULL);
    TRY(validator_run(&self->validator, &job, &self->stopping.parent, error));
    if (knows_loss(self)) {
        comparison_show_parent(&self->stopping.parent, &self->data->schema, self->settings->events);
    }
    return MUSTER_OK;
}

static muster_status validate(loop *self, muster_error *error)
{
    TRY(begin(self, error));
    TRY(drain(self, error));
    const uint64_t start_ns = clock_ns();
    const validation_job job = validation_of(self, self->meters->plots);
    memset(job.plots, 0, self->data->schema.heads.count * sizeof *job.plots);
    TRY(validator_run(&self->validator, &job, &self->validation, error));
    self->validated_step = self->step;
    if (!knows_loss(self)) {
        meters_record_validation(self->meters, self->step, NULL, clock_ns() - start_ns);
        return MUSTER_OK;
    }
    meters_record_validation(self->meters, self->step, &self->validation, clock_ns() - start_ns);
    return isfinite(self->validation.loss) ? MUSTER_OK : fail_diverged(self, error);
}

/* Has early stopping take the last validation into account. */
static void rank_validation(loop *self)
{
    stopping_record(&self->stopping, self->step, &self->validation,
                    self->plan->schedule.least_gain);
    if (self->stopping.best_step == self->step) {
        meters_record_best(self->meters, self->step, &self->validation);
    }
}

json_t *loop_state(const loop *self)
{
    json_t *state =
        json_pack("{sO ss so s{sI}}", "identity", self->plan->identity, "kernel",
                  self->settings->kernel->name, "stopping", stopping_to_json(&self->stopping),
                  "validation", "step", (json_int_t)self->validated_step);
    figures_store(&self->validation, "", json_object_get(state, "validation"));
    self->hooks.save_state(self->hooks.context, state);
    return state;
}

void loop_go_to(loop *self, const manifest *from)
{
    const bool is_saved = from->state != NULL;
    const json_t *validation = json_object_get(from->state, "validation");
    self->start = is_saved ? from : NULL;
    self->has_begun = self->is_unconfirmed = false;
    self->queued = 0;
    self->step = self->saved_step = is_saved ? from->step : 0;
    self->stopping = is_saved ? stopping_in_checkpoint(from) : STOPPING_START;
    self->validated_step = json_count_at(validation, "step");
    self->validation = figures_load(validation, "");
}

static muster_status confirm_save(loop *self, bool goes_on, muster_error *error)
{
    TRY(await_committer(self, error));
    const bool is_due = self->is_unconfirmed;
    self->is_unconfirmed = false;
    return is_due ? self->hooks.confirm_save(self->hooks.context, goes_on, error) : MUSTER_OK;
}

static muster_status save(loop *self, bool goes_on, muster_error *error)
{
    uint64_t start_ns = clock_ns();
    assert(!goes_on || self->queued == 0);
    TRY(self->queued > 0 ? halt(self, error) : MUSTER_OK);
    activity_set(&self->host->activity, "the checkpoint to be committed");
    TRY(confirm_save(self, false, error));
    if (self->saved_step == self->step) {
        return MUSTER_OK;
    }
    const uint64_t waited_ns = clock_ns() - start_ns;
    TRY(drain(self, error));
    activity_set(&self->host->activity, "the checkpoint to be written");
    start_ns = clock_ns();
    commit_request request = {.owner = &self->host->owner,
                              .step = self->step,
                              .best_step = self->stopping.best_step,
                              .keep = self->hooks.keep_checkpoints,
                              .is_last = self->ends_run && loop_is_over(self),
                              .metrics = self->settings->events->metrics,
                              .durable = self->meters->durable};
    TRY(self->executor->snapshot(self->executor, request.owner, self->step, goes_on, &request.taken,
                                 error));
    request.state = loop_state(self);
    TRY(committer_save(&self->committer, &request, goes_on, error));
    self->previous_step = self->saved_step;
    self->saved_step = self->step;
    self->is_unconfirmed = true;
    TRY(goes_on ? MUSTER_OK : confirm_save(self, false, error));
    self->saved_at_ns = clock_ns();
    meters_record_checkpoint(self->meters, self->step, waited_ns + self->saved_at_ns - start_ns);
    return MUSTER_OK;
}

muster_status loop_save(loop *self, bool goes_on, muster_error *error)
{
    const muster_status status = save(self, goes_on, error);
    activity_set(&self->host->activity, "nothing: it is training");
    return status;
}

/* Whether a save that began now would likely still be at work at the next validation or at the end.
 * Either may call for a save of its own, and training would then have to wait. */
static bool is_save_in_the_way(const loop *self, uint64_t elapsed_ns)
{
    const double steps_while_saving = (double)(self->step - self->saved_step) *
                                      (double)self->committer.duration_ns / (double)elapsed_ns;
    return (double)schedule_steps_to_validation(&self->plan->schedule, self->step) <
           steps_while_saving;
}

static bool is_save_due(const loop *self, bool has_validated)
{
    const uint64_t every = self->settings->save_every_steps;
    if (self->stopping.best_step == self->step) {
        return true;
    }
    if (every > 0) {
        return self->step / every > self->saved_step / every;
    }
    if (self->is_unconfirmed || committer_is_busy(&self->committer)) {
        return false;
    }
    const uint64_t elapsed_ns = clock_ns() - self->saved_at_ns;
    return elapsed_ns >= self->settings->save_every_ms * NS_PER_MS &&
           (has_validated || !is_save_in_the_way(self, MAX(elapsed_ns, 1)));
}

/* A last validation off the schedule is saved beside `stopping`, and enters it only afterwards. A
 * longer run would not have made it, so it must not sway a run that resumes from here. */
static muster_status conclude(loop *self, muster_error *error)
{
    const uint64_t every = self->plan->schedule.validate_every;
    if (every != SCHEDULE_NEVER && self->validated_step != self->step) {
        TRY(validate(self, error));
    }
    TRY(self->leaves_last_save ? MUSTER_OK : loop_save(self, false, error));
    if (every != SCHEDULE_NEVER && !schedule_validates_at(&self->plan->schedule, self->step) &&
        knows_loss(self)) {
        rank_validation(self);
    }
    show_epoch(self);
    if (every == SCHEDULE_NEVER && !self->leaves_last_save) {
        self->stopping.best_step = self->step;
    }
    return MUSTER_OK;
}

static bool is_at_end(const loop *self)
{
    return schedule_is_over(&self->plan->schedule, self->step, &self->stopping);
}

bool loop_is_over(const loop *self)
{
    return is_at_end(self) && (self->plan->schedule.validate_every == SCHEDULE_NEVER ||
                               self->validated_step == self->step);
}

/* Does what is due at this step. That comes before the step, since a stop may have been saved
 * before it was done. */
static muster_status pause_at_step(loop *self, bool *ends, muster_error *error)
{
    const schedule *planned = &self->plan->schedule;
    TRY(self->step == 0 && planned->validates_parent ? validate_parent(self, error) : MUSTER_OK);
    const bool validates =
        schedule_validates_at(planned, self->step) && self->validated_step != self->step;
    if (validates) {
        TRY(validate(self, error));
    }
    if (validates && knows_loss(self)) {
        rank_validation(self);
    }
    step_decision decided = {.is_best = self->stopping.best_step == self->step,
                             .ends = is_at_end(self),
                             .saves = self->queued == 0 && is_save_due(self, validates),
                             .confirms =
                                 self->is_unconfirmed && !committer_is_busy(&self->committer)};
    TRY(self->hooks.decide(self->hooks.context, &decided, error));
    self->stopping.best_step = decided.is_best ? self->step : self->stopping.best_step;
    *ends = decided.ends;
    if (decided.ends) {
        return conclude(self, error);
    }
    const uint64_t steps_per_line =
        plan_has_trees(&self->plan->steps) ? TREES_PER_LINE : planned->steps_per_epoch;
    if (validates || steps_done(self) % steps_per_line == 0) {
        show_epoch(self);
    }
    if (decided.stops) {
        TRY(loop_save(self, false, error));
        return MUSTER_STOPPED;
    }
    if (decided.saves) {
        return loop_save(self, !self->waits_for_saves, error);
    }
    return decided.confirms ? confirm_save(self, true, error) : MUSTER_OK;
}

static muster_status advance(loop *self, muster_error *error)
{
    for (;;) {
        bool ends = false;
        if (schedule_pauses_at(&self->plan->schedule, self->step)) {
            TRY(pause_at_step(self, &ends, error));
        }
        if (ends) {
            return MUSTER_OK;
        }
        meters_write(self->meters, self->step, false);
        TRY(take_step(self, error));
    }
}

muster_status loop_advance(loop *self, muster_error *error)
{
    const muster_status status = advance(self, error);
    muster_error unsaved;
    const muster_status saved = await_committer(self, &unsaved);
    /* The run would get over a loss or a stop, and must not get over a full disk with it. */
    const bool is_passing =
        status == MUSTER_LOST || status == MUSTER_STOPPED || status == MUSTER_TIMEOUT;
    return saved != MUSTER_OK && (status == MUSTER_OK || (is_passing && saved != MUSTER_LOST))
               ? FAIL(error, saved, "%s", unsaved.text)
               : status;
}

void loop_release_rows(loop *self)
{
    feed_free(&self->train_rows);
    self->is_fed = false;
    validator_free(&self->validator);
    free(self->logits.at);
    self->logits = (f32_array){0};
}

void loop_free(loop *self)
{
    assert(!self->committer.thread.is_started);
    if (self->executor != NULL) {
        self->executor->free(self->executor);
    }
    self->executor = NULL;
    loop_release_rows(self);
}
