/* The order in which an epoch visits rows: a function of their numbers, the seed and the epoch.
 *
 * An epoch is a series of windows that fit in memory. Each window takes one block from every
 * stretch of the dataset, so even a sorted file is well mixed, and rows on disk are read in blocks.
 * Rows in memory come in the very same order.
 *
 * Within a window, either single rows are shuffled, or runs of neighbours are dealt from each block
 * in turn. Runs mix a large batch as well, and a slice then lies in few blocks, so that a worker
 * reads little more than its own rows. */
#ifndef MUSTER_DATASET_ORDER_H
#define MUSTER_DATASET_ORDER_H

#include "dataset/row_set.h"

#define ORDER_BLOCK_WORDS (DATASET_BLOCK_ROWS / DATASET_BITMAP_ROWS) /* Of a bitmap. */

/* The least batch for which runs are the default. Its runs have 32 rows. */
#define ORDER_LEAST_BATCH_OF_RUNS 8192

/* A block of the current window. */
typedef struct {
    uint64_t number;
    uint64_t included[ORDER_BLOCK_WORDS]; /* A bit for each of its rows that is in the set. */
    uint64_t offset;                      /* Where its rows are in `fetched`, in words. */
} window_block;

/* A row's seat is its place in the window: DATASET_BLOCK_ROWS for each block before its own, and
 * its number in that block. */
typedef struct {
    row_set set;
    bool shuffles;
    size_t run_rows; /* From order_run_rows(). With 0 or 1, single rows are shuffled. */
    /* A batch is given by its rows' numbers. No row is read, and `batch` has only its count. */
    bool gives_numbers;
    pool *threads;

    uint64_t epoch;
    uint64_t position;     /* The rows of the epoch that have been taken. */
    uint64_t next_window;  /* The number of the one after the current window. */
    uint64_t window_begin; /* The position of the current window's first row. */
    uint64_t window_end;   /* The position after its last. */
    bool is_loaded;        /* The current window has its runs and its rows, and not only blocks. */
    ARRAY(window_block) blocks;
    pages fetched;     /* The blocks' rows, unpacked. */
    row_list seated;   /* The row in each seat, unless all rows are equally long. */
    u32_array runs;    /* The seat at which each run begins, in their order. */
    size_t next_run;   /* The first that has not been begun. */
    uint64_t rest;     /* The rows of the run before it that are left, as bits of its word. */
    u64_array carried; /* Rows of a batch that began in an earlier window. */
    row_list batch;
    u64_array numbers; /* Of the batch. */
    row_list upcoming; /* What order_peek() gave. */
} order;

/* An order over `set`. Call order_seek() before the first order_next(). Borrows `threads`. */
static inline order order_create(row_set set, bool shuffles, pool *threads)
{
    return (order){.set = set, .shuffles = shuffles, .threads = threads};
}

/* The length of the runs for batches of this size. A batch has at least 256 runs, as far as
 * it can. */
size_t order_run_rows(size_t batch_rows);

/* The windows of an epoch, which is also the count of the blocks in a stretch. */
uint64_t order_window_count(const dataset *data);

/* Goes to where `position` rows of `epoch` have been taken. Within an epoch, that costs little for
 * a position near the last. */
MUST_USE muster_status order_seek(order *self, uint64_t epoch, uint64_t position,
                                  muster_error *error);

/* Sets `batch` to the next `count` rows, or fewer at the epoch's end. They stay until the next
 * call. */
MUST_USE muster_status order_next(order *self, size_t count, muster_error *error);

/* Points `out` at the rows that order_next() would give for `count`, and takes none. It is NULL
 * unless the current window has so many left. They stay until the next call of either function. */
MUST_USE muster_status order_peek(order *self, size_t count, const row_list **out,
                                  muster_error *error);

/* The worst that an order over `data`, which has rows, meets where long rows cluster. */
typedef struct {
    uint64_t bytes; /* For a window, its packed blocks as they are fetched, and a carried batch. */
    uint64_t row_words; /* The mean in a batch. */
} order_needs;

order_needs order_needs_of(const dataset *data, bool shuffles, uint64_t batch_rows, size_t threads);

void order_free(order *self);

#endif
