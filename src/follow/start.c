#include "follow/start.h"

#include "checkpoint/run_directory.h"
#include "follow/bin_shares.h"
#include "graph/graph_json.h"
#include "train/budget.h"
#include "train/identity.h"
#include "train/old_model.h"

#define SHARES_OF_MEMORY 8 /* Of what the table could grow into. Rows get one, and reading one. */
#define LEAST_READING_BYTES ((uint64_t)32 << 20)

/* Leaves room beside the table for files that are larger than the first. */
static void reserve_memory(followed_run *self)
{
    plan *steps = &self->trainer.plan.steps;
    const uint64_t table_bytes = self->trainer.settings->servers == 0
                                     ? table_bytes_for(&steps->store.rules, steps->expected_ids)
                                     : 0;
    const uint64_t share =
        (steps->store.max_bytes - MIN(steps->store.max_bytes, table_bytes)) / SHARES_OF_MEMORY;
    data_settings *reading = &self->reading;
    self->sides.memory_bytes = reading->memory_bytes + reading->input.memory_bytes;
    reading->memory_bytes = MIN(reading->memory_bytes, share);
    reading->input.memory_bytes = MIN(reading->input.memory_bytes, MAX(share, LEAST_READING_BYTES));
    steps->store.max_bytes -= 2 * share;
}

/* What the first file's rows are read with. */
typedef struct {
    followed_run *run;
    holdout_settings holdout;
} first_reading;

static muster_status read_first_file(void *context, const listing *found, muster_error *error)
{
    const first_reading *self = context;
    trainer *training = &self->run->trainer;
    const strings names = {.items = &found->files.at[0].name, .count = 1};
    data_settings reading = self->run->reading;
    reading.train = &names;
    reading.input.listed = found;
    muster_status status = trainer_read_input(training, reading, NULL, error);
    if (status == MUSTER_OK) {
        status = training_data_divide(&training->data, &self->holdout, training->settings->events,
                                      error);
    }
    if (status != MUSTER_OK) {
        training_data_free(&training->data);
        training->data = (training_data){0};
    }
    return status;
}

static muster_status plan_from_first_file(followed_run *self, muster_error *error)
{
    trainer *training = &self->trainer;
    training_data *data = &training->data;
    training_plan *planned = &training->plan;
    TRY(training->resolver->choose_plan(training->resolver, data, NULL, planned, error));
    /* In the first file most users are new, and later ones bring new users of their own. */
    planned->steps.compute.history_dropout = 0;
    planned->schedule.last_step = planned->schedule.steps_per_epoch;
    planned->period = 1;
    TRY(trainer_accept_plan(training, error));
    json_auto_t *bins = NULL;
    TRY(bin_shares_count(&data->rows, &data->schema, &bins, error));
    self->constants =
        json_pack("{so sI sf sO sO}", "graph", graph_to_json(&planned->steps.compute.graph), "rows",
                  (json_int_t)data->train_count, "weight", data->weight, "bins", bins,
                  "column_flags", self->followed->column_flags);
    if (self->constants == NULL) {
        return FAIL_MEMORY(error);
    }
    return kept_store_add(&self->kept, &data->store, 1, planned->expire_after, error);
}

/* With no checkpoint at the end of a file, a cursor that has consumed many is of no use. */
static muster_status check_early_cursor(followed_run *self, muster_error *error)
{
    const char *run = self->trainer.settings->run;
    cursor *decided = &self->files.cursor;
    old_model standing;
    TRY(old_model_read(run, &standing, error));
    if (standing == OLD_MODEL_DISCARDED && decided->consumed_files > 0) {
        cursor_free(decided); /* --fresh was killed before it had replaced that. */
    }
    return decided->consumed_files <= 1
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "%s has learned %s files, and has no checkpoint of that left. Go on from its "
                      "model with --init-from %s and another --out, or replace it with --fresh",
                      run, text_count(decided->consumed_files).text, run);
}

/* Removes the checkpoints from within a first file that has since been deleted or replaced, or
 * whose side tables have changed. Those have fixed the schemas too, so nothing of them can be kept.
 */
