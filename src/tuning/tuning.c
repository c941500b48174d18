#include "tuning/tuning.h"

#include "base/lanes.h"
#include "base/machine.h"
#include "train/budget.h"
#include "train/initial_checkpoint.h"
#include "train/old_model.h"
#include "train/tuning_record.h"
#include "tuning/halving.h"
#include "tuning/trial.h"
#include "tuning/trial_flags.h"
#include "tuning/worker_trial.h"

/* A worker that holds its own table does about so many times as much as one that pulls and
 * pushes. */
#define WHOLE_TRIAL_GAIN 2

#define TRIAL_IN_MESSAGES "a trial of --tune"

typedef struct {
    trainer *run;
    size_t count;         /* Of the trials. */
    training_plan *plans; /* [count] Each identity has only its settings, or is NULL for a trial
                             whose model cannot be built. */
    standing *standings;  /* [count] */
    uint64_t *bytes;      /* [count] The memory that each needs, beside the rows. */

    size_t round;               /* In progress, counted from 0. */
    short_text stage;           /* Its name, for the user. */
    ARRAY(size_t) pending;      /* Its trials that have no result yet, the smallest first. */
    _Atomic uint64_t rows_done; /* By those trials. */
    pthread_mutex_t lock;       /* Guards the record while trials run side by side. */
} search;

static json_t *flags_of(const trainer *run, size_t trial)
{
    return tuning_record_trial(run->tuning, trial, "flags");
}

static json_t *results_of(const search *self, size_t trial)
{
    return tuning_record_trial(self->run->tuning, trial, "results");
}

/* A trial that does not fit in memory fails the search, since the winner may not depend on that. */
static muster_status plan_trial(search *self, size_t trial, muster_error *error)
{
    trainer *run = self->run;
    training_plan *planned = &self->plans[trial];
    muster_status status =
        run->resolver->choose_plan(run->resolver, &run->data, flags_of(run, trial), planned, error);
    json_t *settings = json_incref(training_plan_settings(planned));
    json_decref(planned->identity);
    planned->identity = json_pack("{so}", "settings", settings);
    if (status == MUSTER_INVALID) {
        job_events_note(run->settings->events, "leaving out trial %zu: %s", trial + 1, error->text);
        return MUSTER_OK;
    }
    TRY(status);
    job_events unheard = job_events_make(NULL, NULL);
    train_settings quiet = *run->settings;
    quiet.events = &unheard;
    const uint64_t parent_ids = run->parent != NULL ? run->parent->ids : 0;
    status = budget_settle(&quiet, &run->data, parent_ids, planned, error);
    if (status != MUSTER_OK) {
        return FAIL(error, status, "trial %zu of --tune: %s", trial + 1, error->text);
    }
    const store_plan *held = &planned->steps.store;
    const uint64_t ids = run->data.rows.distinct_keys + parent_ids;
    const uint64_t working =
        quiet.memory.limit - training_data_resident_bytes(&run->data) - held->max_bytes;
    self->bytes[trial] = working + table_bytes_for(&held->rules, ids + ids / 4);
    return MUSTER_OK;
}

static uint64_t rows_of_round(const search *self)
{
    return halving_rows(self->count, self->round, self->run->data.train_count,
                        self->plans[0].steps.batch_rows);
}

static trial_job job_of(search *self, const train_settings *settings, size_t trial)
{
    return (trial_job){.settings = settings,
                       .data = &self->run->data,
                       .parent = self->run->parent,
                       .plan = &self->plans[trial],
                       .owner = &self->run->coordinator.owner,
                       .most_rows = rows_of_round(self),
                       .stage = self->stage.text,
                       .rows_done = &self->rows_done};
}

static muster_status record_result(search *self, size_t trial, const trial_result *result,
                                   muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    return json_array_append_new(results_of(self, trial), trial_result_to_json(result)) == 0
               ? tuning_record_write(self->run->tuning, &self->run->coordinator.owner, error)
               : FAIL_MEMORY(error);
}

/* Trials in one process. */

