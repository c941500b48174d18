/* A 64-bit word as a set of the numbers 0 to 63. */
#ifndef MUSTER_BASE_BITS_H
#define MUSTER_BASE_BITS_H

#include <stddef.h>
#include <stdint.h>

/* The numbers below `end`, which may be over 64. */
static inline uint64_t bits_below(uint64_t end)
{
    return end >= 64 ? UINT64_MAX : ((uint64_t)1 << end) - 1;
}

static inline size_t bits_count(uint64_t bits)
{
    return (size_t)__builtin_popcountll(bits);
}

/* The lowest number of a set that is not empty. */
static inline size_t bits_lowest(uint64_t bits)
{
    return (size_t)__builtin_ctzll(bits);
}

/* The numbers of those bytes that are 1, of eight that are 0 or 1. The product gathers them in its
 * top byte. */
static inline uint64_t bits_of_bytes(uint64_t bytes)
{
    return bytes * UINT64_C(0x0102040810204080) >> 56;
}

/* Takes the lowest numbers out of *bits and returns them: all, or at most *wanted. Lowers *wanted
 * by their count. */
static inline uint64_t bits_take(uint64_t *bits, size_t *wanted)
{
    const uint64_t all = *bits;
    const size_t count = bits_count(all);
    if (count <= *wanted) {
        *wanted -= count;
        *bits = 0;
    }
    for (; *bits != 0 && *wanted > 0; --*wanted) {
        *bits &= *bits - 1;
    }
    return all ^ *bits;
}

#endif
