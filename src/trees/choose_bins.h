/* Decides which features the trees read, and which keys get a bin, from a sample of the rows. */
#ifndef MUSTER_TREES_CHOOSE_BINS_H
#define MUSTER_TREES_CHOOSE_BINS_H

#include "feature_store/feature_store.h"
#include "forest/bins.h"

/* Refuses, by name, a column that trees cannot read. */
MUST_USE muster_status choose_bins_check(const feature_store *store, muster_error *error);

/* Fills and indexes `out`, which is empty. `sample` holds completed rows of `store`. No feature
 * gets more than `most_bins`: a number merges neighbours, and a category keeps its most frequent
 * values. At MAX_BINS, a category with more frequent values than that gets further features. */
MUST_USE muster_status choose_bins(const feature_store *store, const row_list *sample,
                                   size_t most_bins, binning *out, muster_error *error);

typedef struct {
    size_t features; /* Each takes a byte of every row. */
    size_t bins;     /* Of all the features. */
} binning_size;

/* The most that choose_bins() can give for any sample of rows that have so many keys in all. */
binning_size choose_bins_most(const feature_store *store, size_t most_bins, uint64_t distinct_keys);

#endif
