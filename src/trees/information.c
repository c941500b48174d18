#include "trees/information.h"

#include "base/exponential.h"

#define DECILES 10
#define PRIOR_ROWS 0.5 /* Is added to each class of a group, so that none is empty. */

/* What the first tree knows of all its rows. */
typedef struct {
    gradient_sum total;
    gradient_units units;
    double probability;
} all_rows;

typedef struct {
    double positives;
    double negatives;
} class_weights;

/* A row of weight w and label y has the gradient w(p - y) and the hessian wp(1 - p). */
static class_weights weigh(const all_rows *all, gradient_sum sum)
{
    const double probability = all->probability;
    const double weight =
        (double)sum.hessian * all->units.hessian / (probability * (1 - probability));
    const double positives = probability * weight - (double)sum.gradient * all->units.gradient;
    return (class_weights){.positives = MAX(positives, 0) + PRIOR_ROWS,
                           .negatives = MAX(weight - positives, 0) + PRIOR_ROWS};
}

static double value_of_group(const all_rows *all, gradient_sum group)
{
    const class_weights part = weigh(all, group);
    const class_weights whole = weigh(all, all->total);
    const double positive_share = part.positives / whole.positives;
    const double negative_share = part.negatives / whole.negatives;
    return group.hessian > 0
               ? (positive_share - negative_share) * repeatable_log(positive_share / negative_share)
               : 0;
}

static double value_of_number(const all_rows *all, const gradient_sum *sums, size_t bins)
{
    const int64_t least_hessian = all->total.hessian / DECILES;
    double value = 0;
    gradient_sum group = {0};
    for (size_t bin = 0; bin < bins; bin++) {
        group = sum_add(group, sums[bin]);
        /* A frequent value is a group of its own, or it would hide a rare one before it. */
        const bool ends = bin == 0 || bin + 1 == bins || group.hessian >= least_hessian ||
                          sums[bin + 1].hessian >= least_hessian;
        if (ends && group.hessian > 0) {
            value += value_of_group(all, group);
            group = (gradient_sum){0};
        }
    }
    return value;
}

/* The category's features are MAX_BINS apart in `sums`. The bin 0 of each has the values of all the
 * others, so it is no group: only the rows that are in no other bin are one. */
static double value_of_category(const all_rows *all, const gradient_sum *sums, size_t bins)
{
    double value = 0;
    gradient_sum rest = all->total;
    for (size_t bin = 0; bin < bins; bin++) {
        if (bin % MAX_BINS > 0) {
            value += value_of_group(all, sums[bin]);
            rest = sum_subtract(rest, sums[bin]);
        }
    }
    return value + value_of_group(all, rest);
}

/* Whether feature number `i` has further values of the category before it. */
static bool continues_category(const feature_list *features, size_t i)
{
    return i > 0 && i < features->count && features->at[i].column == features->at[i - 1].column &&
           !features->at[i - 1].is_ordered && features->at[i - 1].bins == MAX_BINS;
}

muster_status information_add_values(f32_array *out, const feature_list *features,
                                     const gradient_sum *sums, const tree_gradients *first_tree,
                                     double probability, muster_error *error)
{
    const all_rows all = {
        .total = first_tree->total, .units = first_tree->units, .probability = probability};
    for (size_t i = 0; i < features->count; sums += features->at[i++].bins) {
        size_t bins = features->at[i].bins;
        for (size_t next = i + 1; continues_category(features, next); next++) {
            bins += features->at[next].bins;
        }
        const float value = continues_category(features, i) ? 0
                            : features->at[i].is_ordered
                                ? (float)value_of_number(&all, sums, bins)
                                : (float)value_of_category(&all, sums, bins);
        TRY(ARRAY_APPEND(out, &value, 1, error));
    }
    return MUSTER_OK;
}
