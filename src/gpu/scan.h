/* An exact search of a catalogue on a GPU, as its kernels see it. Pointers are the device's.
 *
 * A hit is one word that grows with the item's merit: the score's bits in ascending order, and
 * below them the complement of the item's number. No two hits of a query are equal, and 0 is none.
 *
 * The GPU module includes this header too, so it must stay valid C++. */
#ifndef MUSTER_GPU_SCAN_H
#define MUSTER_GPU_SCAN_H

#include "base/anywhere.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define GPU_SCAN_PANEL 32 /* As CATALOGUE_PANEL. */
#define GPU_SIGN_BIT UINT32_C(0x80000000)

/* An item that a query leaves out. */
typedef struct {
    uint32_t query; /* Its number in the scan. */
    uint32_t slot;  /* In the catalogue. */
} gpu_exclusion;

typedef struct {
    uint32_t count;        /* Of the items. */
    uint32_t dim;          /* The floats in a vector. */
    const float *panels;   /* As in a catalogue. */
    const uint32_t *items; /* [count] the item in each slot, or NULL if that is the slot */

    uint32_t queries;                /* How many are searched at once. */
    const float *vectors;            /* [queries][dim] */
    size_t exclusion_count;          /* Of all queries together. */
    const gpu_exclusion *exclusions; /* [exclusion_count] */
    float *scores;                   /* [queries][count] scratch */
    uint32_t stripes;                /* Stripe s has the slots that leave s when divided by this. */

    /* For ranks. */
    const uint32_t *targets; /* [queries] each one's slot, or GPU_NONE */
    uint32_t *ranks;         /* [queries] Starts as zeros, and a target that is no hit stays so. */

    /* For the best items. Those arrays that are counted or ranked into start as zeros. */
    uint32_t k;                 /* How many are wanted. */
    uint64_t *leaders;          /* [queries][stripes] each stripe's best hit */
    uint64_t *best_leaders;     /* [queries][k] the best of those, in order */
    uint32_t candidate_room;    /* All the slots of k stripes. */
    uint64_t *candidates;       /* [queries][candidate_room] the hits that reach the k-th leader */
    uint32_t *candidate_counts; /* [queries] */
    uint64_t *best;             /* [queries][k] the result, in order */
} gpu_scan;

/* The score is not NaN. */
ANYWHERE static inline uint64_t gpu_hit_of(float score, uint32_t item)
{
    uint32_t bits;
    score += 0.0f; /* Makes -0 equal to 0. */
    memcpy(&bits, &score, sizeof bits);
    return (uint64_t)(bits & GPU_SIGN_BIT ? ~bits : bits | GPU_SIGN_BIT) << 32 | ~item;
}

static inline float gpu_hit_score(uint64_t hit)
{
    const uint32_t ordered = (uint32_t)(hit >> 32);
    const uint32_t bits = ordered & GPU_SIGN_BIT ? ordered ^ GPU_SIGN_BIT : ~ordered;
    float score;
    memcpy(&score, &bits, sizeof score);
    return score;
}

static inline uint32_t gpu_hit_item(uint64_t hit)
{
    return ~(uint32_t)hit;
}

#endif
