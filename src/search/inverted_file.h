/* Builds a catalogue with an inverted-file index. k-means divides the items into lists, and a
 * search scans only the lists whose centroids are nearest to its query. The result is the same,
 * byte for byte, for any number of threads. */
#ifndef MUSTER_SEARCH_INVERTED_FILE_H
#define MUSTER_SEARCH_INVERTED_FILE_H

#include "search/search.h"

/* A catalogue with more items than this is worth trying to index. */
#define INVERTED_FILE_MIN_ITEMS ((size_t)100000)
/* The recall@10 on the sample queries that the number of probes is chosen to reach. It is above .95
 * by a few times the standard error of a thousand queries, so that other queries reach .95. */
#define INVERTED_FILE_RECALL 0.96

/* What an index is built from. */
typedef struct {
    const float *vectors; /* [count][dim] the items' vectors, of about the same length */
    size_t count;         /* The number of items, at least 1. */
    size_t dim;           /* The number of floats in a vector. */
    const float *queries; /* [query_count][dim] a sample of the queries that will be asked */
    size_t query_count;   /* At least 1. A thousand are enough. */
    const search_exclusions *exclusions; /* [query_count] what each query leaves out, or NULL */
    uint64_t seed;                       /* Chooses the sample for k-means. */
    const cpu_kernel *kernel;            /* Computes the dot products. */
    pool *threads;                       /* Shares out the dot products. */
} inverted_file_input;

/* A built index, and what was measured on the sample queries. */
typedef struct {
    catalogue catalogue; /* Has its own copy of the vectors, and serves exact searches too. */
    double recall;       /* The share of the exact top 10 that the index finds. */
    double scanned;      /* The mean number of vectors that a query scores, over the item count. */
    bool is_faster;      /* False if exact scans of many queries at once would take no longer. */
} inverted_file;

/* Fails if a vector is not finite. Call inverted_file_free() after a failure too. */
MUST_USE muster_status inverted_file_build(const inverted_file_input *input, inverted_file *out,
                                           muster_error *error);

/* The most memory that building an index of so many vectors takes, with the index itself. */
uint64_t inverted_file_bytes(size_t count, size_t dim);

/* Frees the catalogue's arrays. */
void inverted_file_free(inverted_file *self);

#endif
