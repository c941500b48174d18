#include "base/sort.h"

#include <string.h>

/* Sorts by those bytes of the keys in which `varying` has a bit. */
static void sort_by_bytes(sort_pair *pairs, sort_pair *spare, size_t count, uint64_t varying)
{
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
}

/* Gives up, with equal keys still in their order, if it takes more moves than there are pairs. */
static bool finish_by_insertion(sort_pair *pairs, size_t count)
{
    size_t moves = 0;
    for (size_t i = 1; i < count && moves <= count; i++) {
        for (size_t j = i; j > 0 && pairs[j].key < pairs[j - 1].key; j--, moves++) {
            const sort_pair lower = pairs[j];
            pairs[j] = pairs[j - 1];
            pairs[j - 1] = lower;
        }
    }
    return moves <= count;
}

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
    /* Hashes differ in every byte, yet their top four nearly always settle the order. */
    const uint64_t top = varying & ~(uint64_t)UINT32_MAX;
    const bool tries_top = top != 0 && top != varying;
    sort_by_bytes(pairs, spare, count, tries_top ? top : varying);
    if (tries_top && !finish_by_insertion(pairs, count)) {
        sort_by_bytes(pairs, spare, count, varying);
    }
    free(spare);
    return MUSTER_OK;
}

static int compare_u32(const void *one, const void *other)
{
    const uint32_t first = *(const uint32_t *)one;
    const uint32_t second = *(const uint32_t *)other;
    return (first > second) - (first < second);
}

void sort_u32(uint32_t *numbers, size_t count)
{
    if (count > 1) {
        qsort(numbers, count, sizeof *numbers, compare_u32);
    }
}

static int compare_u64(const void *one, const void *other)
{
    const uint64_t first = *(const uint64_t *)one;
    const uint64_t second = *(const uint64_t *)other;
    return (first > second) - (first < second);
}

void sort_u64(uint64_t *numbers, size_t count)
{
    if (count > 1) {
        qsort(numbers, count, sizeof *numbers, compare_u64);
    }
}
