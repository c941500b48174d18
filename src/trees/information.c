#include "trees/information.h"

#include "base/exponential.h"

#define DECILES 10
#define PRIOR_ROWS 0.5 /* Is added to each class of a group, so that none is empty. */

typedef struct {
    double positives;
    double negatives;
} class_weights;

/* A row of weight w and label y has the gradient w(p - y) and the hessian wp(1 - p). */
static class_weights weigh(gradient_sum sum, gradient_units units, double probability)
{
    const double weight = (double)sum.hessian * units.hessian / (probability * (1 - probability));
    const double positives = probability * weight - (double)sum.gradient * units.gradient;
    return (class_weights){.positives = MAX(positives, 0) + PRIOR_ROWS,
                           .negatives = MAX(weight - positives, 0) + PRIOR_ROWS};
}

double information_value(const tree_feature *feature, const gradient_sum *sums,
                         gradient_units units, double probability)
{
    gradient_sum total = {0};
    for (size_t bin = 0; bin < feature->bins; bin++) {
        total = sum_add(total, sums[bin]);
    }
    const class_weights all = weigh(total, units, probability);
    const int64_t least_hessian = feature->is_ordered ? total.hessian / DECILES : 0;
    double value = 0;
    gradient_sum group = {0};
    for (size_t bin = 0; bin < feature->bins; bin++) {
        group = sum_add(group, sums[bin]);
        /* A frequent value is a group of its own, or it would hide a rare one before it. */
        const bool ends = bin == 0 || bin + 1 == feature->bins || group.hessian >= least_hessian ||
                          sums[bin + 1].hessian >= least_hessian;
        if (ends && group.hessian > 0) {
            const class_weights own = weigh(group, units, probability);
            const double positive_share = own.positives / all.positives;
            const double negative_share = own.negatives / all.negatives;
            value +=
                (positive_share - negative_share) * repeatable_log(positive_share / negative_share);
            group = (gradient_sum){0};
        }
    }
    return value;
}
