/* The smooth encoding of a number. A bin alone says nothing of order, and treats its widest values
 * alike. So the number's embedding is a weighted sum of four:
 *
 *     its bin's, the two of the knots on either side of it, and the column's own times its normal
 *     score
 *
 * A row holds one word from which those keys and weights follow. */
#ifndef MUSTER_FEATURES_SMOOTH_H
#define MUSTER_FEATURES_SMOOTH_H

#include "base/random.h"

#include <stddef.h>
#include <stdint.h>

#define SMOOTH_MAX_KNOTS 64
#define SMOOTH_MEMBERS 4
#define SMOOTH_MISSING ((uint64_t)0) /* The word of a missing number. */
/* A word that adds nothing to any model: no column has its bin or its knots, and its score is 0. */
#define SMOOTH_UNKNOWN (UINT64_MAX << 16)

/* A word is, from its low end: the normal score in 16 bits, the way from one knot to the next in
 * 16, the knot's number in 7, and 1 more than the bin's number. */
#define SMOOTH_SCORE_UNITS 4096.0f
#define SMOOTH_FRACTION_UNITS 65535.0f
#define SMOOTH_FRACTION_SHIFT 16
#define SMOOTH_KNOT_SHIFT 32
#define SMOOTH_BIN_SHIFT 39

/* The places of a column's keys in the stream of random numbers that its seed begins. */
#define SMOOTH_SCORE_KEY 0
#define SMOOTH_FIRST_KNOT_KEY 1
#define SMOOTH_FIRST_BIN_KEY 256

#define SMOOTH_BIN_WEIGHT 0.35f
#define SMOOTH_KNOT_WEIGHT 0.5f
#define SMOOTH_SCORE_WEIGHT 0.5f

/* The points between which a column's numbers are interpolated. */
typedef struct {
    size_t count;                   /* 0 if the column has only bins, and otherwise at least 2. */
    float values[SMOOTH_MAX_KNOTS]; /* Strictly ascending. */
    float scores[SMOOTH_MAX_KNOTS]; /* The normal score of each value's rank. */
} smooth_knots;

/* Chooses knots from finite `values` in ascending order: the quartiles, each frequent value, and
 * ever rarer quantiles of both tails. A column with fewer than three values gets none. */
void smooth_choose_knots(const double *values, size_t count, smooth_knots *out);

/* The word of a number that is in bin number `bin`. It depends only on the number as a float32. A
 * number beyond the outer knots is taken to be at the nearer one. */
uint64_t smooth_encode(const smooth_knots *knots, size_t bin, double value);

/* 1 more than the number of the bin in a word, or 0 for a missing number. */
ANYWHERE static inline uint64_t smooth_bin(uint64_t word)
{
    return word >> SMOOTH_BIN_SHIFT;
}

/* Writes the keys and weights that a word stands for, and gives how many there are. `seed` is the
 * hash of the column's name. */
ANYWHERE static inline size_t smooth_members(uint64_t word, uint64_t seed,
                                             uint64_t keys[SMOOTH_MEMBERS],
                                             float weights[SMOOTH_MEMBERS])
{
    keys[0] = random_at(seed, SMOOTH_FIRST_BIN_KEY + smooth_bin(word));
    if (word == SMOOTH_MISSING) {
        weights[0] = 1;
        keys[1] = keys[2] = keys[3] = 0;
        weights[1] = weights[2] = weights[3] = 0;
        return 1;
    }
    const uint64_t knot =
        word >> SMOOTH_KNOT_SHIFT & ((1 << (SMOOTH_BIN_SHIFT - SMOOTH_KNOT_SHIFT)) - 1);
    const float fraction = (float)(uint16_t)(word >> SMOOTH_FRACTION_SHIFT) / SMOOTH_FRACTION_UNITS;
    keys[1] = random_at(seed, SMOOTH_FIRST_KNOT_KEY + knot);
    keys[2] = random_at(seed, SMOOTH_FIRST_KNOT_KEY + knot + 1);
    keys[3] = random_at(seed, SMOOTH_SCORE_KEY);
    weights[0] = SMOOTH_BIN_WEIGHT;
    weights[1] = SMOOTH_KNOT_WEIGHT * (1 - fraction);
    weights[2] = SMOOTH_KNOT_WEIGHT * fraction;
    weights[3] = SMOOTH_SCORE_WEIGHT * (float)(int16_t)word / SMOOTH_SCORE_UNITS;
    return SMOOTH_MEMBERS;
}

#endif
