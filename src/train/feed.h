/* The batches of a pass over the training data. A ranking model's rows are stored, and are only put
 * in order. Those of two towers are made from the events as they are needed. The executor
 * of trees holds all its rows, so their batches are empty. */
#ifndef MUSTER_TRAIN_FEED_H
#define MUSTER_TRAIN_FEED_H

#include "retrieval/batches.h"
#include "train/train.h"

/* All zeros can be freed. */
typedef struct {
    order stored;       /* Used unless the model has towers. */
    tower_batches made; /* Used if it has. */
    bool is_empty;      /* The model has trees. */
} feed;

/* A feed of `rows`. For two towers it is one of the events whose part is `learned`. It borrows its
 * arguments. Call feed_seek() before the first feed_next(). */
static inline feed feed_create(const training_data *data, const training_plan *planned,
                               row_set rows, event_part learned, pool *threads)
{
    if (plan_has_trees(&planned->steps)) {
        return (feed){.is_empty = true};
    }
    if (!data->schema.is_retrieval) {
        feed out = {.stored = training_data_order(data, rows, planned->shuffles, threads)};
        out.stored.run_rows = planned->run_rows;
        return out;
    }
    return (feed){.made.settings = {.log = &data->events,
                                    .learned = learned,
                                    .seed = planned->steps.compute.seed,
                                    .slice_rows = planned->steps.slice_rows,
                                    .threads = threads}};
}

/* Before the first feed_seek(): gives only the rows' numbers, if the executor has those
 * very rows. */
static inline void feed_use_held_rows(feed *self, const executor *user)
{
    const row_set *rows = &self->stored.set;
    self->stored.gives_numbers =
        user->held_rows != NULL && user->held_rows == rows->data && rows->part == COUNTS_WHOLE;
}

/* Goes to where `position` rows of `epoch` have been taken. */
MUST_USE static inline muster_status feed_seek(feed *self, uint64_t epoch, uint64_t position,
                                               muster_error *error)
{
    if (self->is_empty) {
        return MUSTER_OK;
    }
    return self->made.settings.log != NULL ? tower_batches_seek(&self->made, epoch, position, error)
                                           : order_seek(&self->stored, epoch, position, error);
}

/* Takes the next `count` rows, or fewer at the epoch's end. */
MUST_USE static inline muster_status feed_next(feed *self, size_t count, muster_error *error)
{
    if (self->is_empty) {
        return MUSTER_OK;
    }
    return self->made.settings.log != NULL ? tower_batches_next(&self->made, count, error)
                                           : order_next(&self->stored, count, error);
}

/* The rows that were taken last. They stay until the next call of feed_next(). */
static inline const row_list *feed_batch(const feed *self)
{
    return self->made.settings.log != NULL ? &self->made.batch : &self->stored.batch;
}

/* As order_peek(). The rows of two towers are not made ahead, so for them `out` is NULL. */
MUST_USE static inline muster_status feed_peek(feed *self, size_t count, const row_list **out,
                                               muster_error *error)
{
    return order_peek(&self->stored, count, out, error);
}

/* The job that trains on those rows at `step`. */
static inline batch_job feed_job(const feed *self, uint64_t step)
{
    return (batch_job){.step = step,
                       .batch = feed_batch(self),
                       .names = order_names(&self->stored),
                       .numbers = self->stored.numbers.at,
                       .trains = true};
}

static inline void feed_free(feed *self)
{
    order_free(&self->stored);
    tower_batches_free(&self->made);
}

#endif
