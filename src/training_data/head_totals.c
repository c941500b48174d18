#include "training_data/head_totals.h"

#include "graph/loss.h"

/* The totals of rows whose only label is the bit in their header. */
static head_totals totals_by_label(const double weights[2])
{
    const double weight = weights[0] + weights[1];
    return (head_totals){.weight = weight,
                         .heads = {{.weight = weight,
                                    .sum = weights[1],
                                    .least = weights[0] > 0 ? 0.0f : 1.0f,
                                    .most = weights[1] > 0 ? 1.0f : 0.0f}}};
}

static void add_weight(void *context, uint64_t number, const uint64_t *row)
{
    double *by_label = context;
    by_label[row_label(row)] += row_weight(row);
}

/* West's update, which loses nothing to a mean that is far from zero. */
static void add_truth(head_total *self, float truth, double weight)
{
    const bool is_first = self->weight == 0;
    const double distance = is_first ? 0 : truth - head_total_mean(self);
    self->squares += distance * distance * weight * self->weight / (self->weight + weight);
    self->weight += weight;
    self->sum += weight * truth;
    self->least = is_first ? truth : MIN(self->least, truth);
    self->most = is_first ? truth : MAX(self->most, truth);
}

typedef struct {
    size_t heads;
    head_totals *out;
} summing;

static void add_row(void *context, uint64_t number, const uint64_t *row)
{
    const summing *self = context;
    const double weight = row_weight(row);
    self->out->weight += weight;
    for (size_t head = 0; weight > 0 && head < self->heads; head++) {
        const float truth = row_truth(row, self->heads, head);
        if (!isnan(truth)) {
            add_truth(&self->out->heads[head], truth, weight);
        }
    }
}

muster_status head_totals_of(const row_set *set, bool are_unweighted, head_totals *out,
                             muster_error *error)
{
    if (set->data->has_label_sections) {
        *out = (head_totals){0};
        summing work = {.heads = set->data->layout.heads, .out = out};
        return row_set_visit(set, add_row, &work, error);
    }
    double by_label[2] = {0};
    if (are_unweighted) {
        by_label[1] = (double)row_set_count_positive(set);
        by_label[0] = (double)row_set_count(set) - by_label[1];
    } else {
        TRY(row_set_visit(set, add_weight, by_label, error));
    }
    *out = totals_by_label(by_label);
    return MUSTER_OK;
}

/* Sums the losses of predicting each target's mean. */
typedef struct {
    size_t heads;
    const head_totals *totals;
    const head_rule *rules;
    float logits[MAX_HEADS]; /* Those that predict the means. */
    double loss;
} guessing;

static void add_target_losses(void *context, uint64_t number, const uint64_t *row)
{
    guessing *self = context;
    for (size_t head = 0; head < self->heads; head++) {
        const float truth = row_truth(row, self->heads, head);
        if (self->rules[head].loss != LOSS_LOGISTIC && !isnan(truth)) {
            self->loss += target_loss(&self->rules[head], self->logits[head], truth).loss *
                          row_weight(row) / self->totals->heads[head].weight;
        }
    }
}

muster_status head_totals_target_loss(const row_set *set, const head_totals *totals,
                                      const head_rule *rules, double *out, muster_error *error)
{
    guessing work = {.heads = set->data->layout.heads, .totals = totals, .rules = rules};
    bool has_target = false;
    for (size_t head = 0; head < work.heads; head++) {
        const head_rule fitted = head_total_fit(&totals->heads[head], rules[head]);
        /* Under a rule that was fitted to these rows, a logit of 0 gives their mean. */
        work.logits[head] =
            fitted.mean == rules[head].mean ? 0 : head_convert_logit(&fitted, &rules[head], 0);
        has_target |= rules[head].loss != LOSS_LOGISTIC;
    }
    TRY(has_target ? row_set_visit(set, add_target_losses, &work, error) : MUSTER_OK);
    *out = work.loss;
    return MUSTER_OK;
}
