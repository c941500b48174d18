/* Aggregated data has one row for each set of features and label, with the number of events as its
 * weight. A holdout that is drawn row by row takes a set's positives and leaves its negatives, or
 * the reverse, so that whatever the model learns makes validation worse.
 *
 * So each count is divided, as a holdout of the events would divide it. Weights that are no counts
 * cannot be, and their pairs are held out whole. That measures only unseen sets of features. */
#ifndef MUSTER_TRAINING_DATA_AGGREGATION_H
#define MUSTER_TRAINING_DATA_AGGREGATION_H

#include "dataset/row_set.h"

/* How the two rows of a pair can be found. */
typedef enum {
    PAIRS_NONE,
    PAIRS_BY_FEATURES, /* They alone have their features, wherever they stand. */
    /* They stand side by side. Bins or ignored columns give other pairs the same features. */
    PAIRS_ADJACENT,
} pairing;

/* Finds out whether the weighted rows of `data` look aggregated, and whether every weight is a
 * whole number. */
MUST_USE muster_status aggregation_detect(const dataset *data, pairing *out, bool *are_counts,
                                          muster_error *error);

/* Marks each pair of rows, and each row that is in no pair, with the chance `fraction`. */
MUST_USE muster_status aggregation_mark(dataset *data, pairing kind, double fraction, uint64_t seed,
                                        muster_error *error);

/* Makes two sets of all the rows of `data` share each row's count. Those that have no event held
 * out are not in `valid`. */
MUST_USE muster_status aggregation_divide_counts(dataset *data, double fraction, row_set *train,
                                                 row_set *valid, muster_error *error);

#endif
