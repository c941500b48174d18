#include "trees/splits.h"

/* A category has very many possible splits, and the best would fit noise. So a value takes part
 * only with enough rows, is ranked as if it had more rows of no gradient, and gains less. */
#define LEAST_VALUE_ROWS 10
#define RANK_PRIOR_HESSIAN 10
#define CATEGORY_L2 10
#define FEW_VALUES 4 /* A category with no more is spared that last. */

/* A search of one feature, with everything in the units of the integers. */
typedef struct {
    gradient_sum total;
    double l2;
    double least_hessian; /* Of either side. */
    double unsplit;       /* The score of the node as it is. */
    double to_gain;       /* Turns a difference of scores into a gain. */
} scan;

static double score_of(const scan *self, gradient_sum side)
{
    return (double)side.gradient * (double)side.gradient / ((double)side.hessian + self->l2);
}

static double hessian_of_rows(const split_search *node, double rows)
{
    return MAX(rows * (double)node->total.hessian / (double)MAX(node->rows, 1), 1);
}

static scan begin_scan(const split_search *node, double more_l2)
{
    scan out = {.total = node->total,
                .l2 = node->l2 / node->units.hessian,
                .least_hessian = hessian_of_rows(node, LEAST_LEAF_ROWS),
                .to_gain = node->units.gradient * node->units.gradient / node->units.hessian};
    out.unsplit = score_of(&out, node->total);
    out.l2 += more_l2 / node->units.hessian;
    return out;
}

/* Whether sending `right` to the right is the best split so far. The caller then sets its bins. */
static bool try_split(const scan *self, gradient_sum right, tree_split *best)
{
    const gradient_sum left = sum_subtract(self->total, right);
    if ((double)MIN(left.hessian, right.hessian) < self->least_hessian) {
        return false;
    }
    const double gain =
        (score_of(self, left) + score_of(self, right) - self->unsplit) * self->to_gain;
    if (gain <= best->gain) {
        return false;
    }
    best->gain = gain;
    best->right = right;
    return true;
}

static bool is_empty(gradient_sum sum)
{
    return (sum.gradient | sum.hessian) == 0;
}

/* Tries each threshold, with the missing values on either side. */
static bool scan_ordered(const split_search *node, const gradient_sum *sums, size_t bins,
                         tree_split *best)
{
    const scan self = begin_scan(node, 0);
    const bool has_missing = !is_empty(sums[0]);
    size_t threshold = 0; /* The first bin that goes right. */
    bool is_missing_right = false;
    gradient_sum right = {0};
    for (size_t bin = bins - 1; bin > 0; bin--) {
        if (is_empty(sums[bin])) {
            continue;
        }
        right = sum_add(right, sums[bin]);
        if (try_split(&self, right, best)) {
            threshold = bin;
            /* If the node has none, missing values go where most rows went. */
            is_missing_right = !has_missing && right.hessian > node->total.hessian / 2;
        }
        if (has_missing && try_split(&self, sum_add(right, sums[0]), best)) {
            threshold = bin;
            is_missing_right = true;
        }
    }
    if (threshold == 0) {
        return false;
    }
    best->goes_right = (bin_set){.words[0] = is_missing_right};
    for (size_t bin = threshold; bin < bins; bin++) {
        bin_set_add(&best->goes_right, bin);
    }
    return true;
}

typedef struct {
    double step; /* Its gradient over its hessian. */
    size_t bin;
} ranked_bin;

static int compare_ranks(const void *first, const void *second)
{
    const ranked_bin *one = first;
    const ranked_bin *other = second;
    if (one->step != other->step) {
        return one->step < other->step ? -1 : 1;
    }
    return one->bin < other->bin ? -1 : 1;
}

/* The best set is a run of the bins in order of their steps (Fisher, 1958). Each end is tried,
 * since values that are too rare to rank stay on the left. */
static bool scan_category(const split_search *node, const gradient_sum *sums, size_t bins,
                          tree_split *best)
{
    const scan self = begin_scan(node, bins - 1 > FEW_VALUES ? CATEGORY_L2 : 0);
    const double least_hessian = hessian_of_rows(node, LEAST_VALUE_ROWS);
    const double prior = RANK_PRIOR_HESSIAN / node->units.hessian;
    ranked_bin ranked[MAX_BINS];
    size_t count = 0;
    for (size_t bin = 0; bin < bins; bin++) {
        if ((double)sums[bin].hessian >= least_hessian) {
            ranked[count++] = (ranked_bin){.step = (double)sums[bin].gradient /
                                                   ((double)sums[bin].hessian + prior),
                                           .bin = bin};
        }
    }
    qsort(ranked, count, sizeof *ranked, compare_ranks);
    bool has_improved = false;
    for (size_t from_end = 0; from_end < 2; from_end++) {
        bin_set taken = {0};
        gradient_sum right = {0};
        for (size_t i = 0; i < divide_up(count, 2); i++) {
            const size_t bin = ranked[from_end ? count - 1 - i : i].bin;
            bin_set_add(&taken, bin);
            right = sum_add(right, sums[bin]);
            if (try_split(&self, right, best)) {
                best->goes_right = taken;
                has_improved = true;
            }
        }
    }
    if (has_improved && is_empty(sums[0]) && best->right.hessian > node->total.hessian / 2) {
        bin_set_add(&best->goes_right, 0); /* A new value goes where most rows went. */
    }
    return has_improved;
}

void split_improve(tree_split *best, const split_search *node, size_t number,
                   const tree_feature *feature, const gradient_sum *sums)
{
    if ((feature->is_ordered ? scan_ordered : scan_category)(node, sums, feature->bins, best)) {
        best->feature = number;
    }
}
