/* Randomness as a pure function of a seed, a purpose and a position. Nothing here has state, so
 * no draw depends on who makes it or when. Changing any of it changes every model. */
#ifndef MUSTER_BASE_RANDOM_H
#define MUSTER_BASE_RANDOM_H

#include "base/anywhere.h"

#include <stdint.h>

typedef enum {
    RANDOM_SAMPLE = 1,
    RANDOM_HOLDOUT,
    RANDOM_WINDOW,
    RANDOM_SHUFFLE,
    RANDOM_EMBEDDING,
    RANDOM_LAYER,
    RANDOM_DROPOUT,
    RANDOM_NEGATIVE,
    RANDOM_CENTROID,
    RANDOM_IMPORTANCE,
    RANDOM_TRIAL,
    RANDOM_HISTORY_DROPOUT,
    RANDOM_ROUNDING,
} random_purpose;

/* Output number `position` of the SplitMix64 generator seeded with `stream`. */
ANYWHERE static inline uint64_t random_at(uint64_t stream, uint64_t position)
{
    uint64_t bits = stream + (position + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

ANYWHERE static inline uint64_t random_stream(uint64_t seed, random_purpose purpose,
                                              uint64_t instance)
{
    return random_at(random_at(seed, purpose), instance);
}

/* In [0, bound). */
static inline uint64_t random_below(uint64_t bits, uint64_t bound)
{
    return (uint64_t)(((__uint128_t)bits * bound) >> 64);
}

/* Uniform with mean 0 and deviation 1, from the low 16 bits. */
ANYWHERE static inline float random_centred(uint64_t bits)
{
    return ((float)(int32_t)(bits & 0xffff) - 32767.5f) * (1.7320508f / 32768);
}

#endif
