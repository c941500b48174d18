/* Exact searches of a catalogue on a GPU. The results are as search/search.h describes them, and a
 * score is a sum of fused products in the order of the vector's floats. */
#ifndef MUSTER_GPU_GPU_SEARCH_H
#define MUSTER_GPU_GPU_SEARCH_H

#include "search/search.h"

#define GPU_SEARCH_MOST_HITS ((size_t)1000) /* For one query. The work grows with their square. */

/* Any number of threads may search with one, and they take turns. */
typedef struct gpu_search gpu_search;

/* If *out is set, free it even after a failure. */
MUST_USE muster_status gpu_search_create(size_t device, gpu_search **out, muster_error *error);

/* Copies the items that the searches from now on choose among. Their queries must name the same. */
MUST_USE muster_status gpu_search_load(gpu_search *self, const catalogue *items,
                                       muster_error *error);

/* As search_top(), with a `k` of 1 to GPU_SEARCH_MOST_HITS. It is always exact. */
MUST_USE muster_status gpu_search_top(gpu_search *self, const search_queries *queries,
                                      search_results out, muster_error *error);

/* As search_ranks(). */
MUST_USE muster_status gpu_search_ranks(gpu_search *self, const search_queries *queries,
                                        const uint32_t *targets, uint32_t *ranks,
                                        muster_error *error);

/* Accepts NULL. */
void gpu_search_free(gpu_search *self);

#endif
