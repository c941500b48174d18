/* Sorting by integer keys, and finding a key among sorted ones. */
#ifndef MUSTER_BASE_SORT_H
#define MUSTER_BASE_SORT_H

#include "base/array.h"

typedef struct {
    uint64_t key;
    uint64_t value;
} sort_pair;

typedef ARRAY(sort_pair) pair_array;

/* Is stable, takes time linear in the count, and needs as much memory again while it runs. */
MUST_USE muster_status sort_pairs(sort_pair *pairs, size_t count, muster_error *error);

/* Each puts `count` numbers in ascending order. */
void sort_u32(uint32_t *numbers, size_t count);
void sort_u64(uint64_t *numbers, size_t count);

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