/* Trains pending trial `number` on a lane's threads and its share of the GPUs. */
static muster_status run_in_lane(void *context, size_t number, const lane *on, muster_error *error)
{
    search *self = context;
    train_settings settings = *self->run->settings;
    settings.threads = on->threads;
    const size_t gpus = settings.cluster.control.local_gpus;
    const range devices = {lane_share_start(on->number, on->count, gpus),
                           lane_share_start(on->number + 1, on->count, gpus)};
    const size_t trial = self->pending.at[number];
    const trial_job job = job_of(self, &settings, trial);
    trial_result result;
    TRY(trial_run_here(&job, job.owner->directory.text, devices, &result, error));
    return record_result(self, trial, &result, error);
}

/* Each lane needs a thread, room for the largest trial, and a GPU if the run has any. */
static size_t count_lanes(const search *self)
{
    const train_settings *settings = self->run->settings;
    const uint64_t held =
        training_data_resident_bytes(&self->run->data) + settings->memory.parent_bytes;
    const uint64_t room = settings->memory.limit - MIN(held, settings->memory.limit);
    const size_t gpus = settings->uses_gpus ? settings->cluster.control.local_gpus : SIZE_MAX;
    const uint64_t largest = self->bytes[self->pending.at[self->pending.count - 1]];
    const size_t most =
        MIN(MIN(pool_threads(settings->threads), gpus), MIN(self->pending.count, room / largest));
    return MAX(most, 1);
}

static muster_status run_in_process(void *context, muster_error *error)
{
    search *self = context;
    const train_settings *settings = self->run->settings;
    const lane_plan trials = {
        .lanes = count_lanes(self),
        .threads = MAX(pool_threads(settings->threads), settings->cluster.control.local_gpus),
        .tasks = self->pending.count,
        .run = run_in_lane,
        .context = self};
    return lanes_run(settings->threads, trials, error);
}

/* Trials as the workers' tasks. */

/* Whether whole trials keep the workers busier than the slices of one trial at a time would. */
static bool suits_workers(const search *self)
{
    const trainer *run = self->run;
    const control_server_figures present = control_server_count(run->coordinator.control);
    const plan *usual = &self->plans[0].steps;
    const size_t slices =
        run->settings->is_async ? SIZE_MAX : divide_up(usual->batch_rows, usual->slice_rows);
    const size_t workers = MAX(present.workers, 1);
    const size_t busy_threads = MIN(self->pending.count, workers) * present.slots / workers;
    return WHOLE_TRIAL_GAIN * busy_threads >= MIN(slices, present.slots);
}

static muster_status take_result(void *context, size_t number, span text, muster_error *error)
{
    search *self = context;
    const size_t trial = self->pending.at[number];
    json_auto_t *described = json_loadb(text.data, text.size, 0, NULL);
    if (described == NULL) {
        return FAIL(error, MUSTER_IO, "a worker's result is malformed");
    }
    const trial_result result = trial_result_from_json(described);
    self->rows_done += result.steps * self->plans[trial].steps.batch_rows;
    job_events_progress(self->run->settings->events, self->stage.text, self->rows_done, 0);
    return record_result(self, trial, &result, error);
}

/* Leaves the trials that no worker takes without a result. */
static muster_status run_as_tasks(void *context, muster_error *error)
{
    search *self = context;
    trainer *run = self->run;
    TRY(trainer_await_workers(run, error));
    if (!suits_workers(self)) {
        return MUSTER_OK;
    }
    path parent = {""};
    if (run->parent != NULL && realpath(run->parent->name.text, parent.text) == NULL) {
        parent = run->parent->name;
    }
    SCOPED(task_list_free) task_list described = {0};
    for (size_t i = 0; i < self->pending.count; i++) {
        const size_t trial = self->pending.at[i];
        TRY(ARRAY_APPEND(&described, &(byte_array){0}, 1, error));
        TRY(worker_trial_describe(run, flags_of(run, trial),
                                  training_plan_settings(&self->plans[trial]), rows_of_round(self),
                                  &described.at[i], error));
    }
    SCOPED(task_scratch_remove) path scratch = {""};
    TRY(task_scratch_make(&run->coordinator.owner, &scratch, error));
    const task_batch batch = {.kind = TRIAL_TASK,
                              .common = span_of(parent.text),
                              .own = &described,
                              .scratch = scratch.text,
                              .take = take_result,
                              .context = self};
    activity_set(&run->coordinator.activity, "the workers' trials");
    return task_queue_run(run->tasks, run->coordinator.control, &batch, error);
}

