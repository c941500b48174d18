#include "options/tower_recipe.h"

#include "base/exponential.h"
#include "graph/slice_softmax.h"
#include "options/refusal.h"

/* A user's column is in every row of its value, so at full scale it would outgrow the history. */
#define USER_COLUMN_SCALE 0.0625f
/* With nothing to stop on. One epoch would leave the towers half trained. */
#define UNVALIDATED_EPOCHS 10
#define LEAST_SHARPNESS 10
#define MOST_SHARPNESS 16
#define L2_PER_EPOCH 30.0
#define MOST_L2 0.5
#define READS_PER_EVENT 10 /* About so many rows of an epoch have an event in their histories. */
#define DENSE_EVENTS_PER_USER 32
#define SLICES_PER_BATCH 4
#define USUAL_SLICE 256
#define DENSE_SLICE 1024
#define LEAST_SLICE 32
#define LEAST_STEPS_PER_EPOCH 16
#define LEAST_STEPS_OF_LARGE_SLICES 96 /* In an epoch. */

bool tower_recipe_applies(const options *given, const model *parent)
{
    if (parent != NULL) {
        return parent->schema.is_retrieval;
    }
    if (given->model != NULL) {
        const zoo_model *named = zoo_find(given->model);
        return named != NULL && named->has_towers;
    }
    /* The party without labels may name its users and items too. */
    return given->user != NULL && given->item != NULL && !options_have_link(given) &&
           given->labels.count + given->targets.count == 0;
}

muster_status tower_recipe_check(const options *given, const model *parent, muster_error *error)
{
    static const char *const no_labels = "it learns from events that have no label";
    const refusal refused[] = {
        {given->labels.count > 0, "label", no_labels},
        {given->targets.count > 0, "target", no_labels},
        {given->positive != NULL, "positive", no_labels},
        {given->positives.count > 0, "positives", no_labels},
        {given->losses.count > 0, "loss", no_labels},
        {given->negative_rate > 0, "negative-rate", no_labels},
        {given->label_epsilon > 0, "label-epsilon", no_labels},
        {given->sequences.count > 0, "sequence", "it builds each history from the events"},
        {given->no_shuffle, "no-shuffle", "the rows of a slice must be a random sample"},
        {given->min_count > 1, "min-count", "it learns every item that it may recommend"},
        {given->holdout_last >= 0, "holdout-last",
         "it holds out an item of some users; give later events to --valid"},
        {given->dim == 1, "dim 1", "a vector needs a direction and a bias"},
        {given->recipe == 1, "recipe 1", "release 0.1 had no such model"},
    };
    if (options_have_link(given)) {
        return FAIL(error, MUSTER_INVALID, "--model two-tower cannot be split between two parties");
    }
    TRY(refuse_given("--model two-tower cannot take --", refused, COUNT_OF(refused), error));
    if (parent == NULL && (given->user == NULL || given->item == NULL)) {
        return FAIL(error, MUSTER_INVALID,
                    "--model two-tower needs --user COL and --item COL, which say who had what");
    }
    return MUSTER_OK;
}

muster_status tower_recipe_fill_model(options *chosen, bool has_times, muster_error *error)
{
    /* Without times, one vector has to hold all of a user's tastes, and not only the latest. */
    TRY(options_default(chosen, "dim", has_times ? "64" : "128", error));
    static const char *const defaults[][2] = {
        {"learning-rate", "0.1"}, {"accumulator", "10"}, {"init-scale", "0.03"},
        {"dense-rate", "0.005"},  {"average", "0.2"},
    };
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        TRY(options_default(chosen, defaults[i][0], defaults[i][1], error));
    }
    return MUSTER_OK;
}

static double events_per_user(const interactions *log)
{
    return (double)interactions_count(log) / (double)interactions_user_count(log);
}

