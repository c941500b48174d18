#include "training_data/training_data.h"

#include "base/sort.h"
#include "columns/label_spellings.h"
#include "feature_store/event_input.h"
#include "feature_store/side_input.h"
#include "net/secret.h"

/* The kept events are next needed by the export, so more than this wait on disk. */
#define KEPT_EVENTS_MEMORY_BYTES ((uint64_t)1 << 20)

static muster_status read_joins(training_data *self, const data_settings *settings,
                                const secret_key *secret, muster_error *error)
{
    const joined_settings wanted = {.rules = self->schema.is_unversioned ? RULES_1 : RULES_LATEST,
                                    .leaves_out_unjoined = secret != NULL,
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
    bool is_sparse; /* It is shown only the rows that matter, each as a chunk. */
} inspection;

static muster_status inspect(void *observer, scan_chunk *chunk, const encoded *rows,
                             muster_error *error)
{
    inspection *self = observer;
    if (self->is_sparse) {
        drift_skip_to(&self->drift, chunk->first_row);
        drift_skip_to(&self->holdout, chunk->first_row);
    }
    label_spellings_observe(&self->labels, self->drift.layout, chunk);
    if (self->holdout.layout != NULL) {
        TRY(drift_observe(&self->holdout, chunk, rows->words.at, error));
    }
    return drift_observe(&self->drift, chunk, rows->words.at, error);
}

/* The plan for one input, of whose rows the schema's labels are read with `scope`. */
static muster_status plan_rows(const training_data *self, const data_settings *settings,
                               const joined_input *joins, encode_scope scope, dataset_plan *out,
                               muster_error *error)
{
    const bool has_labels = self->schema.label != NULL;
    *out =
        (dataset_plan){.scope = has_labels || self->schema.is_retrieval ? scope : ENCODE_FEATURES,
                       .directory = settings->run};
    return has_labels ? joined_input_editor(joins, &out->editor, error) : MUSTER_OK;
}

/* The memory for rows that what has been read so far leaves. */
static uint64_t spare_bytes(const training_data *self, const data_settings *settings)
{
    const uint64_t used =
        training_data_resident_bytes(self) + feature_store_resident_bytes(&self->store);
    return settings->memory_bytes - MIN(settings->memory_bytes, used);
}

/* The memory of reading that the side tables and the sorting of events may have too, since a small
 * --max-memory leaves none for rows. */
static uint64_t borrowed_bytes(const data_settings *settings)
{
    return settings->input.memory_bytes / 3;
}

static void keep_ascending_distinct(u64_array *rows)
{
    sort_u64(rows->at, rows->count);
    size_t kept = 0;
    for (size_t i = 0; i < rows->count; i++) {
        if (kept == 0 || rows->at[i] != rows->at[kept - 1]) {
            rows->at[kept++] = rows->at[i];
        }
    }
    rows->count = kept;
}

static muster_status load_splits(training_data *self, const input *from, const dataset_plan *plan,
                                 const split_plan *divided, dataset *out, muster_error *error)
{
    inspection *seen = plan->observer;
    seen->is_sparse = true;
    u64_array rows = {0};
    muster_status status = drift_list_rows(&seen->drift, plan->expected_rows, &rows, error);
    if (status == MUSTER_OK && seen->holdout.layout != NULL) {
        status = drift_list_rows(&seen->holdout, plan->expected_rows, &rows, error);
    }
    if (status == MUSTER_OK) {
        keep_ascending_distinct(&rows);
        status =
            split_load(out, from, &self->store, plan, divided, &rows, self->cache.owner, error);
    }
    free(rows.at);
    return status;
}

/* `divided` is NULL to read the input in order. `holdout_last` is the fraction of the rows that is
 * held out at their end, or at most 0. */
static muster_status inspect_and_load(training_data *self, const joined_input *joins,
                                      const input *from, const split_plan *divided,
                                      dataset_plan plan, drift_baseline baseline,
                                      double holdout_last, dataset *out, muster_error *error)
{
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
        status = divided != NULL ? load_splits(self, from, &plan, divided, out, error)
                                 : dataset_load(out, from, &self->store, &plan, error);
    }
    if (status == MUSTER_OK) {
        drift_report(&seen.drift, from->settings.events);
        label_spellings_report(&seen.labels, &self->schema, from->settings.events);
        feature_store_report(&self->store, &out->matches,
                             baseline.purpose == DRIFT_TRAINING ? "training rows"
                                                                : "rows of --valid",
                             from->settings.events);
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

/* Loads the training rows into the cache's draft by splits, where that suits. After any failure but
 * a stop they are left empty, for a reading in order that can tell the user what is wrong. */
static muster_status try_splits(training_data *self, const data_settings *settings,
                                dataset_plan plan, drift_baseline baseline, muster_error *error)
{
    plan.directory = self->cache.draft.text;
    plan.name = ENCODED_TRAIN;
    SCOPED(split_plan_free) split_plan divided = {0};
    TRY(split_plan_choose(&divided, &self->source, &self->store, &plan, &settings->workers, error));
    if (divided.splits.count == 0) {
        return MUSTER_OK;
    }
    const muster_status status =
        claim_explain(self->cache.owner,
                      inspect_and_load(self, &self->joins, &self->source, &divided, plan, baseline,
                                       settings->holdout_last, &self->rows, error),
                      error);
    if (status == MUSTER_OK || status == MUSTER_STOPPED || status == MUSTER_BUSY) {
        return status;
    }
    job_events_note(self->cache.record.outer,
                    "reading the input in order, since reading it by splits ended with: %s",
                    error->text);
    dataset_free(&self->rows);
    return MUSTER_OK;
}

/* Loads into the cache's draft if there is one. A run is not lost to a disk that has no room for
 * that: it reads the input again without it. */
static muster_status load(training_data *self, const joined_input *joins, const input *from,
                          dataset_plan plan, drift_baseline baseline, double holdout_last,
                          dataset *out, muster_error *error)
{
    if (self->cache.state == CACHE_DRAFTED) {
        dataset_plan named = plan;
        named.directory = self->cache.draft.text;
        named.name = out == &self->rows ? ENCODED_TRAIN : ENCODED_VALID;
        const muster_status status = claim_explain(
            self->cache.owner,
            inspect_and_load(self, joins, from, NULL, named, baseline, holdout_last, out, error),
            error);
        if (status != MUSTER_IO || strstr(error->text, named.directory) == NULL) {
            return status;
        }
        dataset_free(out);
        cache_abandon(&self->cache, error);
    }
    return inspect_and_load(self, joins, from, NULL, plan, baseline, holdout_last, out, error);
}

/* Infers every schema, and reads the side tables. Sets *rows to the count of the training rows. */
static muster_status read_columns(training_data *self, const data_settings *settings,
                                  const model *parent, side_input *sides, uint64_t *rows,
                                  muster_error *error)
{
    const side_settings side_tables = {
        .names = {[SIDE_USERS] = settings->users, [SIDE_ITEMS] = settings->items},
        .input = settings->input,
        .columns = &settings->columns,
        .parent = parent != NULL ? &parent->store : NULL,
        .directory = settings->run,
        .memory_bytes = settings->memory_bytes + borrowed_bytes(settings)};
    TRY(side_input_infer(sides, &side_tables, &self->source, &self->store, error));
    column_flags columns = settings->columns;
    columns.join_id = self->joins.id_columns == 1 ? self->joins.row_name.items[0] : NULL;
    columns.join_columns = &self->joins.own_columns;
    columns.other_columns = &sides->names;
    columns.side_columns = sides->shown;
    TRY(infer_schema(&self->source, &columns, parent != NULL ? &parent->schema : NULL,
                     &self->schema, rows, error));
    if (self->has_peer && schema_has_history(&self->schema)) {
        return FAIL(error, MUSTER_INVALID,
                    "two parties cannot train on the histories that --user, --item and --time "
                    "make, since a join leaves out some of each user's events; leave out --time, "
                    "or give each row its history as a list with --sequence");
    }
    TRY(feature_store_prepare(&self->store, &self->schema, error));
    return side_input_read(sides, &self->store, error);
}

static muster_status read_events(training_data *self, const data_settings *settings,
                                 const model *parent, const dataset_plan *rows, muster_error *error)
{
    const uint64_t spare = spare_bytes(self, settings);
    const event_input_plan plan = {
        .encoding = dataset_encoding(rows),
        .earlier = parent != NULL ? &parent->store : NULL,
        .expected_rows = rows->expected_rows,
        .sorting_bytes = spare + borrowed_bytes(settings),
        .borrowed_bytes = borrowed_bytes(settings),
        .storage = {.memory_bytes = spare / 2, .directory = settings->run},
        .warns_if_empty = true};
    return event_input_read(&self->store, &self->source, &plan, error);
}

static bool has_lists(const training_data *self)
{
    return schema_has_lists(&self->schema) ||
           schema_has_lists(&self->store.sides[SIDE_USERS].schema) ||
           schema_has_lists(&self->store.sides[SIDE_ITEMS].schema);
}

static muster_status read_training_rows(training_data *self, const data_settings *settings,
                                        const model *parent, muster_error *error)
{
    input *from = &self->source;
    TRY(input_make_rereadable(from, settings->run, error));
    TRY(input_keep_marks(from, error));
    side_input sides = {0};
    uint64_t rows = 0;
    const muster_status status = read_columns(self, settings, parent, &sides, &rows, error);
    side_input_close(&sides);
    TRY(status);
    if (settings->input.list_separator != NULL && !has_lists(self)) {
        job_events_warn(settings->input.events, "--list-separator has no effect without --multi");
    }
    TRY(watch_check_rows(&settings->watch, from, training_data_known_column(self), &self->times,
                         error));
    dataset_plan plan;
    TRY(plan_rows(self, settings, &self->joins, ENCODE_WEIGHTS, &plan, error));
    plan.expected_rows = rows;
    plan.keeps_times = self->schema.time != NULL;
    TRY(self->store.has_history ? read_events(self, settings, parent, &plan, error) : MUSTER_OK);
    plan.memory_bytes = spare_bytes(self, settings);
    const row_layout layout = feature_store_completed_layout(&self->store);
    TRY(cache_begin(&self->cache, rows, row_fixed_words(&layout), error));
    const schema *earlier = parent != NULL ? &parent->schema : NULL;
    const drift_baseline baseline = model_drift_baseline(DRIFT_TRAINING, earlier, parent);
    if (self->cache.state == CACHE_DRAFTED) {
        TRY(try_splits(self, settings, plan, baseline, error));
    }
    return self->rows.rows > 0 ? MUSTER_OK
                               : load(self, &self->joins, from, plan, baseline,
                                      settings->holdout_last, &self->rows, error);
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
    input_leave_out(train, &self->joins.left_out);
    input_leave_out(valid, &self->valid_joins.left_out);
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
    if (self->cache.state == CACHE_DRAFTED) {
        TRY(input_make_rereadable(valid, settings->run, error));
    }
    dataset_plan plan;
    TRY(plan_rows(self, settings, &self->valid_joins, ENCODE_ANY_WEIGHTS, &plan, error));
    plan.memory_bytes = spare_bytes(self, settings);
    TRY(load(self, &self->valid_joins, valid, plan,
             model_drift_baseline(DRIFT_VALIDATION, &self->schema, parent), 0, &self->valid_rows,
             error));
    return self->valid_rows.rows > 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "--valid %s has no rows", input_name(valid, 0));
}

static muster_status read_input(training_data *self, const data_settings *given,
                                const model *parent, muster_error *error)
{
    data_settings settings = *given;
    settings.input.events = &self->cache.record.events;
    input valid = {0};
    const muster_status status = read_files(self, &settings, &valid, parent, error);
    if (settings.watch.sample_rate == 0) {
        input_close(&self->source);
    }
    input_close(&valid);
    TRY(status);
    const event_storage storage = {.memory_bytes = KEPT_EVENTS_MEMORY_BYTES,
                                   .directory = settings.run};
    return schema_has_history(&self->schema)
               ? event_log_keep_latest(&self->store.events, KEPT_EVENTS, storage, error)
               : MUSTER_OK;
}

static encoded_input parts_of(training_data *self)
{
    return (encoded_input){.schema = &self->schema,
                           .store = &self->store,
                           .rows = &self->rows,
                           .valid_rows = &self->valid_rows,
                           .times = &self->times};
}

static void depend_on_joins(input_cache *cache, const joined_input *joins)
{
    for (size_t i = 0; i < joins->parts.count; i++) {
        cache_depend_on(cache, &joins->parts.at[i], sizeof *joins->parts.at);
    }
    for (size_t i = 0; i < joins->row_name.count; i++) {
        cache_depend_on(cache, joins->row_name.items[i], strlen(joins->row_name.items[i]));
    }
}

/* Tells the cache of everything that the schema, the store and the rows are made from. */
static muster_status describe_input(training_data *self, const data_settings *settings,
                                    const model *parent, const secret_key *secret,
                                    muster_error *error)
{
    const column_flags *columns = &settings->columns;
    const uint64_t facts[] = {self->schema.rules,
                              self->schema.is_unversioned,
                              parent != NULL ? parent->checksum : 0,
                              secret != NULL ? secret_hash(secret, "segments", NULL, 0) : 0,
                              (uint64_t)ldexp(settings->flip, 64),
                              columns->numbers,
                              columns->hides_labels,
                              columns->is_retrieval};
    cache_depend_on(&self->cache, facts, sizeof facts);
    depend_on_joins(&self->cache, &self->joins);
    depend_on_joins(&self->cache, &self->valid_joins);
    input_settings listing = settings->input;
    listing.rules = self->schema.rules;
    const strings operands[] = {
        *settings->train,
        *settings->valid,
        {.items = (char **)&settings->users, .count = settings->users != NULL},
        {.items = (char **)&settings->items, .count = settings->items != NULL}};
    for (size_t i = 0; i < COUNT_OF(operands); i++) {
        TRY(input_stamp_add(&self->cache.stamp, &operands[i], listing, error));
    }
    return MUSTER_OK;
}

/* Takes what the run's directory has kept, if it can. The schema has only its rules so far. */
static muster_status reuse_input(training_data *self, const data_settings *settings,
                                 muster_error *error)
{
    const schema chosen = self->schema;
    const encoded_input parts = parts_of(self);
    TRY(cache_reuse(&self->cache, &parts, error));
    if (self->cache.state != CACHE_KEPT) {
        self->schema = chosen;
        return MUSTER_OK;
    }
    input_settings reading = settings->input;
    schema_direct_input(&self->schema, &reading);
    if (settings->watch.sample_rate > 0) {
        TRY(input_open(&self->source, settings->train, reading, error));
        input_leave_out(&self->source, &self->joins.left_out);
    }
    return MUSTER_OK;
}

muster_status training_data_open(training_data *self, const data_settings *settings,
                                 const model *parent, const secret_key *secret, muster_error *error)
{
    self->flip = settings->flip;
    self->has_peer = secret != NULL;
    self->has_parent = parent != NULL;
    self->parent_events = parent != NULL ? &parent->store.events : NULL;
    self->schema.rules = settings->rules;
    self->schema.is_unversioned = settings->is_unversioned;
    TRY(read_joins(self, settings, secret, error));
    cache_open(&self->cache, &settings->cache, settings->run, &settings->input);
    TRY(describe_input(self, settings, parent, secret, error));
    TRY(reuse_input(self, settings, error));
    return self->cache.state == CACHE_KEPT ? MUSTER_OK : read_input(self, settings, parent, error);
}

muster_status training_data_open_kept(training_data *self, const data_settings *settings,
                                      const model *parent, muster_error *error)
{
    self->flip = settings->flip;
    self->has_parent = parent != NULL;
    self->parent_events = parent != NULL ? &parent->store.events : NULL;
    cache_open(&self->cache, &settings->cache, settings->run, &settings->input);
    const encoded_input parts = parts_of(self);
    return cache_read_kept(&self->cache, &parts, error);
}

muster_status training_data_keep(training_data *self, const claim *owner, muster_error *error)
{
    const encoded_input parts = parts_of(self);
    return cache_settle(&self->cache, owner, &parts, error);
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

void training_data_release_rows(training_data *self)
{
    joined_input_free(&self->joins);
    joined_input_free(&self->valid_joins);
    input_close(&self->source);
    dataset_free(&self->rows);
    dataset_free(&self->valid_rows);
    interactions_free(&self->events);
    free(self->times.at);
    self->times = (timeline){0};
}

void training_data_free(training_data *self)
{
    training_data_release_rows(self);
    feature_store_free(&self->store);
    schema_free(&self->schema);
    cache_close(&self->cache);
}
