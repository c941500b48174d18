/* The order in which an epoch visits rows: a function of the rows, the seed and the epoch.
 *
 * An epoch is a series of windows that fit in memory. Each window takes one block from every
 * stretch of the dataset and shuffles their rows, so even a sorted file is well mixed, and rows on
 * disk are read in blocks. Rows in memory come in the very same order. */
#ifndef MUSTER_DATASET_ORDER_H
#define MUSTER_DATASET_ORDER_H

#include "dataset/dataset.h"

/* Some of a dataset's rows: those from `begin` to `end` that a draw picks, or that it leaves. The
 * draw is made by the seed, or has been made before and is in the dataset's marks. */
typedef struct {
    const dataset *data;
    uint64_t begin;
    uint64_t end;
    uint64_t seed;
    double drawn_fraction; /* The chance that the draw picks a row. */
    bool draws_marked;     /* The draw picks the marked rows, and `drawn_fraction` is not used. */
    bool takes_drawn;      /* The set is the rows that were picked, and not the others. */
} row_set;

uint64_t row_set_count(const row_set *set);
uint64_t row_set_count_positive(const row_set *set);

/* Calls `visit` for each row of the set, in the dataset's order. */
MUST_USE muster_status row_set_visit(const row_set *set, row_visitor visit, void *context,
                                     muster_error *error);

typedef struct {
    row_set set;
    bool shuffles;
    pool *threads;

    uint64_t epoch;
    uint64_t next_window;
    u64_array blocks;  /* Of the current window. */
    u64_array offsets; /* Where each of `blocks` is in `fetched`. */
    pages fetched;
    row_list window;
    size_t taken;
    u64_array carried; /* Rows of a batch that began in an earlier window. */
    row_list batch;
} order;

/* An order over `set`. Call order_seek() before the first order_next(). Borrows `threads`. */
static inline order order_create(row_set set, bool shuffles, pool *threads)
{
    return (order){.set = set, .shuffles = shuffles, .threads = threads};
}

/* Goes to where `position` rows of `epoch` have been taken. */
MUST_USE muster_status order_seek(order *self, uint64_t epoch, uint64_t position,
                                  muster_error *error);

/* Sets `batch` to the next `count` rows, or fewer at the epoch's end. They stay until the next
 * call. */
MUST_USE muster_status order_next(order *self, size_t count, muster_error *error);

/* The worst that an order over `data`, which has rows, meets where long rows cluster. */
typedef struct {
    uint64_t bytes; /* For a window, its packed blocks as they are fetched, and a carried batch. */
    uint64_t row_words; /* The mean in a batch. */
} order_needs;

order_needs order_needs_of(const dataset *data, bool shuffles, uint64_t batch_rows, size_t threads);

void order_free(order *self);

#endif
