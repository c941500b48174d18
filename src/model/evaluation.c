/* Measures of order need each label's rows by probability, so every row puts pairs in a sorter.
 *
 * A pair's key names a series: the rows of one head within one subset or group. Its value has the
 * probability's 31 bits, inverted so that the highest comes first, above the class and the weight's
 * 31 bits. One pass over the sorted pairs then lowers a threshold through each series in turn. */
#include "model/evaluation.h"

#include "features/row.h"
#include "graph/loss.h"
#include "model/temporary_directory.h"

#define SERIES_IS_GROUP (UINT64_C(1) << 63)
#define SERIES_NUMBER_BITS 59 /* For the subset's number or the group's hash, below the head. */
static_assert(MAX_HEADS <= 1 << (63 - SERIES_NUMBER_BITS), "a series has room for its head");

/* Weighted sums over the rows that observe one head. */
typedef struct {
    uint64_t rows;
    double weight;
    double loss;
    double predicted;
    double truth;
    double squared_error;  /* Of a target. */
    double absolute_error; /* Of a target. */
    double classes[2];     /* Of a label: the weights of the negative and the positive pairs. */
} head_sums;

typedef struct subset_sums {
    uint64_t rows;
    double weight;
    head_sums heads[MAX_HEADS];
} subset_sums;

/* The sums of one series, down to some threshold. */
typedef struct {
    double above[2];   /* By class: the weight of the rows at or above the threshold. */
    double ordered;    /* The weight of the pairs of rows in which the positive one ranks higher. */
    double precisions; /* The precision at each positive row, times its weight. */
    double gap;        /* The largest gap between the true and false positive rates. */
} threshold_sweep;

/* The sorted pairs, with the next one in view. */
typedef struct {
    pair_sorter *from;
    sort_pair pair;
    bool has_pair;
} pair_cursor;

static uint64_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

void evaluator_reset(evaluator *self, const evaluator_settings *settings)
{
    const uint64_t bytes = settings->max_bytes > 0 ? settings->max_bytes : EVALUATOR_USUAL_BYTES;
    const evaluator empty = {.settings = *settings,
                             .ranked = {.max_pairs = MAX(bytes / PAIR_SORTER_BYTES_PER_PAIR, 1),
                                        .directory = settings->directory != NULL
                                                         ? settings->directory
                                                         : temporary_directory(),
                                        .may_exceed = settings->max_bytes == 0,
                                        .threads = settings->threads}};
    evaluator_free(self);
    *self = empty;
}

/* Splits a row's weight between the negative and the positive class. */
static void split_weight(float weight, float label, float shares[2])
{
    shares[0] = weight * (1 - label);
    shares[1] = weight * label;
}

static void add_to_sums(head_sums *sums, row_loss found, float truth, float weight)
{
    const double error = (double)found.prediction - truth;
    float shares[2];
    split_weight(weight, truth, shares);
    sums->rows++;
    sums->weight += weight;
    sums->loss += weight * found.loss;
    sums->predicted += (double)weight * found.prediction;
    sums->truth += (double)weight * truth;
    sums->squared_error += weight * error * error;
    sums->absolute_error += weight * fabs(error);
    sums->classes[0] += shares[0];
    sums->classes[1] += shares[1];
}

static muster_status add_to_series(evaluator *self, uint64_t series, float probability, float label,
                                   float weight, muster_error *error)
{
    float shares[2];
    split_weight(weight, label, shares);
    for (uint64_t class = 0; class < 2; class ++) {
        if (shares[class] > 0) {
            const sort_pair pair = {.key = series,
                                    .value = (INT32_MAX - bits_of(probability)) << 32 |
                                             class << 31 | bits_of(shares[class])};
            TRY(pair_sorter_add(&self->ranked, pair, error));
        }
    }
    return MUSTER_OK;
}

/* Makes sure that there are sums for the first `count` subsets. */
static muster_status reserve_subsets(evaluator *self, size_t count, muster_error *error)
{
    static const subset_sums empty;
    while (self->subsets.count < count) {
        TRY(ARRAY_APPEND(&self->subsets, &empty, 1, error));
    }
    return MUSTER_OK;
}

