#include "train/trainer.h"

#include "base/checksum.h"
#include "base/machine.h"
#include "checkpoint/run_directory.h"
#include "graph/product_timing.h"
#include "train/boosting.h"
#include "train/budget.h"
#include "train/comparison.h"
#include "train/export.h"
#include "train/identity.h"
#include "train/initial_checkpoint.h"
#include "train/last_pass.h"
#include "train/old_model.h"
#include "train/tuning_record.h"
#include "train/valid_importance.h"

#include <inttypes.h>

#define MOST_USEFUL_TEAM ((size_t)4) /* Of threads for a slice, with the default layers. */
/* A thread sorts a 64th of the ids with 40 bytes each. So many take less than the table's index. */
#define MOST_THREADS_BESIDE_TABLE 16
#define LEAST_GPU_SLICE 1024
#define MOST_FIRST_ATTEMPTS 10 /* To set the first parameters while servers are being lost. */

muster_status trainer_open(trainer *self, const train_settings *settings,
                           settings_resolver *resolver, loop_hooks hooks, muster_error *error)
{
    self->settings = settings;
    self->resolver = resolver;
    self->cluster = settings->cluster;
    self->loop =
        loop_create(settings, &self->data, &self->plan, &self->coordinator, &self->meters, hooks);
    TRY(directory_make(settings->run, error));
    TRY(claim_probe(settings->run, settings->cluster.control.timeout_ms, settings->events,
                    &self->probed, error));
    TRY(run_directory_check(settings->run, settings->is_fresh, error));
    TRY(old_model_check_names(settings->run, settings->is_fresh, error));
    return watch_open(&settings->watch, &self->monitor, error);
}

muster_status trainer_take_directory(trainer *self, muster_error *error)
{
    const cluster_settings *cluster = &self->settings->cluster;
    if (self->coordinator.control != NULL) {
        return MUSTER_OK;
    }
    TRY(slice_queue_create(&cluster->control, cluster->is_exact, &self->slices, error));
    TRY(task_queue_create(&cluster->control, self->settings->flags, &self->coordinator.owner,
                          &self->tasks, error));
    const control_handlers handlers = {.jobs = slice_queue_handler(self->slices),
                                       .tasks = task_queue_handler(self->tasks)};
    activity_set(&self->coordinator.activity, "its input to be read");
    TRY(coordinator_take_directory(&self->coordinator, self->settings->run, self->probed,
                                   &cluster->control, handlers, &self->loop.step, error));
    coordinator_watch(&self->coordinator, self->monitor);
    return MUSTER_OK;
}

muster_status trainer_await_workers(trainer *self, muster_error *error)
{
    if (self->has_workers) {
        return MUSTER_OK;
    }
    TRY(control_server_await(self->coordinator.control, &self->cluster.first_quorum, error));
    self->has_workers = true;
    self->cluster.first_quorum = self->cluster.later_quorum;
    return MUSTER_OK;
}

static muster_status open_parent(trainer *self, muster_error *error)
{
    const char *name = self->settings->init_from;
    const memory_settings *memory = &self->settings->memory;
    if (name == NULL) {
        return MUSTER_OK;
    }
    if (memory->parent_bytes > 0 && memory->limit < memory->least_bytes) {
        return FAIL(error, MUSTER_NO_MEMORY,
                    "training needs more than %s of memory, since the model of --init-from takes "
                    "%s, but %s %s",
                    text_size(memory->least_bytes).text, text_size(memory->parent_bytes).text,
                    memory->limit_name, text_size(memory->limit).text);
    }
    TRY(model_open_for(&self->parent_file, name, MODEL_TRAINING, error));
    self->parent = &self->parent_file;
    if (self->parent->has_trees) {
        return FAIL(error, MUSTER_INVALID,
                    "--init-from %s is a model of trees, which cannot go on with other data; to "
                    "add trees to that run, raise its --trees",
                    name);
    }
    if (path_is_same(self->parent->name.text,
                     path_join(self->settings->run, MODEL_FILE_NAME).text)) {
        return FAIL(error, MUSTER_INVALID,
                    "--init-from and --out are the same run; give --out a new directory, since "
                    "resuming after a stop needs the earlier model unchanged");
    }
    return MUSTER_OK;
}

