/* A training run with no other party, on threads or on a cluster. */
#include "train/train.h"

#include "train/trainer.h"

#include <inttypes.h>

static muster_status roll_back(trainer *self, muster_error *error)
{
    const muster_error cause = *error;
    const bool needs_checkpoint = self->loop.start != NULL || self->loop.saved_step > 0;
    /* A coordinator that was replaced loses its servers too, and must not rewind the metrics. */
    if (claim_explain(&self->coordinator.owner, MUSTER_LOST, error) == MUSTER_BUSY) {
        return MUSTER_BUSY;
    }
    TRY(trainer_recover(self, error));
    if (self->start.state == NULL && needs_checkpoint) {
        return FAIL(error, MUSTER_IO,
                    "%s, and no checkpoint is whole; run the same command to start over",
                    cause.text);
    }
    loop_go_to(&self->loop, &self->start);
    job_events_warn(self->settings->events, "%s; going back to step %" PRIu64, cause.text,
                    self->loop.saved_step);
    meters_rewind(&self->meters, self->loop.step);
    return MUSTER_OK;
}

static muster_status stop(trainer *self, muster_error *error)
{
    const muster_status status = loop_save(&self->loop, false, error);
    if (status == MUSTER_OK) {
        return FAIL(error, MUSTER_STOPPED, "stopped and saved at step %" PRIu64 "; run %s to go on",
                    self->loop.saved_step, trainer_same_command(self));
    }
    if (status != MUSTER_LOST && status != MUSTER_STOPPED && status != MUSTER_TIMEOUT) {
        return status;
    }
    return FAIL(error, MUSTER_STOPPED,
                "stopped with too few members left to save; %s goes on from step %" PRIu64,
                trainer_same_command(self), self->loop.saved_step);
}

/* The servers are still there, so the steps so far need not be lost. Batches that are applied on
 * arrival cannot be drained without a worker, and go back to the last checkpoint. */
static muster_status give_up(trainer *self, muster_error *error)
{
    muster_error unsaved;
    if (!self->settings->is_async && loop_save(&self->loop, false, &unsaved) != MUSTER_OK) {
        job_events_warn(self->settings->events, "cannot save: %s", unsaved.text);
    }
    return FAIL(error, MUSTER_TIMEOUT, "%s; %s goes on from step %" PRIu64, error->text,
                trainer_same_command(self), self->loop.saved_step);
}

muster_status trainer_supervise(trainer *self, trainer_work advance, void *context,
                                muster_error *error)
{
    const uint64_t limit = trainer_most_rollbacks(self);
    uint64_t furthest = 0;
    uint64_t futile = 0; /* Attempts in a row that got no further. */
    muster_status status;
    while ((status = advance(context, error)) == MUSTER_LOST) {
        futile = self->loop.step > furthest ? 0 : futile + 1;
        furthest = MAX(furthest, self->loop.step);
        if (futile > limit) {
            return FAIL(error, MUSTER_IO,
                        "went back %" PRIu64
                        " times without getting further; the last cause was %s",
                        futile, error->text);
        }
        TRY(roll_back(self, error));
    }
    if (status == MUSTER_TIMEOUT && self->loop.has_begun) {
        return give_up(self, error);
    }
    return status == MUSTER_STOPPED ? stop(self, error) : status;
}

static muster_status advance_loop(void *context, muster_error *error)
{
    return loop_advance(context, error);
}

static muster_status run_loop(void *context, muster_error *error)
{
    trainer *self = context;
    return trainer_supervise(self, advance_loop, &self->loop, error);
}

static muster_status keep_decision(void *context, step_decision *decided, muster_error *error)
{
    return MUSTER_OK;
}

static void save_nothing(void *context, json_t *state)
{
}

static muster_status accept_save(void *context, bool goes_on, muster_error *error)
{
    return MUSTER_OK;
}

/* Everything that needs the claim. */
static muster_status train_and_export(trainer *self, muster_error *error)
{
    TRY(self->must_clear ? MUSTER_OK : trainer_recover(self, error));
    TRY(trainer_go_to_start(self, error));
    TRY(trainer_begin(self, loop_is_over(&self->loop), error));
    if (self->settings->is_cluster) {
        meters_count_rollbacks(&self->meters, 0);
    }
    model_close(&self->parent_file);
    trainer_shorten_end(self);
    TRY(trainer_train(self, error));
    TRY(trainer_export(self, NULL, error));
    if (self->settings->trials > 0) {
        self->settings->tuner->report(self);
    }
    return MUSTER_OK;
}

static muster_status run(trainer *self, muster_error *error)
{
    const train_settings *settings = self->settings;
    settings_resolver *resolver = self->resolver;
    data_settings reading;
    holdout_settings holdout;
    /* Members must be able to join, and to hear of a refusal, while the input is read. In one
     * process, a run that is refused leaves no trace, unless its rows were to be kept. */
    TRY(settings->is_cluster ? trainer_take_directory(self, error) : MUSTER_OK);
    TRY(trainer_open_origin(self, error));
    TRY(resolver->choose_input(resolver, trainer_origin(self), settings->proposal, &reading,
                               error));
    TRY(resolver->choose_model(resolver, &holdout, error));
    TRY(trainer_read_input(self, reading, settings->as_party, error));
    TRY(training_data_divide(&self->data, &holdout, settings->events, error));
    TRY(resolver->choose_plan(resolver, &self->data, NULL, &self->plan, error));
    TRY(settings->trials > 0 ? settings->tuner->choose_plan(self, error)
                             : trainer_accept_plan(self, error));
    TRY(trainer_keep_input(self, error));
    return claim_explain(&self->coordinator.owner, train_and_export(self, error), error);
}

muster_status train_alone(const train_settings *settings, settings_resolver *resolver,
                          json_t **result, muster_error *error)
{
    trainer *self;
    TRY(ALLOCATE(&self, 1, error));
    const loop_hooks hooks = {
        .context = self,
        .stops_at_once = true,
        .keep_checkpoints = settings->keep_checkpoints,
        .run = run_loop,
        .decide = keep_decision,
        .save_state = save_nothing,
        .confirm_save = accept_save,
    };
    muster_status status = trainer_open(self, settings, resolver, hooks, error);
    if (status == MUSTER_OK) {
        self->must_clear = settings->is_fresh;
        status = run(self, error);
    }
    *result = trainer_close(self, status, error);
    free(self);
    return status;
}
