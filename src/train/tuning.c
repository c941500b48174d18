#include "train/tuning.h"

#include "base/machine.h"
#include "executor/local_executor.h"
#include "train/budget.h"
#include "train/halving.h"
#include "train/initial_checkpoint.h"
#include "train/old_model.h"
#include "train/trial.h"
#include "train/trial_flags.h"
#include "train/tuning_record.h"

typedef struct {
    trainer *run;
    size_t count;         /* Of the trials. */
    training_plan *plans; /* [count] Each identity has only its settings, or is NULL for a trial
                             whose model cannot be built. */
    standing *standings;  /* [count] */
    uint64_t trial_bytes; /* The memory that the largest trial needs, beside the rows. */

    size_t round;               /* In progress, counted from 0. */
    short_text stage;           /* Its name, for the user. */
    ARRAY(size_t) pending;      /* Its trials that have no result yet. */
    atomic_size_t next;         /* The first of `pending` that no lane has taken. */
    _Atomic uint64_t rows_done; /* By those trials. */
    size_t lanes;               /* How many trials run at once, each on threads of its own. */
    pthread_mutex_t lock;       /* Guards the record while they do. */
} search;

static json_t *flags_of(const trainer *run, size_t trial)
{
    return tuning_record_trial(run->tuning, trial, "flags");
}

static json_t *results_of(const search *self, size_t trial)
{
    return tuning_record_trial(self->run->tuning, trial, "results");
}

/* Whether a trial must start from a checkpoint of step 0. */
static bool has_initial_checkpoint(const trainer *run)
{
    return run->parent != NULL || run->plan.steps.store.rules.is_closed;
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
    job_events unheard = {.lock = PTHREAD_MUTEX_INITIALIZER};
    train_settings quiet = *run->settings;
    quiet.events = &unheard;
    const uint64_t parent_ids = run->parent != NULL ? run->parent->ids : 0;
    status = budget_settle(&quiet, &run->data, parent_ids, planned, error);
    if (status != MUSTER_OK) {
        return FAIL(error, status, "trial %zu of --tune: %s", trial + 1, error->text);
    }
    const store_plan *held = &planned->steps.store;
    const uint64_t ids = run->data.rows.distinct_keys;
    const uint64_t working =
        quiet.memory.limit - training_data_resident_bytes(&run->data) - held->max_bytes;
    self->trial_bytes =
        MAX(self->trial_bytes, working + table_bytes_for(&held->rules, ids + ids / 4));
    return MUSTER_OK;
}

/* One trial, as trainer_retry() sees it. */
typedef struct {
    trial_job job;
    trial_result result;
} attempt;

static muster_status make_attempt(void *context, muster_error *error)
{
    attempt *self = context;
    return trial_run(&self->job, &self->result, error);
}

static muster_status write_start(const trainer *run, const training_plan *planned, manifest *out,
                                 muster_error *error)
{
    const claim *owner = &run->coordinator.owner;
    *out = (manifest){.best_step = MANIFEST_NO_STEP,
                      .state = json_pack("{sO}", "identity", planned->identity)};
    TRY(checkpoint_begin(owner, out, error));
    const muster_status written =
        initial_checkpoint_write(run->settings, &run->data, run->parent, planned, out, error);
    return checkpoint_commit(owner, out, written, SIZE_MAX, error);
}

/* A cluster's one executor borrows the trainer's plan. On threads each trial has its own. */
static muster_status lend_executor(trainer *run, const train_settings *settings,
                                   const training_plan *planned, executor **out,
                                   muster_error *error)
{
    if (!settings->is_cluster) {
        return local_executor_create(&planned->steps, settings->kernel, settings->threads,
                                     settings->cluster.control.local_gpus, out, error);
    }
    run->plan.steps = planned->steps;
    TRY(trainer_create_executor(run, error));
    *out = run->loop.executor;
    return MUSTER_OK;
}

