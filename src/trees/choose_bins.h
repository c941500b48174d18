/* Decides which features the trees read, and which keys get a bin, from a sample of the rows. */
#ifndef MUSTER_TREES_CHOOSE_BINS_H
#define MUSTER_TREES_CHOOSE_BINS_H

#include "feature_store/feature_store.h"
#include "forest/bins.h"

#define MOST_LIST_FEATURES 64 /* So many values of a list, the most frequent, are features. */

/* Refuses, by name, a column that trees cannot read. */
MUST_USE muster_status choose_bins_check(const feature_store *store, muster_error *error);

/* Fills and indexes `out`, which is empty. `sample` holds completed rows of `store`. No feature
 * gets more than `most_bins`: a category keeps its most frequent values, and a number merges
 * neighbours.
 */
MUST_USE muster_status choose_bins(const feature_store *store, const row_list *sample,
                                   size_t most_bins, binning *out, muster_error *error);

#endif