static muster_status undo_lost_first_file(followed_run *self, muster_error *error)
{
    trainer *training = &self->trainer;
    const json_t *position = json_object_get(training->start.state, STATE_POSITION);
    json_auto_t *store_now = NULL;
    TRY(feature_store_describe(&training->data.store, &store_now, error));
    const json_t *store_before =
        json_object_get(json_object_get(training->start.state, "identity"), "feature_store");
    const bool is_same = json_hex_at(position, "fingerprint") == training->data.rows.fingerprint &&
                         (store_now == NULL || json_equal(store_now, store_before));
    if (position == NULL || self->files.cursor.consumed_files > 0 || is_same) {
        return MUSTER_OK;
    }
    job_events_warn(
        training->settings->events,
        "the run was stopped within its first file, whose rows or side tables are not the same any "
        "more; beginning again");
    manifest_free(&training->start);
    training->start = (manifest){0};
    return checkpoint_clear(&training->coordinator.owner, 0, error);
}

static muster_status choose_reading(followed_run *self, run_origin origin, muster_error *error)
{
    settings_resolver *resolver = self->trainer.resolver;
    TRY(resolver->choose_input(resolver, origin, self->trainer.settings->proposal, &self->reading,
                               error));
    self->reading.input.damage_is_invalid = true; /* An I/O error would be retried for ever. */
    return MUSTER_OK;
}

static muster_status begin_run(followed_run *self, muster_error *error)
{
    trainer *training = &self->trainer;
    settings_resolver *resolver = training->resolver;
    first_reading first = {.run = self};
    TRY(check_early_cursor(self, error));
    if (followed_directory_check(&self->files.directory, error) != MUSTER_OK) {
        return self->files.directory.lake != NULL ? MUSTER_IO : MUSTER_INVALID;
    }
    TRY(trainer_open_origin(training, error));
    TRY(choose_reading(self, trainer_origin(training), error));
    TRY(resolver->choose_model(resolver, &first.holdout, error));
    self->reading.cache.mode = CACHE_OFF;
    file_source_begin(&self->files, self->reading.cache.flags, false);
    TRY(file_source_next(&self->files, NULL, read_first_file, &first, error));
    self->has_rows = true;
    TRY(undo_lost_first_file(self, error));
    TRY(plan_from_first_file(self, error));
    reserve_memory(self);
    TRY(trainer_keep_input(training, error));
    TRY(file_source_take(&self->files, error));
    TRY(trainer_go_to_start(training, error));
    if (self->files.defers_saving) { /* The old run is gone now. */
        self->files.defers_saving = false;
        TRY(file_source_take(&self->files, error));
    }
    return kept_store_save(&self->kept, &training->data.store, &training->coordinator.owner, 1,
                           error);
}

/* Fills the schema and the store of trainer.data, and `out` as if the run so far were a parent. */
static muster_status recall_data(followed_run *self, uint64_t files, model *out,
                                 muster_error *error)
{
    trainer *training = &self->trainer;
    training_data *data = &training->data;
    json_t *identity = json_object_get(training->start.state, "identity");
    self->constants = json_incref(json_object_get(training->start.state, STATE_CONSTANTS));
    TRY(schema_from_json(&data->schema, json_object_get(identity, "schema"), error));
    TRY(kept_store_load(&self->kept, &data->store, &data->schema,
                        json_object_get(identity, "feature_store"), training->settings->run, files,
                        error));
    data->train_count = json_count_at(self->constants, "rows");
    data->weight = json_real_at(self->constants, "weight");
    *out = (model){.metadata = identity, .schema = data->schema};
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        out->ids += manifest_newest_layer(&training->start)[shard].entries;
    }
    return graph_from_json(&out->graph, json_object_get(self->constants, "graph"),
                           row_fields(&data->store.layout), error);
}

/* A copy of `identity` whose settings are those that a rerun may not change. --expire-after it may,
 * since a run that has outgrown its memory has no other way to go on. */
static json_t *fixed_part(json_t *identity, json_t *settings, json_t *columns)
{
    json_t *fixed = json_copy(settings);
    json_object_update(fixed, columns);
    json_object_del(fixed, "expire-after");
    json_t *out = json_copy(identity);
    json_object_set_new(out, "settings", fixed);
    return out;
}

/* The model of --init-from need not be there any more. If it is, it must be the same. */
static void describe_parent(const char *name, json_t *identity)
{
    SCOPED(model_close) model parent = {0};
    muster_error ignored;
    if (name != NULL && model_open_for(&parent, name, MODEL_INSPECTING, &ignored) == MUSTER_OK) {
        json_t *data = json_copy(json_object_get(identity, "data"));
        json_object_set_new(data, "init-from", json_string(text_hex(parent.checksum).text));
        json_object_set_new(identity, "data", data);
    }
}

