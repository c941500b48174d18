#include "status/plots.h"

#define ROC_STRIDE 0.02 /* How far the two rates move between points, together. */
#define GROUPS 20

static void append(json_t *out, const char *key, double value)
{
    json_array_append_new(json_object_get(out, key), json_real(round(value * 1e7) / 1e7));
}

static void add_roc(const plots *self, const double total[2], json_t *out)
{
    double rates[2] = {0};
    double drawn = -1;
    for (size_t bin = PLOTS_BINS; bin-- > 0;) {
        const double gains[2] = {self->weights[bin][0] / total[0],
                                 self->weights[bin][1] / total[1]};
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

static void add_calibration(const plots *self, double total, json_t *out)
{
    double below = 0;
    double weight = 0;
    double predicted = 0;
    double observed = 0;
    for (size_t bin = 0; bin < PLOTS_BINS; bin++) {
        const double here = self->weights[bin][0] + self->weights[bin][1];
        const double logit = ((double)bin + 0.5 - (double)PLOTS_BINS / 2) / PLOTS_BINS_PER_LOGIT;
        weight += here;
        predicted += here > 0 ? here / (1 + exp(-logit)) : 0;
        observed += self->weights[bin][1];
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

json_t *plots_to_json(const plots *self)
{
    json_t *out = json_pack("{s[] s[] s[] s[]}", "false_positives", "true_positives", "predicted",
                            "observed");
    double total[2] = {0};
    for (size_t bin = 0; bin < PLOTS_BINS; bin++) {
        total[0] += self->weights[bin][0];
        total[1] += self->weights[bin][1];
    }
    if (total[0] > 0 && total[1] > 0) {
        add_roc(self, total, out);
    }
    add_calibration(self, total[0] + total[1], out);
    return out;
}
