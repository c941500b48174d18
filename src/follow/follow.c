#include "follow/follow.h"

#include "base/machine.h"
#include "export/model_updater.h"
#include "follow/file_name.h"
#include "follow/file_rows.h"
#include "follow/position.h"
#include "follow/start.h"
#include "train/old_model.h"

typedef struct {
    followed_run run;
    follow_position position; /* At the end of the last file that was learned. */
    uint64_t read_files; /* How many files have been read, and have their events in the store. */
    validator validator; /* Has the rows of the current file that have been scored. */
    model_updater updater;
    json_t *warned; /* As in a file_job. */
} following;

static validation_job validation_of(const following *self)
{
    const trainer *training = &self->run.trainer;
    return (validation_job){.settings = training->settings,
                            .steps = &training->plan.steps,
                            .plots = training->meters.plots};
}

/* Works out the figures of the file whose last step has been taken. Its checkpoint holds them. */
static muster_status finish_validation(following *self, muster_error *error)
{
    trainer *training = &self->run.trainer;
    loop *steps = &training->loop;
    const uint64_t start_ns = clock_ns();
    TRY(evaluator_finish(&self->validator.evaluator, &steps->validation, error));
    steps->validated_step = steps->step;
    publisher_set_step(training->meters.publisher, steps->step);
    meters_record_validation(&training->meters, steps->step, &steps->validation,
                             clock_ns() - start_ns);
    meters_record_best(&training->meters, steps->step, &steps->validation);
    return MUSTER_OK;
}

/* Progressive validation: a file's figures are those of its rows as they were scored just before
 * each was learned. */
static muster_status observe_step(void *context, const row_list *rows, const float *logits,
                                  muster_error *error)
{
    following *self = context;
    trainer *training = &self->run.trainer;
    loop *steps = &training->loop;
    const validation_job job = validation_of(self);
    const size_t heads = graph_heads(&job.steps->compute.graph);
    for (size_t i = 0; i < rows->count; i++) {
        TRY(validator_add(&self->validator, &job, rows->at[i], logits + i * heads, error));
    }
    const bool saves_next =
        steps->step == training->plan.schedule.last_step && !steps->leaves_last_save;
    return saves_next ? finish_validation(self, error) : MUSTER_OK;
}

/* A checkpoint keeps the one of its best step. So one from the middle of a file keeps that of the
 * end of the last, to which the run can return if the file is lost. */
static muster_status decide(void *context, step_decision *decided, muster_error *error)
{
    decided->is_best |= decided->ends;
    return MUSTER_OK;
}

/* The position of the loop as it stands. It borrows its name. */
static follow_position current_position(const following *self)
{
    const trainer *training = &self->run.trainer;
    const dataset *rows = &training->data.rows;
    follow_position out = self->position;
    if (!self->run.has_rows) {
        return out;
    }
    if (training->loop.step != training->plan.schedule.last_step) {
        out.fingerprint = rows->fingerprint;
        return out;
    }
    return (follow_position){.files = out.files + 1,
                             .rows = out.rows + rows->rows,
                             .skipped_rows = out.skipped_rows + rows->skipped_rows,
                             .step = training->loop.step,
                             .last_file = self->run.files.file.name};
}

static void save_state(void *context, json_t *state)
{
    const following *self = context;
    const follow_position now = current_position(self);
    json_object_set_new(state, STATE_POSITION, follow_position_to_json(&now));
    json_object_set(state, STATE_CONSTANTS, self->run.constants);
}

static muster_status confirm_save(void *context, bool goes_on, muster_error *error)
{
    return MUSTER_OK;
}

/* Whether an earlier process has taken the next file, and that has not been deleted since. */
static bool repeats_next_file(const following *self)
{
    const file_source *files = &self->run.files;
    const decision *taken = cursor_taken_after(&files->cursor, self->position.last_file);
    if (taken == NULL || self->position.step >= self->run.followed->max_steps) {
        return false;
    }
    listed_file next = taken->file;
    bool exists;
    muster_error ignored; /* Reading the file meets the same fault, and waits for it to pass. */
    return followed_directory_examine(&files->directory, &next, &exists, &ignored) != MUSTER_OK ||
           exists;
}

/* Whether an earlier process has left a model that has the next file too, which is to be learned
 * again. That model stays, so that served scores do not go back in time. */
static bool model_is_ahead(const following *self)
{
    SCOPED(model_layers_close) model_layers files = {0};
    if (self->updater.layers.count > 0 || !repeats_next_file(self) ||
        model_layers_open(&files, self->run.trainer.settings->run, &(muster_error){{0}}) !=
            MUSTER_OK) {
        return false;
    }
    json_auto_t *progress = model_reader_parse(model_layers_top(&files), MODEL_PROGRESS);
    return json_count_at(progress, "files") == self->position.files + 1;
}