/* Trials on the servers, with the slices of each step on all workers. */

/* One such trial, as trainer_retry() sees it. */
typedef struct {
    trial_job job;
    executor *cluster;
    manifest start; /* Its state is NULL if the table starts empty. */
    trial_result result;
} attempt;

static void attempt_free(attempt *self)
{
    manifest_free(&self->start);
}

static muster_status make_attempt(void *context, muster_error *error)
{
    attempt *self = context;
    const unsigned mode = float_mode_enter(); /* It must validate as trial_run_here() does. */
    const muster_status status =
        trial_run(&self->job, self->cluster, self->start.state != NULL ? &self->start : NULL,
                  &self->result, error);
    float_mode_leave(mode);
    return status;
}

/* Servers load only checkpoints that have been committed. */
static muster_status commit_start(const trial_job *job, manifest *out, muster_error *error)
{
    *out = (manifest){.best_step = MANIFEST_NO_STEP,
                      .state = json_pack("{sO}", "identity", job->plan->identity)};
    TRY(checkpoint_begin(job->owner, out, error));
    const muster_status written =
        initial_checkpoint_write(job->settings, job->data, job->parent, job->plan, out, error);
    return checkpoint_commit(job->owner, out, written, SIZE_MAX, error);
}

static muster_status run_on_servers(search *self, size_t trial, muster_error *error)
{
    trainer *run = self->run;
    SCOPED(attempt_free) attempt work = {.job = job_of(self, run->settings, trial)};
    const bool has_start = trial_has_start(&work.job);
    TRY(has_start ? commit_start(&work.job, &work.start, error) : MUSTER_OK);
    run->plan.steps = work.job.plan->steps; /* The cluster's one executor borrows that. */
    TRY(trainer_create_executor(run, error));
    work.cluster = run->loop.executor;
    TRY(trainer_retry(run, make_attempt, &work, TRIAL_IN_MESSAGES, error));
    TRY(has_start ? checkpoint_clear(work.job.owner, 0, error) : MUSTER_OK);
    return record_result(self, trial, &work.result, error);
}

/* Rounds. */

/* A trial's result in the current round, or its last one before that. */
static trial_result result_of(const search *self, size_t trial)
{
    const json_t *results = results_of(self, trial);
    const size_t count = MIN(json_array_size(results), self->round + 1);
    if (count == 0) {
        return trial_failed(0);
    }
    return trial_result_from_json(json_array_get(results, count - 1));
}

static bool is_pending(const search *self, size_t trial)
{
    const size_t finished = json_array_size(results_of(self, trial));
    return self->standings[trial].is_in && finished <= self->round &&
           (finished == 0 || !result_of(self, trial).has_ended);
}

/* The row of a trial in the table of the round that has just ended. */
static json_t *describe_trial(const search *self, size_t trial)
{
    const trial_result result = result_of(self, trial);
    json_t *row =
        json_pack("{sI so sf}", "trial", (json_int_t)trial + 1, "flags",
                  trial_flags_spell(flags_of(self->run, trial)), "epochs",
                  (double)result.steps / (double)self->plans[trial].schedule.steps_per_epoch);
    json_object_update_new(row, figures_report(&result.best, &self->run->data.schema));
    return row;
}

