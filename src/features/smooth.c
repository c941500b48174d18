#include "features/smooth.h"

#include "base/error.h"
#include "base/exponential.h"

#include <float.h>

#define FREQUENT_RATIO 32 /* A value in one of so many rows is frequent. */
#define LEAST_TAIL_ROWS 24
#define RAREST_TAIL 2048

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
    return (uint64_t)(bin + 1) << SMOOTH_BIN_SHIFT | (uint64_t)knot << SMOOTH_KNOT_SHIFT |
           (uint64_t)(uint16_t)(fraction * SMOOTH_FRACTION_UNITS + 0.5f) << SMOOTH_FRACTION_SHIFT |
           (uint16_t)(int16_t)(MAX(-7, MIN(score, 7)) * SMOOTH_SCORE_UNITS);
}