/* Brings the model in the run's directory to the end of the last file that was learned. It reads
 * that step's checkpoint, or `held` if that is not NULL (export/model_updater.h). */
static muster_status update_model(following *self, const store *held, bool is_whole,
                                  muster_error *error)
{
    trainer *training = &self->run.trainer;
    kept_store *kept = &self->run.kept;
    const claim *owner = &training->coordinator.owner;
    if (self->position.files == 0 ||
        !kept_store_advance(kept, &training->data.store, self->position.files)) {
        return MUSTER_OK; /* In the second case a checkpoint was damaged, and the model is newer. */
    }
    if (model_is_ahead(self)) {
        return MUSTER_OK;
    }
    activity_set(&training->coordinator.activity, "the model to be written");
    SCOPED(manifest_free) manifest from = {0};
    TRY(held != NULL ? MUSTER_OK
                     : checkpoint_read(owner->run.text, self->position.step, &from, error));
    json_auto_t *progress = json_pack("{sI sI}", "files", (json_int_t)self->position.files, "rows",
                                      (json_int_t)self->position.rows);
    TRY(progress != NULL ? MUSTER_OK : FAIL_MEMORY(error));
    const model_origin origin = {.from = &from,
                                 .held = held,
                                 .plan = &training->plan.steps.store,
                                 .graph = &training->plan.steps.compute.graph,
                                 .threads = training->settings->threads};
    const model_update request = {.owner = owner,
                                  .origin = &origin,
                                  .identity = training->plan.identity,
                                  .progress = progress,
                                  .store = &training->data.store,
                                  .store_description = kept_store_description(kept),
                                  .store_bytes = kept_store_bytes(kept),
                                  .is_whole = is_whole};
    TRY(model_updater_apply(&self->updater, &request, error));
    old_model standing;
    TRY(old_model_read(owner->run.text, &standing, error));
    return standing == OLD_MODEL_OF_THIS_RUN
               ? MUSTER_OK
               : old_model_record(owner, OLD_MODEL_OF_THIS_RUN, error);
}

/* Puts the files that have been learned in the model, and then gives them up. */
static muster_status consume(following *self, muster_error *error)
{
    trainer *training = &self->run.trainer;
    const follow_position *learned = &self->position;
    registry *metrics = training->settings->events->metrics;
    loop *steps = &training->loop;
    uint64_t start_ns = clock_ns();
    uint64_t update_ns = 0;
    if (steps->saved_step != steps->step) { /* Servers need not wait for the checkpoint. */
        TRY(update_model(self, steps->executor->held, false, error));
        update_ns = clock_ns() - start_ns;
        TRY(finish_validation(self, error));
        TRY(loop_save(steps, false, error));
        start_ns = clock_ns();
    }
    TRY(update_model(self, NULL, false, error));
    registry_time(metrics, "model_update_seconds", NULL, update_ns + clock_ns() - start_ns);
    registry_set(metrics, "files_learned", NULL, (double)learned->files);
    TRY(kept_store_compact(&self->run.kept, &training->data.store, &training->coordinator.owner,
                           training->settings->keep_checkpoints + 1, error));
    return learned->files > 0
               ? file_source_consume(&self->run.files, learned->last_file, learned->files, error)
               : MUSTER_OK;
}

static muster_status read_file(void *context, const listing *found, muster_error *error)
{
    following *self = context;
    followed_run *run = &self->run;
    feature_store *features = &run->trainer.data.store;
    const uint32_t number = (uint32_t)self->position.files + 1;
    /* A file that was taken before is learned with the side tables that it was taken with. */
    TRY(cursor_taken_after(&run->files.cursor, self->position.last_file) != NULL
            ? kept_store_recall_tables(&run->kept, features, run->reading.run, number, error)
            : side_watch_refresh(&run->sides, &run->reading, &run->kept, features, error));
    const file_job job = {.reading = &run->reading,
                          .plan = &run->trainer.plan,
                          .found = found,
                          .number = number,
                          .sinks = run->trainer.monitor,
                          .first_bins = json_object_get(run->constants, "bins"),
                          .warned = self->warned};
    return file_rows_read(&run->trainer.data, &job, error);
}

