/* A training run with another party, from the handshake to this party's half of the model. */
#include "train/train.h"

#include "checkpoint/run_directory.h"
#include "dataset/width.h"
#include "executor/party_executor.h"
#include "graph/cut.h"
#include "graph/graph_json.h"
#include "net/secret.h"
#include "party/final_record.h"
#include "party/half.h"
#include "party/handshake.h"
#include "party/lift.h"
#include "party/paired_checkpoint.h"
#include "status/link_source.h"
#include "train/boosting.h"
#include "train/identity.h"
#include "train/old_model.h"
#include "train/trainer.h"

#include <inttypes.h>

#define STOP_GRACE_MS 4000 /* For the parties to reach a step at which they can stop. */
/* The bridge holds back a sender beyond this, and the other party may be sending too. */
#define MAX_BYTES_IN_FLIGHT ((size_t)32 << 20)

/* A party that has finished does not link again until its final record is gone. */
#define REDO_THE_END                                                                               \
    "to make it again, the other party removes " FINAL_RECORD_FILE_NAME                            \
    " from its run, and runs its command too"

typedef struct {
    const train_settings *settings;
    trainer run;
    peer peer;
    json_t *final_record; /* NULL until there is one. */
    bool must_clear;      /* --fresh has yet to be done. */
    bool has_begun;       /* An earlier session has begun to train. */
    /* The mark that a party of release 0.1 was given before the input was read again, or "". */
    short_text first_mark;
    bool has_agreed_stop; /* The last decision was that both parties stop. */
} two_party;

/* Changes whenever this party would compute otherwise, and says nothing else. */
static short_text mark_of(const two_party *self)
{
    const training_data *data = &self->run.data;
    const uint64_t words[] = {data->rows.fingerprint, data->valid_rows.fingerprint,
                              self->run.parent != NULL ? self->run.parent->checksum : 0,
                              (uint64_t)ldexp(data->flip, 64)};
    const span part = {(const char *)words, sizeof words};
    return text_hex(secret_hash(&self->peer.secret, "mark", &part, 1));
}

/* The members of a handshake that release 0.1 lacks. The first handshake of a run and a later one
 * may differ in them. */
static const char *const LATER_MEMBERS[] = {"recipe", "numbers", "heads", "width"};

static bool is_release_0_1(const json_t *handshake)
{
    return json_object_get(handshake, "recipe") == NULL;
}

static number_encoding numbers_of(const json_t *handshake)
{
    return number_encoding_named(json_text_at(handshake, "numbers"));
}

