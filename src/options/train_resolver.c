#include "options/train_resolver.h"

#include "graph/cut.h"
#include "inherit/columns.h"
#include "options/follow_recipe.h"
#include "options/recipe.h"
#include "options/resolve.h"
#include "options/tower_recipe.h"
#include "options/tree_recipe.h"
#include "table/average.h"
#include "train/identity.h"

#define SLICES_SCORED_AT_ONCE 128

/* The flags that a run takes from the model of --init-from unless it is given them. */
static const char *const INHERITED[] = {
    "model",       "optimizer",  "dim", "hidden", "learning-rate", "dense-rate",
    "accumulator", "init-scale", "l1",  "l2",     "dropout",       "average",
};
#define KIND_SETTINGS 2 /* The first so many of INHERITED decide which of the others apply. */

/* The settings of the model of --init-from, or NULL. */
static const json_t *parent_settings(const train_resolver *self)
{
    const model *parent = self->origin.parent;
    return parent != NULL ? json_object_get(parent->metadata, "settings") : NULL;
}

/* Sets each of the flags `names` that is not yet set to its value in `stored`, which may
 * be NULL. */
static muster_status inherit(options *chosen, const json_t *stored, const char *const *names,
                             size_t count, muster_error *error)
{
    for (size_t i = 0; stored != NULL && i < count; i++) {
        const char *text = identity_setting(stored, names[i]);
        TRY(text[0] != '\0' ? options_default(chosen, names[i], text, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

static muster_status check_parent(const options *chosen, const json_t *inherited,
                                  muster_error *error)
{
    static const char *const fixed[] = {"model", "dim", "hidden", "numbers"};
    json_auto_t *ours = options_settings(chosen);
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        const char *theirs = identity_setting(inherited, fixed[i]);
        if (strcmp(identity_setting(ours, fixed[i]), theirs) != 0) {
            return FAIL(error, MUSTER_INVALID,
                        "--%s %s: the model of --init-from has %s, which cannot change; leave the "
                        "flag out, or train a new model without --init-from",
                        fixed[i], identity_setting(ours, fixed[i]), theirs);
        }
    }
    return MUSTER_OK;
}

/* Unsets what the chosen model has no use for, so that it is not stored or compared. Warns of
 * each such option, unless `warned` is NULL. */
static void drop_unused(options *chosen, job_events *warned)
{
    const bool has_layers = zoo_find(chosen->model)->has_layers;
    const bool has_embeddings = zoo_find(chosen->model)->has_embeddings;
    const bool is_ftrl = strcmp(chosen->optimizer, "ftrl") == 0;
    const struct {
        bool is_unused;
        const char *name;
        const char *because;
    } checks[] = {
        {!has_embeddings && chosen->dim != UNSET, "dim", chosen->model},
        {!has_embeddings && chosen->init_scale >= 0, "init-scale", chosen->model},
        {!has_layers && chosen->hidden.count != UNSET, "hidden", chosen->model},
        {!has_layers && chosen->dropout > 0, "dropout", chosen->model},
        {!is_ftrl && chosen->l1 > 0, "l1", chosen->optimizer},
    };
    for (size_t i = 0; warned != NULL && i < COUNT_OF(checks); i++) {
        if (checks[i].is_unused) {
            job_events_warn(warned, "--%s has no effect with %s", checks[i].name,
                            checks[i].because);
        }
    }
    if (!has_embeddings) {
        chosen->dim = UNSET;
        chosen->init_scale = UNSET;
    }
    if (!has_layers) {
        chosen->hidden.count = UNSET;
        chosen->dropout = UNSET;
    }
    chosen->l1 = is_ftrl ? chosen->l1 : UNSET;
}

/* Sets chosen->recipe for a model that has a choice of them. A resumed run keeps its own, and a
 * continued model its parent's. Recipe 1 is left unset, as release 0.1 stored it. */
static muster_status choose_recipe(const train_resolver *self, options *chosen, muster_error *error)
{
    static const char *const name = "recipe";
    if (self->origin.recipe > 0) {
        TRY(options_default(chosen, name, text_count(self->origin.recipe).text, error));
    }
    TRY(inherit(chosen, parent_settings(self), &name, 1, error));
    chosen->recipe = (int64_t)option_or(chosen->recipe, RECIPE_LATEST);
    if (chosen->recipe == 1 || !zoo_find(chosen->model)->has_embeddings) {
        chosen->recipe = UNSET;
    }
    return MUSTER_OK;
}

/* Under recipe 1, and for fm, unsets the flags that release 0.1 lacked if they ask for what it did.
 * The run then stores the settings that it stored. */
static void drop_implied(options *chosen)
{
    if (recipe_is_deep(chosen)) {
        return;
    }
    if (option_is(chosen->numbers, "bins")) {
        free(chosen->numbers);
        chosen->numbers = NULL;
    }
    chosen->average = chosen->average > 0 ? chosen->average : UNSET;
}

/* How many heads the model has, unless they are inherited. */
static size_t count_heads(const train_resolver *self)
{
    const options *given = &self->cmd->options;
    return MAX(given->labels.count + given->targets.count, self->origin.peer_heads);
}

static bool has_towers(const train_resolver *self)
{
    return tower_recipe_applies(&self->cmd->options, self->origin.parent);
}

/* The model that suits the task. Attention has no cut, so two parties pool a history. */
static const char *usual_model(const train_resolver *self)
{
    const options *given = &self->cmd->options;
    const bool has_history = given->sequences.count > 0 ||
                             (given->user != NULL && given->item != NULL && given->time != NULL);
    if (has_towers(self)) {
        return "two-tower";
    }
    if (count_heads(self) > 1) {
        return "mmoe";
    }
    return has_history && !options_have_link(given) ? "din" : "deepfm";
}

/* Sets each flag of the model that needs no data, beside those that `chosen` has from the users.
 * Warns of theirs that have no effect, unless `warned` is NULL. */
static muster_status settle_model(const train_resolver *self, options *chosen, job_events *warned,
                                  muster_error *error)
{
    static const char *const numbers = "numbers";
    const json_t *inherited = parent_settings(self);
    TRY(inherit(chosen, inherited, INHERITED, KIND_SETTINGS, error));
    TRY(options_default(chosen, "model", usual_model(self), error));
    if (tree_recipe_applies(chosen)) {
        return tree_recipe_fill_model(chosen, options_have_link(&self->cmd->options), error);
    }
    TRY(options_default(chosen, "optimizer", "adagrad", error));
    drop_unused(chosen, warned);
    TRY(choose_recipe(self, chosen, error));
    TRY(inherit(chosen, inherited, INHERITED, COUNT_OF(INHERITED), error));
    TRY(inherit(chosen, inherited, &numbers, 1, error));
    TRY(has_towers(self) ? tower_recipe_fill_model(chosen, self->cmd->options.time != NULL, error)
                         : MUSTER_OK);
    TRY(recipe_fill_model(chosen, error));
    drop_unused(chosen, NULL);
    drop_implied(chosen);
    if (chosen->average > 0 && (float)chosen->average < AVERAGE_LEAST_SHARE) {
        return FAIL(error, MUSTER_INVALID, "--average takes 0, or a share from %g to %g",
                    AVERAGE_LEAST_SHARE, AVERAGE_MOST_SHARE);
    }
    return MUSTER_OK;
}

static muster_status settle_holdout(options *chosen, bool has_files, bool has_towers,
                                    muster_error *error)
{
    if (has_files + (chosen->holdout > 0) + (chosen->holdout_last >= 0) > 1) {
        return FAIL(error, MUSTER_INVALID,
                    "give only one of --valid, --holdout and --holdout-last");
    }
    if (has_files || chosen->holdout_last >= 0) {
        chosen->holdout = UNSET;
        return MUSTER_OK;
    }
    /* How many users two towers hold out depends on the data. */
    return has_towers ? MUSTER_OK : options_default(chosen, "holdout", "0.1", error);
}

/* Fills `chosen`, which the caller frees even after a failure, with every flag that needs no data.
 * `changes` is text by flag name, or NULL, and counts as if the user had given it. `warned` is as
 * for settle_model(). */
static muster_status settle(const train_resolver *self, const json_t *changes, job_events *warned,
                            options *chosen, muster_error *error)
{
    static const char *const epsilon = "label-epsilon";
    const options *given = &self->cmd->options;
    options_init(chosen);
    TRY(options_adopt(chosen, self->agreed, error));
    TRY(options_adopt(chosen, changes, error));
    /* The other party may yet be the one that names the model. */
    const bool is_model_known =
        chosen->model != NULL || !options_have_link(given) || self->origin.has_agreed;
    TRY(is_model_known ? tree_recipe_check(given, chosen, error) : MUSTER_OK);
    TRY(given->follow ? follow_recipe_fill(chosen, error) : MUSTER_OK);
    TRY(settle_holdout(chosen, given->valid.count > 0, has_towers(self), error));
    TRY(options_default(chosen, "seed", "1", error));
    if (resolve_is_async(given)) { /* The default, exact, is not stored. */
        TRY(options_default(chosen, "mode", "async", error));
    }
    if (options_have_link(given)) {
        TRY(options_default(chosen, "pipeline", "1", error));
    }
    chosen->min_count = MAX(chosen->min_count, 1);
    chosen->label_epsilon = given->label_epsilon;
    TRY(inherit(chosen, self->is_own_model ? NULL : parent_settings(self), &epsilon, 1, error));
    return settle_model(self, chosen, warned, error);
}

/* Refuses a model of --init-from whose place among the parties is not that of this run. */
static muster_status check_parent_party(const options *given, const model *parent,
                                        muster_error *error)
{
    if (parent->is_half != options_have_link(given)) {
        return FAIL(error, MUSTER_INVALID, "--init-from %s %s", given->init_from,
                    parent->is_half
                        ? "is one half of two parties' model, and needs --listen or --connect"
                        : "is a whole model, and two parties go on from the halves of one");
    }
    if (parent->schema.label == NULL && given->labels.count + given->targets.count > 0) {
        return FAIL(error, MUSTER_INVALID,
                    "--%s: in the model of --init-from, the other party holds it",
                    given->labels.count > 0 ? "label" : "target");
    }
    return MUSTER_OK;
}

static muster_status check_label(const train_resolver *self, muster_error *error)
{
    const options *given = &self->cmd->options;
    const model *parent = self->origin.parent;
    const bool has_heads = given->labels.count + given->targets.count > 0 ||
                           (parent != NULL && parent->schema.label != NULL);
    TRY(parent != NULL && !self->is_own_model ? check_parent_party(given, parent, error)
                                              : MUSTER_OK);
    if (!options_have_link(given)) {
        return has_heads ? MUSTER_OK
                         : FAIL(error, MUSTER_INVALID,
                                "name the column to predict with --label COL, or with --target COL "
                                "if it is a number; to recommend items from a log of events, give "
                                "--user COL and --item COL");
    }
    if (resolve_is_async(given)) {
        return FAIL(
            error, MUSTER_INVALID,
            "two parties step together, so --mode async cannot be; on a slow link, use --pipeline");
    }
    if (!has_heads &&
        (given->weight != NULL || given->positive != NULL || given->label_epsilon > 0)) {
        return FAIL(
            error, MUSTER_INVALID,
            "--weight, --positive and --label-epsilon are for the party that gives --label");
    }
    if (!has_heads &&
        (given->positives.count + given->losses.count > 0 || given->negative_rate > 0)) {
        return FAIL(error, MUSTER_INVALID,
                    "--positives, --loss and --negative-rate are for the party that gives --label "
                    "or --target");
    }
    return MUSTER_OK;
}

static column_flags column_flags_of(const options *given, const options *chosen)
{
    return (column_flags){.labels = &given->labels,
                          .targets = &given->targets,
                          .positive = given->positive,
                          .positives = &given->positives,
                          .losses = &given->losses,
                          .negative_rate = given->negative_rate,
                          .weight = given->weight,
                          .user = given->user,
                          .item = given->item,
                          .time = given->time,
                          .sequences = &given->sequences,
                          .categorical = &given->categorical,
                          .numeric = &given->numeric,
                          .multi = &given->multi,
                          .vector = &given->vector,
                          .ignore = &given->ignore,
                          .features = &given->features,
                          .added = &given->add_features,
                          .numbers = number_encoding_named(chosen->numbers),
                          .hides_labels = chosen->label_epsilon > 0,
                          .is_followed = given->follow};
}

static muster_status choose_input(settings_resolver *base, run_origin origin, const json_t *agreed,
                                  data_settings *out, muster_error *error)
{
    train_resolver *self = (train_resolver *)base;
    const options *given = &self->cmd->options;
    self->origin = origin;
    self->agreed = agreed;
    TRY(given->follow && has_towers(self) ? follow_recipe_refuse_towers(error) : MUSTER_OK);
    TRY(has_towers(self) ? tower_recipe_check(given, origin.parent, error)
                         : check_label(self, error));
    SCOPED(options_free) options chosen = {0};
    const muster_status status = settle(self, NULL, NULL, &chosen, error);
    *out = (data_settings){
        .train = &self->cmd->operands,
        .valid = &given->valid,
        .users = given->users,
        .items = given->items,
        .input = command_input_settings(self->cmd),
        .columns = column_flags_of(given, &chosen),
        .flip = chosen.label_epsilon > 0 ? (float)(1 / (1 + exp(chosen.label_epsilon))) : 0,
        .memory_bytes = self->cmd->memory.rows_bytes,
        .run = given->out,
        .holdout_last = given->holdout_last,
        .is_fresh = self->is_fresh,
        .rules = RULES_LATEST,
        .watch = resolve_watch(self->cmd, "train"),
        .cache = {.mode = option_is(given->cache, "on")    ? CACHE_ON
                          : option_is(given->cache, "off") ? CACHE_OFF
                                                           : CACHE_AUTO,
                  .verifies_input = given->verify_input,
                  .flags = options_hash_reading(given)},
    };
    out->input.is_joined |= self->is_own_model; /* Its command too refuses --skip-bad-rows. */
    out->columns.allows_label_alone = options_have_link(given) || self->is_own_model;
    out->columns.is_retrieval = has_towers(self);
    return status;
}

static void note_adopted(const train_resolver *self)
{
    const json_t *agreed = self->agreed;
    json_t *proposed = options_agreed(&self->cmd->options);
    char list[400] = "";
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)agreed, name, value) {
        if (json_object_get(proposed, name) == NULL) {
            text_append(list, sizeof list, " --%s %s", text_excerpt(span_of(name)).text,
                        text_excerpt(span_of(json_text_at(agreed, name))).text);
        }
    }
    json_decref(proposed);
    if (list[0] != '\0') {
        job_events_note(&self->cmd->events, "taking from the other party:%s", list);
    }
}

static holdout_settings holdout_of(const options *chosen, bool has_files)
{
    holdout_settings out = {.kind = HOLDOUT_RANDOM,
                            .fraction = chosen->holdout,
                            .seed = (uint64_t)chosen->seed,
                            .shuffles = !chosen->no_shuffle};
    if (has_files || chosen->holdout_last >= 0) {
        out.kind = has_files ? HOLDOUT_FILES : HOLDOUT_LAST;
        out.fraction = MAX(chosen->holdout_last, 0);
    }
    return out;
}

static muster_status choose_model(settings_resolver *base, holdout_settings *out,
                                  muster_error *error)
{
    const train_resolver *self = (train_resolver *)base;
    note_adopted(self);
    SCOPED(options_free) options chosen = {0};
    TRY(settle(self, NULL, &self->cmd->events, &chosen, error));
    *out = holdout_of(&chosen, self->cmd->options.valid.count > 0);
    return self->origin.parent != NULL ? check_parent(&chosen, parent_settings(self), error)
                                       : MUSTER_OK;
}

/* The number of the graph's logits. A partner has no heads of its own. */
static size_t count_logits(const train_resolver *self, const training_data *data)
{
    return MAX(MAX(data->schema.heads.count, self->origin.peer_heads), 1);
}

/* Whether the model file has format 2, which holds the graph. */
static bool stores_graph(const train_resolver *self, const options *chosen,
                         const training_data *data, const recipe_extras *extras)
{
    return !model_implies_graph(chosen->model) || extras->has_field_scales ||
           schema_needs_format_2(&data->schema) || !feature_store_is_empty(&data->store) ||
           count_logits(self, data) > 1;
}

static muster_status refuse_split(const options *chosen, muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "--model %s cannot be split between two parties; use --model trees or deepfm",
                chosen->model);
}

