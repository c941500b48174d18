/* The smooth encoding of a number. A bin alone says nothing of order, and treats its widest values
 * alike. So the number's embedding is a weighted sum of four:
 *
 *     its bin's, the two of the knots on either side of it, and the column's own times its normal
 *     score
 *
 * A row holds one word from which those keys and weights follow. */
#ifndef MUSTER_FEATURES_SMOOTH_H
#define MUSTER_FEATURES_SMOOTH_H

#include <stddef.h>
#include <stdint.h>

#define SMOOTH_MAX_KNOTS 64
#define SMOOTH_MEMBERS 4
#define SMOOTH_MISSING ((uint64_t)0) /* The word of a missing number. */
/* A word that adds nothing to any model: no column has its bin or its knots, and its score is 0. */
#define SMOOTH_UNKNOWN (UINT64_MAX << 16)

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
uint64_t smooth_bin(uint64_t word);

/* Writes the keys and weights that a word stands for, and gives how many there are. `seed` is the
 * hash of the column's name. */
size_t smooth_members(uint64_t word, uint64_t seed, uint64_t keys[SMOOTH_MEMBERS],
                      float weights[SMOOTH_MEMBERS]);

#endif