/* Makes this party's handshake, from its rows and its flags. */
static muster_status propose(two_party *self, number_encoding numbers, muster_error *error)
{
    const training_data *data = &self->run.data;
    json_decref(self->peer.ours);
    self->peer.has_labels = data->schema.label != NULL;
    self->peer.ours = handshake_create("train", self->peer.has_labels, &data->joins,
                                       &data->valid_joins, self->run.parent);
    uint64_t width;
    TRY(dataset_width(&data->rows, NULL, &width, error));
    json_t *more = json_pack(
        "{sI sI sI sI ss sO sI ss sI}", "width", (json_int_t)width, "fields",
        (json_int_t)row_fields(&data->rows.layout), "row_words",
        (json_int_t)dataset_row_words(&data->rows), "valid_row_words",
        (json_int_t)dataset_row_words(&data->valid_rows), "mark",
        self->first_mark.text[0] != '\0' ? self->first_mark.text : mark_of(self).text, "settings",
        self->settings->proposal, "recipe", (json_int_t)trainer_origin(&self->run).recipe,
        "numbers", number_encoding_name(numbers), "heads", (json_int_t)data->schema.heads.count);
    return json_object_update_new(self->peer.ours, more) == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status read_input(two_party *self, const data_settings *reading, muster_error *error)
{
    trainer *run = &self->run;
    training_data_free(&run->data);
    run->data = (training_data){0};
    TRY(trainer_read_input(run, *reading, &self->peer.secret, error));
    return propose(self, reading->columns.numbers, error);
}

/* Tells the resolver of the other party. A run that either party resumes decides the recipe. */
static muster_status choose_together(two_party *self, const json_t *theirs, const json_t *settings,
                                     data_settings *out, muster_error *error)
{
    run_origin origin = trainer_origin(&self->run);
    const uint64_t their_recipe = is_release_0_1(theirs) ? 1 : json_count_at(theirs, "recipe");
    if (origin.recipe == 0 || (their_recipe > 0 && their_recipe < origin.recipe)) {
        origin.recipe = their_recipe;
    }
    origin.has_agreed = true;
    origin.peer_heads = MIN(json_count_at(theirs, "heads"), MAX_HEADS);
    return self->run.resolver->choose_input(self->run.resolver, origin, settings, out, error);
}

/* See peer_adapter. */
static muster_status adapt_input(void *context, const json_t *theirs, const json_t *settings,
                                 bool *repeats, muster_error *error)
{
    two_party *self = context;
    const number_encoding read = numbers_of(self->peer.ours);
    number_encoding wanted = read;
    data_settings reading;
    /* That release confirms each checkpoint right after the decision to save it. */
    self->run.loop.waits_for_saves = is_release_0_1(theirs);
    if (!self->run.is_accepted) {
        TRY(choose_together(self, theirs, settings, &reading, error));
        wanted = reading.columns.numbers;
    }
    *repeats = !is_release_0_1(theirs) && (read != wanted || numbers_of(theirs) != wanted);
    if (wanted == read) {
        return MUSTER_OK;
    }
    if (is_release_0_1(
            theirs)) { /* It swaps no second handshake, and keeps the mark of the first. */
        self->first_mark = text_excerpt(span_of(json_text_at(self->peer.ours, "mark")));
    }
    job_events_note(
        self->settings->events,
        "reading the input again, since the other party's settings call for --numbers %s",
        number_encoding_name(wanted));
    return read_input(self, &reading, error);
}

/* Refuses a plan that the other party's release would not follow. */
static muster_status check_release(const two_party *self, muster_error *error)
{
    const json_t *settings = training_plan_settings(&self->run.plan);
    const bool has_later_model = plan_has_trees(&self->run.plan.steps);
    const bool is_later = has_later_model || json_object_get(settings, "recipe") != NULL ||
                          json_object_get(settings, "numbers") != NULL ||
                          json_object_get(settings, "average") != NULL ||
                          json_object_get(settings, "shuffle") != NULL ||
                          self->run.data.schema.heads.count > 1;
    return is_later && is_release_0_1(self->peer.theirs)
               ? FAIL(error, MUSTER_INVALID,
                      "the other party has release 0.1 of Muster, which has no %s",
                      has_later_model ? "--model trees"
                                      : "--recipe 2, --numbers smooth, --average, --shuffle runs "
                                        "or several heads")
               : MUSTER_OK;
}

/* Deeper splits tell the partner about the labels of smaller sets of rows, which is not for it to
 * decide. */
static muster_status check_partner_depth(const two_party *self, muster_error *error)
{
    const size_t depth = self->run.plan.steps.trees.partner_depth;
    return self->peer.has_labels && depth > USUAL_PARTNER_DEPTH &&
                   json_object_get(self->settings->proposal, "partner-depth") == NULL
               ? FAIL(error, MUSTER_INVALID,
                      "the other party asks for --partner-depth %zu, which tells it about smaller "
                      "sets of rows than the usual %d does; to allow that, give the flag here too",
                      depth, USUAL_PARTNER_DEPTH)
               : MUSTER_OK;
}

/* The words of a row that had both parties' columns. Each party counts a first word of its own. */
static uint64_t pooled_words(const peer *other, const char *key)
{
    return json_count_at(other->ours, key) + MIN(json_count_at(other->theirs, key), UINT32_MAX) - 1;
}

/* Seeds the weights from the secret, and refuses batches that the link cannot carry. */
static muster_status fit_plan(peer *self, plan *steps, muster_error *error)
{
    const span seed = {(const char *)&steps->compute.seed, sizeof steps->compute.seed};
    steps->store.rules.seed = secret_hash(&self->secret, "weights", &seed, 1);
    steps->compute.seed = steps->initializer.seed = steps->store.rules.seed;
    if (plan_has_trees(steps)) {
        self->exchange.width = 1; /* Their messages are counted in words. */
        return MUSTER_OK;
    }
    steps->scored_rows = steps->batch_rows; /* The cut crosses a batch at a time. */
    self->exchange.width = cut_width(&steps->compute.graph);
    const size_t bytes = exchange_bytes(self->exchange.width, steps->batch_rows);
    if (bytes > BRIDGE_MAX_MESSAGE || (steps->pipeline - 1) * bytes >= MAX_BYTES_IN_FLIGHT) {
        return FAIL(error, MUSTER_INVALID,
                    "a batch's sums take %s, and the link carries %s; lower --batch%s or the first "
                    "--hidden width",
                    text_size(bytes).text,
                    text_size(steps->pipeline > 1 ? MAX_BYTES_IN_FLIGHT / (steps->pipeline - 1)
                                                  : BRIDGE_MAX_MESSAGE)
                        .text,
                    steps->pipeline > 1 ? ", --pipeline" : "");
    }
    return MUSTER_OK;
}

/* Ties a run's identity to this party's secret and the other's data. */
static muster_status add_identity(const two_party *party, json_t *identity, muster_error *error)
{
    const peer *self = &party->peer;
    const char *first_mark = party->first_mark.text;
    json_t *added = json_pack("{ss ss ss*}", "secret",
                              text_hex(secret_hash(&self->secret, "identity", NULL, 0)).text,
                              "other-party", json_text_at(self->theirs, "mark"), "first-mark",
                              first_mark[0] != '\0' ? first_mark : NULL);
    return json_object_update_new(json_object_get(identity, "data"), added) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

static muster_status open_secret(two_party *self, muster_error *error)
{
    secret_key shared;
    TRY(key_read(self->settings->link.key_file, &shared, error));
    TRY(secret_open(self->settings->secret_file, &self->run.coordinator.owner, &self->peer.secret,
                    error));
    return memcmp(&shared, &self->peer.secret, sizeof shared) != 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--secret is the same as --key, which the other party has; make another with "
                      "`muster keygen`");
}

static muster_status open_link(two_party *self, bool has_committed, muster_error *error)
{
    TRY(link_connect(&self->settings->link, has_committed, &self->peer.exchange.bridge, error));
    if (self->settings->is_lockstep) {
        bridge_set_lockstep(self->peer.exchange.bridge);
    }
    monitor_attach(self->run.monitor, SOURCE_LINK, link_source(self->peer.exchange.bridge));
    return MUSTER_OK;
}

/* Until the parties have agreed, it goes by this party's own flags. */
static bool has_trees(const two_party *self)
{
    const json_t *flags =
        self->peer.settings != NULL ? self->peer.settings : self->settings->proposal;
    return strcmp(json_text_at(flags, "model"), TREES_MODEL) == 0;
}

/* Whether this party's half is to have room for a model of its own. Model format 1, which stores no
 * graph, has none, and a run keeps the format in which it was begun. */
static bool has_room_for_fallback(const two_party *self)
{
    const json_t *begun = self->run.stored;
    if (!self->peer.has_labels) {
        return false;
    }
    return begun != NULL ? has_trees(self) || json_object_get(begun, "graph") != NULL
                         : self->settings->alone.train != NULL;
}

static bool needs_fallback(const two_party *self)
{
    return has_room_for_fallback(self) && self->settings->alone.train != NULL;
}

/* Once the parties have agreed. */
static muster_status plan_run(two_party *self, muster_error *error)
{
    trainer *run = &self->run;
    peer *other = &self->peer;
    plan *steps = &run->plan.steps;
    holdout_settings holdout;
    data_settings reading;
    TRY(choose_together(self, other->theirs, other->settings, &reading, error));
    /* With the same sizes, both parties' rows come in one order. */
    run->data.peer_fields = MIN(json_count_at(other->theirs, "fields"), CSV_MAX_COLUMNS);
    run->data.peer_width = MIN(json_count_at(other->theirs, "width"), UINT32_MAX);
    run->data.rows.pooled_row_words = pooled_words(other, "row_words");
    run->data.valid_rows.pooled_row_words = pooled_words(other, "valid_row_words");
    TRY(run->resolver->choose_model(run->resolver, &holdout, error));
    TRY(training_data_divide(&run->data, &holdout, self->settings->events, error));
    TRY(run->resolver->choose_plan(run->resolver, &run->data, NULL, &run->plan, error));
    TRY(check_release(self, error));
    run->plan.schedule.validates_parent &= !is_release_0_1(other->theirs); /* It would not. */
    TRY(check_partner_depth(self, error));
    /* Should the other party be restarted with nothing saved, it takes the recipe from here. */
    json_object_set_new(other->ours, "recipe",
                        json_integer((json_int_t)identity_recipe(run->plan.identity)));
    TRY(fit_plan(other, steps, error));
    /* In a pipeline, the partner's parameters change between a batch's two passes. */
    steps->has_stages = !self->settings->is_cluster && (other->has_labels || steps->pipeline == 1);
    TRY(add_identity(self, run->plan.identity, error));
    if (has_room_for_fallback(self) && !has_trees(self)) {
        json_t *stored = graph_to_json(&steps->compute.graph);
        TRY(json_object_set_new(run->plan.identity, "graph", stored) == 0 ? MUSTER_OK
                                                                          : FAIL_MEMORY(error));
    }
    TRY(trainer_accept_plan(run, error));
    return trainer_keep_input(run, error);
}

static muster_status find_start(two_party *self, muster_error *error)
{
    trainer *run = &self->run;
    const paired_checkpoint_search search = {.bridge = self->peer.exchange.bridge,
                                             .owner = &run->coordinator.owner,
                                             .threads = self->settings->threads,
                                             .events = self->settings->events,
                                             .ignores_own = self->must_clear,
                                             .may_start_over = self->settings->is_fresh};
    TRY(paired_checkpoint_find(&search, &run->start, &self->peer.is_mutual, error));
    TRY(claim_remove(&run->coordinator.owner, FINAL_RECORD_FILE_NAME, error));
    if (self->must_clear && path_exists(path_join(self->settings->run, MODEL_FILE_NAME).text)) {
        TRY(old_model_record(&run->coordinator.owner, OLD_MODEL_DISCARDED, error));
    }
    self->must_clear = false;
    leak_from_json(&self->peer.leak, json_object_get(run->start.state, "leak"));
    return MUSTER_OK;
}

static muster_status run_loop(void *context, muster_error *error)
{
    two_party *self = context;
    loop *steps = &self->run.loop;
    self->has_agreed_stop = false;
    bridge_set_stop_grace(self->peer.exchange.bridge, STOP_GRACE_MS);
    const muster_status status = loop_advance(steps, error);
    if (status != MUSTER_STOPPED) {
        return status; /* After MUSTER_LOST both parties go back, in a new session. */
    }
    const bool is_saved = steps->saved_step == steps->step;
    if (self->has_agreed_stop && is_saved) {
        const muster_status finished = bridge_finish(self->peer.exchange.bridge, error);
        (void)finished; /* Both have saved, and that is all that matters. */
    }
    return FAIL(
        error, status,
        "%s step %" PRIu64 "; the same commands at both parties, without --fresh, go on from there",
        !self->settings->events->stop_wanted ? "the other party stopped the run, which is saved at"
        : is_saved                           ? "stopped and saved at"
                   : "stopped without the other party; the last save was at",
        steps->saved_step);
}

static muster_status decide(void *context, step_decision *decided, muster_error *error)
{
    two_party *self = context;
    decided->stops = self->settings->events->stop_wanted;
    TRY(peer_decide(&self->peer, self->run.loop.step, decided, error));
    self->has_agreed_stop = decided->stops && !decided->ends;
    return MUSTER_OK;
}

static void save_state(void *context, json_t *state)
{
    const two_party *self = context;
    json_object_update_new(state, json_pack("{sI so}", PAIRED_PREVIOUS_STEP,
                                            (json_int_t)self->run.loop.saved_step, "leak",
                                            leak_to_json(&self->peer.leak)));
}

static void record_peer_durable(const two_party *self, uint64_t step)
{
    registry_set(self->settings->events->metrics, "durable_index", TAGS("side", "peer"),
                 (double)step);
}

/* Waits for the other party's checkpoint of the same step, and only then prunes. */
static muster_status confirm_save(void *context, bool goes_on, muster_error *error)
{
    two_party *self = context;
    loop *steps = &self->run.loop;
    /* The grace begins anew, since saving may have used it up. */
    bridge_set_stop_grace(self->peer.exchange.bridge, STOP_GRACE_MS);
    activity_set(&self->run.coordinator.activity, "the other party");
    exchange_header message = {.kind = EXCHANGE_SAVED, .number = steps->saved_step};
    TRY(exchange_send(&self->peer.exchange, message, error));
    TRY(exchange_receive(&self->peer.exchange, &message, error));
    record_peer_durable(self, steps->saved_step);
    return committer_prune(&steps->committer, self->settings->keep_checkpoints, goes_on, error);
}

static void warn_if_exposed(const two_party *self)
{
    const training_data *data = &self->run.data;
    if (has_trees(self)) {
        return;
    }
    if (data->flip > 0) {
        job_events_warn(self->settings->events,
                        "the labels are partly exposed: the other party can read the flipped ones "
                        "from a neural model's gradients, and %.3g%% of those are true; --model "
                        "trees encrypts its gradients",
                        100 * (1 - data->flip));
    } else if (self->peer.has_labels) {
        const bool is_one_label = figures_are_of_one_label(&data->schema);
        job_events_warn(self->settings->events,
                        "the labels%s are exposed: the other party can read them from a neural "
                        "model's gradients%s; --model trees encrypts its gradients",
                        is_one_label ? "" : " and targets",
                        is_one_label ? "; --label-epsilon limits that" : "");
    }
}

static muster_status begin_or_rewind(two_party *self, muster_error *error)
{
    trainer *run = &self->run;
    if (self->has_begun) {
        meters_rewind(&run->meters, run->start.step);
        return MUSTER_OK;
    }
    self->has_begun = true;
    TRY(trainer_begin(run, false, error));
    meters_count_rollbacks(&run->meters, 0);
    return has_trees(self) ? MUSTER_OK
                           : party_executor_wrap(&self->peer, &run->plan.steps,
                                                 self->settings->events, &run->coordinator.activity,
                                                 &run->loop.committer, &run->loop.executor, error);
}

static muster_status train_together(two_party *self, muster_error *error)
{
    trainer *run = &self->run;
    activity_set(&run->coordinator.activity, "the other party");
    TRY(peer_agree(&self->peer, adapt_input, self, error));
    if (!run->is_accepted) {
        TRY(plan_run(self, error));
    }
    /* Servers, workers and GPUs may yet refuse the run. Neither party clears its checkpoints until
     * the other has got past this, and has said which it holds. */
    if (self->must_clear &&
        path_exists(path_join(self->settings->run, CHECKPOINT_DIRECTORY).text)) {
        TRY(trainer_prepare_executor(run, error));
    }
    TRY(find_start(self, error));
    TRY(trainer_go_to_start(run, error));
    TRY(begin_or_rewind(self, error));
    record_peer_durable(self, run->start.step);
    TRY(trainer_train(run, error));
    activity_set(&run->coordinator.activity, "the other party");
    json_t *stopped = stopping_to_json(&run->loop.stopping);
    const muster_status reached = final_record_reach(
        &self->final_record, &self->peer, self->settings->run, &run->plan.steps.store,
        run->loop.step, run->loop.stopping.best_step, stopped, error);
    json_decref(stopped);
    TRY(reached);
    if (!self->peer.has_labels) {
        final_record_add_input(self->final_record, self->settings->watch.data);
    }
    TRY(final_record_write(self->final_record, &run->coordinator.owner, error));
    TRY(bridge_finish(self->peer.exchange.bridge, error));
    json_object_set_new(self->final_record, "is_mutual", json_true());
    return final_record_write(self->final_record, &run->coordinator.owner, error);
}

static muster_status run_session(void *context, muster_error *error)
{
    two_party *self = context;
    return claim_explain(&self->run.coordinator.owner, train_together(self, error), error);
}

/* Whether two handshakes of this party are of the same rows and flags. */
static bool is_same_proposal(json_t *one, json_t *other)
{
    json_t *copies[] = {json_copy(one), json_copy(other)};
    for (size_t i = 0; i < COUNT_OF(LATER_MEMBERS); i++) {
        json_object_del(copies[0], LATER_MEMBERS[i]);
        json_object_del(copies[1], LATER_MEMBERS[i]);
    }
    const bool is_same = json_equal(copies[0], copies[1]);
    json_decref(copies[0]);
    json_decref(copies[1]);
    return is_same;
}

/* Whether the directory holds the end of this very run. */
static muster_status check_ended(two_party *self, bool *has_ended, muster_error *error)
{
    trainer *run = &self->run;
    *has_ended = is_same_proposal(json_object_get(self->final_record, "ours"), self->peer.ours);
    if (!*has_ended) {
        return MUSTER_OK;
    }
    TRY(trainer_recover(run, error));
    *has_ended =
        run->start.state != NULL && run->start.step == json_count_at(self->final_record, "step");
    if (run->start.state == NULL) {
        job_events_warn(self->settings->events,
                        "the finished run's checkpoints are gone; to train it "
                        "again, both parties give --fresh");
    } else if (!*has_ended) {
        job_events_warn(self->settings->events,
                        "the finished run's last checkpoint is gone; " REDO_THE_END);
    }
    return MUSTER_OK;
}

static muster_status recall(two_party *self, muster_error *error)
{
    trainer *run = &self->run;
    self->peer.theirs = json_incref(json_object_get(self->final_record, "theirs"));
    TRY(handshake_merge_settings(self->peer.ours, self->peer.theirs, &self->peer.settings, error));
    TRY(plan_run(self, error));
    if (json_is_true(json_object_get(self->final_record, "is_mutual"))) {
        job_events_note(self->settings->events,
                        "%s has finished this run; to go further, both parties give the new %s, "
                        "and if the other's data has changed, both give --fresh",
                        self->settings->run, plan_length_flag(&run->plan.steps));
    } else {
        job_events_warn(self->settings->events,
                        "training is complete here, but the other party did not say that it is "
                        "there; if it is not, run both commands again");
    }
    loop_go_to(&run->loop, &run->start);
    leak_from_json(&self->peer.leak, json_object_get(run->start.state, "leak"));
    trainer_recall(run);
    return MUSTER_OK;
}

static muster_status reach_final_record(two_party *self, muster_error *error)
{
    bridge **link = &self->peer.exchange.bridge;
    bool has_ended;
    TRY(check_ended(self, &has_ended, error));
    if (has_ended && json_is_true(json_object_get(self->final_record, "is_mutual"))) {
        return recall(self, error);
    }
    if (*link == NULL) {
        TRY(open_link(self, has_ended, error));
    }
    warn_if_exposed(self); /* Before the handshake, so that the user can still stop. */
    const muster_status status = link_run_session(*link, self->settings->events, run_session, self,
                                                  &self->run.loop.step, error);
    /* A peer that was here and left without a word still needs this side. One that never came has
     * most likely finished and gone. */
    if (status != MUSTER_TIMEOUT || bridge_count(*link).was_ever_up) {
        return status;
    }
    return has_ended ? recall(self, error) : link_fail_absent("run", error);
}

static muster_status prepare(two_party *self, muster_error *error)
{
    trainer *run = &self->run;
    TRY(run_directory_check_file(self->settings->run, FINAL_RECORD_FILE_NAME, error));
    TRY(trainer_take_directory(run, error));
    const muster_status read =
        self->settings->is_fresh
            ? MUSTER_OK
            : final_record_read(&self->final_record, self->settings->run, error);
    if (read == MUSTER_DAMAGED) {
        job_events_warn(self->settings->events, "%s; " REDO_THE_END, error->text);
    } else {
        TRY(read);
    }
    /* The link comes up before the input is read, so that a waiting peer hears of this party. */
    if (self->final_record == NULL) {
        TRY(open_link(self, false, error));
    }
    TRY(open_secret(self, error));
    TRY(trainer_open_origin(run, error));
    data_settings reading;
    TRY(run->resolver->choose_input(run->resolver, trainer_origin(run), self->settings->proposal,
                                    &reading, error));
    if (run->stored != NULL) { /* The other party's flags may have decided the encoding. */
        const json_t *settings = json_object_get(run->stored, "settings");
        reading.columns.numbers = number_encoding_named(identity_setting(settings, "numbers"));
        self->first_mark =
            text_excerpt(span_of(json_text_at(json_object_get(run->stored, "data"), "first-mark")));
    }
    return read_input(self, &reading, error);
}

static void report_leak(two_party *self)
{
    const double by_norm = leak_auc(&self->peer.leak, LEAK_BY_NORM);
    const double by_direction = leak_auc(&self->peer.leak, LEAK_BY_DIRECTION);
    json_object_update_new(self->run.result,
                           json_pack("{so so}", "leak_auc_by_norm", json_figure(by_norm),
                                     "leak_auc_by_direction", json_figure(by_direction)));
    if (self->run.data.flip > 0) {
        job_events_note(self->settings->events,
                        "%.3g%% of the labels were flipped, the validation rows' too, which "
                        "lowers their AUC; `muster eval` uses the true ones",
                        100 * self->run.data.flip);
    }
    if (self->run.data.flip == 0) {
        warn_if_exposed(self);
    }
}

/* Has the export make the fallback, and names it in `party`, the half's metadata. */
static muster_status plan_fallback(two_party *self, json_t *party, muster_error *error)
{
    trainer *run = &self->run;
    run->fallback =
        (fallback){.trainer = self->settings->alone,
                   .agreed = self->peer.settings,
                   .parent = run->parent,
                   .has_unjoined_rows =
                       run->data.joins.left_out.count + run->data.valid_joins.left_out.count > 0};
    TRY(fallback_name(json_text_at(party, "id"), self->peer.settings, &run->data.joins,
                      &run->data.valid_joins, &run->fallback.name, error));
    return json_object_set_new(party, FALLBACK_KEY, json_string(run->fallback.name.text)) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

static muster_status write_half(two_party *self, const char *id, muster_error *error)
{
    const training_data *data = &self->run.data;
    json_auto_t *usual = json_pack("{s[s]}", "columns", HALF_USUAL_ID);
    /* A run that release 0.1 began ends with that release's bytes. */
    const bool is_left_out = data->schema.is_unversioned || json_equal(data->joins.id, usual);
    json_t *joined_on = is_left_out ? NULL : data->joins.id;
    json_auto_t *party = json_pack("{ss sb sO*}", "id", id, "has_labels", self->peer.has_labels,
                                   HALF_JOINED_ON, joined_on);
    if (party == NULL) {
        return FAIL_MEMORY(error);
    }
    TRY(needs_fallback(self) ? plan_fallback(self, party, error) : MUSTER_OK);
    return trainer_export(&self->run, party, error);
}

/* Also reports the partner's lift, which has to be measured while the rows are still there. */
static muster_status write_trees_half(two_party *self, const char *id, muster_error *error)
{
    trainer *run = &self->run;
    json_auto_t *alone = NULL;
    if (self->peer.has_labels && run->data.valid_count > 0) {
        TRY(boosting_validate_alone(self->settings, &run->data, &run->plan, run->loop.step, &alone,
                                    error));
    }
    TRY(write_half(self, id, error));
    if (alone != NULL) {
        lift_report(alone, run->result);
    }
    return MUSTER_OK;
}

/* Whether a run without the link validates on the very rows that the two parties did. Alone, times
 * and weights may decide the holdout (training_data/holdout.h). */
static bool validates_alike_alone(const training_data *data)
{
    return data->valid_joins.rows > 0
               ? data->valid_joins.left_out.count == 0
               : data->joins.left_out.count == 0 && data->schema.time == NULL &&
                     data->schema.weight == NULL;
}

/* The final record keeps the figures, so that a rerun reports them without training. */
static muster_status report_neural_lift(two_party *self, const secret_key *as_party,
                                        muster_error *error)
{
    trainer *run = &self->run;
    const char *name = run->fallback.name.text;
    json_auto_t *alone =
        json_incref(json_object_get(json_object_get(self->final_record, FINAL_RECORD_ALONE), name));
    if (alone == NULL) {
        TRY(fallback_validate(&run->fallback, &run->coordinator.owner, as_party, &alone, error));
        json_object_set_new(self->final_record, FINAL_RECORD_ALONE, json_pack("{sO}", name, alone));
        TRY(final_record_write(self->final_record, &run->coordinator.owner, error));
    }
    lift_report(alone, run->result);
    return MUSTER_OK;
}

/* Also reports the leak, and the lift unless the two parties validated on flipped labels. */
static muster_status write_neural_half(two_party *self, const char *id, muster_error *error)
{
    const training_data *data = &self->run.data;
    const bool has_lift = needs_fallback(self) && data->valid_count > 0 && data->flip == 0;
    const secret_key *as_party = validates_alike_alone(data) ? NULL : &self->peer.secret;
    TRY(write_half(self, id, error));
    TRY(has_lift ? report_neural_lift(self, as_party, error) : MUSTER_OK);
    if (self->peer.has_labels) {
        report_leak(self);
    }
    return MUSTER_OK;
}

static muster_status export_half(two_party *self, muster_error *error)
{
    trainer *run = &self->run;
    const short_text id = text_hex(json_hex_at(self->final_record, "model_id"));
    run->loop.stopping = stopping_from_json(json_object_get(self->final_record, "stopping"),
                                            json_count_at(self->final_record, "best_step"));
    muster_status status =
        (has_trees(self) ? write_trees_half : write_neural_half)(self, id.text, error);
    if (status == MUSTER_OK) {
        status = fallback_end(&run->fallback, &run->coordinator.owner, error);
    }
    json_object_set_new(run->result, "model_id", json_string(id.text));
    link_add_figures(self->peer.exchange.bridge, run->result);
    return claim_explain(&run->coordinator.owner, status, error);
}

muster_status train_two_party(const train_settings *settings, settings_resolver *resolver,
                              json_t **result, muster_error *error)
{
    two_party *self;
    TRY(ALLOCATE(&self, 1, error));
    self->settings = settings;
    self->must_clear = settings->is_fresh;
    const loop_hooks hooks = {
        .context = self,
        .keep_checkpoints = SIZE_MAX, /* Only confirm_save() may prune them. */
        .run = run_loop,
        .decide = decide,
        .save_state = save_state,
        .confirm_save = confirm_save,
    };
    muster_status status = trainer_open(&self->run, settings, resolver, hooks, error);
    if (status == MUSTER_OK) {
        self->run.keeps_parent = true;
        self->run.peer = &self->peer;
        status = prepare(self, error);
    }
    if (status == MUSTER_OK) {
        status = reach_final_record(self, error);
    }
    const muster_status together = status;
    if (status == MUSTER_OK) {
        status = export_half(self, error);
    }
    monitor_detach(self->run.monitor, SOURCE_LINK);
    link_close(self->peer.exchange.bridge, together, self->peer.is_mutual);
    *result = trainer_close(&self->run, status, error);
    json_decref(self->final_record);
    peer_free(&self->peer);
    free(self);
    return status;
}
