/* Divides the rows into those to train on and those to validate on, and checks that each side gives
 * every head something to learn or to measure. */
#include "training_data/training_data.h"

#include "retrieval/batches.h"
#include "retrieval/cases.h"

#define LEAST_RATE 1e-3 /* Of a class, as estimated from flipped labels. */
#define LEAST_WEIGHT 1e-30
#define SIDE_KEYS 4096 /* A guess at the keys of the side tables' columns. */

static bool is_label(const schema_head *head)
{
    return head->rule.loss == LOSS_LOGISTIC;
}

static muster_status check_label(const schema *layout, size_t number, const head_total *total,
                                 muster_error *error)
{
    const schema_head *head = &layout->heads.at[number];
    if (total->most == 0 && number == 0 && layout->positive != NULL) {
        return FAIL(error, MUSTER_INVALID, "no training row has --positive \"%s\" in column \"%s\"",
                    layout->positive, head->name);
    }
    if (total->most == 0 && head->positives.count > 0) {
        return FAIL(error, MUSTER_INVALID,
                    "no training row has any of the values of --positives in column \"%s\"",
                    head->name);
    }
    /* Beside very large weights, a class may have rows and yet add nothing to the sums. */
    if (total->sum <= 0 || total->sum >= total->weight) {
        return FAIL(error, MUSTER_INVALID,
                    "every training row's label in column \"%s\" is %s; a model needs both classes",
                    head->name, total->sum <= 0 ? "negative" : "positive");
    }
    return MUSTER_OK;
}

static muster_status check_target(const schema_head *head, const head_total *total,
                                  muster_error *error)
{
    if (total->least == total->most) {
        return FAIL(error, MUSTER_INVALID,
                    "every training row's target in column \"%s\" is %.7g; a model needs one that "
                    "varies",
                    head->name, (double)total->least);
    }
    const head_rule fitted = head_total_fit(total, head->rule);
    if (!isnormal(fitted.deviation) || (fitted.loss != LOSS_SQUARED && !isnormal(fitted.mean))) {
        return FAIL(error, MUSTER_INVALID,
                    "the targets in column \"%s\" run from %.7g to %.7g, which is too extreme for "
                    "32-bit floats; give them in another unit",
                    head->name, (double)total->least, (double)total->most);
    }
    return MUSTER_OK;
}

static muster_status check_training_rows(const training_data *self, muster_error *error)
{
    const schema *layout = &self->schema;
    if (self->train_count == 0) {
        return FAIL(error, MUSTER_INVALID, "no rows are left to train on; try --holdout 0");
    }
    if (self->totals.weight < LEAST_WEIGHT) {
        return FAIL(error, MUSTER_INVALID, "the weights in column \"%s\" add up to zero",
                    layout->weight);
    }
    for (size_t i = 0; i < layout->heads.count; i++) {
        const schema_head *head = &layout->heads.at[i];
        const head_total *total = &self->totals.heads[i];
        if (total->weight == 0) {
            return FAIL(error, MUSTER_INVALID,
                        "column \"%s\" is empty in every training row%s, so --%s %s has nothing to "
                        "learn from",
                        head->name, layout->weight != NULL ? " whose weight is above zero" : "",
                        is_label(head) ? "label" : "target", head->name);
        }
        TRY(is_label(head) ? check_label(layout, i, total, error)
                           : check_target(head, total, error));
    }
    return MUSTER_OK;
}

static void warn_of_poor_validation(const schema *layout, const head_totals *totals,
                                    job_events *events)
{
    for (size_t i = 0; i < layout->heads.count; i++) {
        const schema_head *head = &layout->heads.at[i];
        const head_total *total = &totals->heads[i];
        char which[200] = "";
        if (layout->heads.count > 1) {
            text_append(which, sizeof which, " in column \"%s\"", head->name);
        }
        if (total->weight == 0) {
            job_events_warn(events,
                            "no validation row has a value%s, so early stopping ignores that head",
                            which);
        } else if (is_label(head) && (total->most == 0 || total->least == 1)) {
            job_events_warn(events,
                            "every validation row is %s%s, which misleads early stopping; are the "
                            "rows sorted by label, or the labels spelled another way?",
                            total->most == 0 ? "negative" : "positive", which);
        }
    }
}

static muster_status check_validation_rows(const training_data *self, job_events *events,
                                           muster_error *error)
{
    const schema *layout = &self->schema;
    head_totals totals;
    TRY(head_totals_of(&self->valid, layout->weight == NULL, &totals, error));
    if (totals.weight == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "the validation rows' weights in column \"%s\" add up to zero", layout->weight);
    }
    double observed = 0;
    for (size_t i = 0; i < layout->heads.count; i++) {
        observed += totals.heads[i].weight;
    }
    if (observed == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "no validation row has a label or a target; leave out the rows that have none "
                    "yet, or validate on others with --valid");
    }
    warn_of_poor_validation(layout, &totals, events);
    return MUSTER_OK;
}

