#include "features/smooth.h"

#include "base/error.h"
#include "base/exponential.h"
#include "base/random.h"

#include <float.h>

#define FREQUENT_RATIO 32 /* A value in one of so many rows is frequent. */
#define LEAST_TAIL_ROWS 24
#define RAREST_TAIL 2048

/* A word is, from its low end: the normal score in 16 bits, the way from one knot to the next in
 * 16, the knot's number in 7, and 1 more than the bin's number. */
#define SCORE_UNITS 4096.0f
#define FRACTION_UNITS 65535.0f
#define FRACTION_SHIFT 16
#define KNOT_SHIFT 32
#define BIN_SHIFT 39

/* The places of a column's keys in the stream of random numbers that its seed begins. */
#define SCORE_KEY 0
#define FIRST_KNOT_KEY 1
#define FIRST_BIN_KEY 256

#define BIN_WEIGHT 0.35f
#define KNOT_WEIGHT 0.5f
#define SCORE_WEIGHT 0.5f

static float as_float(double value)
{
    return (float)MAX(-FLT_MAX, MIN(value, FLT_MAX));
}

/* The normal distribution's quantile function, as Tukey's lambda distribution approximates it. */
static float normal_score(double rank)
{
    return (float)(4.91 * (repeatable_pow(rank, 0.14) - repeatable_pow(1 - rank, 0.14)));
}

/* Whether the values from number `start` up to `end` hold a quantile that gets a knot. */
static bool holds_quantile(size_t start, size_t end, size_t count)
{
    for (size_t share = 2; share <= RAREST_TAIL; share *= 2) {
        const size_t low = count / share;
        const size_t high = count - 1 - low;
        if (share > 4 && low < LEAST_TAIL_ROWS) {
            break;
        }
        if ((start <= low && low < end) || (start <= high && high < end)) {
            return true;
        }
    }
    return false;
}

void smooth_choose_knots(const double *values, size_t count, smooth_knots *out)
{
    size_t distinct = 0;
    out->count = 0;
    for (size_t start = 0, end = 0; start < count; start = end, distinct++) {
        const float value = as_float(values[start]);
        while (end < count && as_float(values[end]) == value) {
            end++;
        }
        const bool is_frequent = end - start > 1 && (end - start) * FREQUENT_RATIO >= count;
        if (is_frequent || holds_quantile(start, end, count)) {
            assert(out->count < SMOOTH_MAX_KNOTS);
            out->values[out->count] = value;
            out->scores[out->count++] = normal_score((double)(start + end) / 2 / (double)count);
        }
    }
    out->count = distinct >= 3 && out->count >= 2 ? out->count : 0;
}

uint64_t smooth_encode(const smooth_knots *knots, size_t bin, double value)
{
    const float *values = knots->values;
    const float at = MAX(values[0], MIN(as_float(value), values[knots->count - 1]));
    size_t knot = 0;
    for (size_t spans = knots->count - 1; spans > 1; spans -= spans / 2) {
        knot += (values[knot + spans / 2] <= at) * (spans / 2);
    }
    const float fraction =
        (float)(((double)at - values[knot]) / ((double)values[knot + 1] - values[knot]));
    const float score =
        knots->scores[knot] + fraction * (knots->scores[knot + 1] - knots->scores[knot]);
    return (uint64_t)(bin + 1) << BIN_SHIFT | (uint64_t)knot << KNOT_SHIFT |
           (uint64_t)(uint16_t)(fraction * FRACTION_UNITS + 0.5f) << FRACTION_SHIFT |
           (uint16_t)(int16_t)(MAX(-7, MIN(score, 7)) * SCORE_UNITS);
}

uint64_t smooth_bin(uint64_t word)
{
    return word >> BIN_SHIFT;
}

size_t smooth_members(uint64_t word, uint64_t seed, uint64_t keys[SMOOTH_MEMBERS],
                      float weights[SMOOTH_MEMBERS])
{
    keys[0] = random_at(seed, FIRST_BIN_KEY + smooth_bin(word));
    if (word == SMOOTH_MISSING) {
        weights[0] = 1;
        return 1;
    }
    const uint64_t knot = word >> KNOT_SHIFT & ((1 << (BIN_SHIFT - KNOT_SHIFT)) - 1);
    const float fraction = (float)(uint16_t)(word >> FRACTION_SHIFT) / FRACTION_UNITS;
    keys[1] = random_at(seed, FIRST_KNOT_KEY + knot);
    keys[2] = random_at(seed, FIRST_KNOT_KEY + knot + 1);
    keys[3] = random_at(seed, SCORE_KEY);
    weights[0] = BIN_WEIGHT;
    weights[1] = KNOT_WEIGHT * (1 - fraction);
    weights[2] = KNOT_WEIGHT * fraction;
    weights[3] = SCORE_WEIGHT * (float)(int16_t)word / SCORE_UNITS;
    return SMOOTH_MEMBERS;
}
