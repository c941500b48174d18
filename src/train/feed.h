/* The batches of a pass over the training data. A ranking model's rows are stored, and are only put
 * in order. Those of two towers are made from the events as they are needed. The executor
 * of trees holds all its rows, so their batches are empty.
 *
 * Where workers can read their own rows, the feed shares its order with them. It then reads no row,
 * and a batch is only a place in that order and a count. */
#ifndef MUSTER_TRAIN_FEED_H
#define MUSTER_TRAIN_FEED_H

#include "epoch/shared_order.h"
#include "retrieval/batches.h"
#include "train/train.h"

/* All zeros can be freed. */
typedef struct {
    order stored;       /* Used unless the model has towers. */
    tower_batches made; /* Used if it has. */
    bool is_empty;      /* The model has trees. */

    const claim *owner;  /* If not NULL, the order is to be shared, in this claim. */
    job_events *events;  /* They are warned if it cannot be. */
    shared_order shared; /* All zeros until it is. */
    uint64_t epoch;      /* Of the batch, in a shared order. */
    uint64_t position;   /* Where that batch begins. */
    row_list unread;     /* That batch, which has only its count. */
} feed;

/* A feed of `rows`. For two towers it is one of the events whose part is `learned`. It borrows its
 * arguments. Call feed_seek() before the first feed_next(). */
feed feed_create(const training_data *data, const training_plan *planned, row_set rows,
                 event_part learned, pool *threads);

/* The same for stored rows, whatever the plan. */
feed feed_of_stored(const training_data *data, row_set rows, bool shuffles, pool *threads);

/* After a feed_seek(): whether its batches are places in a shared order. */
static inline bool feed_is_shared(const feed *self)
{
    return shared_order_exists(&self->shared);
}

/* Before the first feed_seek(): gives only the rows' numbers, if the executor has those very rows.
 * Rows of two towers likewise refer to the events that it has. */
static inline void feed_use_held_rows(feed *self, const executor *user)
{
    const row_set *rows = &self->stored.set;
    self->stored.gives_numbers =
        user->held_rows != NULL && user->held_rows == rows->data && rows->part == COUNTS_WHOLE;
    self->made.settings.refers_to_lineup = user->holds_lineup;
}

/* Goes to where `position` rows of `epoch` have been taken. */
MUST_USE muster_status feed_seek(feed *self, uint64_t epoch, uint64_t position,
                                 muster_error *error);

/* Takes the next `count` rows, or fewer at the epoch's end. */
MUST_USE muster_status feed_next(feed *self, size_t count, muster_error *error);

/* The rows that were taken last. They stay until the next call of feed_next(). */
const row_list *feed_batch(const feed *self);

/* As order_peek(). The rows of two towers are not made ahead, so for them `out` is NULL. */
MUST_USE static inline muster_status feed_peek(feed *self, size_t count, const row_list **out,
                                               muster_error *error)
{
    return order_peek(&self->stored, count, out, error);
}

/* The job that trains on those rows at `step`. */
batch_job feed_job(const feed *self, uint64_t step);

/* Leaves it all zeros. */
void feed_free(feed *self);

#endif
