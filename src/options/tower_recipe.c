#include "options/tower_recipe.h"

#include "graph/slice_softmax.h"

#define UNVALIDATED_EPOCHS                                                                         \
    10 /* With nothing to stop on. One would leave the towers half trained. */
#define USER_COLUMN_SCALE 0.0625f
#define SLICES_PER_BATCH 4
#define USUAL_SLICE 256
#define LEAST_SLICE 32
#define LEAST_STEPS_PER_EPOCH 16

bool tower_recipe_applies(const options *given, const model *parent)
{
    if (parent != NULL) {
        return parent->schema.is_retrieval;
    }
    if (given->model != NULL) {
        return zoo_find(given->model)->has_towers;
    }
    /* The party without labels may name its users and items too. */
    return given->user != NULL && given->item != NULL && !options_have_link(given) &&
           given->labels.count + given->targets.count == 0;
}

muster_status tower_recipe_check(const options *given, const model *parent, muster_error *error)
{
    static const char *const no_labels = "it learns from events that have no label";
    static const char *const one_party = "it cannot be split between two parties";
    static const char *const no_gpu = "it does not run on a GPU";
    const struct {
        bool is_given;
        const char *flag;
        const char *reason;
    } refused[] = {
        {given->listen != NULL, "listen", one_party},
        {given->connect != NULL, "connect", one_party},
        {given->labels.count > 0, "label", no_labels},
        {given->targets.count > 0, "target", no_labels},
        {given->positive != NULL, "positive", no_labels},
        {given->positives.count > 0, "positives", no_labels},
        {given->losses.count > 0, "loss", no_labels},
        {given->negative_rate > 0, "negative-rate", no_labels},
        {given->label_epsilon > 0, "label-epsilon", no_labels},
        {given->gpu, "gpu", no_gpu},
        {given->gpu_workers > 0, "gpu-workers", no_gpu},
        {given->sequences.count > 0, "sequence", "it builds each history from the events"},
        {given->no_shuffle, "no-shuffle", "the rows of a slice must be a random sample"},
        {given->min_count > 1, "min-count", "it learns every item that it may recommend"},
        {given->holdout_last >= 0, "holdout-last",
         "it holds out an item of some users; give later events to --valid"},
        {given->recipe == 1, "recipe 1", "release 0.1 had no such model"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        if (refused[i].is_given) {
            return FAIL(error, MUSTER_INVALID, "--model two-tower cannot take --%s: %s",
                        refused[i].flag, refused[i].reason);
        }
    }
    if (parent == NULL && (given->user == NULL || given->item == NULL)) {
        return FAIL(error, MUSTER_INVALID,
                    "--model two-tower needs --user COL and --item COL, which say who had what");
    }
    return MUSTER_OK;
}

muster_status tower_recipe_fill_model(options *chosen, muster_error *error)
{
    static const char *const defaults[][2] = {
        {"dim", "64"},          {"learning-rate", "0.05"}, {"accumulator", "10"}, {"l2", "0"},
        {"init-scale", "0.05"}, {"dense-rate", "0.002"},   {"average", "0.2"},
    };
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        TRY(options_default(chosen, defaults[i][0], defaults[i][1], error));
    }
    return MUSTER_OK;
}

muster_status tower_recipe_fill_steps(options *chosen, const training_data *data,
                                      recipe_extras *extras, muster_error *error)
{
    const size_t fields = row_fields(&data->store.layout);
    *extras = (recipe_extras){.has_field_scales = fields > 0 && fields <= GRAPH_MAX_SCALED_FIELDS};
    for (size_t i = 0; extras->has_field_scales && i < fields; i++) {
        extras->field_scales[i] = USER_COLUMN_SCALE;
    }
    if (data->valid_count == 0 && chosen->epochs == UNSET && chosen->max_steps == UNSET) {
        chosen->epochs = UNVALIDATED_EPOCHS;
    }
    if (chosen->slice == UNSET) {
        chosen->slice = USUAL_SLICE;
        while (chosen->slice > LEAST_SLICE &&
               data->train_count < LEAST_STEPS_PER_EPOCH * (uint64_t)chosen->slice) {
            chosen->slice /= 2;
        }
    }
    if (chosen->batch == UNSET) {
        const uint64_t slices =
            data->train_count / (LEAST_STEPS_PER_EPOCH * (uint64_t)chosen->slice);
        chosen->batch = chosen->slice * (int64_t)MAX(1, MIN(slices, SLICES_PER_BATCH));
    }
    TRY(recipe_fill_step_sizes(chosen, data->train_count, error));
    if (chosen->slice < 2 || chosen->slice > SLICE_SOFTMAX_MAX_ROWS) {
        return FAIL(error, MUSTER_INVALID,
                    "--model two-tower takes a --slice of 2 to %s rows, and a --batch of at least "
                    "2, since the rows of a slice are each other's negatives",
                    text_count(SLICE_SOFTMAX_MAX_ROWS).text);
    }
    return MUSTER_OK;
}
