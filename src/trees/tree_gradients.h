/* The derivatives of each training row's loss, rounded to integers for one tree. */
#ifndef MUSTER_TREES_TREE_GRADIENTS_H
#define MUSTER_TREES_TREE_GRADIENTS_H

#include "forest/sums.h"
#include "graph/compute.h"
#include "trees/tree_rows.h"

/* The largest integer on one machine. Rounding then loses about as much as a float does. */
#define FINE_LEVELS ((int32_t)1 << 24)

/* What an integer of 1 stands for. */
typedef struct {
    double gradient;
    double hessian;
} gradient_units;

/* Everything is borrowed. */
typedef struct {
    const tree_rows *rows;
    const compute_plan *plan; /* Gives the head, the scale of the weights and the seed. */
    const cpu_kernel *kernel;
    pool *threads;
    /* The integer that the largest gradient and the largest hessian get. Below FINE_LEVELS, a
     * value is rounded up or down at random, so that sums have no bias. */
    int32_t levels;
    uint64_t step; /* With the seed, it decides that rounding. */
} gradient_job;

/* Starts as all zeros, and can be reused for the same rows. */
typedef struct {
    row_gradient *of_rows; /* One for each training row. */
    gradient_units units;
    gradient_sum total;
    double loss; /* Weighted, and summed over the rows. */

    struct exact_gradient *exact; /* Scratch for each row. */
    struct block_figures *blocks; /* Scratch for each block of rows. */
} tree_gradients;

/* The error for a loss, a gradient or a leaf that is not finite. */
MUST_USE muster_status tree_gradients_fail_diverged(muster_error *error);

/* Rounds the derivatives at the rows' current logits. Fails if training has diverged. */
MUST_USE muster_status tree_gradients_compute(tree_gradients *self, const gradient_job *job,
                                              muster_error *error);

/* The furthest that Newton's step may move a logit. Where the prediction grows exponentially, a
 * longer one would overshoot. */
double tree_gradients_most_step(const head_rule *rule);

void tree_gradients_free(tree_gradients *self);

#endif
