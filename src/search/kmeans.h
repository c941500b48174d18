/* Spherical k-means: groups vectors around centroids of unit length, by dot product. The result is
 * the same, byte for byte, for any number of threads. */
#ifndef MUSTER_SEARCH_KMEANS_H
#define MUSTER_SEARCH_KMEANS_H

#include "base/pool.h"
#include "kernel/kernel.h"

/* The vectors to group, and how. */
typedef struct {
    const float *vectors;     /* [count][dim], all finite */
    size_t count;             /* The number of vectors. */
    size_t dim;               /* The number of floats in a vector. */
    size_t clusters;          /* The number of centroids, from 1 to `count`. */
    uint64_t seed;            /* Chooses the sample and the first centroids. */
    const cpu_kernel *kernel; /* Computes the dot products. */
    pool *threads;            /* Shares out the dot products. */
} kmeans_problem;

/* Fits centroids to a sample of the vectors, and writes them to `centroids` as a catalogue's
 * panels. Then sets nearest[i] to the number of the centroid nearest to vector i. A centroid may be
 * the nearest to no vector. */
MUST_USE muster_status kmeans_fit(const kmeans_problem *problem, float *centroids,
                                  uint32_t *nearest, muster_error *error);

/* The memory that kmeans_fit() works in. */
uint64_t kmeans_bytes(size_t count, size_t dim, size_t clusters);

#endif
