/* The rows that trees are grown on. Every tree reads all of them, so they are held in memory, as
 * bins. The training rows come first and the validation rows follow, each in the input's order. */
#ifndef MUSTER_TREES_TREE_ROWS_H
#define MUSTER_TREES_TREE_ROWS_H

#include "base/job_events.h"
#include "dataset/order.h"
#include "feature_store/feature_store.h"
#include "forest/forest.h"

#define TREE_MAX_ROWS UINT32_MAX

/* Where the rows come from. Everything is borrowed. */
typedef struct {
    const feature_store *store; /* It has completed the rows. */
    row_set train;
    row_set valid;
    size_t train_count;
    size_t valid_count;
    pool *threads;
    job_events *events;
} tree_input;

/* Starts as all zeros. */
typedef struct {
    binned_rows bins;
    size_t train_count;
    float *truths;  /* [train_count] */
    float *weights; /* [train_count] */
    float *logits;  /* [bins.count] from the trees so far */
} tree_rows;

/* Fills `out`, which is empty, as choose_bins() does, from a sample of the training rows. */
MUST_USE muster_status tree_rows_choose_bins(const tree_input *from, size_t most_bins, binning *out,
                                             muster_error *error);

/* Reads every row. Each gets room for so many `answers`. */
MUST_USE muster_status tree_rows_load(tree_rows *self, const tree_input *from, const binning *with,
                                      size_t answers, muster_error *error);

/* Adds one tree's leaves to the logits of all the rows, which hold that tree's answers. */
MUST_USE muster_status tree_rows_add_tree(tree_rows *self, const forest *trees, size_t tree,
                                          pool *threads, muster_error *error);

void tree_rows_free(tree_rows *self);

#endif