muster_status trainer_open_origin(trainer *self, muster_error *error)
{
    TRY(open_parent(self, error));
    TRY(tuning_record_read(self->settings, &self->tuning, error));
    return self->settings->is_fresh
               ? MUSTER_OK
               : old_model_read_identity(self->settings->run, &self->stored, error);
}

run_origin trainer_origin(const trainer *self)
{
    const json_t *identity =
        self->stored != NULL ? self->stored : json_object_get(self->tuning, "identity");
    return (run_origin){.parent = self->parent,
                        .recipe = identity != NULL ? identity_recipe(identity) : 0};
}

static muster_status take_claim(void *context, const claim **out, muster_error *error)
{
    trainer *self = context;
    *out = &self->coordinator.owner;
    return trainer_take_directory(self, error);
}

/* See split_workers. It waits only if the workers that are expected will be enough. */
static muster_status count_workers(void *context, size_t *out, muster_error *error)
{
    trainer *self = context;
    const size_t own_threads = pool_threads(self->settings->threads);
    if (self->cluster.first_quorum.workers > own_threads) {
        TRY(trainer_await_workers(self, error));
    }
    const control_server_figures present = control_server_count(self->coordinator.control);
    *out = present.slots > own_threads ? present.workers : 0;
    return MUSTER_OK;
}

static muster_status run_tasks(void *context, const task_batch *batch, muster_error *error)
{
    trainer *self = context;
    return task_queue_run(self->tasks, self->coordinator.control, batch, error);
}

muster_status trainer_read_input(trainer *self, data_settings reading, const secret_key *secret,
                                 muster_error *error)
{
    /* Each row's cut and gradients pass through two parties' coordinators, so the rows go too. */
    reading.cache.has_readers = self->settings->is_cluster && secret == NULL;
    reading.cache.has_trials = self->settings->is_cluster && self->settings->trials > 0;
    reading.cache.take_claim = take_claim;
    reading.cache.context = self;
    if (self->settings->is_cluster) {
        reading.workers =
            (split_workers){.count = count_workers, .run = run_tasks, .context = self};
    }
    /* A run that resumes keeps its encoding rules, and a new one takes its parent's. */
    schema begun = {.rules = self->parent != NULL ? self->parent->schema.rules : reading.rules};
    TRY(reading.is_fresh ? MUSTER_OK : old_model_read_rules(reading.run, &begun, error));
    reading.rules = begun.rules;
    reading.is_unversioned = begun.is_unversioned;
    return training_data_open(&self->data, &reading, self->parent, secret, error);
}

muster_status trainer_keep_input(trainer *self, muster_error *error)
{
    assert(self->is_accepted);
    TRY(trainer_take_directory(self, error));
    return training_data_keep(&self->data, &self->coordinator.owner, error);
}

static muster_status check_checkpoint(const trainer *self, muster_error *error)
{
    TRY(identity_check(json_object_get(self->start.state, "identity"), self->plan.identity,
                       self->settings->run, error));
    return schedule_check(&self->plan.schedule, plan_length_flag(&self->plan.steps), &self->start,
                          self->settings->run, error);
}

