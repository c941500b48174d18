/* Some of a dataset's rows, such as those that are trained on. */
#ifndef MUSTER_DATASET_ROW_SET_H
#define MUSTER_DATASET_ROW_SET_H

#include "dataset/dataset.h"

typedef enum {
    ROWS_ALL,
    ROWS_MARKED,
    ROWS_UNMARKED,
} row_choice;

/* Which part of each row's weight a set has, where that is a count of events (dataset/counts.h). */
typedef enum {
    COUNTS_WHOLE,
    COUNTS_TRAINED,
    COUNTS_HELD_OUT,
} count_part;

/* The rows from `begin` to `end` that `choice` names. */
typedef struct {
    const dataset *data;
    uint64_t begin;
    uint64_t end;
    uint64_t seed; /* Decides their order. */
    row_choice choice;
    count_part part;
    double held_fraction; /* With the seed, it divides the counts unless they are whole. */
} row_set;

/* Gives a copy of row number `number` the weight that it has in the set. */
void row_set_weigh(const row_set *set, uint64_t number, uint64_t *row);

/* Marks each row with the chance `fraction`, by its number and the seed, and no others. */
MUST_USE muster_status row_set_draw(dataset *data, double fraction, uint64_t seed,
                                    muster_error *error);

/* A bit for each row of the set among those of word number `word` of a bitmap. */
uint64_t row_set_bits(const row_set *set, uint64_t word);

uint64_t row_set_count(const row_set *set);
uint64_t row_set_count_positive(const row_set *set);

/* Calls `visit` for each row of the set, in the dataset's order. */
MUST_USE muster_status row_set_visit(const row_set *set, row_visitor visit, void *context,
                                     muster_error *error);

#endif