/* Refuses flags that ask for another run, and completes the plan's identity. */
static muster_status adopt_identity(followed_run *self, muster_error *error)
{
    trainer *training = &self->trainer;
    json_t *stored = json_object_get(training->start.state, "identity");
    json_auto_t *before = fixed_part(stored, json_object_get(stored, "settings"),
                                     json_object_get(self->constants, "column_flags"));
    json_auto_t *now =
        fixed_part(stored, training_plan_settings(&training->plan), self->followed->column_flags);
    describe_parent(training->settings->init_from, now);
    TRY(identity_check(before, now, training->settings->run, error));
    json_t *identity = json_copy(stored);
    const int failures = json_object_update(identity, training->plan.identity);
    json_decref(training->plan.identity);
    training->plan.identity = identity;
    return failures == 0 && json_object_set(training->start.state, "identity", identity) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

/* A rerun may leave out --users and --items, or name other files, but cannot add a table. */
static muster_status check_side_tables(const followed_run *self, muster_error *error)
{
    const char *const given[SIDE_COUNT] = {self->reading.users, self->reading.items};
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (given[role] != NULL && !side_data_is_present(&self->trainer.data.store.sides[role])) {
            return FAIL(error, MUSTER_INVALID,
                        "%s began without --%s. To add that table, go on with --init-from %s and "
                        "another --out",
                        self->reading.run, side_name(role), self->reading.run);
        }
    }
    return MUSTER_OK;
}

static muster_status resume_run(followed_run *self, uint64_t files, muster_error *error)
{
    trainer *training = &self->trainer;
    const train_settings *settings = training->settings;
    settings_resolver *resolver = training->resolver;
    training_plan *planned = &training->plan;
    model so_far;
    TRY(recall_data(self, files, &so_far, error));
    const run_origin origin = {.parent = &so_far, .recipe = identity_recipe(so_far.metadata)};
    TRY(choose_reading(self, origin, error));
    TRY(check_side_tables(self, error));
    TRY(resolver->recall_plan(resolver, &training->data, planned, error));
    TRY(adopt_identity(self, error));
    planned->period = (uint32_t)files;
    planned->schedule = (schedule){.steps_per_epoch = 1,
                                   .last_step = SCHEDULE_NEVER,
                                   .validate_every = SCHEDULE_NEVER,
                                   .validation_cycle = SCHEDULE_NEVER,
                                   .patience = SCHEDULE_NEVER,
                                   .pause_every = 1};
    TRY(budget_settle(settings, &training->data, 0, planned, error));
    reserve_memory(self);
    training->is_accepted = true;
    file_source_begin(&self->files, self->reading.cache.flags, true);
    return trainer_go_to_start(training, error);
}

/* Sets trainer.start and the cursor to what the directory has. */
static muster_status recover(followed_run *self, muster_error *error)
{
    trainer *training = &self->trainer;
    const char *run = training->settings->run;
    json_auto_t *identity = NULL;
    TRY(old_model_read_identity(run, &identity, error));
    if (identity != NULL &&
        json_object_get(json_object_get(identity, "settings"), "follow") == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "%s holds a run that was trained without --follow. Go on from it with "
                    "--init-from %s and another --out, or replace it with --fresh",
                    run, run);
    }
    TRY(trainer_recover(training, error));
    const muster_status status = cursor_load(&self->files.cursor, run, error);
    if (status != MUSTER_DAMAGED) {
        return status;
    }
    cursor_free(&self->files.cursor);
    if (training->start.step > 0) {
        job_events_warn(training->settings->events,
                        "%s; going on after the last file that the checkpoint has", error->text);
    }
    return MUSTER_OK;
}

muster_status followed_run_start(followed_run *self, muster_error *error)
{
    trainer *training = &self->trainer;
    const train_settings *settings = training->settings;
    self->files = (file_source){.host = &training->coordinator,
                                .events = settings->events,
                                .defers_saving = settings->is_fresh};
    training->must_clear = settings->is_fresh;
    TRY(followed_directory_open(&self->files.directory, self->followed->directory,
                                self->followed->marker, settings->run, error));
    TRY(run_directory_check_file(settings->run, CURSOR_FILE_NAME, error));
    TRY(trainer_take_directory(training, error));
    TRY(settings->is_fresh ? MUSTER_OK : recover(self, error));
    const uint64_t files =
        json_count_at(json_object_get(training->start.state, STATE_POSITION), "files");
    TRY(files > 0 ? resume_run(self, files, error) : begin_run(self, error));
    TRY(trainer_begin(training, false, error));
    if (settings->is_cluster) {
        meters_count_rollbacks(&training->meters, 0);
    }
    model_close(&training->parent_file);
    return MUSTER_OK;
}