static muster_status build_graph(const train_resolver *self, const options *chosen,
                                 const training_data *data, const recipe_extras *extras, graph *out,
                                 muster_error *error)
{
    const bool is_split = options_have_link(&self->cmd->options);
    model_sizes sizes = {.fields = row_fields(&data->store.layout),
                         .sequences = is_split ? 0 : data->store.layout.sequences,
                         .has_times = data->schema.time != NULL,
                         .sharpness = extras->sharpness,
                         .heads = count_logits(self, data),
                         .dim = (size_t)MAX(chosen->dim, 0),
                         .layer_count = (size_t)MAX(chosen->hidden.count, 0)};
    if (is_split && zoo_find(chosen->model)->needs_sequence) {
        return refuse_split(chosen, error);
    }
    if (data->schema.label == NULL && !stores_graph(self, chosen, data, extras)) {
        /* Format 1 keeps no layer beyond the cut in the partner's half. */
        sizes.layer_count = MIN(sizes.layer_count, 1);
    }
    memcpy(sizes.hidden, chosen->hidden.at, sizes.layer_count * sizeof *sizes.hidden);
    TRY(zoo_build(chosen->model, &sizes, out, error));
    out->has_field_scales = extras->has_field_scales;
    memcpy(out->field_scales, extras->field_scales, sizeof out->field_scales);
    return !is_split || cut_is_complete(out) ? MUSTER_OK : refuse_split(chosen, error);
}

