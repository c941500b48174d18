/* Finds the items of a catalogue whose vectors have the highest dot products with a query.
 *
 * Items are ordered by falling score, and then by rising number. A score is one sum of the kernel's
 * matrix product, so its bits depend on nothing but the two vectors and the kernel. An item whose
 * score is NaN is never found. A query's result does not depend on the other queries or on threads.
 *
 * A search allocates nothing, takes no lock and only reads the catalogue, so any number of threads
 * may search at once. Its workspace is on the stack: under 100 KB, besides the matrix product's. */
#ifndef MUSTER_SEARCH_SEARCH_H
#define MUSTER_SEARCH_SEARCH_H

#include "base/pool.h"
#include "kernel/kernel.h"
#include "search/catalogue.h"

/* The `k` for which catalogue.probes is chosen. A search for more items probes more lists. */
#define SEARCH_TUNED_K ((size_t)10)
/* The rank of an item that no search would return. It is above every real rank. */
#define SEARCH_UNRANKED UINT32_MAX

/* The items that one query leaves out. Repeats and numbers beyond the catalogue do no harm. */
typedef struct {
    const uint32_t *items; /* [count] in ascending order */
    size_t count;          /* May be 0. */
} search_exclusions;

/* Some queries, and where to search for them. */
typedef struct {
    const catalogue *catalogue;          /* The items to choose among. */
    const cpu_kernel *kernel;            /* Computes the scores. */
    size_t count;                        /* The number of queries. */
    const float *vectors;                /* [count][dim] */
    const search_exclusions *exclusions; /* [count], or NULL to leave nothing out */
    bool is_exact;                       /* Scans every item even if the catalogue has an index. */
} search_queries;

/* An item that was found. */
typedef struct {
    uint32_t item; /* Its number in the catalogue. */
    float score;   /* Its dot product with the query. */
} search_hit;

/* Where the best items of each query go. A caller with a large `k` passes few queries at a time. */
typedef struct {
    size_t k;         /* The most items to find for a query. It may exceed the catalogue's count. */
    search_hit *hits; /* [queries][k] each query's items, best first */
    uint32_t *counts; /* [queries] how many were found: `k`, or all that the query allows */
} search_results;

/* Finds each query's best items, on the calling thread. */
void search_top(const search_queries *queries, search_results out);

/* Does search_top() on all threads of a pool. */
MUST_USE muster_status search_top_parallel(const search_queries *queries, search_results out,
                                           pool *threads, muster_error *error);

/* Sets ranks[i] to the place, from 1, that item targets[i] has in an exact search for query i.
 * That is SEARCH_UNRANKED if the query leaves the item out or the catalogue has no such item. */
void search_ranks(const search_queries *queries, const uint32_t *targets, uint32_t *ranks);

/* Does search_ranks() on all threads of a pool. */
MUST_USE muster_status search_ranks_parallel(const search_queries *queries, const uint32_t *targets,
                                             uint32_t *ranks, pool *threads, muster_error *error);

/* What an item of that rank adds to an NDCG: 1 / log2(1 + rank). */
double search_rank_gain(uint32_t rank);

/* The score that a search for `vector` gives one item of the catalogue. */
float search_score(const catalogue *items, const cpu_kernel *kernel, const float *vector,
                   uint32_t item);

#endif
