/* Reads a few rows at a time from an epoch's order, as a worker needs for its slices.
 *
 * It fetches only the blocks that those rows are in, and unpacks only the rows. It keeps one
 * window's blocks, packed, since later slices are likely to need them again. */
#ifndef MUSTER_DATASET_ROW_READER_H
#define MUSTER_DATASET_ROW_READER_H

#include "dataset/order.h"

/* For one thread. */
typedef struct {
    order order;                    /* It gives only the rows' numbers. */
    ARRAY(struct kept_block) slots; /* One for each block of a window. */
} row_reader;

/* A reader of the rows that `of` would give. `of` has not been used. */
static inline row_reader row_reader_create(order of)
{
    of.gives_numbers = true;
    return (row_reader){.order = of};
}

/* Appends the `count` rows from `position` of `epoch` on, with their weights in the set. Each row
 * is as long as its header says, and nothing else of it is checked. */
MUST_USE muster_status row_reader_read(row_reader *self, uint64_t epoch, uint64_t position,
                                       size_t count, u64_array *out, muster_error *error);

/* Accepts one that is all zeros, and leaves it so. */
void row_reader_free(row_reader *self);

#endif
