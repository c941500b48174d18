#include "model/evaluation.h"

#include "graph/loss.h"

#include <string.h>

/* A row is a pair of its group and a word: the probability's 31 bits, which sort as it does, above
 * the label and the weight's 31 bits. */

static uint64_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

muster_status evaluator_add(evaluator *self, float logit, bool label, float weight, uint64_t group,
                            muster_error *error)
{
    const row_loss found = flipped_logistic_loss(logit, label, self->flip);
    const sort_pair row = {
        bits_of(found.prediction) << 32 | (uint64_t)label << 31 | bits_of(weight), group};
    self->loss += weight * found.loss;
    self->weight += weight;
    self->predicted += (double)weight * found.prediction;
    self->positive += label ? weight : 0;
    return ARRAY_APPEND(&self->rows, &row, 1, error);
}

/* Adds the weight of a row, given as its word, to that of its label. */
static void add_by_label(double weights[2], uint64_t word)
{
    const uint32_t bits = word & INT32_MAX;
    float weight;
    memcpy(&weight, &bits, sizeof bits);
    weights[word >> 31 & 1] += weight;
}

/* The AUC of rows whose `value` is their word, in ascending order, and their weight. */
static double area(const sort_pair *rows, size_t count, double *weight)
{
    double below[2] = {0}; /* By label: the weight of rows with a lower probability. */
    double ordered = 0;
    for (size_t i = 0; i < count;) {
        double tied[2] = {0};
        for (const uint64_t level = rows[i].value >> 32; i < count && rows[i].value >> 32 == level;
             i++) {
            add_by_label(tied, rows[i].value);
        }
        ordered += tied[1] * (below[0] + tied[0] / 2);
        below[0] += tied[0];
        below[1] += tied[1];
    }
    *weight = below[0] + below[1];
    return below[0] > 0 && below[1] > 0 ? ordered / (below[0] * below[1]) : NAN;
}

/* Lowers the threshold through each probability in turn, for `pr_auc` and `ks`. The rows are as
 * area() takes them, and `totals` is the weight of each label. */
static void sweep_thresholds(const sort_pair *rows, size_t count, const double totals[2],
                             evaluation *out)
{
    double above[2] = {0}; /* By label: the weight of rows at or above the threshold. */
    out->pr_auc = out->ks = 0;
    for (size_t left = count; left > 0;) {
        const double positives_before = above[1];
        const uint64_t level = rows[left - 1].value >> 32;
        while (left > 0 && rows[left - 1].value >> 32 == level) {
            add_by_label(above, rows[--left].value);
        }
        if (above[1] > positives_before) {
            out->pr_auc +=
                (above[1] - positives_before) / totals[1] * above[1] / (above[0] + above[1]);
        }
        out->ks = fmax(out->ks, fabs(above[1] / totals[1] - above[0] / totals[0]));
    }
}

muster_status evaluator_finish(evaluator *self, evaluation *out, muster_error *error)
{
    sort_pair *rows = self->rows.at;
    const size_t count = self->rows.count;
    const double totals[2] = {self->weight - self->positive, self->positive};
    *out = (evaluation){.rows = count,
                        .logloss = self->loss / self->weight,
                        .pr_auc = NAN,
                        .ks = NAN,
                        .calibration = totals[1] > 0 ? self->predicted / totals[1] : NAN};
    *self = (evaluator){.flip = self->flip, .rows = self->rows};
    self->rows.count = 0;

    TRY(sort_pairs(rows, count, error));
    for (size_t i = 0; i < count; i++) {
        rows[i] = (sort_pair){rows[i].value, rows[i].key};
    }
    double weight;
    out->auc = area(rows, count, &weight);
    if (!isnan(out->auc)) {
        sweep_thresholds(rows, count, totals, out);
    }

    TRY(sort_pairs(rows, count, error)); /* Stable, so each group stays in order. */
    double total = 0;
    double total_weight = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && rows[end].key == rows[start].key) {
            end++;
        }
        const double auc = area(rows + start, end - start, &weight);
        if (!isnan(auc)) {
            total += weight * auc;
            total_weight += weight;
            out->groups++;
        }
    }
    out->gauc = out->groups > 0 ? total / total_weight : NAN;
    return MUSTER_OK;
}

void evaluator_free(evaluator *self)
{
    free(self->rows.at);
    *self = (evaluator){0};
}
