/* A stable sort by 64-bit key, in time linear in the count. */
#ifndef MUSTER_BASE_SORT_H
#define MUSTER_BASE_SORT_H

#include "base/array.h"

typedef struct {
    uint64_t key;
    uint64_t value;
} sort_pair;

typedef ARRAY(sort_pair) pair_array;

/* Needs as much memory again while it runs. */
MUST_USE muster_status sort_pairs(sort_pair *pairs, size_t count, muster_error *error);

/* The index of `key` among `count` ascending keys, or `count` if it is not there. */
static inline size_t sorted_find(const uint64_t *keys, size_t count, uint64_t key)
{
    size_t low = 0;
    for (size_t left = count; left > 1; left -= left / 2) {
        low += (keys[low + left / 2] <= key) * (left / 2);
    }
    return count > 0 && keys[low] == key ? low : count;
}

#endif
