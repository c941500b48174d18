/* The information value of a feature, by which credit scoring ranks columns. It is the sum over
 * groups of rows of (p - n) ln(p / n), where p and n are a group's shares of all the positive rows
 * and of all the negative ones. A number's groups are about its deciles, and a category's are its
 * values. */
#ifndef MUSTER_TREES_INFORMATION_H
#define MUSTER_TREES_INFORMATION_H

#include "trees/tree_gradients.h"

/* Appends a value for each feature. The first of a category's features gets the whole of its value.
 * `sums` is the features' part of the first tree's root histogram. Every row then has the same
 * `probability`, so the sums give each bin's weight and its positives. */
MUST_USE muster_status information_add_values(f32_array *out, const feature_list *features,
                                              const gradient_sum *sums,
                                              const tree_gradients *first_tree, double probability,
                                              muster_error *error);

#endif
