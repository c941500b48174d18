/* What the search for the best items and the search for ranks share. Both take a block of queries,
 * which stays in the cache, and score it against one panel of items after another. */
#ifndef MUSTER_SEARCH_SCAN_H
#define MUSTER_SEARCH_SCAN_H

#include "base/array.h"
#include "search/search.h"

/* The most queries in a block. It is a multiple of the rows in every kernel's tile. */
#define SCAN_BLOCK ((size_t)384)

static_assert(CATALOGUE_PANEL == KERNEL_MARK_WIDTH, "a query's marks cover one panel");

/* Whether `one` comes before `other` in the results. */
static inline bool scan_is_better(search_hit one, search_hit other)
{
    return one.score > other.score || (one.score == other.score && one.item < other.item);
}

/* Up to `most` of the queries, beginning with number `first`. */
static inline search_queries scan_part(const search_queries *whole, size_t first, size_t most)
{
    search_queries part = *whole;
    part.count = MIN(most, whole->count - first);
    part.vectors += first * whole->catalogue->dim;
    part.exclusions = whole->exclusions != NULL ? whole->exclusions + first : NULL;
    return part;
}

/* The number of queries in each task of a pool: a block, or fewer to give every thread some. */
static inline size_t scan_task_size(const search_queries *queries, const pool *threads)
{
    const size_t share = divide_up(MAX(queries->count, (size_t)1), pool_threads(threads));
    return divide_up(share, divide_up(share, SCAN_BLOCK));
}

/* Fills scores[query][CATALOGUE_PANEL] for the panel that begins at slot `base`. */
static inline void scan_panel(const search_queries *block, size_t base, float *scores)
{
    const size_t dim = block->catalogue->dim;
    const kernel_matrix queries = {.at = block->vectors, .row_step = dim, .column_step = 1};
    const kernel_matrix panel = {
        .at = block->catalogue->panels + base * dim, .row_step = CATALOGUE_PANEL, .column_step = 1};
    block->kernel->multiply(queries, panel, scores, block->count, dim, CATALOGUE_PANEL);
}

/* A bit for each slot that is below `end`, in the panel that begins at slot `base`. */
static inline uint32_t scan_slots_below(size_t base, size_t end)
{
    return end <= base ? 0 : UINT32_MAX >> (CATALOGUE_PANEL - MIN(end - base, CATALOGUE_PANEL));
}

/* Whether query number `query` leaves an item out. */
static inline bool scan_excludes(const search_queries *queries, size_t query, uint32_t item)
{
    if (queries->exclusions == NULL) {
        return false;
    }
    const search_exclusions list = queries->exclusions[query];
    size_t low = 0;
    for (size_t high = list.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (list.items[middle] < item) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < list.count && list.items[low] == item;
}

#endif