muster_status trainer_accept_plan(trainer *self, muster_error *error)
{
    assert(!self->is_accepted && self->plan.identity != NULL);
    TRY(budget_settle(self->settings, &self->data, self->parent != NULL ? self->parent->ids : 0,
                      &self->plan, error));
    if (self->tuning != NULL && !tuning_record_is_over(self->tuning)) {
        /* Only a search may go on from the record of one that is not over. */
        TRY(tuning_record_check(self->tuning, self->settings, &self->plan, error));
    }
    if (!self->settings->is_fresh) {
        TRY(checkpoint_peek(self->settings->run, &self->start, error));
        TRY(self->start.state != NULL ? check_checkpoint(self, error) : MUSTER_OK);
        TRY(old_model_check(self->settings->run, self->plan.identity, &self->plan.schedule,
                            &self->start, &self->protects_model, error));
    }
    self->is_accepted = true;
    return MUSTER_OK;
}

muster_status trainer_create_executor(trainer *self, muster_error *error)
{
    const train_settings *settings = self->settings;
    assert(self->is_accepted);
    if (self->loop.executor != NULL) {
        return MUSTER_OK;
    }
    if (plan_has_trees(&self->plan.steps)) {
        const tree_input rows = boosting_input(settings, &self->data);
        return settings->is_cluster
                   ? FAIL(error, MUSTER_INVALID,
                          "--model trees grows on the threads of one process, and not on a cluster")
                   : tree_executor_create(&self->plan.steps, &rows, settings->kernel, self->peer,
                                          &self->loop.executor, error);
    }
    executor_settings own = train_executor_settings(settings, &self->data, &self->plan.steps);
    own.is_followed = self->plan.period > 0;
    return settings->is_cluster
               ? cluster_executor_open(&self->cluster, &self->plan.steps, &self->coordinator,
                                       self->slices, &self->loop.executor, error)
               : process_executor_create(&own, (range){.end = settings->cluster.control.local_gpus},
                                         &self->loop.executor, error);
}

muster_status trainer_prepare_executor(trainer *self, muster_error *error)
{
    TRY(trainer_create_executor(self, error));
    muster_status status = MUSTER_LOST;
    for (int i = 0; status == MUSTER_LOST && i < MOST_FIRST_ATTEMPTS; i++) {
        status = self->loop.executor->begin(self->loop.executor, NULL, error);
    }
    return status;
}

muster_status trainer_recover(trainer *self, muster_error *error)
{
    assert(self->coordinator.control != NULL && !committer_is_busy(&self->loop.committer));
    return checkpoint_recover(&self->coordinator.owner, self->settings->threads,
                              self->settings->events, &self->start, error);
}

muster_status trainer_clear_old_run(trainer *self, bool starts_empty, muster_error *error)
{
    u64_array steps = {0};
    const muster_status listed = checkpoint_list(self->settings->run, &steps, error);
    free(steps.at);
    TRY(listed);
    const bool has_model = path_exists(path_join(self->settings->run, MODEL_FILE_NAME).text);
    if (steps.count == 0 && !has_model) {
        return tuning_record_remove(&self->coordinator.owner, error);
    }
    const muster_status status = trainer_prepare_executor(self, error);
    if (status != MUSTER_OK) {
        self->is_accepted = false;
        return FAIL(error, status, "%s. Nothing in %s has been removed", error->text,
                    self->settings->run);
    }
    self->loop.is_executor_prepared = starts_empty;
    if (has_model) {
        TRY(old_model_record(&self->coordinator.owner, OLD_MODEL_DISCARDED, error));
    }
    TRY(tuning_record_remove(&self->coordinator.owner, error));
    return checkpoint_clear(&self->coordinator.owner, 0, error);
}

static void release_parent(trainer *self)
{
    if (!self->keeps_parent) {
        model_drop_tensors(&self->parent_file);
    }
}

static muster_status write_initial_checkpoint(trainer *self, muster_error *error)
{
    manifest *draft = &self->start;
    *draft = (manifest){.best_step = MANIFEST_NO_STEP, .state = loop_state(&self->loop)};
    TRY(checkpoint_begin(&self->coordinator.owner, draft, error));
    muster_status status = initial_checkpoint_write(self->settings, &self->data, self->parent,
                                                    &self->plan, draft, error);
    release_parent(self);
    if (status == MUSTER_OK && self->must_clear) {
        status = trainer_clear_old_run(self, false, error);
    }
    return checkpoint_commit(&self->coordinator.owner, draft, status, SIZE_MAX, error);
}

