#include "data/bins.h"

#define MAX_EXACT 128
#define QUANTILES 16
#define ROWS_PER_EXACT 4 /* With fewer, a bin for each value would only memorise rows. */
#define FREQUENT_SHARE 32
#define LONG_TAIL 8 /* The 99th percentile over the median. */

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

static bins_method choose_method(const double *values, size_t count)
{
    size_t distinct = 0;
    for (size_t start = 0; start < count; start = run_end(values, count, start)) {
        distinct++;
    }
    if (distinct <= QUANTILES || (distinct <= MAX_EXACT && distinct * ROWS_PER_EXACT <= count)) {
        return BINS_EXACT;
    }
    return is_long_tailed_count(values, count) ? BINS_DOUBLING : BINS_QUANTILES;
}

bins_method bins_choose(const double *values, size_t count, field *out)
{
    const bins_method method = choose_method(values, count);
    bool was_frequent = false;
    size_t previous = 0;
    out->edge_count = 0;
    /* At most 127 edges, or 2 * FREQUENT_SHARE and 53 doublings. No bin is left empty. */
    for (size_t start = 0, end; start < count; previous = start, start = end) {
        end = run_end(values, count, start);
        const bool is_frequent = end - start > 1 && (end - start) * FREQUENT_SHARE >= count;
        double edge = values[start];
        bool begins_bin = method == BINS_EXACT || is_frequent || was_frequent;
        if (!begins_bin && method == BINS_DOUBLING) {
            begins_bin = ilogb(edge + 1) != ilogb(values[previous] + 1);
            edge = ldexp(1, ilogb(edge + 1)) - 1;
        } else if (!begins_bin) {
            begins_bin = start * QUANTILES / count != previous * QUANTILES / count;
        }
        if (begins_bin && start > 0) {
            out->edges[out->edge_count++] = edge;
        }
        was_frequent = is_frequent;
    }
    return method;
}
