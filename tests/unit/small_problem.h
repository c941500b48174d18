/* A few random rows and all their parameters, for tests of graphs. */
#ifndef MUSTER_TESTS_SMALL_PROBLEM_H
#define MUSTER_TESTS_SMALL_PROBLEM_H

#include "support.h"

#include "graph/compute.h"

#define ROWS ((size_t)13)
#define KEYS ((size_t)12)
#define MOST_FIELDS 5
#define MOST_MEMBERS 4
#define MOST_EVENTS 6
#define MOST_DIM 16
#define MOST_DENSE 9000

/* Some rows and all their parameters, which it serves to compute_slice(). */
typedef struct {
    params params;
    compute_plan plan;
    uint64_t words[ROWS][1 + MOST_FIELDS * (2 + MOST_EVENTS) + MAX_HEADS];
    const uint64_t *rows[ROWS];
    float sparse[KEYS][1 + MOST_DIM];
    float dense[MOST_DENSE];
    float sparse_gradients[KEYS][1 + MOST_DIM];
    float dense_gradients[MOST_DENSE];
    float logits[ROWS * MAX_HEADS]; /* Of the last slice that was scored. */
    slice_workspace workspace;
} problem;

/* Draws the rows and the parameters. The same layout always gives the same ones. If the graph
 * has several heads, their labels are probabilities, and some are not observed. */
void problem_roll(problem *self, const graph *network, row_layout layout, float dropout);

/* Draws other rows and parameters, from `seed`. */
void problem_roll_again(problem *self, uint64_t seed);

/* Runs a job over the problem's parameters, and returns its loss. */
double problem_run(problem *self, const slice_job *job);

/* Computes the rows from `first` on as one slice, and returns their loss. */
double problem_compute(problem *self, slice_tag tag, size_t first);

#endif