static muster_status start_anew(trainer *self, muster_error *error)
{
    self->start.step = 0;
    loop_go_to(&self->loop, &self->start);
    if (self->protects_model) {
        TRY(old_model_record(&self->coordinator.owner, OLD_MODEL_PROTECTED, error));
    }
    if (self->parent != NULL || self->plan.steps.store.rules.is_closed) {
        return write_initial_checkpoint(self, error);
    }
    return self->must_clear ? trainer_clear_old_run(self, true, error) : MUSTER_OK;
}

static muster_status resume(trainer *self, muster_error *error)
{
    const train_settings *settings = self->settings;
    release_parent(self);
    TRY(check_checkpoint(self, error));
    job_events_note(settings->events, "resuming %s from step %" PRIu64, self->settings->run,
                    self->start.step);
    const char *kernel_before = json_text_at(self->start.state, "kernel");
    if (strcmp(kernel_before, settings->kernel->name) != 0) {
        job_events_warn(
            settings->events,
            "this run began with the %s kernel and goes on with %s, so its bytes may differ "
            "from an unbroken run's; --kernel pins one",
            kernel_before, settings->kernel->name);
    }
    return MUSTER_OK;
}

muster_status trainer_go_to_start(trainer *self, muster_error *error)
{
    assert(self->is_accepted && self->coordinator.control != NULL);
    TRY(self->start.state != NULL ? resume(self, error) : start_anew(self, error));
    loop_go_to(&self->loop, &self->start);
    self->must_clear = false;
    return MUSTER_OK;
}

/* Sinks take steps under one id for replays. A run that has saved nothing may be started again with
 * other settings, and keeps its id in run.json. */
static muster_status name_history(const trainer *self, short_text *id, muster_error *error)
{
    char *identity = json_dumps(self->plan.identity, JSON_SORT_KEYS);
    if (identity == NULL) {
        return FAIL_MEMORY(error);
    }
    *id = text_hex(checksum_of(
        (span[]){span_of(control_server_run_id(self->coordinator.control)), span_of(identity)}, 2));
    free(identity);
    return MUSTER_OK;
}

/* Tells the user what is trained, and whether other sizes would use the machine better. */
static void announce(const trainer *self)
{
    const train_settings *settings = self->settings;
    const size_t threads = pool_threads(settings->threads);
    const tree_settings *trees = &self->plan.steps.trees;
    const short_text size = trees->depth > 0
                                ? text_format("depth %zu", trees->depth)
                                : text_format("batch %zu", self->plan.steps.batch_rows);
    const short_text rows =
        self->plan.period > 0
            ? (short_text){"each file as it arrives"}
            : text_format("%s rows, validating on %s", text_count(self->data.train_count).text,
                          self->data.valid_count > 0 ? text_count(self->data.valid_count).text
                                                     : "none");
    job_events_note(settings->events, "training %s on %s; %s, %zu thread%s, %s",
                    json_text_at(training_plan_settings(&self->plan), "model"), rows.text,
                    size.text, threads, threads == 1 ? "" : "s", settings->kernel->name);
    const size_t slices = divide_up(self->plan.steps.batch_rows, self->plan.steps.slice_rows);
    if (gpu_kernel_holds_table(settings->kernel)) { /* It has no slices, and needs few threads. */
        return;
    }
    if (settings->uses_gpus && self->plan.steps.slice_rows < LEAST_GPU_SLICE) {
        job_events_note(settings->events,
                        "slices of %zu rows leave a GPU mostly idle; try --gpu-table device, or "
                        "--batch 16384 --slice 2048",
                        self->plan.steps.slice_rows);
    } else if (!settings->is_cluster && threads > MOST_USEFUL_TEAM * slices &&
               self->plan.schedule.steps_per_epoch > 100) {
        job_events_note(settings->events,
                        "a step has %zu slices, which keep about %zu of the threads busy; raise "
                        "--batch to use more",
                        slices, MOST_USEFUL_TEAM * slices);
    }
}