static muster_status train_trial(search *self, const train_settings *settings, size_t trial,
                                 trial_result *out, muster_error *error)
{
    trainer *run = self->run;
    manifest start = {0};
    attempt work = {
        .job = {.settings = settings,
                .data = &run->data,
                .plan = &self->plans[trial],
                .owner = &run->coordinator.owner,
                .start = has_initial_checkpoint(run) ? &start : NULL,
                .most_rows = halving_rows(self->count, self->round, run->data.train_count,
                                          self->plans[0].steps.batch_rows),
                .stage = self->stage.text,
                .rows_done = &self->rows_done}};
    muster_status status =
        work.job.start != NULL ? write_start(run, work.job.plan, &start, error) : MUSTER_OK;
    if (status == MUSTER_OK) {
        status = lend_executor(run, settings, work.job.plan, &work.job.executor, error);
    }
    if (status == MUSTER_OK) {
        status = trainer_retry(run, make_attempt, &work, "a trial of --tune", error);
    }
    if (!settings->is_cluster && work.job.executor != NULL) {
        work.job.executor->free(work.job.executor);
    }
    manifest_free(&start);
    *out = work.result;
    TRY(status);
    return work.job.start != NULL ? checkpoint_clear(work.job.owner, 0, error) : MUSTER_OK;
}

static muster_status record_result(search *self, size_t trial, const trial_result *result,
                                   muster_error *error)
{
    pthread_mutex_lock(&self->lock);
    const muster_status status =
        json_array_append_new(results_of(self, trial), trial_result_to_json(result)) == 0
            ? tuning_record_write(self->run->tuning, &self->run->coordinator.owner, error)
            : FAIL_MEMORY(error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* Trains pending trials on `threads` until none is left. */
static muster_status take_trials(search *self, pool *threads, muster_error *error)
{
    train_settings settings = *self->run->settings;
    settings.threads = threads;
    for (size_t taken; (taken = self->next++) < self->pending.count;) {
        const size_t trial = self->pending.at[taken];
        trial_result result;
        TRY(train_trial(self, &settings, trial, &result, error));
        TRY(record_result(self, trial, &result, error));
    }
    return MUSTER_OK;
}

static muster_status run_lane(void *context, size_t lane, size_t thread, muster_error *error)
{
    search *self = context;
    pool *own;
    TRY(pool_create((pool_threads(self->run->settings->threads) + lane) / self->lanes, &own,
                    error));
    const muster_status status = take_trials(self, own, error);
    pool_free(own);
    if (status != MUSTER_OK) {
        self->next = self->pending.count;
    }
    return status;
}

/* Trials that share servers, a GPU or the place of step 0's checkpoint go one at a time. */
static size_t count_lanes(const search *self)
{
    const trainer *run = self->run;
    const train_settings *settings = run->settings;
    if (settings->is_cluster || settings->uses_gpus || has_initial_checkpoint(run)) {
        return 1;
    }
    const uint64_t room = settings->memory.limit - training_data_resident_bytes(&run->data);
    return MIN(MIN(pool_threads(settings->threads), self->pending.count), room / self->trial_bytes);
}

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

static muster_status run_round(search *self, muster_error *error)
{
    pool *threads = self->run->settings->threads;
    self->pending.count = 0;
    for (size_t trial = 0; trial < self->count; trial++) {
        TRY(is_pending(self, trial) ? ARRAY_APPEND(&self->pending, &trial, 1, error) : MUSTER_OK);
    }
    self->stage = (short_text){{0}};
    text_append(self->stage.text, sizeof self->stage.text, "round %zu of %zu", self->round + 1,
                halving_rounds(self->count));
    self->next = 0;
    self->rows_done = 0;
    self->lanes = count_lanes(self);
    const unsigned mode = float_mode_enter(); /* One lane must validate just as several do. */
    const muster_status status = self->lanes > 1
                                     ? pool_run(threads, self->lanes, run_lane, self, error)
                                     : take_trials(self, threads, error);
    float_mode_leave(mode);
    TRY(status);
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
    return json_object_size(flags_of(run, 0)) > 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--tune has nothing to vary, since every flag that it would try is given");
}

muster_status tuning_choose_plan(trainer *run, muster_error *error)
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

void tuning_report(trainer *run)
{
    const size_t winner = json_count_at(run->tuning, "winner");
    json_object_update_new(run->result,
                           json_pack("{sI sI so}", "trials", (json_int_t)run->settings->trials,
                                     "best_trial", (json_int_t)winner + 1, "best_flags",
                                     trial_flags_spell(flags_of(run, winner))));
}
