/* `muster train`, from reading the input to exporting the model.
 *
 * Checkpoints and the model are not touched until the input has been read and found to be the same
 * run, so neither bad input nor a mistyped flag can cost what is there. */
#include "train/commands.h"

#include "base/machine.h"
#include "checkpoint/checkpoint.h"
#include "train/budget.h"
#include "train/cluster_crew.h"
#include "train/defaults.h"
#include "train/export.h"
#include "train/identity.h"
#include "train/joined_input.h"
#include "train/loop.h"
#include "train/origin.h"
#include "train/thread_crew.h"

#include <inttypes.h>
#include <unistd.h>

typedef struct {
    task *job;
    const char *run;
    topology layout;
    bool is_accepted; /* The input is good, and the run is this directory's. */
    model parent_file;
    const model *parent; /* Of --init-from, or NULL. */
    corpus data;
    plan plan;
    claim owner;
    hub *hub;
    manifest start; /* Its state is NULL if there is no checkpoint. */
    meters meters;
    crew *crew;
    loop loop;
} trainer;

static muster_status open_parent(trainer *self, muster_error *error)
{
    const char *name = self->job->options.init_from;
    if (name == NULL) {
        return MUSTER_OK;
    }
    TRY(model_open(&self->parent_file, name, error));
    self->parent = &self->parent_file;
    if (path_is_same(self->parent->name.text, path_join(self->run, MODEL_FILE_NAME).text)) {
        return FAIL(error, MUSTER_INVALID,
                    "--init-from and --out are the same run; a rerun needs the first as it was");
    }
    return MUSTER_OK;
}

/* A table on servers is theirs to find room for. */
static muster_status settle_budget(trainer *self, muster_error *error)
{
    plan here = self->plan;
    uint64_t most_ids =
        self->data.rows.distinct_keys + (self->parent != NULL ? self->parent->ids : 0);
    if (self->layout.servers > 0) {
        here.expected_ids = most_ids = 0;
    }
    TRY(budget_settle(self->job, &self->data, most_ids, &here, error));
    self->plan.store.max_bytes = here.store.max_bytes;
    return MUSTER_OK;
}

static muster_status prepare(trainer *self, muster_error *error)
{
    task *job = self->job;
    const model *parent = self->parent;
    TRY(joined_input_check(job, true, error));
    TRY(corpus_read(&self->data, job, parent != NULL ? &parent->schema : NULL,
                    budget_for_rows(&job->options), error));
    TRY(defaults_after_reading(job, &self->data, parent, &self->plan, error));
    TRY(settle_budget(self, error));
    self->loop.schedule = schedule_of(&job->options, &self->data, &self->plan);
    return identity_of(&job->options, &self->data, parent, &self->loop.identity, error);
}

static muster_status check_checkpoint(const trainer *self, muster_error *error)
{
    TRY(identity_check(json_object_get(self->start.state, "identity"), self->loop.identity,
                       self->run, error));
    return schedule_check(&self->loop.schedule, &self->start, self->run, error);
}

/* With no checkpoint, a model that is there may be replaced only by one of the same run. */
static muster_status check_same_run(trainer *self, muster_error *error)
{
    TRY(checkpoint_peek(self->run, &self->start, error));
    if (self->start.state != NULL) {
        return check_checkpoint(self, error);
    }
    if (!path_exists(path_join(self->run, MODEL_FILE_NAME).text)) {
        return MUSTER_OK;
    }
    model existing;
    muster_status status = model_open(&existing, self->run, error);
    if (status == MUSTER_OK) {
        status = identity_check(existing.metadata, self->loop.identity, self->run, error);
    } else {
        status = FAIL(error, status, "%s. Choose another --out, or replace it with --fresh",
                      error->text);
    }
    model_close(&existing);
    return status;
}

static muster_status write_origin(trainer *self, muster_error *error)
{
    manifest *draft = &self->start;
    *draft = (manifest){.best_step = MANIFEST_NO_STEP, .state = loop_state(&self->loop)};
    TRY(checkpoint_begin(&self->owner, draft, error));
    const muster_status written =
        origin_write(self->job, &self->data, self->parent, &self->plan, draft, error);
    return checkpoint_commit(&self->owner, draft, written, SIZE_MAX, error);
}

