/* The information value of a feature, by which credit scoring ranks columns. It is the sum over
 * groups of rows of (p - n) ln(p / n), where p and n are a group's shares of all the positive rows
 * and of all the negative ones. A number's groups are about its deciles, and a category's are its
 * values. */
#ifndef MUSTER_TREES_INFORMATION_H
#define MUSTER_TREES_INFORMATION_H

#include "trees/tree_gradients.h"

/* `sums` is the feature's part of the first tree's root histogram. Every row then has the same
 * `probability`, so the sums give each bin's weight and its positives. */
double information_value(const tree_feature *feature, const gradient_sum *sums,
                         gradient_units units, double probability);

#endif
