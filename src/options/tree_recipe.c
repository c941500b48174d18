#include "options/tree_recipe.h"

#include "options/refusal.h"
#include "train/identity.h"
#include "trees/choose_bins.h"
#include "trees/tree_rows.h"

#define MOST_TREES 600
#define MOST_ENCRYPTED_TREES 100 /* Each takes a thousand times as long. */
#define UNVALIDATED_TREES 100
#define TREES_PER_VALIDATION 10
#define PATIENCE 5 /* In validations. */
#define ENCRYPTED_PATIENCE 2
#define LEAST_GAIN 1e-4 /* Of the base loss. */
#define SCORED_ROWS 16384
#define SHALLOW_DEPTH 5
#define SHALLOW_ROWS 100000 /* A level is added here, and at each tenfold of this. */
#define MOST_USUAL_DEPTH 8

static muster_status check_for_trees(const options *given, const options *chosen,
                                     muster_error *error)
{
    static const char *const neural = "it is a setting of the neural models";
    static const char *const all_rows = "each tree learns from all the rows at once";
    static const char *const threads = "trees grow on the threads of one process";
    static const char *const integers = "trees add integers on the CPU";
    const refusal refused[] = {
        {given->servers > 0, "servers", threads},
        {given->workers > 0, "workers", threads},
        {option_is(given->mode, "async"), "mode async", threads},
        {given->gpu, "gpu", integers},
        {given->gpu_workers > 0, "gpu-workers", integers},
        {option_is(given->precision, "bf16"), "precision bf16", integers},
        {given->init_from != NULL, "init-from", "to add trees to a run, raise its --trees"},
        {chosen->expire_after != UNSET, "expire-after", neural},
        {given->tune != UNSET, "tune", "it tries settings of the neural models"},
        {given->label_epsilon > 0, "label-epsilon", "its gradients cross the link encrypted"},
        {chosen->pipeline > 1, "pipeline", "each tree needs the one before"},
        {chosen->epochs != UNSET, "epochs", "give the number of trees with --trees"},
        {chosen->batch != UNSET, "batch", all_rows},
        {chosen->slice != UNSET, "slice", all_rows},
        {chosen->shuffle != NULL, "shuffle", all_rows},
        {option_is(chosen->numbers, "smooth"), "numbers smooth", "a tree splits between bins"},
        {chosen->min_count > 1, "min-count", "it keeps each column's most frequent values"},
        {chosen->recipe == 1, "recipe 1", "release 0.1 had no such model"},
        {chosen->dim != UNSET, "dim", neural},
        {chosen->hidden.count != UNSET, "hidden", neural},
        {chosen->optimizer != NULL, "optimizer", neural},
        {chosen->dense_rate >= 0, "dense-rate", neural},
        {chosen->accumulator >= 0, "accumulator", neural},
        {chosen->init_scale >= 0, "init-scale", neural},
        {chosen->l1 >= 0, "l1", neural},
        {chosen->dropout >= 0, "dropout", neural},
        {chosen->average >= 0, "average", neural},
        {chosen->partner_depth != UNSET && !options_have_link(given), "partner-depth",
         "there is no partner without --listen or --connect"},
    };
    return refuse_given("--model trees cannot take --", refused, COUNT_OF(refused), error);
}

muster_status tree_recipe_check(const options *given, const options *chosen, muster_error *error)
{
    if (tree_recipe_applies(chosen)) {
        return check_for_trees(given, chosen, error);
    }
    const char *flag = chosen->trees != UNSET           ? "trees"
                       : chosen->depth != UNSET         ? "depth"
                       : chosen->partner_depth != UNSET ? "partner-depth"
                                                        : NULL;
    return flag == NULL ? MUSTER_OK
                        : FAIL(error, MUSTER_INVALID, "--%s is for --model trees", flag);
}