static muster_status find_start(trainer *self, muster_error *error)
{
    task *job = self->job;
    if (job->options.fresh) {
        TRY(claim_remove(&self->owner, MODEL_FILE_NAME, error));
        TRY(checkpoint_clear(&self->owner, error));
    }
    TRY(checkpoint_recover(&self->owner, job->threads, &job->watcher, &self->start, error));
    if (self->start.state == NULL) {
        self->start.step = 0;
        const bool starts_empty = self->parent == NULL && !self->plan.store.rules.is_closed;
        return starts_empty ? MUSTER_OK : write_origin(self, error);
    }
    TRY(check_checkpoint(self, error));
    watcher_note(&job->watcher, "resuming %s from step %" PRIu64, self->run, self->start.step);
    const char *kernel_before = json_text_at(self->start.state, "kernel");
    if (strcmp(kernel_before, job->loops->name) != 0) {
        watcher_warn(
            &job->watcher,
            "this run began with the %s kernel and goes on with %s, so its bytes may differ "
            "from an unbroken run's; --kernel pins one",
            kernel_before, job->loops->name);
    }
    return MUSTER_OK;
}

static void announce(const trainer *self)
{
    task *job = self->job;
    const size_t threads = pool_threads(job->threads);
    const size_t slices = divide_up(self->plan.batch_rows, self->plan.slice_rows);
    watcher_note(&job->watcher,
                 "training %s on %s rows, validating on %s; batch %zu, %zu thread%s, %s",
                 job->options.model, text_count(self->data.train_count).text,
                 self->data.valid_count > 0 ? text_count(self->data.valid_count).text : "none",
                 self->plan.batch_rows, threads, threads == 1 ? "" : "s", job->loops->name);
    if (!self->layout.is_cluster && threads > slices && self->loop.schedule.steps_per_epoch > 100) {
        watcher_note(&job->watcher,
                     "a step has slices for only %zu of the threads; lower --slice or raise "
                     "--batch to use more",
                     slices);
    }
}

