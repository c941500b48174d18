#include "train/feed.h"

/* The claim in which to share an order of `rows`, or NULL if no worker would read them itself. */
static const claim *claim_for_sharing(const training_data *data, const dataset *rows)
{
    return data->cache.settings.has_readers && rows->segments.is_published ? data->cache.owner
                                                                           : NULL;
}

feed feed_of_stored(const training_data *data, row_set rows, bool shuffles, pool *threads)
{
    return (feed){.stored = order_create(rows, shuffles, threads),
                  .owner = claim_for_sharing(data, rows.data),
                  .events = data->cache.record.outer};
}

feed feed_create(const training_data *data, const training_plan *planned, row_set rows,
                 event_part learned, pool *threads)
{
    if (plan_has_trees(&planned->steps)) {
        return (feed){.is_empty = true};
    }
    if (!data->schema.is_retrieval) {
        feed out = feed_of_stored(data, rows, planned->shuffles, threads);
        out.stored.run_rows = planned->run_rows;
        return out;
    }
    return (feed){.made.settings = {.log = &data->events,
                                    .learned = learned,
                                    .seed = planned->steps.compute.seed,
                                    .slice_rows = planned->steps.slice_rows,
                                    .threads = threads},
                  .owner = claim_for_sharing(data, &data->rows),
                  .events = data->cache.record.outer};
}

static bool has_towers(const feed *self)
{
    return self->made.settings.log != NULL;
}

/* A run is not lost to a disk that has no room for the file: its rows are then sent. */
static muster_status share_order(feed *self, muster_error *error)
{
    const muster_status status = claim_explain(
        self->owner,
        has_towers(self)
            ? shared_order_write_towers(&self->shared, &self->made.epoch, self->owner, error)
            : shared_order_write(&self->shared, &self->stored, self->owner, error),
        error);
    if (status != MUSTER_OK && status != MUSTER_BUSY) {
        job_events_warn(self->events, "sending rows to the workers: %s", error->text);
        self->owner = NULL;
        return MUSTER_OK;
    }
    return status;
}

muster_status feed_seek(feed *self, uint64_t epoch, uint64_t position, muster_error *error)
{
    if (self->is_empty) {
        return MUSTER_OK;
    }
    if (has_towers(self)) {
        shared_order_free(&self->shared);
        TRY(tower_batches_seek(&self->made, epoch, position, error));
    }
    TRY(self->owner != NULL && !feed_is_shared(self) ? share_order(self, error) : MUSTER_OK);
    self->epoch = epoch;
    self->position = position;
    self->unread.count = 0;
    return has_towers(self) || feed_is_shared(self)
               ? MUSTER_OK
               : order_seek(&self->stored, epoch, position, error);
}

muster_status feed_next(feed *self, size_t count, muster_error *error)
{
    if (self->is_empty) {
        return MUSTER_OK;
    }
    if (feed_is_shared(self)) {
        self->position += self->unread.count;
        self->unread.count = MIN(count, self->shared.rows - self->position);
        return MUSTER_OK;
    }
    return has_towers(self) ? tower_batches_next(&self->made, count, error)
                            : order_next(&self->stored, count, error);
}

const row_list *feed_batch(const feed *self)
{
    if (feed_is_shared(self)) {
        return &self->unread;
    }
    return has_towers(self) ? &self->made.batch : &self->stored.batch;
}

batch_job feed_job(const feed *self, uint64_t step)
{
    const order_place place = {
        .order = &self->shared, .epoch = self->epoch, .position = self->position};
    return (batch_job){.step = step,
                       .batch = feed_batch(self),
                       .place = feed_is_shared(self) ? place : (order_place){0},
                       .numbers = self->stored.numbers.at,
                       .lineup = self->made.settings.refers_to_lineup ? &self->made.referred : NULL,
                       .trains = true};
}

void feed_free(feed *self)
{
    shared_order_free(&self->shared);
    order_free(&self->stored);
    tower_batches_free(&self->made);
    *self = (feed){0};
}
