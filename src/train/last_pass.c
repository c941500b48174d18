#include "train/last_pass.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/shards.h"

/* Takes *step from the best checkpoint's to the end of the pass. */
static muster_status learn(const last_pass *self, order *rows, uint64_t *step, muster_error *error)
{
    job_events *events = self->settings->events;
    const uint64_t count = self->data->valid_count;
    step_report report = {0};
    TRY(self->executor->begin(self->executor, self->best, error));
    TRY(order_seek(rows, 0, 0, error));
    for (uint64_t done = 0; done < count; done += rows->batch.count, ++*step) {
        job_events_progress(events, "last pass", done, count);
        TRY(claim_explain(self->owner, MUSTER_OK, error));
        TRY(job_events_check(events, error));
        TRY(order_next(rows, self->plan->steps.batch_rows, error));
        const batch_job job = {.step = *step, .batch = &rows->batch, .trains = true};
        TRY(executor_take_step(self->executor, &job, &report, error));
    }
    return self->executor->drain(self->executor, *step, &report, error);
}

muster_status last_pass_run(const last_pass *self, manifest *draft, muster_error *error)
{
    *draft = (manifest){.step = self->best->step};
    order rows = order_create(self->data->valid, self->plan->shuffles, self->settings->threads);
    muster_status status = learn(self, &rows, &draft->step, error);
    order_free(&rows);
    TRY(status);
    TRY(checkpoint_begin(self->owner, draft, error));
    file unsynced = {0}; /* Nothing reads the draft after a crash. */
    status = self->executor->write(self->executor, draft, &unsynced, error);
    file_close(&unsynced);
    if (status == MUSTER_OK) {
        status = shards_check_sizes(draft, error);
    }
    if (status != MUSTER_OK) {
        path_remove(draft->directory.text);
    }
    return status;
}
