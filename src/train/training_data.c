#include "train/training_data.h"

#include "checkpoint/checkpoint.h"
#include "features/label_spellings.h"
#include "train/aggregation.h"
#include "train/old_model.h"

#define LEAST_RATE 1e-3 /* Of a class, as estimated from flipped labels. */

/* Leaves `out` as it is if the run has no model that opens, or if --fresh has given its model up.
 * The trainer reports a model that does not open when it compares the two runs. */
static muster_status follow_model(const char *run, schema *out, muster_error *error)
{
    old_model standing;
    TRY(old_model_read(run, &standing, error));
    if (standing == OLD_MODEL_DISCARDED) {
        return MUSTER_OK;
    }
    model existing;
    muster_error ignored;
    if (model_open_for(&existing, run, MODEL_INSPECTING, &ignored) == MUSTER_OK) {
        out->rules = existing.schema.rules;
        out->is_unversioned = existing.schema.is_unversioned;
    }
    model_close(&existing);
    return MUSTER_OK;
}

/* Sets the version of the encoding rules. A run that resumes keeps that of its checkpoint or its
 * model. A new one takes that of `parent`, or the latest if that is NULL. */
static muster_status choose_rules(const data_settings *settings, const model *parent, schema *out,
                                  muster_error *error)
{
    out->rules = parent != NULL ? parent->schema.rules : RULES_LATEST;
    if (settings->is_fresh) {
        return MUSTER_OK;
    }
    manifest newest = {0};
    muster_status status = checkpoint_peek(settings->run, &newest, error);
    const json_t *stored = json_object_get(json_object_get(newest.state, "identity"), "schema");
    if (status == MUSTER_OK && stored != NULL) {
        status = schema_read_rules(out, stored, error);
    } else if (status == MUSTER_OK) {
        status = follow_model(settings->run, out, error);
    }
    manifest_free(&newest);
    return status;
}

static muster_status read_joins(training_data *self, const data_settings *settings,
                                const secret_key *secret, muster_error *error)
{
    const joined_settings wanted = {.rules = self->schema.is_unversioned ? RULES_1 : RULES_LATEST,
                                    .flip = settings->flip,
                                    .secret = secret};
    TRY(joined_input_open(&self->joins, settings->train, wanted, error));
    TRY(joined_input_open(&self->valid_joins, settings->valid, wanted, error));
    if (secret == NULL) {
        return MUSTER_OK;
    }
    TRY(joined_input_require(&self->joins, settings->input.skip_bad_rows, error));
    return joined_input_require(&self->valid_joins, false, error);
}

/* What looks at the rows of one input while they are loaded. */
typedef struct {
    drift drift;
    drift holdout; /* Compares the rows of --holdout-last with the rest. All zeros without it. */
    label_spellings labels;
} inspection;

static muster_status inspect(void *observer, scan_chunk *chunk, const encoded *rows,
                             muster_error *error)
{
    inspection *self = observer;
    label_spellings_observe(&self->labels, self->drift.layout, chunk);
    if (self->holdout.layout != NULL) {
        TRY(drift_observe(&self->holdout, chunk, rows->words.at, error));
    }
    return drift_observe(&self->drift, chunk, rows->words.at, error);
}

/* `holdout_last` is the fraction of the rows that is held out at their end, or at most 0. */
static muster_status load(training_data *self, const joined_input *joins, const input *from,
                          dataset_plan plan, drift_baseline baseline, double holdout_last,
                          dataset *out, muster_error *error)
{
    if (self->schema.label != NULL) {
        TRY(joined_input_editor(joins, &plan.editor, error));
    } else {
        plan.scope = ENCODE_FEATURES;
    }
    inspection seen = {0};
    plan.observe = inspect;
    plan.observer = &seen;
    muster_status status = drift_open(&seen.drift, &self->schema, baseline, error);
    if (status == MUSTER_OK && holdout_last > 0) {
        drift_baseline earlier = model_drift_baseline(DRIFT_VALIDATION, NULL, baseline.model);
        earlier.first_held_out =
            plan.expected_rows - (uint64_t)llround((double)plan.expected_rows * holdout_last);
        status = drift_open(&seen.holdout, &self->schema, earlier, error);
    }
    if (status == MUSTER_OK) {
        status = dataset_load(out, from, &self->schema, &plan, error);
    }
    if (status == MUSTER_OK) {
        drift_report(&seen.drift, from->settings.events);
        label_spellings_report(&seen.labels, &self->schema, from->settings.events);
    }
    if (status == MUSTER_OK && seen.holdout.first_row > 0) {
        drift_report(&seen.holdout, from->settings.events);
    }
    if (status == MUSTER_OK && baseline.purpose == DRIFT_TRAINING) {
        drift_write_profiles(&seen.drift, &self->schema);
    }
    drift_close(&seen.drift);
    drift_close(&seen.holdout);
    TRY(status);
    return joined_input_check_count(joins, out->rows + out->skipped_rows, error);
}

