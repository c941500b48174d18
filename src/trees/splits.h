/* Finds the best way to split a node, from its histogram. It sees sums and never rows, so it treats
 * the partner's features as it does this party's. */
#ifndef MUSTER_TREES_SPLITS_H
#define MUSTER_TREES_SPLITS_H

#include "trees/tree_gradients.h"

/* Neither side of a split has fewer rows than about this. */
#define LEAST_LEAF_ROWS 20

/* The node that is to be split. */
typedef struct {
    gradient_sum total;
    size_t rows; /* A part's rows are estimated from its share of the hessian. */
    gradient_units units;
    double l2; /* As in tree_settings. */
} split_search;

/* All zeros is no split. */
typedef struct {
    double gain;    /* Twice the fall in the loss that Newton's step promises. */
    size_t feature; /* The number that split_improve() was given. */
    bin_set goes_right;
    gradient_sum right; /* Over the rows that go right. */
} tree_split;

/* Replaces *best if some split of this feature gains more. `sums` has one for each of its bins. */
void split_improve(tree_split *best, const split_search *node, size_t number,
                   const tree_feature *feature, const gradient_sum *sums);

#endif