static plan plan_steps(const options *chosen, const training_data *data, const model *parent,
                       const graph *network)
{
    const entry_rules rules = {
        .width = 1 + network->dim,
        .optimizer = strcmp(chosen->optimizer, "ftrl") == 0 ? MUSTER_FTRL : MUSTER_ADAGRAD,
        .rates = {.rate = (float)chosen->learning_rate,
                  .l1 = (float)MAX(chosen->l1, 0),
                  .l2 = (float)chosen->l2},
        .accumulator = (float)chosen->accumulator,
        .deviation = (float)MAX(chosen->init_scale, 0),
        .seed = (uint64_t)chosen->seed,
        .average_share = (float)MAX(chosen->average, 0),
        .is_closed = chosen->min_count > 1,
    };
    plan out = {
        /* Weights are scaled to a mean of 1, so that their unit does not act as a learning rate. */
        .compute = {.graph = *network,
                    .layout = data->store.layout,
                    .seed = rules.seed,
                    .dropout = (float)MAX(chosen->dropout, 0),
                    .weight_scale = (float)((double)data->train_count / data->weight),
                    .flip = (float)data->flip,
                    .centres = recipe_centres(chosen)},
        .store = {.rules = rules,
                  .dense_count = network->dense_count,
                  .dense_rate = (float)chosen->dense_rate},
        .initializer = {.seed = rules.seed, .peer_fields = data->peer_fields},
        .batch_rows = (size_t)chosen->batch,
        .slice_rows = (size_t)chosen->slice,
        .scored_rows = SLICES_SCORED_AT_ONCE * (size_t)chosen->slice,
        .pipeline = (size_t)MAX(chosen->pipeline, 0),
        .expected_ids =
            MAX(rules.is_closed ? 0 : data->rows.distinct_keys, parent != NULL ? parent->ids : 0),
    };
    schema_head_rules(&data->schema, out.compute.heads);
    for (size_t head = 0; head < data->schema.heads.count; head++) {
        out.initializer.logit_biases[head] = training_data_first_logit(data, head);
    }
    return out;
}

