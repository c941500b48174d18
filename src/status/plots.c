#include "status/plots.h"

#define ROC_STRIDE 0.02 /* How far the two rates move between points, together. */
#define GROUPS 20

void plots_add_target(plots *self, float logit, float prediction, float target, float weight)
{
    plots_add(self, logit, target, weight)->predicted += (double)weight * prediction;
    if (weight > 0) { /* Welford's update, which a large mean does not upset. */
        const double distance = target - self->mean;
        self->weight += weight;
        self->mean += distance * weight / self->weight;
        self->squares += weight * distance * (target - self->mean);
    }
}

static void append(json_t *out, const char *key, double value)
{
    json_array_append_new(json_object_get(out, key), json_figure(value));
}

static void add_roc(const plots *self, const double total[2], json_t *out)
{
    double rates[2] = {0};
    double drawn = -1;
    for (size_t bin = PLOTS_BINS; bin-- > 0;) {
        const plots_bin *here = &self->bins[bin];
        const double gains[2] = {(here->weight - here->observed) / total[0],
                                 here->observed / total[1]};
        if (gains[0] + gains[1] > 0 &&
            rates[0] + rates[1] + gains[0] + gains[1] - drawn > ROC_STRIDE) {
            append(out, "false_positives", rates[0]);
            append(out, "true_positives", rates[1]);
            drawn = rates[0] + rates[1];
        }
        rates[0] += gains[0];
        rates[1] += gains[1];
    }
    append(out, "false_positives", 1);
    append(out, "true_positives", 1);
}

static void add_calibration(const plots *self, bool is_label, double total, json_t *out)
{
    double below = 0;
    double weight = 0;
    double predicted = 0;
    double observed = 0;
    for (size_t bin = 0; bin < PLOTS_BINS; bin++) {
        const double here = self->bins[bin].weight;
        const double logit = ((double)bin + 0.5 - (double)PLOTS_BINS / 2) / PLOTS_BINS_PER_LOGIT;
        weight += here;
        predicted += is_label && here > 0 ? here / (1 + exp(-logit)) : self->bins[bin].predicted;
        observed += self->bins[bin].observed;
        const bool is_full =
            floor((below + weight) / total * GROUPS) > floor(below / total * GROUPS);
        if (weight > 0 && (is_full || bin == PLOTS_BINS - 1)) {
            append(out, "predicted", predicted / weight);
            append(out, "observed", observed / weight);
            below += weight;
            weight = predicted = observed = 0;
        }
    }
}

json_t *plots_to_json(const plots *self, bool is_label)
{
    double weight = 0;
    double observed = 0;
    for (size_t bin = 0; bin < PLOTS_BINS; bin++) {
        weight += self->bins[bin].weight;
        observed += self->bins[bin].observed;
    }
    json_t *out =
        json_pack("{s[] s[] so}", "predicted", "observed", "mean", json_figure(observed / weight));
    add_calibration(self, is_label, weight, out);
    if (!is_label) {
        json_object_set_new(out, "deviation", json_figure(sqrt(self->squares / weight)));
        return out;
    }
    json_object_update_new(out, json_pack("{s[] s[]}", "false_positives", "true_positives"));
    if (observed > 0 && observed < weight) {
        add_roc(self, (double[]){weight - observed, observed}, out);
    }
    return out;
}