static muster_status read_training_rows(training_data *self, const data_settings *settings,
                                        const model *parent, muster_error *error)
{
    input *from = &self->source;
    dataset_plan plan = {.scope = ENCODE_WEIGHTS,
                         .memory_bytes = settings->memory_bytes,
                         .directory = settings->run};
    TRY(input_make_rereadable(from, settings->run, error));
    const schema *earlier = parent != NULL ? &parent->schema : NULL;
    column_flags columns = settings->columns;
    columns.join_id = self->joins.row_name.count > 0 ? self->joins.row_name.items[0] : NULL;
    TRY(infer_schema(from, &columns, earlier, &self->schema, &plan.expected_rows, error));
    if (settings->input.list_separator != NULL && !schema_has_lists(&self->schema)) {
        job_events_warn(settings->input.events, "--list-separator has no effect without --multi");
    }
    TRY(watch_check_rows(&settings->watch, from, training_data_known_column(self), &self->times,
                         error));
    return load(self, &self->joins, from, plan,
                model_drift_baseline(DRIFT_TRAINING, earlier, parent), settings->holdout_last,
                &self->rows, error);
}

static muster_status read_files(training_data *self, const data_settings *settings, input *valid,
                                const model *parent, muster_error *error)
{
    input *train = &self->source;
    input_settings reading = settings->input;
    TRY(schema_set_spellings(&self->schema, &reading, parent != NULL ? &parent->schema : NULL,
                             error));
    schema_direct_input(&self->schema, &reading);
    TRY(input_open(train, settings->train, reading, error));
    TRY(input_open(valid, settings->valid, reading, error));
    for (size_t i = 0; i < valid->paths.count * train->paths.count; i++) {
        const char *name = valid->paths.items[i / train->paths.count];
        if (strcmp(name, train->paths.items[i % train->paths.count]) == 0) {
            job_events_warn(reading.events, "%s is both trained and validated on", name);
        }
    }
    TRY(read_training_rows(self, settings, parent, error));
    if (settings->valid->count == 0) {
        return MUSTER_OK;
    }
    const uint64_t left =
        settings->memory_bytes - MIN(settings->memory_bytes, training_data_resident_bytes(self));
    const dataset_plan plan = {
        .scope = ENCODE_ANY_WEIGHTS, .memory_bytes = left, .directory = settings->run};
    TRY(load(self, &self->valid_joins, valid, plan,
             model_drift_baseline(DRIFT_VALIDATION, &self->schema, parent), 0, &self->valid_rows,
             error));
    return self->valid_rows.rows > 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "--valid %s has no rows", input_name(valid, 0));
}

static void divide(training_data *self, const holdout_settings *holdout)
{
    const uint64_t rows = self->rows.rows;
    self->train = (row_set){.data = &self->rows, .end = rows, .seed = holdout->seed};
    self->valid = self->train;
    if (holdout->kind == HOLDOUT_FILES) {
        self->valid.data = &self->valid_rows;
        self->valid.end = self->valid_rows.rows;
    } else if (holdout->kind == HOLDOUT_LAST) {
        self->valid.begin = rows - (uint64_t)llround((double)rows * holdout->fraction);
        self->train.end = self->valid.begin;
    } else {
        self->train.drawn_fraction = self->valid.drawn_fraction = holdout->fraction;
        self->valid.takes_drawn = true;
    }
    self->train_count = row_set_count(&self->train);
    self->valid_count = row_set_count(&self->valid);
}

static muster_status check_validation(const training_data *self, muster_error *error)
{
    if (self->schema.weight == NULL || self->valid_count == 0) {
        return MUSTER_OK;
    }
    double by_label[2] = {0};
    TRY(row_set_weigh(&self->valid, by_label, error));
    return by_label[0] + by_label[1] > 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "the validation rows' weights in column \"%s\" add up to zero",
                      self->schema.weight);
}

static void warn_of_poor_validation(const training_data *self, const holdout_settings *holdout,
                                    job_events *events)
{
    const uint64_t positives = row_set_count_positive(&self->valid);
    if (self->valid_count == 0 && holdout->fraction > 0) {
        job_events_warn(
            events,
            "the holdout has no rows, so nothing is validated; --epochs says how long to train");
    } else if (self->schema.label != NULL && self->valid_count > 0 &&
               (positives == 0 || positives == self->valid_count)) {
        job_events_warn(events,
                        "every validation row is %s, which misleads early stopping; are the rows "
                        "sorted by label, or the labels spelled another way?",
                        positives == 0 ? "negative" : "positive");
    }
}