/* Whether the run is to have all the defaults of release 0.1. lr stores no recipe to tell by. */
static bool is_as_release_0_1(const train_resolver *self, const options *chosen,
                              const training_data *data)
{
    return data->schema.is_unversioned || self->cmd->options.recipe == 1 ||
           (zoo_find(chosen->model)->has_embeddings && recipe_version(chosen) == 1);
}

/* Sets --shuffle to "runs", or unsets it for single rows, as release 0.1 stored them. That
 * release's runs keep its order. Two parties' workers are sent their rows, and gain nothing by
 * runs. */
static muster_status choose_shuffle(const train_resolver *self, options *chosen,
                                    const training_data *data, muster_error *error)
{
    if (chosen->batch >= ORDER_LEAST_BATCH_OF_RUNS && !is_as_release_0_1(self, chosen, data) &&
        !data->has_peer) {
        TRY(options_default(chosen, "shuffle", "runs", error));
    }
    if (option_is(chosen->shuffle, "rows") || chosen->no_shuffle || has_towers(self)) {
        free(chosen->shuffle);
        chosen->shuffle = NULL;
    }
    return MUSTER_OK;
}

/* The plan, but for its schedule, its last pass and its identity. */
static training_plan plan_training(const options *chosen, const training_data *data,
                                   const model *parent, const graph *network)
{
    return (training_plan){
        .steps = plan_steps(chosen, data, parent, network),
        .shuffles = !chosen->no_shuffle,
        .run_rows = chosen->shuffle != NULL ? order_run_rows((size_t)chosen->batch) : 1,
        .min_count = (uint64_t)chosen->min_count,
        .expire_after = option_or(chosen->expire_after, UINT64_MAX),
    };
}