/* Decides who goes on, and shows the round's table. */
static void judge_round(search *self)
{
    json_t *rows = json_array();
    for (size_t trial = 0; trial < self->count; trial++) {
        if (self->standings[trial].is_in) {
            const trial_result result = result_of(self, trial);
            self->standings[trial].loss = result.best.loss;
            self->standings[trial].outlook = result.outlook;
            json_array_append_new(rows, describe_trial(self, trial));
        }
    }
    halving_advance(self->standings, self->count, self->round);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_object_set_new(row, "goes_on",
                            json_boolean(self->standings[json_count_at(row, "trial") - 1].is_in));
    }
    job_events_event(self->run->settings->events, "round",
                     json_pack("{sI sI so}", "round", (json_int_t)self->round + 1, "rounds",
                               (json_int_t)halving_rounds(self->count), "trials", rows));
}

static int compare_sizes(const void *one, const void *other, void *context)
{
    const uint64_t *bytes = context;
    const size_t first = *(const size_t *)one;
    const size_t second = *(const size_t *)other;
    if (bytes[first] != bytes[second]) {
        return bytes[first] < bytes[second] ? -1 : 1;
    }
    return (first > second) - (first < second);
}

/* A worker that lacks the memory for one trial takes no more, so the smallest come first. */
static muster_status list_pending(search *self, muster_error *error)
{
    self->pending.count = 0;
    TRY(ARRAY_RESERVE(&self->pending, self->count, error));
    for (size_t trial = 0; trial < self->count; trial++) {
        self->pending.at[self->pending.count] = trial;
        self->pending.count += is_pending(self, trial);
    }
    qsort_r(self->pending.at, self->pending.count, sizeof *self->pending.at, compare_sizes,
            self->bytes);
    return MUSTER_OK;
}

static muster_status run_on_cluster(search *self, muster_error *error)
{
    trainer *run = self->run;
    if (run->data.cache.state == CACHE_KEPT) {
        TRY(trainer_retry(run, run_as_tasks, self, TRIAL_IN_MESSAGES, error));
        TRY(list_pending(self, error));
    }
    if (self->pending.count > 0) {
        job_events_note(run->settings->events, "running %zu trial%s on all workers, one at a time",
                        self->pending.count, self->pending.count == 1 ? "" : "s");
    }
    for (size_t i = 0; i < self->pending.count; i++) {
        TRY(run_on_servers(self, self->pending.at[i], error));
    }
    return MUSTER_OK;
}

static muster_status run_round(search *self, muster_error *error)
{
    TRY(list_pending(self, error));
    self->stage = text_format("round %zu of %zu", self->round + 1, halving_rounds(self->count));
    self->rows_done = 0;
    if (self->pending.count > 0) {
        TRY(self->run->settings->is_cluster
                ? run_on_cluster(self, error)
                : trainer_retry(self->run, run_in_process, self, TRIAL_IN_MESSAGES, error));
    }
    judge_round(self);
    return MUSTER_OK;
}

/* A search that has no record must not take the place of a run. */
static muster_status check_empty(const train_settings *settings, const json_t *stored,
                                 muster_error *error)
{
    old_model standing_model;
    TRY(old_model_read(settings->run, &standing_model, error));
    const bool has_model = standing_model != OLD_MODEL_DISCARDED &&
                           path_exists(path_join(settings->run, MODEL_FILE_NAME).text);
    return settings->is_fresh || (stored == NULL && !has_model)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "%s holds a different run: it has no record of --tune. Choose another --out, "
                      "or replace it with --fresh",
                      settings->run);
}

/* Everything that could refuse the search comes before --fresh removes anything. */
static muster_status begin_search(search *self, muster_error *error)
{
    trainer *run = self->run;
    const train_settings *settings = run->settings;
    TRY(ALLOCATE(&self->plans, self->count, error));
    TRY(ALLOCATE(&self->bytes, self->count, error));
    TRY(ALLOCATE(&self->standings, self->count, error));
    for (size_t trial = 0; trial < self->count; trial++) {
        TRY(plan_trial(self, trial, error));
        self->standings[trial].is_in = self->plans[trial].identity != NULL;
    }
    run->plan.steps = self->plans[0].steps;
    run->is_accepted = true;
    TRY(trainer_keep_input(run, error));
    TRY(run->must_clear ? trainer_clear_old_run(run, false, error) : MUSTER_OK);
    run->must_clear = false;
    if (!settings->is_cluster) {
        loop_free(&run->loop);
    }
    /* A trial that was cut short may have left its step 0. */
    TRY(checkpoint_clear(&run->coordinator.owner, 0, error));
    job_events_note(settings->events, "trying %zu settings in %zu round%s", self->count,
                    halving_rounds(self->count), halving_rounds(self->count) == 1 ? "" : "s");
    activity_set(&run->coordinator.activity, "nothing: it is tuning");
    return tuning_record_write(run->tuning, &run->coordinator.owner, error);
}