/* Workers are sent the table of items when they begin, for the items of histories. */
static muster_status resend_items(following *self, muster_error *error)
{
    trainer *training = &self->run.trainer;
    if (!training->settings->is_cluster || training->data.store.layout.items == NULL ||
        !store_layer_has_table(&self->run.kept.pending.content, SIDE_ITEMS)) {
        return MUSTER_OK;
    }
    manifest_free(&training->start);
    TRY(checkpoint_read(training->settings->run, training->loop.step, &training->start, error));
    loop_go_to(&training->loop, &training->start);
    return MUSTER_OK;
}

static muster_status take_file(following *self, muster_error *error)
{
    followed_run *run = &self->run;
    trainer *training = &run->trainer;
    if (self->position.files == AGING_MOST_PERIODS) {
        return FAIL(error, MUSTER_INVALID,
                    "a run learns at most %s files; go on with --init-from and another --out",
                    text_count(AGING_MOST_PERIODS).text);
    }
    TRY(file_source_next(&run->files, self->position.last_file, read_file, self, error));
    run->has_rows = true;
    self->read_files = self->position.files + 1;
    feature_store *features = &training->data.store;
    TRY(kept_store_add(&run->kept, features, (uint32_t)self->read_files,
                       training->plan.expire_after, error));
    TRY(kept_store_save(&run->kept, features, &training->coordinator.owner, self->read_files,
                        error));
    TRY(file_source_take(&run->files, error));
    return resend_items(self, error);
}

/* Has the loop learn the rows that have been read, from wherever it stands among them. */
static muster_status learn_file(following *self, muster_error *error)
{
    trainer *training = &self->run.trainer;
    const follow_position *before = &self->position;
    loop *steps = &training->loop;
    if (steps->step > before->step && before->fingerprint != training->data.rows.fingerprint) {
        TRY(checkpoint_clear(&training->coordinator.owner, before->step + 1, error));
        return FAIL(error, MUSTER_LOST, "the file that was being learned is not the same any more");
    }
    schedule *planned = &training->plan.schedule;
    planned->first_step = before->step;
    planned->steps_per_epoch =
        divide_up(training->data.train_count, training->plan.steps.batch_rows);
    planned->last_step = planned->first_step + planned->steps_per_epoch;
    training->plan.period = (uint32_t)before->files + 1;
    steps->stopping.best_step = before->files > 0 ? before->step : MANIFEST_NO_STEP;
    steps->saved_at_ns = clock_ns(); /* The wait for the file has left nothing to save. */
    const validation_job job = validation_of(self);
    validator_reset(&self->validator, &job, training->data.train_count);
    memset(job.plots, 0, training->data.schema.heads.count * sizeof *job.plots);
    activity_set(&training->coordinator.activity, "nothing: it is training");
    /* A cluster's save can fail and take the loop back, so it comes before the position moves. */
    steps->leaves_last_save = steps->executor->held != NULL;
    TRY(loop_advance(steps, error));

    follow_position reached = current_position(self);
    TRY(file_name_set(&self->position.last_file, reached.last_file, error));
    reached.last_file = self->position.last_file;
    self->position = reached;
    self->run.has_rows = false;
    return MUSTER_OK;
}

/* Tells of the file that has just been consumed, on which `trained` was spent. */
static void announce_file(following *self, tally trained)
{
    trainer *training = &self->run.trainer;
    job_events *events = training->settings->events;
    path name = path_format("%s", self->position.last_file);
    text_make_printable(name.text);
    json_t *fields = json_pack(
        "{ss sI sI sI sI sf so}", "file", name.text, "files", (json_int_t)self->position.files,
        "rows", (json_int_t)training->data.train_count, "step", (json_int_t)self->position.step,
        "ids", (json_int_t)self->updater.ids, "train_seconds", (double)trained.duration_ns / 1e9,
        "rows_per_second", json_figure((double)trained.rows * 1e9 / (double)trained.duration_ns));
    json_object_update_new(fields,
                           figures_report(&training->loop.validation, &training->data.schema));
    monitor_show(training->monitor, "last_file", json_string(name.text));
    registry_event(events->metrics, "file", NULL, json_deep_copy(fields));
    meters_write(&training->meters, self->position.step, true);
    job_events_event(events, "file", fields);
}

/* Takes the position from the checkpoint at which the loop stands. */
static muster_status go_to_start(following *self, muster_error *error)
{
    followed_run *run = &self->run;
    trainer *training = &run->trainer;
    TRY(follow_position_read(&self->position,
                             json_object_get(training->start.state, STATE_POSITION), error));
    const uint64_t files = self->position.files;
    self->read_files = self->read_files > 0 ? self->read_files : files + run->has_rows;
    run->has_rows &= self->read_files == files + 1;
    if (self->read_files > files + run->has_rows) {
        return FAIL(error, MUSTER_IO,
                    "the newest checkpoint that is whole is of an earlier file; run %s to go on "
                    "from there",
                    trainer_same_command(training));
    }
    return consume(self, error);
}