static muster_status report(const trainer *self, uint64_t ids, uint64_t skipped_rows,
                            double seconds, muster_error *error)
{
    const loop *done = &self->loop;
    const tally *trained = &self->meters.total;
    path model_name = path_join(self->run, MODEL_FILE_NAME);
    text_make_printable(model_name.text);
    self->job->result = json_pack(
        "{ss sI sI sI sI sI sI sI sI so so sf so}", "model", model_name.text, "rows",
        (json_int_t)self->data.train_count, "valid_rows", (json_int_t)self->data.valid_count,
        "skipped_rows", (json_int_t)skipped_rows, "ids", (json_int_t)ids, "epochs",
        (json_int_t)divide_up(done->step, done->schedule.steps_per_epoch), "steps",
        (json_int_t)done->step, "resumed_from_step", (json_int_t)self->start.step, "best_step",
        (json_int_t)done->stopping.best_step, "valid_auc", json_figure(done->stopping.best_auc),
        "valid_logloss", json_figure(done->stopping.best_logloss), "train_seconds", seconds,
        "rows_per_second", json_figure((double)trained->rows * 1e9 / (double)trained->duration_ns));
    if (self->layout.is_cluster) {
        const hub_figures figures = hub_count(self->hub);
        json_object_update_new(self->job->result,
                               json_pack("{sI sI sI sI sI}", "workers", (json_int_t)figures.workers,
                                         "servers", (json_int_t)figures.servers, "restarts",
                                         (json_int_t)figures.restarts, "leases_reissued",
                                         (json_int_t)figures.leases_reissued, "rollbacks",
                                         (json_int_t)done->rollbacks));
    }
    return self->job->result != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

static void warn_if_useless(const trainer *self)
{
    const double guessing = schedule_base_logloss(&self->data);
    if (self->loop.stopping.best_logloss > 2 * guessing) {
        watcher_warn(&self->job->watcher,
                     "the best validation logloss is %.3g, and always guessing the base rate gives "
                     "about %.3g; "
                     "is --learning-rate too high, or the validation data unlike the rest?",
                     self->loop.stopping.best_logloss, guessing);
    }
}

/* Everything that needs the claim. */
static muster_status train_and_export(trainer *self, muster_error *error)
{
    task *job = self->job;
    TRY(find_start(self, error));
    model_close(&self->parent_file);
    TRY(meters_open(&self->meters, job, &self->owner, &self->plan, self->start.step, error));
    TRY(self->layout.is_cluster
            ? cluster_crew_create(job, &self->layout, &self->plan, &self->owner, self->hub,
                                  &self->crew, error)
            : thread_crew_create(&self->plan, job->loops, job->threads, &self->crew, error));
    hub_set_activity(self->hub, "nothing: it is training");
    announce(self);

    const uint64_t start_ns = clock_ns();
    const muster_status status =
        loop_run(&self->loop, self->crew, self->start.state != NULL ? &self->start : NULL, error);
    const double seconds = (double)(clock_ns() - start_ns) / 1e9;
    if (self->loop.step > self->start.step) {
        meters_write(&self->meters, self->loop.step, true);
    }
    TRY(status);

    warn_if_useless(self);

    /* The export reads a checkpoint, and may have the memory of both rows and table. */
    self->crew->free(self->crew);
    self->crew = NULL;
    loop_free(&self->loop);
    const uint64_t skipped_rows = self->data.rows.skipped_rows + self->data.valid_rows.skipped_rows;
    corpus_free(&self->data);
    hub_set_activity(self->hub, "the model to be written");
    uint64_t ids;
    TRY(export_model(job, &self->owner, &self->plan, self->loop.identity,
                     self->loop.stopping.best_step, &ids, error));
    if (ids == 0) {
        watcher_warn(
            &job->watcher,
            "the model has no ids, so it predicts the same for every row; lower --min-count");
    }
    return report(self, ids, skipped_rows, seconds, error);
}

static muster_status take_directory(trainer *self, uint64_t probed, muster_error *error)
{
    hub_settings settings;
    TRY(topology_plan_hub(self->job, &self->layout, &settings, error));
    settings.owner = &self->owner;
    settings.step = &self->loop.step;
    settings.is_new_run = self->job->options.fresh;
    TRY(claim_take(&self->owner, self->run, probed, error));
    TRY(hub_open(&settings, &self->hub, error));
    hub_set_activity(self->hub, "its input to be read");
    return MUSTER_OK;
}

static muster_status run(trainer *self, muster_error *error)
{
    task *job = self->job;
    const options *given = &job->options;
    uint64_t generation;
    TRY(task_start_threads(job, error));
    TRY(options_default(&job->options, "timeout", "30s", error));
    TRY(directory_make(self->run, error));
    TRY(claim_probe(self->run, (uint64_t)given->timeout_ms, &job->watcher, &generation, error));
    /* Members must be able to join, and to hear of a refusal, while the input is read. Alone, a run
     * that is refused leaves no trace at all. */
    if (self->layout.is_cluster) {
        TRY(take_directory(self, generation, error));
    }
    TRY(open_parent(self, error));
    TRY(defaults_before_reading(job, self->parent, error));
    TRY(prepare(self, error));
    if (!given->fresh) {
        TRY(check_same_run(self, error));
    }
    self->is_accepted = true;
    if (!self->layout.is_cluster) {
        TRY(take_directory(self, generation, error));
    }
    return claim_explain(&self->owner, train_and_export(self, error), error);
}

static muster_status coordinate(task *job, const topology *layout, muster_error *error)
{
    trainer *self;
    TRY(ALLOCATE(&self, 1, error));
    self->job = job;
    self->run = job->options.out;
    self->layout = *layout;
    self->loop = (loop){.job = job,
                        .data = &self->data,
                        .plan = &self->plan,
                        .owner = &self->owner,
                        .meters = &self->meters,
                        .stopping = STOPPING_START};
    const muster_status status = run(self, error);

    if (self->crew != NULL) {
        self->crew->free(self->crew);
    }
    loop_free(&self->loop);
    json_decref(self->loop.identity);
    meters_close(&self->meters);
    manifest_free(&self->start);
    corpus_free(&self->data);
    model_close(&self->parent_file);
    hub_close(self->hub, status, error->text, !self->is_accepted);
    claim_release(&self->owner);
    free(self);
    return status;
}

muster_status command_train(task *job, muster_error *error)
{
    const char *directory = job->options.out;
    if (directory == NULL) {
        return FAIL(error, MUSTER_INVALID, "name a directory for the run with --out RUN");
    }
    topology layout;
    TRY(topology_find(&job->options, &layout, error));
    const bool existed = path_exists(directory);
    if (existed && !path_is_directory(directory)) {
        return FAIL(error, MUSTER_INVALID, "--out %s is a file, and a run needs a directory",
                    directory);
    }
    if (layout.role != ROLE_COORDINATOR) {
        return topology_run_member(job, &layout, error);
    }
    const muster_status status = coordinate(job, &layout, error);
    if (!existed && status != MUSTER_OK) {
        rmdir(directory); /* Succeeds only if nothing was put there. */
    }
    return status;
}