/* bf16 is asked for to gain speed, which depends on the processor and on the layers' sizes. */
static muster_status check_bf16_gain(const trainer *self, muster_error *error)
{
    const train_settings *settings = self->settings;
    const plan *steps = &self->plan.steps;
    const cpu_kernel *usual;
    double ratio;
    TRY(kernel_choose(NULL, &usual, error));
    TRY(product_time_ratio(&steps->compute.graph, steps->slice_rows, settings->kernel, usual,
                           &ratio, error));
    if (ratio > 1) {
        job_events_warn(
            settings->events,
            "with --precision bf16, this model's matrix products take %.2f times as long "
            "on this processor as in fp32; leave the flag out to train faster",
            ratio);
    }
    return MUSTER_OK;
}

static void show_start(trainer *self)
{
    self->first_step = self->start.step;
    watch_show_settings(&self->settings->watch, self->monitor, training_plan_settings(&self->plan));
}

void trainer_recall(trainer *self)
{
    show_start(self);
    monitor_recall(self->monitor, &self->coordinator.owner, self->start.step);
}

muster_status trainer_begin(trainer *self, bool had_ended, muster_error *error)
{
    if (had_ended) {
        trainer_recall(self);
    } else {
        short_text id;
        TRY(name_history(self, &id, error));
        show_start(self);
        monitor_begin(self->monitor, &self->coordinator.owner, id.text, self->start.step);
        if (self->start.step == 0) {
            watch_sample_rows(&self->settings->watch, self->monitor, &self->data.source,
                              training_data_known_column(&self->data));
        }
    }
    input_close(&self->data.source);
    TRY(meters_open(&self->meters, self->settings, &self->data, &self->plan,
                    monitor_publisher(self->monitor), self->coordinator.control, self->start.step,
                    error));
    TRY(trainer_create_executor(self, error));
    announce(self);
    return kernel_is_bf16(self->settings->kernel) ? check_bf16_gain(self, error) : MUSTER_OK;
}

/* The step that the model is made from, once training has ended. */
static uint64_t best_step(const trainer *self)
{
    return self->loop.leaves_last_save ? self->loop.step : self->loop.stopping.best_step;
}