static muster_status check_classes(const training_data *self, muster_error *error)
{
    const schema *layout = &self->schema;
    if (self->train_count == 0) {
        return FAIL(error, MUSTER_INVALID, "no rows are left to train on; try --holdout 0");
    }
    if (self->weight < 1e-30) {
        return FAIL(error, MUSTER_INVALID, "the weights in column \"%s\" add up to zero",
                    layout->weight);
    }
    if (self->positive_weight == 0 && layout->positive != NULL) {
        return FAIL(error, MUSTER_INVALID, "no training row has --positive \"%s\" in column \"%s\"",
                    layout->positive, layout->label);
    }
    if (self->positive_weight == 0 || self->positive_weight == self->weight) {
        return FAIL(error, MUSTER_INVALID,
                    "every training row's label in column \"%s\" is %s; a model needs both classes",
                    layout->label, self->positive_weight == 0 ? "negative" : "positive");
    }
    return MUSTER_OK;
}

muster_status training_data_open(training_data *self, const data_settings *settings,
                                 const model *parent, const secret_key *secret, muster_error *error)
{
    self->flip = settings->flip;
    TRY(choose_rules(settings, parent, &self->schema, error));
    TRY(read_joins(self, settings, secret, error));
    input valid = {0};
    const muster_status status = read_files(self, settings, &valid, parent, error);
    if (settings->watch.sample_rate == 0) {
        input_close(&self->source);
    }
    input_close(&valid);
    return status;
}

muster_status training_data_divide(training_data *self, const holdout_settings *holdout,
                                   job_events *events, muster_error *error)
{
    divide(self, holdout);
    const bool holds_out_last = holdout->kind == HOLDOUT_LAST && holdout->fraction > 0;
    if (self->joins.rows > 0 && (holds_out_last || !holdout->shuffles)) {
        job_events_warn(
            events,
            "joined rows are not in order of time, but of their ids' hashes, so --%s; to "
            "validate on later rows, join them apart and give them to --valid",
            !holdout->shuffles ? "no-shuffle follows no time" : "holdout-last is a random sample");
    }
    double by_label[2] = {0};
    if (self->schema.label == NULL) {
        by_label[0] = by_label[1] = (double)self->train_count / 2; /* For a first bias of 0. */
    } else if (self->schema.weight != NULL || self->joins.is_sampled) {
        TRY(row_set_weigh(&self->train, by_label, error));
    } else {
        by_label[1] = (double)row_set_count_positive(&self->train);
        by_label[0] = (double)self->train_count - by_label[1];
    }
    self->weight = by_label[0] + by_label[1];
    self->positive_weight = by_label[1];
    TRY(check_classes(self, error));
    if (self->flip > 0) {
        const double rate =
            (self->positive_weight / self->weight - self->flip) / (1 - 2 * self->flip);
        self->positive_weight = self->weight * MAX(LEAST_RATE, MIN(rate, 1 - LEAST_RATE));
    }
    warn_of_poor_validation(self, holdout, events);
    if (self->schema.weight != NULL && self->valid.takes_drawn && self->valid_count > 0) {
        TRY(aggregation_check(&self->rows, self->schema.weight, events, error));
    }
    return check_validation(self, error);
}

double training_data_base_logloss(const training_data *data)
{
    const double rate = data->positive_weight / data->weight;
    return -rate * log(rate) - (1 - rate) * log(1 - rate);
}

const char *training_data_known_column(const training_data *self)
{
    return self->schema.label != NULL ? self->schema.label : self->schema.fields.at[0].name;
}

uint64_t training_data_resident_bytes(const training_data *self)
{
    return dataset_resident_bytes(&self->rows) + dataset_resident_bytes(&self->valid_rows);
}

muster_status training_data_spill(training_data *self, const char *directory, muster_error *error)
{
    TRY(dataset_spill(&self->rows, directory, error));
    return self->valid_rows.rows > 0 ? dataset_spill(&self->valid_rows, directory, error)
                                     : MUSTER_OK;
}

void training_data_free(training_data *self)
{
    joined_input_free(&self->joins);
    joined_input_free(&self->valid_joins);
    input_close(&self->source);
    schema_free(&self->schema);
    dataset_free(&self->rows);
    dataset_free(&self->valid_rows);
    free(self->times.at);
    self->times = (timeline){0};
}