muster_status tree_recipe_fill_model(options *chosen, bool has_link, muster_error *error)
{
    /* The fewer trees that two parties can afford take longer steps. */
    const char *const defaults[][2] = {
        {"numbers", "fine"}, {"l2", "10"}, {"learning-rate", has_link ? "0.2" : "0.1"}};
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        TRY(options_default(chosen, defaults[i][0], defaults[i][1], error));
    }
    chosen->recipe = chosen->min_count = chosen->pipeline = UNSET;
    return has_link ? options_default(chosen, "partner-depth", text_count(USUAL_PARTNER_DEPTH).text,
                                      error)
                    : MUSTER_OK;
}

static int64_t usual_depth(uint64_t rows)
{
    int64_t depth = SHALLOW_DEPTH;
    for (uint64_t least = SHALLOW_ROWS; rows >= least && depth < MOST_USUAL_DEPTH; least *= 10) {
        depth++;
    }
    return depth;
}

/* A tree is a step, and since it reads every row it is an epoch too. */
static schedule make_schedule(const options *chosen, const training_data *data)
{
    const bool validates = data->valid_count > 0;
    const uint64_t usual_trees = !validates       ? UNVALIDATED_TREES
                                 : data->has_peer ? MOST_ENCRYPTED_TREES
                                                  : MOST_TREES;
    const uint64_t usual_patience = chosen->trees != UNSET ? SCHEDULE_NEVER
                                    : data->has_peer       ? ENCRYPTED_PATIENCE
                                                           : PATIENCE;
    return (schedule){
        .steps_per_epoch = 1,
        .last_step = MIN(option_or(chosen->trees, option_or(chosen->max_steps, usual_trees)),
                         option_or(chosen->max_steps, SCHEDULE_NEVER)),
        .validate_every =
            validates ? option_or(chosen->eval_every, TREES_PER_VALIDATION) : SCHEDULE_NEVER,
        .validation_cycle = SCHEDULE_NEVER,
        .patience = validates ? option_or(chosen->patience, usual_patience) : SCHEDULE_NEVER,
        .least_gain = (float)(LEAST_GAIN * training_data_base_loss(data)),
        .pause_every = 1};
}

static muster_status check_data(const training_data *data, size_t peer_heads, muster_error *error)
{
    const size_t heads = MAX(data->schema.heads.count, peer_heads);
    if (heads > 1) {
        return FAIL(error, MUSTER_INVALID,
                    "--model trees predicts only one --label or --target, and there are %zu; train "
                    "one for each, or use --model mmoe",
                    heads);
    }
    if (data->train_count + data->valid_count > TREE_MAX_ROWS) {
        return FAIL(error, MUSTER_INVALID, "--model trees takes at most %s rows",
                    text_count(TREE_MAX_ROWS).text);
    }
    return choose_bins_check(&data->store, error);
}

muster_status tree_recipe_make_plan(options *chosen, const training_data *data, size_t peer_heads,
                                    training_plan *out, muster_error *error)
{
    TRY(check_data(data, peer_heads, error));
    chosen->depth = chosen->depth != UNSET ? chosen->depth : usual_depth(data->train_count);
    *out = (training_plan){.expire_after = UINT64_MAX, .schedule = make_schedule(chosen, data)};
    plan *steps = &out->steps;
    steps->trees = (tree_settings){.depth = (size_t)chosen->depth,
                                   .partner_depth = option_or(chosen->partner_depth, 0),
                                   .rate = chosen->learning_rate,
                                   .l2 = chosen->l2};
    steps->trees.partner_depth = MIN(steps->trees.partner_depth, steps->trees.depth);
    steps->batch_rows = steps->slice_rows = data->train_count;
    steps->scored_rows = SCORED_ROWS;
    graph_make_empty(&steps->compute.graph, row_fields(&data->store.layout));
    steps->compute.layout = data->store.layout;
    steps->compute.seed = (uint64_t)chosen->seed;
    steps->compute.weight_scale = (float)((double)data->train_count / data->weight);
    if (schema_head_rules(&data->schema, steps->compute.heads) > 0) {
        steps->initializer.logit_biases[0] = training_data_first_logit(data, 0);
    }
    TRY(identity_of(options_settings(chosen), data, NULL, NULL, &out->identity, error));
    return json_object_set_new(out->identity, MODEL_FOREST, json_true()) == 0 ? MUSTER_OK
                                                                              : FAIL_MEMORY(error);
}