/* Sets the result, and warns of what looks wrong in it. */
static muster_status report(trainer *self, uint64_t ids, uint64_t skipped_rows, muster_error *error)
{
    const double guessing = training_data_base_loss(&self->data);
    const evaluation *best = &self->loop.stopping.best;
    const bool is_one_label = figures_are_of_one_label(&self->data.schema);
    if (best->loss > 2 * guessing) {
        job_events_warn(
            self->settings->events,
            "the best validation %s is %.3g, and always guessing the %s gives "
            "about %.3g; is --learning-rate too high, or the validation data unlike the rest?",
            is_one_label ? "logloss" : "loss", best->loss, is_one_label ? "base rate" : "mean",
            guessing);
    }
    if (self->data.schema.is_retrieval && best->top.ndcg <= best->popular_top.ndcg) {
        job_events_warn(
            self->settings->events,
            "the model's NDCG@10 in validation is %.3g, and recommending the most popular "
            "items to everyone gives %.3g; the log may be too small to learn from",
            best->top.ndcg, best->popular_top.ndcg);
    }
    if (ids == 0 && self->plan.steps.compute.graph.fields > 0) {
        job_events_warn(
            self->settings->events,
            "the model has no ids, so it predicts the same for every row; lower --min-count");
    }
    const loop *done = &self->loop;
    const tally *trained = &self->meters.total;
    path model_name = path_join(self->settings->run, MODEL_FILE_NAME);
    text_make_printable(model_name.text);
    self->result = json_pack(
        "{ss sI sI sI sI sI sI sI sI}", "model", model_name.text, "rows",
        (json_int_t)self->data.train_count, "valid_rows", (json_int_t)self->data.valid_count,
        "skipped_rows", (json_int_t)skipped_rows, "ids", (json_int_t)ids, "epochs",
        (json_int_t)divide_up(done->step, self->plan.schedule.steps_per_epoch), "steps",
        (json_int_t)done->step, "resumed_from_step", (json_int_t)self->first_step, "best_step",
        (json_int_t)best_step(self));
    json_object_update_new(self->result, figures_report(best, &self->data.schema));
    json_object_update_new(
        self->result,
        json_pack("{sI sf so}", "last_pass_rows",
                  (json_int_t)(self->plan.has_last_pass ? self->data.valid_count : 0),
                  "train_seconds", (double)self->train_ns / 1e9, "rows_per_second",
                  json_figure((double)trained->rows * 1e9 / (double)trained->duration_ns)));
    if (self->data.has_parent &&
        (self->data.schema.label != NULL || self->data.schema.is_retrieval)) {
        comparison_report(&done->stopping, &self->data.schema, self->settings->events,
                          self->result);
    }
    if (self->plan.has_last_pass) {
        job_events_note(self->settings->events,
                        "the model has also learned the %s validation rows; the validation figures "
                        "are from before that last pass",
                        text_count(self->data.valid_count).text);
    }
    if (self->settings->is_cluster) {
        const control_server_figures figures = control_server_count(self->coordinator.control);
        json_object_update_new(self->result,
                               json_pack("{sI sI sI sI sI}", "workers", (json_int_t)figures.workers,
                                         "servers", (json_int_t)figures.servers, "restarts",
                                         (json_int_t)figures.restarts, "leases_reissued",
                                         (json_int_t)figures.leases_reissued, "rollbacks",
                                         (json_int_t)self->meters.rollbacks));
    }
    if (plan_has_trees(&self->plan.steps) && self->data.schema.label != NULL && is_one_label) {
        json_object_set_new(self->result, "valid_ks", json_figure(best->heads[0].ks));
        TRY(boosting_report_information(self->settings, &self->data, best_step(self), self->result,
                                        error));
    }
    return self->result != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status trainer_train(trainer *self, muster_error *error)
{
    assert(self->loop.executor != NULL && !self->loop.has_begun); /* It follows a loop_go_to(). */
    const uint64_t first_step = self->start.step;
    activity_set(&self->coordinator.activity, "nothing: it is training");
    const uint64_t start_ns = clock_ns();
    const muster_status status = self->loop.hooks.run(self->loop.hooks.context, error);
    self->train_ns += clock_ns() - start_ns;
    if (self->loop.step > first_step) {
        meters_write(&self->meters, self->loop.step, true);
    }
    return status;
}

const char *trainer_same_command(const trainer *self)
{
    return self->settings->is_fresh ? "the same command without --fresh" : "the same command";
}

muster_status trainer_retry(trainer *self, trainer_work work, void *context, const char *what,
                            muster_error *error)
{
    const uint64_t limit = trainer_most_rollbacks(self);
    muster_status status;
    for (uint64_t losses = 0; (status = work(context, error)) == MUSTER_LOST; losses++) {
        if (claim_explain(&self->coordinator.owner, status, error) == MUSTER_BUSY) {
            return MUSTER_BUSY;
        }
        if (losses == limit) {
            return FAIL(error, MUSTER_IO, "began %s %" PRIu64 " times; the last cause was %s", what,
                        losses + 1, error->text);
        }
        job_events_warn(self->settings->events, "%s; going back to the start of %s", error->text,
                        what);
        self->retries++;
    }
    if (status == MUSTER_STOPPED || status == MUSTER_TIMEOUT) {
        return FAIL(error, status, "%s during %s; %s goes on from the start of that",
                    status == MUSTER_STOPPED ? "stopped" : error->text, what,
                    trainer_same_command(self));
    }
    return status;
}

/* Whether the model may be written from the executor's table, and not from shards on disk. A
 * catalogue needs the table's memory. */
static bool can_export_from_memory(const trainer *self)
{
    return self->loop.executor != NULL && self->loop.executor->held != NULL &&
           !self->data.schema.is_retrieval &&
           pool_threads(self->settings->threads) <= MOST_THREADS_BESIDE_TABLE;
}

void trainer_shorten_end(trainer *self)
{
    self->loop.ends_run = true;
    self->loop.leaves_last_save = can_export_from_memory(self) && self->data.valid_count == 0;
}

static valid_importance importance_job(const trainer *self)
{
    return (valid_importance){.settings = self->settings,
                              .data = &self->data,
                              .steps = &self->plan.steps,
                              .executor = self->loop.executor,
                              .step = self->best.step,
                              .trained_steps = self->loop.step};
}

/* Measures the columns' importance, before a last pass learns the validation rows. Sets *is_loaded
 * if it gave the executor the best checkpoint for that. */
static muster_status measure_importance(trainer *self, bool *is_loaded, muster_error *error)
{
    loop *ended = &self->loop;
    const valid_importance job = importance_job(self);
    if (!valid_importance_is_due(&job)) {
        return MUSTER_OK;
    }
    *is_loaded = !ended->has_begun || ended->step != self->best.step;
    ended->has_begun = false;
    TRY(*is_loaded ? ended->executor->begin(ended->executor, &self->best, error) : MUSTER_OK);
    json_t *fields;
    TRY(valid_importance_measure(&job, &fields, error));
    monitor_record_importance(self->monitor, fields);
    return MUSTER_OK;
}

static muster_status attempt_importance(void *context, muster_error *error)
{
    return measure_importance(context, &(bool){false}, error);
}

/* For a run with no last pass. A cluster that has only its model left to write needs no members,
 * and is not made to wait for them. */
static muster_status measure_importance_alone(trainer *self, muster_error *error)
{
    if (self->settings->is_cluster && !self->loop.has_begun) {
        return MUSTER_OK;
    }
    loop_release_rows(&self->loop);
    return trainer_retry(self, attempt_importance, self, "measuring importance", error);
}

static muster_status attempt_last_pass(void *context, muster_error *error)
{
    trainer *self = context;
    bool is_at_best = false;
    TRY(measure_importance(self, &is_at_best, error));
    const last_pass pass = {.settings = self->settings,
                            .data = &self->data,
                            .plan = &self->plan,
                            .owner = &self->coordinator.owner,
                            .executor = self->loop.executor,
                            .best = &self->best,
                            .is_at_best = is_at_best,
                            .stays_in_memory = can_export_from_memory(self)};
    return last_pass_run(&pass, &self->after_last_pass, error);
}

static muster_status make_last_pass(trainer *self, muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    loop_release_rows(&self->loop);
    activity_set(&self->coordinator.activity, "nothing: it is making the last pass");
    const muster_status status =
        trainer_retry(self, attempt_last_pass, self, "the last pass", error);
    self->train_ns += clock_ns() - start_ns;
    return status;
}

/* Brings the model's weights about, in the executor if it sets *is_held and otherwise on disk. */
static muster_status finish_weights(trainer *self, bool *is_held, muster_error *error)
{
    const loop *ended = &self->loop;
    if (ended->leaves_last_save && ended->has_begun) { /* The last step is the best. */
        *is_held = true;
        return MUSTER_OK;
    }
    *is_held = self->plan.has_last_pass && can_export_from_memory(self);
    TRY(checkpoint_read(self->settings->run, best_step(self), &self->best, error));
    return self->plan.has_last_pass ? make_last_pass(self, error)
                                    : measure_importance_alone(self, error);
}

static muster_status find_weights(void *context, model_origin *out, muster_error *error)
{
    trainer *self = context;
    bool is_held;
    TRY(finish_weights(self, &is_held, error));
    /* The export may have the memory of the rows, and of all of the table that it does not read. */
    if (is_held) {
        out->held = self->loop.executor->held;
        table_drop_index(store_table(out->held));
        loop_release_rows(&self->loop);
    } else {
        out->from = self->plan.has_last_pass ? &self->after_last_pass : &self->best;
        loop_free(&self->loop);
    }
    if (!(is_held && self->loop.leaves_last_save)) { /* Otherwise use_idle_time() does it. */
        training_data_release_rows(&self->data);
    }
    activity_set(&self->coordinator.activity, "the model to be written");
    return fallback_make(&self->fallback, &self->coordinator.owner, error);
}

/* A model may not be ahead of the run's checkpoints. */
static muster_status save_last_step(trainer *self, muster_error *error)
{
    return self->loop.leaves_last_save ? loop_save(&self->loop, false, error) : MUSTER_OK;
}

/* Does what can wait until the disk is at work on the model. */
static muster_status use_idle_time(void *context, muster_error *error)
{
    trainer *self = context;
    training_data_release_rows(&self->data);
    return save_last_step(self, error);
}

/* The run's steps must not be lost with its model. A save that failed is made again, since the
 * model may have taken the disk's last room, and has now given it back. */
static void save_after_failure(trainer *self)
{
    muster_error unsaved;
    if (save_last_step(self, &unsaved) != MUSTER_OK) {
        job_events_warn(self->settings->events, "cannot save: %s", unsaved.text);
    }
}

muster_status trainer_export(trainer *self, json_t *party, muster_error *error)
{
    const uint64_t skipped_rows = self->data.rows.skipped_rows + self->data.valid_rows.skipped_rows;
    const export_request request = {.settings = self->settings,
                                    .owner = &self->coordinator.owner,
                                    .plan = &self->plan,
                                    .data = &self->data,
                                    .party = party,
                                    .fallback = &self->fallback.tensor,
                                    .step = best_step(self),
                                    .find_weights = find_weights,
                                    .while_syncing = use_idle_time,
                                    .context = self};
    uint64_t ids;
    const muster_status status = export_model(&request, &ids, error);
    if (self->after_last_pass.directory.text[0] != '\0') {
        path_remove(self->after_last_pass.directory.text);
    }
    if (status != MUSTER_OK) {
        save_after_failure(self);
        return status;
    }
    TRY(save_last_step(self, error)); /* The model may have been there already. */
    if (self->retries > 0) {
        meters_count_rollbacks(&self->meters, self->retries);
    }
    return report(self, ids, skipped_rows, error);
}

json_t *trainer_close(trainer *self, muster_status status, const muster_error *error)
{
    loop_free(&self->loop);
    fallback_close(&self->fallback);
    meters_free(&self->meters);
    training_data_free(&self->data);
    json_decref(self->plan.identity);
    json_decref(self->stored);
    json_decref(self->tuning);
    manifest_free(&self->start);
    manifest_free(&self->best);
    model_close(&self->parent_file);
    const uint64_t start_ns = clock_ns();
    coordinator_end(&self->coordinator, self->monitor, status, error->text, !self->is_accepted);
    if (self->settings->is_cluster) {
        registry_time(self->settings->events->metrics, "barrier_seconds", TAGS("barrier", "exit"),
                      clock_ns() - start_ns);
    }
    task_queue_free(self->tasks);
    slice_queue_free(self->slices);
    monitor_close(self->monitor, status, error->text, self->result);
    claim_release(&self->coordinator.owner);
    return self->result;
}