static muster_status make_plan(const train_resolver *self, options *chosen,
                               const training_data *data, training_plan *out, muster_error *error)
{
    const options *given = &self->cmd->options;
    const model *parent = self->origin.parent;
    recipe_extras extras;
    TRY(has_towers(self) ? tower_recipe_fill_steps(chosen, data, &extras, error)
                         : recipe_fill_steps(chosen, data, &extras, error));
    TRY(choose_shuffle(self, chosen, data, error));
    graph network;
    extras.has_field_scales =
        parent != NULL ? parent->graph.has_field_scales : extras.has_field_scales;
    TRY(build_graph(self, chosen, data, &extras, &network, error));
    TRY(parent != NULL ? inherit_graph(parent, &data->store, &network, error) : MUSTER_OK);
    const bool holds_out = data->valid_count > 0 && given->valid.count == 0;
    *out = plan_training(chosen, data, parent, &network);
    out->has_last_pass = holds_out && !options_have_link(given) &&
                         (recipe_has_last_pass(chosen) || data->schema.time != NULL);
    out->may_refit =
        data->schema.time != NULL && !has_towers(self) && parent == NULL && chosen->min_count <= 1;
    out->schedule =
        recipe_schedule(chosen, data, &out->steps, is_as_release_0_1(self, chosen, data));
    out->steps.compute.history_dropout = extras.history_dropout;
    return identity_of(options_settings(chosen), data, parent,
                       stores_graph(self, chosen, data, &extras) ? &network : NULL, &out->identity,
                       error);
}

