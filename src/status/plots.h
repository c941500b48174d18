/* One head's ROC and calibration plots, from rows counted by their logit in steps of 1/128. */
#ifndef MUSTER_STATUS_PLOTS_H
#define MUSTER_STATUS_PLOTS_H

#include "base/json.h"

#define PLOTS_BINS 4096
#define PLOTS_BINS_PER_LOGIT 128

/* The rows whose logits fall in one step. */
typedef struct {
    double weight;
    double observed;  /* The weighted sum of their labels or targets. */
    double predicted; /* The weighted sum of their predictions. Only a target's is kept. */
} plots_bin;

/* Starts as all zeros. */
typedef struct {
    plots_bin bins[PLOTS_BINS];
    double weight;  /* Of a target's rows. */
    double mean;    /* Of their targets. */
    double squares; /* The weighted sum of their squared distances from that mean. */
} plots;

/* Adds a row, and gives its bin. It is all that a label needs; a soft one is partly of
 * each class. */
static inline plots_bin *plots_add(plots *self, float logit, float truth, float weight)
{
    const float place = logit * PLOTS_BINS_PER_LOGIT + (float)PLOTS_BINS / 2;
    plots_bin *bin = &self->bins[place > 0 ? (size_t)MIN(place, PLOTS_BINS - 1) : 0];
    bin->weight += weight;
    bin->observed += (double)weight * truth;
    return bin;
}

/* Adds a row of a target. */
void plots_add_target(plots *self, float logit, float prediction, float target, float weight);

/* `predicted` and `observed` are the means in up to 20 groups of about equal weight, and `mean` is
 * that of all the labels or targets. A label also has `false_positives` and `true_positives`, the
 * rates along the ROC curve, which are empty without both classes. A target has its `deviation`. */
json_t *plots_to_json(const plots *self, bool is_label);

#endif
