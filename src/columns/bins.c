#include "columns/bins.h"

#include <float.h>

#define MAX_EXACT 128
#define QUANTILES 16
#define FINE_BINS 255    /* With one for a missing number, they fit in a byte. */
#define ROWS_PER_EXACT 4 /* With fewer, a bin for each value would only memorise rows. */
#define FREQUENT_RATIO 32
#define LONG_TAIL 8        /* The 99th percentile over the median. */
#define CROWDED_RATIO 4    /* A bin with one of so many rows is crowded. */
#define LEAST_TO_SPLIT 200 /* Fewer values do not show a shift. */
/* A number that has moved by less than this share of its size is like a time, which moves on every
 * day. New bins would be out of date at once. */
#define LEAST_MOVE 0.01

static const char *const ENCODING_NAMES[] = {"bins", "smooth", "fine"};

number_encoding number_encoding_named(const char *name)
{
    for (size_t i = 0; name != NULL && i < COUNT_OF(ENCODING_NAMES); i++) {
        if (strcmp(name, ENCODING_NAMES[i]) == 0) {
            return (number_encoding)i;
        }
    }
    return NUMBERS_BINS;
}

const char *number_encoding_name(number_encoding of)
{
    return ENCODING_NAMES[of];
}

static bool is_long_tailed_count(const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (values[i] < 0 || values[i] != floor(values[i]) || values[i] > 0x1p53) {
            return false;
        }
    }
    return values[count * 99 / 100] >= LONG_TAIL * MAX(values[count / 2], 1);
}

static size_t run_end(const double *values, size_t count, size_t start)
{
    size_t end = start + 1;
    while (end < count && values[end] == values[start]) {
        end++;
    }
    return end;
}

static size_t count_distinct(const double *values, size_t count)
{
    size_t distinct = 0;
    for (size_t start = 0; start < count; start = run_end(values, count, start)) {
        distinct++;
    }
    return distinct;
}

static bins_method choose_method(const double *values, size_t count)
{
    const size_t distinct = count_distinct(values, count);
    if (distinct <= QUANTILES || (distinct <= MAX_EXACT && distinct * ROWS_PER_EXACT <= count)) {
        return BINS_EXACT;
    }
    return is_long_tailed_count(values, count) ? BINS_DOUBLING : BINS_QUANTILES;
}

/* The nearest float32, or `value` itself where float32 has no normal number near it. */
static double as_float(double value)
{
    return fabs(value) >= 2 * FLT_MIN && fabs(value) <= FLT_MAX / 2 ? (float)value : value;
}

/* Rounds the values to float32, so that no edge parts two that it would make one. Values that it
 * would merge stay as they are if they truly differ and would have had bins of their own, as the
 * dates 20300103 and 20300104 would. */
static void round_to_floats(double *values, size_t count)
{
    const bool is_exact = choose_method(values, count) == BINS_EXACT;
    const double least_difference = count > 0 ? MIN(1, (values[count - 1] - values[0]) / 1e4) : 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        const double rounded = as_float(values[start]);
        while (end < count && as_float(values[end]) == rounded) {
            end++;
        }
        const bool stays = values[end - 1] - values[start] >= least_difference &&
                           (is_exact || (end - start) * QUANTILES >= count);
        for (size_t i = start; i < end && !stays; i++) {
            values[i] = rounded;
        }
    }
}

/* An edge near `wanted` that is above `below` and at most `above`. Where float32 can tell those two
 * apart, it is the least number that rounds to some float. */
static double edge_between(double below, double wanted, double above)
{
    float upper = (float)as_float(MAX(-FLT_MAX / 2, MIN(wanted, FLT_MAX / 2)));
    if (upper <= as_float(below)) {
        upper = nextafterf(upper, INFINITY);
    }
    double edge = ((double)upper + nextafterf(upper, -INFINITY)) / 2;
    if ((float)edge != upper) { /* A tie rounds to the even float. */
        edge = nextafter(edge, INFINITY);
    }
    if (fabsf(upper) >= 2 * FLT_MIN && edge > below && edge <= above) {
        return edge;
    }
    return wanted > below ? wanted : above;
}

bins_method bins_choose(double *values, size_t count, rules_version rules, field *out)
{
    if (rules >= RULES_2) {
        round_to_floats(values, count);
    }
    const bins_method method = choose_method(values, count);
    bool was_frequent = false;
    size_t previous = 0;
    out->edge_count = 0;
    /* At most 127 edges, or 2 * FREQUENT_RATIO and 53 doublings. No bin is left empty. */
    for (size_t start = 0, end; start < count; previous = start, start = end) {
        end = run_end(values, count, start);
        const bool is_frequent = end - start > 1 && (end - start) * FREQUENT_RATIO >= count;
        double edge = values[start];
        double middle = values[previous] / 2 + values[start] / 2;
        bool begins_bin = method == BINS_EXACT || is_frequent || was_frequent;
        if (!begins_bin && method == BINS_DOUBLING) {
            begins_bin = ilogb(edge + 1) != ilogb(values[previous] + 1);
            edge = ldexp(1, ilogb(edge + 1)) - 1;
            middle = edge - 0.5;
        } else if (!begins_bin) {
            begins_bin = start * QUANTILES / count != previous * QUANTILES / count;
        }
        if (begins_bin && start > 0) {
            out->edges[out->edge_count++] =
                rules >= RULES_2 ? edge_between(values[previous], middle, values[start]) : edge;
        }
        was_frequent = is_frequent;
    }
    return method;
}

