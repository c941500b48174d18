/* Gradients and their sums, as integers. An integer sum is the same in any order, so a tree does
 * not depend on how threads share the rows, and it can be made under encryption. */
#ifndef MUSTER_FOREST_SUMS_H
#define MUSTER_FOREST_SUMS_H

#include "forest/bins.h"

/* The first and second derivatives of one row's weighted loss, in the units of the current tree. */
typedef struct {
    int32_t gradient;
    int32_t hessian; /* At least 0. */
} row_gradient;

/* Over some rows. A histogram has one for each bin of each feature, feature after feature. */
typedef struct {
    int64_t gradient;
    int64_t hessian;
} gradient_sum;

static inline gradient_sum sum_add(gradient_sum one, gradient_sum other)
{
    return (gradient_sum){one.gradient + other.gradient, one.hessian + other.hessian};
}

static inline gradient_sum sum_subtract(gradient_sum whole, gradient_sum part)
{
    return (gradient_sum){whole.gradient - part.gradient, whole.hessian - part.hessian};
}

/* The length of a histogram of these features. */
static inline size_t histogram_size(const feature_list *features)
{
    size_t size = 0;
    for (size_t i = 0; i < features->count; i++) {
        size += features->at[i].bins;
    }
    return size;
}

#endif
