/* Permutation importance: how much a model's loss rises when one column's cells are shuffled among
 * the rows. It is measured on a random sample of bounded size, which depends only on the seed and
 * the rows in their order. */
#ifndef MUSTER_SCORE_IMPORTANCE_H
#define MUSTER_SCORE_IMPORTANCE_H

#include "base/sort.h"
#include "score/engine.h"

#define IMPORTANCE_MAX_ROWS ((size_t)100000)
#define IMPORTANCE_MAX_BYTES ((size_t)32 << 20) /* Of the sample's encoded rows. */

/* Set `seed`, and leave the other fields zero. Each row draws a random number, and the sample is
 * the rows with the lowest draws, as many as the limits allow. */
typedef struct {
    uint64_t seed;
    uint64_t seen;      /* The rows that have been offered. */
    bool is_full;       /* A row has been dropped. */
    uint64_t too_high;  /* If it is full, the lowest draw of a row that was dropped. */
    u64_array words;    /* The rows that are kept, one after another. */
    pair_array sampled; /* The draw of each of them, and where it begins in `words`. */
} importance;

/* Offers the next completed row to the sample. */
MUST_USE muster_status importance_add(importance *self, const uint64_t *row, muster_error *error);

/* The model that is measured. Everything is borrowed. */
typedef struct {
    const row_columns *columns;
    const head_rule *heads; /* One for each of columns->heads. */
    size_t batch_rows;      /* The most rows that `score` takes at once. */
    /* A small sample is shuffled several times, until a column has had about so many
     * rows scored. */
    size_t least_scored_rows;
    /* Sets the logits of the rows of `work`. */
    muster_status (*score)(const void *context, engine_workspace *work, muster_error *error);
    const void *context; /* The first argument of `score`. */
    pool *threads;       /* On which `score` is called, or NULL for the caller's thread alone. */
} importance_model;

/* A whole model that is loaded, scored on `threads`. */
importance_model importance_model_of(const engine *loaded, pool *threads);

/* Sets *out to an object that has the rise for each of the model's columns, with the largest first.
 * The loss is that of training, summed over the heads. */
MUST_USE muster_status importance_measure(importance *self, importance_model of, job_events *events,
                                          json_t **out, muster_error *error);

void importance_free(importance *self);

#endif