static void warn_of_idle_flags(const train_resolver *self, const options *chosen,
                               const training_data *data)
{
    job_events *events = &self->cmd->events;
    if (data->valid_count == 0 && (chosen->patience != UNSET || chosen->eval_every != UNSET)) {
        job_events_warn(events, "--%s has no effect with no rows to validate on",
                        chosen->patience != UNSET ? "patience" : "eval-every");
    }
    if (chosen->expire_after != UNSET && self->origin.parent == NULL && !chosen->follow) {
        job_events_note(events, "--expire-after has no effect until a run has --init-from");
    }
    if (self->cmd->options.add_features.count > 0 && self->origin.parent == NULL) {
        job_events_note(events, "--add-features has no effect until a run has --init-from");
    }
}

static muster_status choose_plan(settings_resolver *base, const training_data *data,
                                 const json_t *changes, training_plan *out, muster_error *error)
{
    const train_resolver *self = (train_resolver *)base;
    SCOPED(options_free) options chosen = {0};
    TRY(settle(self, changes, NULL, &chosen, error));
    if (changes == NULL) {
        warn_of_idle_flags(self, &chosen, data);
    }
    if (changes == NULL && self->origin.parent != NULL) {
        TRY(inherit_report_columns(self->origin.parent, &data->store, &self->cmd->events, error));
    }
    return tree_recipe_applies(&chosen)
               ? tree_recipe_make_plan(&chosen, data, self->origin.peer_heads, out, error)
               : make_plan(self, &chosen, data, out, error);
}

static muster_status recall_plan(settings_resolver *base, const training_data *data,
                                 training_plan *out, muster_error *error)
{
    static const char *const sizes[] = {"batch", "slice"};
    const train_resolver *self = (train_resolver *)base;
    const model *earlier = self->origin.parent;
    SCOPED(options_free) options chosen = {0};
    TRY(settle(self, NULL, NULL, &chosen, error));
    TRY(inherit(&chosen, parent_settings(self), sizes, COUNT_OF(sizes), error));
    TRY(recipe_fill_step_sizes(&chosen, data->train_count, error));
    TRY(choose_shuffle(self, &chosen, data, error));
    *out = plan_training(&chosen, data, earlier, &earlier->graph);
    out->identity = json_pack("{so}", "settings", options_settings(&chosen));
    return out->identity != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

train_resolver train_resolver_create(command *cmd, bool is_fresh)
{
    return (train_resolver){.base = {.choose_input = choose_input,
                                     .choose_model = choose_model,
                                     .choose_plan = choose_plan,
                                     .recall_plan = recall_plan},
                            .cmd = cmd,
                            .is_fresh = is_fresh};
}
