/* Matrix products that a slice's team divides by the rows of their results. */
#ifndef MUSTER_GRAPH_TEAM_PRODUCTS_H
#define MUSTER_GRAPH_TEAM_PRODUCTS_H

#include "graph/op.h"

#define MOST_TEAM_PRODUCTS 2

/* The call multiply(a, b, c, m, k, n), for c[m][n] = a[m][k] x b[k][n]. */
typedef struct {
    /* The kernel's multiply, multiply_onto or multiply_sparse. */
    void (*multiply)(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n);
    kernel_matrix a; /* The left factor. */
    kernel_matrix b; /* The right factor. */
    float *c;        /* The result. */
    size_t m;        /* The rows of a and of c. */
    size_t k;        /* The columns of a, and the rows of b. */
    size_t n;        /* The columns of b and of c. */
} team_product;

/* Computes `count` products, of which none reads another's result. `with` may be NULL. */
void team_multiply(const struct slice_team *with, const team_product *products, size_t count);

#endif
