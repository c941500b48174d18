#include "train/last_pass.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/records.h"
#include "train/feed.h"

/* The most rows, over all epochs, of training again from the start. A kill loses that work. */
#define MOST_REFIT_ROWS ((uint64_t)20 * 1000 * 1000)

/* The rows that a pass learns, and how many of them. */
typedef struct {
    row_set rows;
    uint64_t count;       /* Of the rows. */
    uint64_t steps;       /* They may take several epochs. */
    const manifest *from; /* The checkpoint to start from, or NULL for the first weights. */
} pass_plan;

static pass_plan plan_pass(const last_pass *self)
{
    const training_data *data = self->data;
    const uint64_t batch = self->plan->steps.batch_rows;
    const uint64_t per_epoch = self->plan->schedule.steps_per_epoch;
    const uint64_t best = self->best->step;
    if (!self->plan->may_refit || best <= per_epoch || best * batch > MOST_REFIT_ROWS) {
        const uint64_t count = data->schema.is_retrieval
                                   ? tower_batches_epoch_rows(&data->events, EVENT_HELD_OUT)
                                   : data->valid_count;
        return (pass_plan){.rows = data->valid,
                           .count = count,
                           .steps = divide_up(count, batch),
                           .from = self->best};
    }
    return (pass_plan){
        .rows = {.data = &data->rows, .end = data->rows.rows, .seed = data->train.seed},
        .count = data->rows.rows,
        .steps = divide_up(best * divide_up(data->rows.rows, batch), per_epoch)};
}

/* Takes *step from where the pass starts to where it ends. */
static muster_status learn(const last_pass *self, const pass_plan *planned, feed *rows,
                           uint64_t *step, muster_error *error)
{
    job_events *events = self->settings->events;
    const size_t batch = self->plan->steps.batch_rows;
    const uint64_t per_epoch = divide_up(planned->count, batch);
    step_report report = {0};
    if (planned->from == NULL || !self->is_at_best) {
        TRY(self->executor->begin(self->executor, planned->from, error));
    }
    for (uint64_t done = 0; done < planned->steps; done++, ++*step) {
        job_events_progress(events, "last pass", done * batch, planned->steps * batch);
        TRY(claim_explain(self->owner, MUSTER_OK, error));
        TRY(job_events_check(events, error));
        TRY(done % per_epoch == 0 ? feed_seek(rows, done / per_epoch, 0, error) : MUSTER_OK);
        TRY(feed_next(rows, batch, error));
        const batch_job job = feed_job(rows, *step);
        TRY(executor_take_step(self->executor, &job, &report, error));
    }
    return self->executor->drain(self->executor, *step, &report, error);
}

muster_status last_pass_run(const last_pass *self, manifest *draft, muster_error *error)
{
    const pass_plan planned = plan_pass(self);
    *draft = (manifest){.step = planned.from != NULL ? planned.from->step : 0};
    feed rows =
        feed_create(self->data, self->plan, planned.rows, EVENT_HELD_OUT, self->settings->threads);
    feed_use_held_rows(&rows, self->executor);
    muster_status status = learn(self, &planned, &rows, &draft->step, error);
    feed_free(&rows);
    TRY(status);
    if (self->stays_in_memory) {
        return MUSTER_OK;
    }
    snapshot_source taken;
    TRY(self->executor->snapshot(self->executor, self->owner, draft->step, false, &taken, error));
    status = checkpoint_write(self->owner, draft, &taken, true, error);
    if (status == MUSTER_OK) {
        status = records_check_sizes(draft, error);
    }
    if (status != MUSTER_OK) {
        path_remove(draft->directory.text);
    }
    return status;
}