/* Looks for a head that has a value in a row whose first label is negative. */
typedef struct {
    size_t heads;
    size_t found; /* The number of such a head, or 0. */
} sampled_head;

static void find_sampled_head(void *context, uint64_t number, const uint64_t *row)
{
    sampled_head *self = context;
    for (size_t head = 1; head < self->heads && self->found == 0; head++) {
        if (row_truth(row, self->heads, 0) == 0 && !isnan(row_truth(row, self->heads, head))) {
            self->found = head;
        }
    }
}

/* --negative-rate shifts the first label's logit. That does nothing for another head whose rows
 * were sampled too. */
static muster_status warn_of_sampled_heads(const training_data *self, job_events *events,
                                           muster_error *error)
{
    const schema_head *heads = self->schema.heads.at;
    sampled_head search = {.heads = self->schema.heads.count};
    if (search.heads < 2 || heads[0].rule.negative_rate == 0) {
        return MUSTER_OK;
    }
    TRY(row_set_visit(&self->train, find_sampled_head, &search, error));
    if (search.found > 0) {
        job_events_warn(events,
                        "--negative-rate corrects only \"%s\", but \"%s\" also has values in the "
                        "sampled rows, so its predictions will be biased; to correct every head, "
                        "give the negative rows a --weight of %g in place of that flag",
                        heads[0].name, heads[search.found].name, 1 / heads[0].rule.negative_rate);
    }
    return MUSTER_OK;
}

/* Sets `totals`. The party without labels gets those of a label with even classes. */
static muster_status weigh_training_rows(training_data *self, muster_error *error)
{
    if (self->schema.label == NULL) {
        const double rows = (double)self->train_count;
        self->totals = (head_totals){.weight = rows, .heads = {{.weight = rows, .sum = rows / 2}}};
        return MUSTER_OK;
    }
    return head_totals_of(&self->train, self->schema.weight == NULL && !self->joins.is_sampled,
                          &self->totals, error);
}

/* Estimates the sum of the true labels from that of the flipped ones. */
static void undo_flips(head_total *label, double flip)
{
    const double rate = (head_total_mean(label) - flip) / (1 - 2 * flip);
    label->sum = label->weight * MAX(LEAST_RATE, MIN(rate, 1 - LEAST_RATE));
}

/* Scales new targets to the training rows, and works out the loss of predicting the means. */
static muster_status fit_heads(training_data *self, muster_error *error)
{
    head_rule rules[MAX_HEADS];
    const size_t heads = schema_head_rules(&self->schema, rules);
    double label_losses[MAX_HEADS] = {0};
    for (size_t i = 0; i < MAX(heads, 1); i++) {
        const head_total *total = &self->totals.heads[i];
        const double rate = head_total_mean(total);
        if (rules[i].loss == LOSS_LOGISTIC) {
            label_losses[i] = -rate * log(rate) - (1 - rate) * log(1 - rate);
        } else if (!self->has_parent) {
            rules[i] = self->schema.heads.at[i].rule = head_total_fit(total, rules[i]);
        }
    }
    TRY(head_totals_target_loss(&self->train, &self->totals, rules, &self->base_loss, error));
    for (size_t i = 0; i < MAX_HEADS; i++) {
        self->base_loss += label_losses[i];
    }
    return MUSTER_OK;
}

static bool has_any_history(const interactions *log)
{
    for (size_t user = 0; user < interactions_user_count(log); user++) {
        const size_t first = interactions_start(log, user);
        for (size_t i = first; i < interactions_start(log, user + 1); i++) {
            if (log->items[i] != log->items[first]) {
                return true;
            }
        }
    }
    return false;
}

static muster_status check_events(const training_data *self, job_events *events,
                                  muster_error *error)
{
    const interactions *log = &self->events;
    const schema *columns = &self->schema;
    if (log->counts[EVENT_NEW] == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "no row has both a user in column \"%s\" and an item in column \"%s\"",
                    columns->user, columns->item);
    }
    if (!has_any_history(log)) {
        return FAIL(error, MUSTER_INVALID,
                    "no user in column \"%s\" has two different items in column \"%s\", and "
                    "two-tower learns which items go together",
                    columns->user, columns->item);
    }
    if (log->rows_without_ids > 0) {
        job_events_warn(events, "leaving out %s row%s with no user or no item",
                        text_count(log->rows_without_ids).text,
                        log->rows_without_ids == 1 ? "" : "s");
    }
    return MUSTER_OK;
}