bool bin_dealer_add(bin_dealer *self, uint64_t rows)
{
    const bool is_full =
        (2 * self->last_rows + rows) * (self->bins_left + 1) >= 2 * self->rows_left;
    const bool begins_bin = !self->has_begun || (self->bins_left > 0 &&
                                                 (is_full || self->values_left <= self->bins_left));
    if (begins_bin) {
        self->rows_left -= self->last_rows;
        self->last_rows = 0;
        self->bins_left--;
    }
    self->has_begun = true;
    self->last_rows += rows;
    self->values_left--;
    return begins_bin;
}

bins_method bins_refine(const double *values, size_t count, field *out)
{
    const size_t distinct = count_distinct(values, count);
    bin_dealer dealer = {.rows_left = count, .values_left = distinct, .bins_left = FINE_BINS};
    out->edge_count = 0;
    for (size_t start = 0, end; start < count; start = end) {
        end = run_end(values, count, start);
        if (bin_dealer_add(&dealer, end - start) && start > 0) {
            const double below = values[start - 1];
            out->edges[out->edge_count++] =
                edge_between(below, below / 2 + values[start] / 2, values[start]);
        }
    }
    return distinct <= FINE_BINS ? BINS_EXACT : BINS_QUANTILES;
}

/* How many of the ascending values are below `edge`. */
static size_t count_below(const double *values, size_t count, double edge)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (values[middle] < edge) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Appends to `added` the edges of `own` that divide the values of each earlier bin that is crowded,
 * if they leave no part with more than half of them. Returns how many. */
static size_t find_splits(const double *values, size_t count, const field *earlier,
                          const field *own, double *added)
{
    size_t found = 0;
    for (size_t bin = 0, start = 0, end; bin <= earlier->edge_count; bin++, start = end) {
        end = bin < earlier->edge_count ? count_below(values, count, earlier->edges[bin]) : count;
        size_t splits = 0;
        size_t largest = 0;
        size_t last = start;
        for (size_t i = 0; i < own->edge_count; i++) {
            const size_t below = count_below(values, count, own->edges[i]);
            if (start < below && below < end) {
                added[found + splits++] = own->edges[i];
                largest = MAX(largest, below - last);
                last = below;
            }
        }
        const bool is_crowded = (end - start) * CROWDED_RATIO >= count;
        found += is_crowded && 2 * MAX(largest, end - last) <= end - start ? splits : 0;
    }
    return found;
}

/* Writes the points of both ascending lists to `out`, once each and at most `most`, and returns how
 * many. Earlier points are left out evenly where there is no room. `added` has room by itself. */
static size_t unite(const double *earlier, size_t earlier_count, const double *added,
                    size_t added_count, size_t most, double *out)
{
    const size_t kept = MIN(earlier_count, most - added_count);
    size_t count = 0;
    for (size_t e = 0, a = 0; e < kept || a < added_count;) {
        const double old = e < kept ? earlier[e * earlier_count / kept] : INFINITY;
        const double next = a < added_count ? MIN(old, added[a]) : old;
        e += old == next;
        a += a < added_count && added[a] == next;
        out[count++] = next;
    }
    return count;
}

/* The knots of both. Their scores are the new ones, so that these span the values of today. */
static smooth_knots unite_knots(const smooth_knots *earlier, const smooth_knots *own)
{
    if (own->count == 0) {
        return *earlier;
    }
    double lists[3][SMOOTH_MAX_KNOTS];
    for (size_t i = 0; i < SMOOTH_MAX_KNOTS; i++) {
        lists[0][i] = earlier->values[i];
        lists[1][i] = own->values[i];
    }
    smooth_knots out = {
        .count = unite(lists[0], earlier->count, lists[1], own->count, SMOOTH_MAX_KNOTS, lists[2])};
    for (size_t i = 0, below = 0; i < out.count; i++) {
        out.values[i] = (float)lists[2][i];
        below += below + 2 < own->count && out.values[i] > own->values[below + 1];
        const double way =
            (lists[2][i] - lists[1][below]) / (lists[1][below + 1] - lists[1][below]);
        const double rise = own->scores[below + 1] - own->scores[below];
        out.scores[i] = (float)(own->scores[below] + MAX(0, MIN(way, 1)) * rise);
    }
    return out;
}

bool bins_split(const double *values, size_t count, const field *earlier, field *out)
{
    if (count < LEAST_TO_SPLIT || earlier->edge_count == 0 || earlier->is_boolean) {
        return false;
    }
    const double last_edge = earlier->edges[earlier->edge_count - 1];
    const bool is_like_time =
        values[0] >= last_edge && values[count - 1] - last_edge < LEAST_MOVE * fabs(last_edge);
    double added[SCHEMA_MAX_EDGES];
    const size_t added_count = is_like_time ? 0 : find_splits(values, count, earlier, out, added);
    if (added_count == 0) {
        return false;
    }
    out->edge_count = unite(earlier->edges, earlier->edge_count, added, added_count,
                            SCHEMA_MAX_EDGES, out->edges);
    out->knots =
        earlier->knots.count > 0 ? unite_knots(&earlier->knots, &out->knots) : (smooth_knots){0};
    return true;
}

bool bins_were_split(const field *earlier, const field *now)
{
    bool is_same = earlier->edge_count == now->edge_count;
    for (size_t i = 0; is_same && i < now->edge_count; i++) {
        is_same = earlier->edges[i] == now->edges[i];
    }
    return earlier->edge_count > 0 && !is_same;
}