static muster_status learn_files(void *context, muster_error *error)
{
    following *self = context;
    trainer *training = &self->run.trainer;
    TRY(go_to_start(self, error));
    while (self->position.step < self->run.followed->max_steps) {
        TRY(loop_begin(&training->loop, error)); /* A large table loads before a file waits. */
        TRY(self->run.has_rows ? MUSTER_OK : take_file(self, error));
        const tally before = training->meters.total;
        TRY(learn_file(self, error));
        TRY(consume(self, error));
        const tally *after = &training->meters.total;
        announce_file(self, (tally){.rows = after->rows - before.rows,
                                    .duration_ns = after->duration_ns - before.duration_ns});
        loop_release_rows(&training->loop);
        training_data_release_rows(&training->data);
        if (finder_backlog(&self->run.files.finder) == 0) {
            model_updater_make_room(&self->updater, &training->coordinator.owner);
        }
    }
    return MUSTER_OK;
}

static muster_status supervise(void *context, muster_error *error)
{
    following *self = context;
    return trainer_supervise(&self->run.trainer, learn_files, self, error);
}

static muster_status report(following *self, muster_error *error)
{
    trainer *training = &self->run.trainer;
    const follow_position *end = &self->position;
    const tally *trained = &training->meters.total;
    path model_name = path_join(training->settings->run, MODEL_FILE_NAME);
    text_make_printable(model_name.text);
    training->result = json_pack(
        "{ss sI sI sI sI sI sI sI sf so}", "model", model_name.text, "files",
        (json_int_t)end->files, "set_aside", (json_int_t)self->run.files.cursor.set_aside, "rows",
        (json_int_t)end->rows, "skipped_rows", (json_int_t)end->skipped_rows, "ids",
        (json_int_t)self->updater.ids, "steps", (json_int_t)end->step, "resumed_from_step",
        (json_int_t)training->first_step, "train_seconds", (double)trained->duration_ns / 1e9,
        "rows_per_second", json_figure((double)trained->rows * 1e9 / (double)trained->duration_ns));
    const int failures = json_object_update_new(
        training->result, figures_report(&training->loop.validation, &training->data.schema));
    return failures == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

/* Leaves one whole model file, with all the files that the newest checkpoint has to their end. */
static muster_status finish_model(following *self, muster_error *error)
{
    const char *run = self->run.trainer.settings->run;
    SCOPED(manifest_free) manifest newest = {0};
    TRY(checkpoint_peek(run, &newest, error));
    TRY(follow_position_read(&self->position, json_object_get(newest.state, STATE_POSITION),
                             error));
    return update_model(self, NULL, true, error);
}

static muster_status run(following *self, muster_error *error)
{
    const muster_status started = followed_run_start(&self->run, error);
    if (started == MUSTER_STOPPED && !self->run.trainer.is_accepted) {
        return FAIL(error, started, "stopped before the first file");
    }
    TRY(started);
    const muster_status status = trainer_train(&self->run.trainer, error);
    if (status != MUSTER_OK && status != MUSTER_STOPPED) {
        return status;
    }
    const muster_error ending = *error;
    TRY(finish_model(self, error));
    *error = ending;
    return status == MUSTER_OK ? report(self, error) : status;
}

muster_status train_following(const train_settings *settings, const follow_settings *followed,
                              settings_resolver *resolver, json_t **result, muster_error *error)
{
    following *self;
    TRY(ALLOCATE(&self, 1, error));
    self->run.followed = followed;
    self->warned = json_object();
    const loop_hooks hooks = {
        .context = self,
        .stops_at_once = true,
        .keep_checkpoints = settings->keep_checkpoints,
        .run = supervise,
        .decide = decide,
        .save_state = save_state,
        .confirm_save = confirm_save,
        .observe_step = observe_step,
    };
    trainer *training = &self->run.trainer;
    muster_status status = trainer_open(training, settings, resolver, hooks, error);
    if (status == MUSTER_OK) {
        status = run(self, error);
    }
    if (training->coordinator.control != NULL) {
        status = claim_explain(&training->coordinator.owner, status, error);
    }
    model_updater_free(&self->updater);
    validator_free(&self->validator);
    *result = trainer_close(training, status, error);
    file_source_free(&self->run.files);
    kept_store_free(&self->run.kept);
    json_decref(self->run.constants);
    json_decref(self->warned);
    free(self->position.last_file);
    free(self);
    return status;
}