void evaluator_find_losses(const evaluator *self, const uint64_t *row, const float *logits,
                           row_loss *out)
{
    const evaluator_settings *settings = &self->settings;
    for (size_t head = 0; head < settings->head_count; head++) {
        const float truth = row_truth(row, settings->head_count, head);
        out[head] = isnan(truth)
                        ? (row_loss){0}
                        : head_loss(&settings->heads[head], logits[head], truth, settings->flip);
    }
}

muster_status evaluator_add(evaluator *self, const uint64_t *row, const float *logits,
                            row_place place, muster_error *error)
{
    row_loss losses[MAX_HEADS];
    evaluator_find_losses(self, row, logits, losses);
    return evaluator_add_losses(self, row, losses, place, error);
}

muster_status evaluator_add_losses(evaluator *self, const uint64_t *row, const row_loss *losses,
                                   row_place place, muster_error *error)
{
    const evaluator_settings *settings = &self->settings;
    const size_t subsets[] = {0, 1 + place.segment};
    const size_t subset_count = settings->has_segments ? 2 : 1;
    const float weight = row_weight(row);
    TRY(reserve_subsets(self, subsets[subset_count - 1] + 1, error));
    for (size_t i = 0; i < subset_count; i++) {
        self->subsets.at[subsets[i]].rows++;
        self->subsets.at[subsets[i]].weight += weight;
    }
    for (size_t head = 0; head < settings->head_count; head++) {
        const float truth = row_truth(row, settings->head_count, head);
        if (isnan(truth)) {
            continue;
        }
        const row_loss found = losses[head];
        const bool is_label = settings->heads[head].loss == LOSS_LOGISTIC;
        const uint64_t of_head = (uint64_t)head << SERIES_NUMBER_BITS;
        for (size_t i = 0; i < subset_count; i++) {
            add_to_sums(&self->subsets.at[subsets[i]].heads[head], found, truth, weight);
            if (is_label) {
                TRY(add_to_series(self, of_head | subsets[i], found.prediction, truth, weight,
                                  error));
            }
        }
        if (is_label && settings->has_groups) {
            const uint64_t group = place.group >> (64 - SERIES_NUMBER_BITS);
            TRY(add_to_series(self, SERIES_IS_GROUP | of_head | group, found.prediction, truth,
                              weight, error));
        }
    }
    return MUSTER_OK;
}

/* The figures that need no order. The others are NaN. */
static evaluation average(const evaluator_settings *settings, const subset_sums *sums)
{
    evaluation out = {.rows = sums->rows, .weight = sums->weight};
    bool is_observed = false;
    for (size_t head = 0; head < settings->head_count; head++) {
        const head_sums *of = &sums->heads[head];
        const bool is_label = settings->heads[head].loss == LOSS_LOGISTIC;
        const double weight = of->weight > 0 ? of->weight : NAN;
        out.heads[head] =
            (head_evaluation){.rows = of->rows,
                              .weight = of->weight,
                              .loss = of->loss / weight,
                              .calibration = of->truth != 0 ? of->predicted / of->truth : NAN,
                              .logloss = is_label ? of->loss / weight : NAN,
                              .auc = NAN,
                              .pr_auc = NAN,
                              .ks = NAN,
                              .gauc = NAN,
                              .rmse = is_label ? NAN : sqrt(of->squared_error / weight),
                              .mae = is_label ? NAN : of->absolute_error / weight};
        out.loss += of->weight > 0 ? out.heads[head].loss : 0;
        is_observed |= of->weight > 0;
    }
    out.loss = is_observed ? out.loss : NAN;
    return out;
}

/* Reads all the pairs of the series that is in view. `totals` is its weight in each class, or NULL
 * if the gap is not wanted. */
static muster_status sweep_series(pair_cursor *in, const double *totals, threshold_sweep *out,
                                  muster_error *error)
{
    *out = (threshold_sweep){0};
    for (const uint64_t series = in->pair.key; in->has_pair && in->pair.key == series;) {
        double tied[2] = {0};
        const uint64_t level = in->pair.value >> 32;
        while (in->has_pair && in->pair.key == series && in->pair.value >> 32 == level) {
            const uint32_t bits = in->pair.value & INT32_MAX;
            float weight;
            memcpy(&weight, &bits, sizeof bits);
            tied[in->pair.value >> 31 & 1] += weight;
            TRY(pair_sorter_next(in->from, &in->pair, &in->has_pair, error));
        }
        out->ordered += tied[0] * (out->above[1] + tied[1] / 2);
        out->above[0] += tied[0];
        out->above[1] += tied[1];
        out->precisions += tied[1] * out->above[1] / (out->above[0] + out->above[1]);
        if (totals != NULL) {
            out->gap = fmax(out->gap, fabs(out->above[1] / totals[1] - out->above[0] / totals[0]));
        }
    }
    return MUSTER_OK;
}

