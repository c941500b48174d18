/* The order of a pass's rows, as a file from which workers work out any of them. A job then needs
 * to say only where in an epoch each of its slices begins, so the coordinator does nothing for a
 * row.
 *
 * For stored rows, the file has the index of their segments and the marks of the holdout, and does
 * for every epoch. For two towers, it has one epoch's order of the events.
 *
 * The file is in the coordinator's claim, never changes, and is removed when its pass or epoch
 * ends. Workers map it, so that those of one host share one copy. They are told its checksum over
 * their link, and trust a file that has it. */
#ifndef MUSTER_EPOCH_SHARED_ORDER_H
#define MUSTER_EPOCH_SHARED_ORDER_H

#include "checkpoint/claim.h"
#include "dataset/row_reader.h"
#include "epoch/order_place.h"
#include "epoch/tower_epoch.h"

/* Starts as all zeros. Any number of threads may read rows by it. */
struct shared_order {
    order_label label;
    uint64_t rows;      /* In an epoch. */
    bool has_towers;    /* It has `towers`, and not `stored`. */
    order stored;       /* It is never used itself: each reader has a copy. */
    tower_epoch towers; /* The one epoch that it has. */

    const claim *owner; /* For the coordinator, whose arrays are borrowed. Otherwise NULL. */
    span mapping;       /* For a worker: the file, which the arrays point into. */
    dataset *opened;    /* For a worker: what `stored` is an order of, or NULL. */
};

/* Writes the file for `of`, which has not been used, and whose segments are published. `self` is
 * all zeros before, and again after a failure. It borrows the dataset and the claim. */
MUST_USE muster_status shared_order_write(shared_order *self, const order *of, const claim *owner,
                                          muster_error *error);

/* The same for an epoch of two towers, whose arrays it borrows. */
MUST_USE muster_status shared_order_write_towers(shared_order *self, const tower_epoch *of,
                                                 const claim *owner, muster_error *error);

/* For a worker that sees the run's directory as `run`. Free `self` even after a failure. */
MUST_USE muster_status shared_order_open(shared_order *self, const char *run,
                                         const order_label *label, muster_error *error);

/* Whether it has been written or opened. */
static inline bool shared_order_exists(const shared_order *self)
{
    return self->label.name[0] != '\0';
}

/* Removes the file if `self` has written it, and leaves `self` all zeros. */
void shared_order_free(shared_order *self);

/* What one thread keeps from one reading to the next. Starts as all zeros. */
typedef struct {
    order_label label;    /* Of the order that it last read by. */
    row_reader stored;    /* For stored rows. */
    tower_scratch towers; /* For two towers. */
} order_reader;

/* Appends `count` rows. It fails if the epoch has too few, or a segment is damaged. */
MUST_USE muster_status order_reader_read(order_reader *self, order_place first, size_t count,
                                         u64_array *out, muster_error *error);

/* Leaves it all zeros. */
void order_reader_free(order_reader *self);

#endif