static muster_status find_winner(search *self, muster_error *error)
{
    TRY(begin_search(self, error));
    for (; self->round < halving_rounds(self->count); self->round++) {
        TRY(run_round(self, error));
    }
    size_t winner = 0;
    while (!self->standings[winner].is_in) {
        winner++;
    }
    if (json_object_set_new(self->run->tuning, "winner", json_integer((json_int_t)winner)) != 0) {
        return FAIL_MEMORY(error);
    }
    return tuning_record_write(self->run->tuning, &self->run->coordinator.owner, error);
}

static muster_status run_search(trainer *run, muster_error *error)
{
    search self = {.run = run, .count = run->settings->trials, .lock = PTHREAD_MUTEX_INITIALIZER};
    const uint64_t start_ns = clock_ns();
    const muster_status status = find_winner(&self, error);
    run->train_ns += clock_ns() - start_ns;
    for (size_t i = 0; self.plans != NULL && i < self.count; i++) {
        json_decref(self.plans[i].identity);
    }
    free(self.plans);
    free(self.bytes);
    free(self.standings);
    free(self.pending.at);
    return run->coordinator.control != NULL ? claim_explain(&run->coordinator.owner, status, error)
                                            : status;
}

/* Sets run->tuning to the record of this search, which may be a new one. */
static muster_status find_record(trainer *run, muster_error *error)
{
    const train_settings *settings = run->settings;
    if (run->data.valid_count == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "--tune compares settings on validation rows, and there are none; give "
                    "--holdout or --valid");
    }
    if (run->tuning != NULL) {
        return tuning_record_check(run->tuning, settings, &run->plan, error);
    }
    TRY(check_empty(settings, run->stored, error));
    TRY(tuning_record_create(settings, &run->plan, &run->tuning, error));
    for (size_t i = 0; i < settings->trials; i++) {
        json_t *flags = trial_flags_create(i, training_plan_settings(&run->plan),
                                           settings->proposal, settings->init_from != NULL);
        TRY(tuning_record_add_trial(run->tuning, flags, error));
    }
    return json_object_size(flags_of(run, 0)) > 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--tune has nothing to vary, since every flag that it would try is given");
}

static muster_status choose_plan(trainer *run, muster_error *error)
{
    TRY(find_record(run, error));
    TRY(tuning_record_is_over(run->tuning) ? MUSTER_OK : run_search(run, error));
    const size_t winner = json_count_at(run->tuning, "winner");
    json_t *spelled = trial_flags_spell(flags_of(run, winner));
    job_events_note(run->settings->events, "trial %zu has won, with %s", winner + 1,
                    spelled != NULL ? json_string_value(spelled) : "");
    json_decref(spelled);
    json_decref(run->plan.identity);
    run->plan.identity = NULL;
    run->is_accepted = false;
    TRY(run->resolver->choose_plan(run->resolver, &run->data, flags_of(run, winner), &run->plan,
                                   error));
    return trainer_accept_plan(run, error);
}

static void report(trainer *run)
{
    const size_t winner = json_count_at(run->tuning, "winner");
    json_object_update_new(run->result,
                           json_pack("{sI sI so}", "trials", (json_int_t)run->settings->trials,
                                     "best_trial", (json_int_t)winner + 1, "best_flags",
                                     trial_flags_spell(flags_of(run, winner))));
}

const tuner SUCCESSIVE_HALVING = {.choose_plan = choose_plan, .report = report};