/* The sharpness bounds how far a user's scores can depart from the items' biases, so a lower one
 * is a stronger regulariser. A user who has one item in a thousand needs a wider range of scores
 * than one who has one in ten, by the logarithm of that ratio. */
static size_t choose_sharpness(const interactions *log)
{
    const double rarity = MAX((double)interactions_item_count(log) / events_per_user(log), 1);
    return MAX(LEAST_SHARPNESS, MIN((size_t)(7.5 + repeatable_log(rarity)), MOST_SHARPNESS));
}

/* In a dense log with no times, a slice has few users with many rows each. A larger slice then
 * costs less for each row, and brings more negatives. A small log gets small steps, to
 * have enough. */
static void choose_step_sizes(options *chosen, const training_data *data)
{
    const interactions *log = &data->events;
    const int64_t rows = (int64_t)data->train_count;
    const bool is_dense =
        !interactions_have_times(log) && events_per_user(log) >= DENSE_EVENTS_PER_USER;
    if (chosen->slice == UNSET) {
        chosen->slice = is_dense ? DENSE_SLICE : USUAL_SLICE;
        while (chosen->slice > USUAL_SLICE &&
               rows < 2 * chosen->slice * LEAST_STEPS_OF_LARGE_SLICES) {
            chosen->slice /= 2;
        }
        while (chosen->slice > LEAST_SLICE && rows < chosen->slice * LEAST_STEPS_PER_EPOCH) {
            chosen->slice /= 2;
        }
    }
    if (chosen->batch == UNSET) {
        const int64_t steps =
            chosen->slice > USUAL_SLICE ? LEAST_STEPS_OF_LARGE_SLICES : LEAST_STEPS_PER_EPOCH;
        chosen->batch =
            chosen->slice * MAX(1, MIN(rows / (steps * chosen->slice), SLICES_PER_BATCH));
    }
}

/* --l2 acts once in each step that reads an item. This makes its sum over an epoch the same for any
 * log, as a prior would be. */
static muster_status choose_l2(options *chosen, const interactions *log, muster_error *error)
{
    const double events = (double)interactions_count(log);
    const double steps = MIN(events / (double)chosen->batch,
                             READS_PER_EVENT * events / (double)interactions_item_count(log));
    const short_text l2 = text_format("%.3g", MIN(L2_PER_EPOCH / steps, MOST_L2));
    return options_default(chosen, "l2", l2.text, error);
}

muster_status tower_recipe_fill_steps(options *chosen, const training_data *data,
                                      recipe_extras *extras, muster_error *error)
{
    const size_t fields = row_fields(&data->store.layout);
    *extras = (recipe_extras){.has_field_scales = fields > 0 && fields <= GRAPH_MAX_SCALED_FIELDS,
                              .sharpness = choose_sharpness(&data->events)};
    for (size_t i = 0; extras->has_field_scales && i < fields; i++) {
        extras->field_scales[i] = USER_COLUMN_SCALE;
    }
    if (data->valid_count == 0 && chosen->epochs == UNSET && chosen->max_steps == UNSET) {
        chosen->epochs = UNVALIDATED_EPOCHS;
    }
    const int64_t given_batch = chosen->batch;
    choose_step_sizes(chosen, data);
    if (option_is(chosen->mode, "async")) { /* A worker then computes a whole batch as one slice. */
        chosen->batch = chosen->slice = given_batch != UNSET ? given_batch : chosen->slice;
    }
    TRY(recipe_fill_step_sizes(chosen, data->train_count, error));
    if (chosen->slice < 2 || chosen->slice > SLICE_SOFTMAX_MAX_ROWS) {
        return FAIL(error, MUSTER_INVALID,
                    "--model two-tower takes a --slice of 2 to %s rows, and a --batch of at least "
                    "2, since the rows of a slice are each other's negatives",
                    text_count(SLICE_SOFTMAX_MAX_ROWS).text);
    }
    return choose_l2(chosen, &data->events, error);
}
