#include "options/recipe.h"

#define NARROW_FIELDS 16
#define LARGE_ROWS 100000
#define LARGE_BATCH 1024
#define LINEAR_SCALE 4
#define MAX_SLICE 256
#define PIPELINES_PER_PAUSE 16  /* A pause costs one round trip, as a full pipeline does. */
#define VALIDATIONS_PER_EPOCH 2 /* From recipe 2 on. */
#define PATIENCE 2              /* In epochs, or in validations with --eval-every. */
#define PATIENCE_STEPS 200      /* With short epochs, two of them show too little. */
#define LEAST_GAIN 2e-4         /* Of the base logloss. */

/* The defaults that need no data. */
static const struct {
    const char *name;
    const char *by_recipe[RECIPE_LATEST];
} MODEL_DEFAULTS[] = {
    {.name = "numbers", .by_recipe = {"bins", "smooth"}},
    {.name = "dim", .by_recipe = {"16", "16"}},
    {.name = "hidden", .by_recipe = {"64,32", "64,32"}},
    {.name = "dense-rate", .by_recipe = {"0.001", "0.002"}},
    {.name = "l1", .by_recipe = {"0.1", "0.1"}},
    {.name = "dropout", .by_recipe = {"0", "0"}},
    {.name = "average", .by_recipe = {"0", "0.2"}},
};

muster_status recipe_fill_model(options *chosen, muster_error *error)
{
    for (size_t i = 0; i < COUNT_OF(MODEL_DEFAULTS); i++) {
        TRY(options_default(chosen, MODEL_DEFAULTS[i].name,
                            MODEL_DEFAULTS[i].by_recipe[recipe_version(chosen) - 1], error));
    }
    return MUSTER_OK;
}

/* Each field's step moves the same logit, and pairs of fields grow with their square. So a wide
 * table needs small steps. A narrow one can take large ones, which it needs for its embeddings to
 * grow before the linear weights have memorised the rows; L2 then keeps them in check. */
static muster_status choose_rates(options *chosen, const training_data *data, muster_error *error)
{
    static const char *const names[] = {"learning-rate", "accumulator", "init-scale", "l2"};
    static const char *const values[2][2][COUNT_OF(names)] = {
        {{"0.1", "1", NULL, "0"}, {"0.1", "10", NULL, "0"}},               /* lr: narrow, wide */
        {{"0.07", "0.5", "0.02", "0.1"}, {"0.025", "1.25", "0.005", "0"}}, /* fm and deepfm */
    };
    const char *const *rates =
        values[chosen->dim != UNSET][data->schema.fields.count + data->peer_fields > NARROW_FIELDS];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        TRY(rates[i] != NULL ? options_default(chosen, names[i], rates[i], error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

static muster_status choose_step_sizes(options *chosen, uint64_t rows, muster_error *error)
{
    /* Larger steps look up a frequent id less often. Embeddings lose accuracy by them; lr does not.
     */
    const int64_t scale =
        chosen->dim == UNSET && rows >= LINEAR_SCALE * (uint64_t)LARGE_ROWS ? LINEAR_SCALE : 1;
    if (chosen->batch == UNSET) {
        chosen->batch = rows >= LARGE_ROWS ? scale * LARGE_BATCH : LARGE_BATCH / 4;
        while (chosen->batch > 32 && rows < 32 * (uint64_t)chosen->batch) {
            chosen->batch /= 2;
        }
        chosen->batch = MAX(chosen->batch, chosen->slice);
    }
    if (chosen->slice == UNSET) {
        const int64_t fewest = (int64_t)divide_up((size_t)chosen->batch, STORE_MAX_SLICES);
        chosen->slice =
            MAX(MAX(MIN(chosen->batch / 4, scale > 1 ? 2 * MAX_SLICE : MAX_SLICE), 32), fewest);
    }
    chosen->slice = MIN(chosen->slice, chosen->batch);
    if (divide_up((size_t)chosen->batch, (size_t)chosen->slice) > STORE_MAX_SLICES) {
        return FAIL(error, MUSTER_INVALID, "a step may have at most %s slices; raise --slice",
                    text_count(STORE_MAX_SLICES).text);
    }
    return MUSTER_OK;
}

muster_status recipe_fill_steps(options *chosen, const training_data *data, muster_error *error)
{
    TRY(choose_rates(chosen, data, error));
    return choose_step_sizes(chosen, data->train_count, error);
}

schedule recipe_schedule(const options *chosen, const training_data *data, const plan *steps)
{
    const bool validates = data->valid_count > 0;
    schedule out = {
        .steps_per_epoch = divide_up(data->train_count, steps->batch_rows),
        .last_step = option_or(chosen->max_steps, SCHEDULE_NEVER),
        .validate_every = SCHEDULE_NEVER,
        .validation_cycle = SCHEDULE_NEVER,
        .patience = SCHEDULE_NEVER,
        .least_gain = (float)(LEAST_GAIN * training_data_base_logloss(data)),
        .pause_every = steps->pipeline > 1 ? PIPELINES_PER_PAUSE * steps->pipeline : 1,
    };
    if (chosen->epochs != UNSET) {
        out.last_step = MIN(out.last_step, (uint64_t)chosen->epochs * out.steps_per_epoch);
    } else if (!validates && chosen->max_steps == UNSET) {
        out.last_step = out.steps_per_epoch;
    }
    if (!validates) {
        return out;
    }
    const bool is_by_epoch = chosen->eval_every == UNSET;
    const uint64_t per_epoch = is_by_epoch && recipe_version(chosen) > 1
                                   ? MIN(VALIDATIONS_PER_EPOCH, out.steps_per_epoch)
                                   : 1;
    out.validate_every = option_or(chosen->eval_every, divide_up(out.steps_per_epoch, per_epoch));
    out.validation_cycle = is_by_epoch ? out.steps_per_epoch : SCHEDULE_NEVER;
    if (chosen->patience != UNSET) {
        out.patience = (uint64_t)chosen->patience;
    } else if (chosen->epochs == UNSET) {
        out.patience = MAX(PATIENCE * per_epoch, divide_up(PATIENCE_STEPS, out.validate_every));
    }
    return out;
}

bool recipe_has_last_pass(const options *chosen)
{
    return recipe_version(chosen) > 1;
}

store_plan recipe_last_pass_store(const options *chosen, const training_data *data,
                                  const plan *steps)
{
    return steps->store;
}