/* Sets the measures of order in `whole` and in the segments. */
static muster_status measure_order(evaluator *self, evaluation *whole, muster_error *error)
{
    double group_aucs[MAX_HEADS] = {0}; /* The sum of each group's AUC times its weight. */
    double group_weights[MAX_HEADS] = {0};
    pair_cursor in = {.from = &self->ranked};
    TRY(pair_sorter_sort(in.from, error));
    TRY(pair_sorter_next(in.from, &in.pair, &in.has_pair, error));
    while (in.has_pair) {
        const bool is_group = (in.pair.key & SERIES_IS_GROUP) != 0;
        const size_t head = (in.pair.key & ~SERIES_IS_GROUP) >> SERIES_NUMBER_BITS;
        const size_t subset = in.pair.key & ((UINT64_C(1) << SERIES_NUMBER_BITS) - 1);
        threshold_sweep swept;
        TRY(sweep_series(&in, is_group ? NULL : self->subsets.at[subset].heads[head].classes,
                         &swept, error));
        if (swept.above[0] == 0 || swept.above[1] == 0) {
            continue;
        }
        const double auc = swept.ordered / (swept.above[0] * swept.above[1]);
        if (is_group) {
            group_aucs[head] += (swept.above[0] + swept.above[1]) * auc;
            group_weights[head] += swept.above[0] + swept.above[1];
            whole->heads[head].gauc = group_aucs[head] / group_weights[head];
            whole->heads[head].groups++;
        } else {
            head_evaluation *out =
                &(subset == 0 ? whole : &self->segments.at[subset - 1])->heads[head];
            out->auc = auc;
            out->pr_auc = swept.precisions / swept.above[1];
            out->ks = swept.gap;
        }
    }
    return MUSTER_OK;
}

muster_status evaluator_finish(evaluator *self, evaluation *out, muster_error *error)
{
    TRY(reserve_subsets(self, 1, error));
    *out = average(&self->settings, &self->subsets.at[0]);
    for (size_t i = 1; i < self->subsets.count; i++) {
        const evaluation segment = average(&self->settings, &self->subsets.at[i]);
        TRY(ARRAY_APPEND(&self->segments, &segment, 1, error));
    }
    const muster_status status = measure_order(self, out, error);
    pair_sorter_free(&self->ranked);
    return status;
}

void evaluator_free(evaluator *self)
{
    free(self->subsets.at);
    free(self->segments.at);
    pair_sorter_free(&self->ranked);
    *self = (evaluator){0};
}

json_t *head_evaluation_to_json(const head_evaluation *self, const head_rule *rule, bool has_groups)
{
    if (rule->loss != LOSS_LOGISTIC) {
        return json_pack("{so so so}", "rmse", json_figure(self->rmse), "mae",
                         json_figure(self->mae), "calibration", json_figure(self->calibration));
    }
    json_t *out = json_pack("{so so so so so}", "auc", json_figure(self->auc), "logloss",
                            json_figure(self->logloss), "pr_auc", json_figure(self->pr_auc), "ks",
                            json_figure(self->ks), "calibration", json_figure(self->calibration));
    if (has_groups) {
        json_object_update_new(out, json_pack("{so sI}", "gauc", json_figure(self->gauc), "groups",
                                              (json_int_t)self->groups));
    }
    return out;
}

json_t *evaluation_to_json(const evaluation *self, const head_rule *rules, const char *const *names,
                           size_t head_count, bool has_groups)
{
    if (head_count == 1) {
        return head_evaluation_to_json(&self->heads[0], &rules[0], has_groups);
    }
    json_t *heads = json_object();
    for (size_t i = 0; i < head_count; i++) {
        if (names[i] != NULL) {
            json_t *fields = json_pack("{sI}", "rows", (json_int_t)self->heads[i].rows);
            json_object_update_new(fields,
                                   head_evaluation_to_json(&self->heads[i], &rules[i], has_groups));
            json_object_set_new(heads, names[i], fields);
        }
    }
    return json_pack("{so}", "heads", heads);
}