static muster_status choose_cases(training_data *self, const holdout_settings *holdout,
                                  job_events *events, muster_error *error)
{
    interactions *log = &self->events;
    if (holdout->kind == HOLDOUT_FILES) {
        TRY(cases_from_rows(log, &self->valid_rows, holdout->seed, error));
        if (log->cases.count == 0) {
            return FAIL(error, MUSTER_INVALID,
                        "no row of --valid has a user with %sevents in training, and an item that "
                        "is known and new to that user",
                        interactions_have_times(log) ? "earlier " : "");
        }
        return MUSTER_OK;
    }
    TRY(cases_hold_out(log, self->parent_events, holdout->fraction, holdout->seed, error));
    if (log->cases.count > 0) {
        job_events_note(events, "holding out %s of %s of the %s users",
                        interactions_have_times(log) ? "the latest new item" : "one item",
                        text_count(log->cases.count).text,
                        text_count(interactions_user_count(log)).text);
    } else if (holdout->fraction != 0) {
        job_events_warn(events,
                        "there are too few events%s to hold any out, so nothing is validated; "
                        "--epochs says how long to train",
                        self->has_parent ? " that the model of --init-from lacks" : "");
    }
    return MUSTER_OK;
}

/* For two towers, `train_count` is the rows of an epoch, and `valid_count` the cases. */
static muster_status divide_events(training_data *self, const holdout_settings *holdout,
                                   job_events *events, muster_error *error)
{
    interactions *log = &self->events;
    TRY(interactions_open(log, &self->store, &self->rows, error));
    TRY(check_events(self, events, error));
    TRY(choose_cases(self, holdout, events, error));
    self->train_count = tower_batches_epoch_rows(log, EVENT_NEW);
    self->valid_count = log->cases.count;
    self->weight = tower_batches_epoch_weight(log, EVENT_NEW);
    self->base_loss = 1; /* That of validation, if every item came last. */
    if (self->train_count == 0) {
        return FAIL(error, MUSTER_INVALID, "no rows are left to train on; try --holdout 0");
    }
    if (self->weight == 0) {
        return FAIL(error, MUSTER_INVALID, "the weights in column \"%s\" add up to zero",
                    self->schema.weight);
    }
    if (self->train_count > log->counts[EVENT_NEW]) {
        job_events_note(events, "each epoch also replays %s of the events of --init-from",
                        text_count(self->train_count - log->counts[EVENT_NEW]).text);
    }
    /* The dataset has counted users and times too, and neither has an embedding. */
    self->rows.distinct_keys = interactions_item_count(log) + SIDE_KEYS;
    self->train = self->valid = (row_set){.data = &self->rows, .end = self->rows.rows};
    return MUSTER_OK;
}

muster_status training_data_divide(training_data *self, const holdout_settings *holdout,
                                   job_events *events, muster_error *error)
{
    if (self->schema.is_retrieval) {
        return divide_events(self, holdout, events, error);
    }
    const holdout_source from = {.schema = &self->schema,
                                 .rows = &self->rows,
                                 .valid_rows = &self->valid_rows,
                                 .has_peer = self->has_peer,
                                 .events = events};
    TRY(holdout_choose(holdout, &from, &self->train, &self->valid, error));
    self->train_count = row_set_count(&self->train);
    self->valid_count = row_set_count(&self->valid);
    const bool holds_out_last = holdout->kind == HOLDOUT_LAST && holdout->fraction > 0;
    if (self->joins.rows > 0 && (holds_out_last || !holdout->shuffles)) {
        job_events_warn(
            events,
            "joined rows are not in order of time, but of their ids' hashes, so --%s; to "
            "validate on later rows, join them apart and give them to --valid",
            !holdout->shuffles ? "no-shuffle follows no time" : "holdout-last is a random sample");
    }
    TRY(weigh_training_rows(self, error));
    TRY(check_training_rows(self, error));
    TRY(warn_of_sampled_heads(self, events, error));
    if (self->flip > 0) {
        undo_flips(&self->totals.heads[0], self->flip);
    }
    self->weight = self->totals.weight;
    TRY(fit_heads(self, error));
    if (self->valid_count == 0 && holdout->fraction > 0) {
        job_events_warn(events, "the holdout has no rows, so nothing is validated; --epochs or "
                                "--trees says how long to train");
    }
    return self->valid_count > 0 && self->schema.label != NULL
               ? check_validation_rows(self, events, error)
               : MUSTER_OK;
}

float training_data_first_logit(const training_data *self, size_t head)
{
    const head_total *total = &self->totals.heads[head];
    /* The party without labels has no heads in its schema, and uses none of these logits. */
    if (head >= self->schema.heads.count || !is_label(&self->schema.heads.at[head])) {
        return 0;
    }
    return (float)log(total->sum / (total->weight - total->sum));
}

double training_data_base_loss(const training_data *self)
{
    return self->base_loss;
}
