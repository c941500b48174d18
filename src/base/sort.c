#include "base/sort.h"

#include <string.h>

muster_status sort_pairs(sort_pair *pairs, size_t count, muster_error *error)
{
    if (count < 2) {
        return MUSTER_OK;
    }
    sort_pair *spare = malloc(count * sizeof *spare);
    if (spare == NULL) {
        return FAIL_MEMORY(error);
    }
    uint64_t varying = 0;
    for (size_t i = 0; i < count; i++) {
        varying |= pairs[i].key ^ pairs[0].key;
    }
    sort_pair *from = pairs;
    for (unsigned shift = 0; shift < 64; shift += 8) {
        if ((uint8_t)(varying >> shift) == 0) {
            continue;
        }
        size_t next[257] = {0};
        for (size_t i = 0; i < count; i++) {
            next[(uint8_t)(from[i].key >> shift) + 1]++;
        }
        for (size_t digit = 0; digit < 256; digit++) {
            next[digit + 1] += next[digit];
        }
        sort_pair *to = from == pairs ? spare : pairs;
        for (size_t i = 0; i < count; i++) {
            to[next[(uint8_t)(from[i].key >> shift)]++] = from[i];
        }
        from = to;
    }
    if (from != pairs) {
        memcpy(pairs, from, count * sizeof *pairs);
    }
    free(spare);
    return MUSTER_OK;
}
