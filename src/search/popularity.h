/* The items in order of popularity, which is what a model must beat, and what a user gets of whom
 * it knows nothing. Items are ordered by their falling count of events, and then by
 * rising number. */
#ifndef MUSTER_SEARCH_POPULARITY_H
#define MUSTER_SEARCH_POPULARITY_H

#include "search/search.h"

/* Starts as all zeros. */
typedef struct {
    size_t count;     /* Of the items. */
    uint32_t *items;  /* [count] their numbers, with the most popular first */
    uint32_t *places; /* [count] each item's place in `items` */
} popular_order;

/* `events` has the count of each of `count` items. Free `self` even after a failure. */
MUST_USE muster_status popular_order_make(popular_order *self, const uint64_t *events, size_t count,
                                          muster_error *error);

/* Writes the `k` most popular items that are not left out, with scores of NaN. Returns how many. */
uint32_t popular_order_top(const popular_order *self, search_exclusions left_out, size_t k,
                           search_hit *hits);

/* As search_ranks(): the place, from 1, of `item` among those that are not left out. */
uint32_t popular_order_rank(const popular_order *self, search_exclusions left_out, uint32_t item);

void popular_order_free(popular_order *self);

#endif
