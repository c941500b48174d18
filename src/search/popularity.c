#include "search/popularity.h"

#include "base/sort.h"
#include "search/scan.h"

#include <math.h>

muster_status popular_order_make(popular_order *self, const uint64_t *events, size_t count,
                                 muster_error *error)
{
    AUTO_FREE sort_pair *order = NULL;
    TRY(ALLOCATE(&order, count, error));
    TRY(ALLOCATE(&self->items, count, error));
    TRY(ALLOCATE(&self->places, count, error));
    self->count = count;
    for (size_t item = 0; item < count; item++) {
        order[item] = (sort_pair){.key = ~events[item], .value = item};
    }
    TRY(sort_pairs(order, count, error));
    for (uint32_t place = 0; place < count; place++) {
        self->items[place] = (uint32_t)order[place].value;
        self->places[order[place].value] = place;
    }
    return MUSTER_OK;
}

uint32_t popular_order_top(const popular_order *self, search_exclusions left_out, size_t k,
                           search_hit *hits)
{
    const search_queries query = {.exclusions = &left_out};
    uint32_t found = 0;
    for (size_t place = 0; place < self->count && found < k; place++) {
        if (!scan_excludes(&query, 0, self->items[place])) {
            hits[found++] = (search_hit){.item = self->items[place], .score = NAN};
        }
    }
    return found;
}

uint32_t popular_order_rank(const popular_order *self, search_exclusions left_out, uint32_t item)
{
    if (item >= self->count || scan_excludes(&(search_queries){.exclusions = &left_out}, 0, item)) {
        return SEARCH_UNRANKED;
    }
    uint32_t rank = self->places[item] + 1;
    for (size_t i = 0; i < left_out.count && left_out.items[i] < self->count; i++) {
        const bool is_repeat = i > 0 && left_out.items[i] == left_out.items[i - 1];
        rank -= !is_repeat && self->places[left_out.items[i]] < self->places[item];
    }
    return rank;
}

void popular_order_free(popular_order *self)
{
    free(self->items);
    free(self->places);
    *self = (popular_order){0};
}
