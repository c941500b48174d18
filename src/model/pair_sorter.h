/* Sorts any number of pairs by key and then by value, in bounded memory. Pairs that do not fit go
 * to a scratch file in sorted runs, which are merged as they are read. The keys may have any
 * distribution, and the order depends on neither the memory nor the threads. */
#ifndef MUSTER_MODEL_PAIR_SORTER_H
#define MUSTER_MODEL_PAIR_SORTER_H

#include "base/file.h"
#include "base/pool.h"
#include "base/sort.h"

/* The memory that a pair takes while it is being sorted. */
#define PAIR_SORTER_BYTES_PER_PAIR (2 * sizeof(sort_pair))

/* A sorted run in the scratch file, and the part of it that is in memory. */
typedef struct {
    uint64_t next;     /* The number in the file of the first pair that has not been loaded. */
    uint64_t end;      /* The number of the pair after the run's last. */
    sort_pair *buffer; /* The run's share of the sorter's memory. */
    size_t taken;      /* The pairs in `buffer` that have been read. */
    size_t loaded;     /* The pairs in `buffer`. */
} sorted_run;

/* Set the first four fields, and leave the others zero. */
typedef struct {
    size_t max_pairs;      /* The most pairs that stay in memory. At least 1. */
    const char *directory; /* For the scratch file. Borrowed. */
    bool may_exceed;       /* If no file can be made there, keep all the pairs in memory. */
    pool *threads;         /* To sort on, or NULL for the calling thread. Borrowed. */

    pair_array held;        /* The pairs that are not in the file. Later, the runs' buffers. */
    size_t taken;           /* The pairs of `held` that have been read, if there is no file. */
    file scratch;           /* Open once `held` has been full. */
    uint64_t spilled;       /* The pairs in the file. */
    ARRAY(sorted_run) runs; /* While they are read, a heap with the least next pair on top. */
    size_t buffer_pairs;    /* The size of each run's buffer. */
} pair_sorter;

MUST_USE muster_status pair_sorter_add(pair_sorter *self, sort_pair pair, muster_error *error);

/* Call it once, between the last pair_sorter_add() and the first pair_sorter_next(). */
MUST_USE muster_status pair_sorter_sort(pair_sorter *self, muster_error *error);

/* Sets *has_pair to whether a pair is left, and if so takes the least one into *out. */
MUST_USE muster_status pair_sorter_next(pair_sorter *self, sort_pair *out, bool *has_pair,
                                        muster_error *error);

/* Leaves all zeros. */
void pair_sorter_free(pair_sorter *self);

#endif
