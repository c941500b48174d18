/* Aggregated data has one row for each set of features and label, with the number of events as its
 * weight. A holdout that is drawn row by row takes a set's positives and leaves its negatives, or
 * the reverse, so that whatever the model learns makes validation worse. */
#ifndef MUSTER_TRAIN_AGGREGATION_H
#define MUSTER_TRAIN_AGGREGATION_H

#include "dataset/dataset.h"

/* How the two rows of a pair can be found. */
typedef enum {
    PAIRS_NONE,
    PAIRS_BY_FEATURES, /* They alone have their features, wherever they stand. */
    /* They stand side by side. Bins or ignored columns give other pairs the same features. */
    PAIRS_ADJACENT,
} pairing;

/* Finds out whether the weighted rows of `data` look aggregated. */
MUST_USE muster_status aggregation_detect(const dataset *data, pairing *out, muster_error *error);

/* Marks each pair of rows, and each row that is in no pair, with the chance `fraction`. */
MUST_USE muster_status aggregation_mark(dataset *data, pairing kind, double fraction, uint64_t seed,
                                        muster_error *error);

#endif
