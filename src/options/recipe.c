#include "options/recipe.h"

#include "base/exponential.h"
#include "dataset/width.h"
#include "training_data/new_users.h"
#include "zoo/zoo.h"

#define NARROW_FIELDS 16    /* In recipe 1, a table with more is wide. */
#define UNSCALED_VALUES 100 /* A column with fewer values is scaled down. */
#define LEAST_SCALE 0.25
/* Scales are multiples of one over this, so that JSON spells them exactly. */
#define SCALE_STEPS 64
#define MOST_HISTORY_DROPOUT 0.75
#define NARROW_WIDTH ((uint64_t)6 * FULL_COLUMN_WIDTH)
#define WIDE_WIDTH ((uint64_t)24 * FULL_COLUMN_WIDTH)
#define VERY_WIDE_WIDTH ((uint64_t)32 * FULL_COLUMN_WIDTH)
#define LARGE_ROWS 100000
#define LARGE_BATCH 1024
#define HUGE_ROWS 8000000
#define HUGE_BATCH 4096
#define FM_LEAST_STEPS 400 /* fm's batch grows while an epoch keeps so many. */
#define LINEAR_SCALE 4
#define MAX_SLICE 256
#define PIPELINES_PER_PAUSE 16   /* A pause costs one round trip, as a full pipeline does. */
#define VALIDATIONS_PER_EPOCH 2  /* From recipe 2 on. */
#define PATIENCE 2               /* In epochs, or in validations with --eval-every. */
#define PATIENCE_STEPS 200       /* With short epochs, two of them show too little. */
#define MOST_EPOCHS 100          /* A holdout of a few rows can improve for thousands. */
#define MOST_SHALLOW_EPOCHS 1000 /* lr and fm learn more slowly. */
#define LEAST_GAIN 2e-4          /* Of the base logloss. */
/* Averaged weights validate with little noise, and go on gaining tiny amounts for many epochs. */
#define LEAST_AVERAGED_GAIN 5e-4

/* The defaults that need no data. One that is NULL does need it in that recipe. */
static const struct {
    const char *name;
    const char *by_recipe[RECIPE_LATEST];
} MODEL_DEFAULTS[] = {
    {.name = "numbers", .by_recipe = {"bins", "smooth"}},
    {.name = "dim", .by_recipe = {"16", "16"}},
    {.name = "hidden", .by_recipe = {"64,32", "64,32"}},
    {.name = "dense-rate", .by_recipe = {"0.001", NULL}},
    {.name = "l1", .by_recipe = {"0.1", "0.1"}},
    {.name = "dropout", .by_recipe = {"0", "0"}},
    {.name = "average", .by_recipe = {"0", NULL}},
};

bool recipe_is_deep(const options *chosen)
{
    return recipe_version(chosen) > 1 &&
           (zoo_find(chosen->model)->has_layers || zoo_find(chosen->model)->has_towers);
}

static bool is_second_fm(const options *chosen)
{
    return recipe_version(chosen) > 1 && !recipe_is_deep(chosen);
}

bool recipe_centres(const options *chosen)
{
    return is_second_fm(chosen) && chosen->batch >= LARGE_BATCH;
}

muster_status recipe_fill_model(options *chosen, muster_error *error)
{
    for (size_t i = 0; i < COUNT_OF(MODEL_DEFAULTS); i++) {
        const char *text = MODEL_DEFAULTS[i].by_recipe[recipe_is_deep(chosen) ? 1 : 0];
        TRY(text != NULL ? options_default(chosen, MODEL_DEFAULTS[i].name, text, error)
                         : MUSTER_OK);
    }
    return MUSTER_OK;
}

/* The settings of the ids' optimizer. */
typedef struct {
    double learning_rate;
    double accumulator;
    double init_scale;
    double l2;
} id_rates;

/* Each field's step moves the same logit, and pairs of fields grow with their square. So a wide
 * table needs small steps. A narrow one can take large ones, which it needs for its embeddings to
 * grow before the linear weights have memorised the rows; L2 then keeps them in check. */
static const id_rates NARROW = {
    .learning_rate = 0.07, .accumulator = 0.5, .init_scale = 0.02, .l2 = 0.1};
static const id_rates NARROW_AVERAGED = {
    .learning_rate = 0.1, .accumulator = 0.5, .init_scale = 0.012, .l2 = 0.22};
static const id_rates WIDE = {.learning_rate = 0.025, .accumulator = 1.25, .init_scale = 0.005};
static const id_rates WIDE_CENTRED = {.learning_rate = 0.03, .accumulator = 3, .init_scale = 0.005};
static const id_rates NARROW_LINEAR = {.learning_rate = 0.1, .accumulator = 1};
static const id_rates WIDE_LINEAR = {.learning_rate = 0.1, .accumulator = 10};

/* A geometric mean, which goes from `first` at 0 to `last` at 1. */
static double between(double first, double last, double way)
{
    return first * repeatable_pow(last / first, way);
}

/* How far `amount` is from `least` to `most` on a logarithmic scale, from 0 to 1. */
static double way_between(uint64_t least, uint64_t most, uint64_t amount)
{
    return repeatable_log((double)MAX(least, MIN(amount, most)) / (double)least) /
           repeatable_log((double)most / (double)least);
}

/* From recipe 2 on, the rates go from narrow to wide by degrees, so no one column changes much. */
static id_rates rates_for(double wideness)
{
    const id_rates *narrow = &NARROW_AVERAGED;
    return (id_rates){.learning_rate = between(narrow->learning_rate, WIDE.learning_rate, wideness),
                      .accumulator = between(narrow->accumulator, WIDE.accumulator, wideness),
                      .init_scale = between(narrow->init_scale, WIDE.init_scale, wideness),
                      .l2 = narrow->l2 + (WIDE.l2 - narrow->l2) * wideness};
}

/* A narrow table's large steps are for its ids. A column with few values is in many rows of each
 * step, and would use them to memorise. So it is scaled down, by less the wider the table is. */
static void scale_fields(const size_t *values, size_t fields, double wideness, recipe_extras *out)
{
    for (size_t i = 0; i < fields; i++) {
        const double full = repeatable_pow((double)values[i] / UNSCALED_VALUES, 1.0 / 3);
        const double scale = repeatable_pow(MAX(LEAST_SCALE, MIN(full, 1)), 1 - wideness);
        out->field_scales[i] = (float)(int)(scale * SCALE_STEPS + 0.5) / SCALE_STEPS;
        out->has_field_scales |= out->field_scales[i] != 1;
    }
}

/* A default has three digits, so that it reads well and can be given again as a flag. */
static muster_status default_number(options *chosen, const char *name, double value,
                                    muster_error *error)
{
    return options_default(chosen, name, text_format("%.3g", value).text, error);
}

static muster_status default_rates(options *chosen, id_rates rates, muster_error *error)
{
    TRY(default_number(chosen, "learning-rate", rates.learning_rate, error));
    TRY(default_number(chosen, "accumulator", rates.accumulator, error));
    TRY(default_number(chosen, "l2", rates.l2, error));
    return chosen->dim != UNSET ? default_number(chosen, "init-scale", rates.init_scale, error)
                                : MUSTER_OK;
}

static muster_status choose_first_rates(options *chosen, const training_data *data,
                                        muster_error *error)
{
    const bool is_wide = row_fields(&data->rows.layout) + data->peer_fields > NARROW_FIELDS;
    if (chosen->dim == UNSET) {
        return default_rates(chosen, is_wide ? WIDE_LINEAR : NARROW_LINEAR, error);
    }
    if (is_wide && is_second_fm(chosen) && data->train_count >= LARGE_ROWS) {
        return default_rates(chosen, WIDE_CENTRED, error);
    }
    return default_rates(chosen, is_wide ? WIDE : NARROW, error);
}

/* A small table takes many epochs, and gains by a long average. A large one is at its best within
 * the first, whose early weights are poor. */
static muster_status choose_second_rates(options *chosen, const training_data *data,
                                         recipe_extras *extras, muster_error *error)
{
    const size_t fields = row_fields(&data->rows.layout);
    size_t values[GRAPH_MAX_SCALED_FIELDS];
    uint64_t width;
    TRY(dataset_width(&data->rows, fields <= COUNT_OF(values) ? values : NULL, &width, error));
    width += data->peer_width;
    const double wideness = way_between(NARROW_WIDTH, WIDE_WIDTH, width);
    scale_fields(values, fields <= COUNT_OF(values) ? fields : 0, wideness, extras);
    const double largeness = way_between(LARGE_ROWS, 10 * (uint64_t)LARGE_ROWS, data->train_count);
    TRY(default_number(chosen, "average", between(0.45, 0.2, largeness), error));
    TRY(default_number(chosen, "dense-rate", between(0.005, 0.002, wideness), error));
    id_rates rates = rates_for(wideness);
    /* Every column's step moves the sum of a row's embeddings the same way. With hundreds of
     * columns at a wide table's rate, the square of that sum swings ever further. */
    rates.learning_rate *= (double)VERY_WIDE_WIDTH / (double)MAX(width, VERY_WIDE_WIDTH);
    return default_rates(chosen, rates, error);
}

muster_status recipe_fill_step_sizes(options *chosen, uint64_t rows, muster_error *error)
{
    /* Larger steps look up a frequent id less often. lr loses no accuracy by them, and fm
     * none if its gradients are centred. */
    const int64_t scale =
        chosen->dim == UNSET && rows >= LINEAR_SCALE * (uint64_t)LARGE_ROWS ? LINEAR_SCALE : 1;
    if (chosen->batch == UNSET) {
        chosen->batch = rows >= LARGE_ROWS ? scale * LARGE_BATCH : LARGE_BATCH / 4;
        while (chosen->batch > 32 && rows < 32 * (uint64_t)chosen->batch) {
            chosen->batch /= 2;
        }
        while (is_second_fm(chosen) && chosen->batch < HUGE_BATCH &&
               rows >= FM_LEAST_STEPS * (uint64_t)(2 * chosen->batch)) {
            chosen->batch *= 2;
        }
        chosen->batch = MAX(chosen->batch, chosen->slice);
    }
    if (chosen->slice == UNSET) {
        const int64_t fewest = (int64_t)divide_up((size_t)chosen->batch, STORE_MAX_SLICES);
        const int64_t most = scale > 1 || is_second_fm(chosen) ? 2 * MAX_SLICE : MAX_SLICE;
        chosen->slice = MAX(MAX(MIN(chosen->batch / 4, most), 32), fewest);
    }
    chosen->slice = MIN(chosen->slice, chosen->batch);
    if (divide_up((size_t)chosen->batch, (size_t)chosen->slice) > STORE_MAX_SLICES) {
        return FAIL(error, MUSTER_INVALID, "a step may have at most %s slices; raise --slice",
                    text_count(STORE_MAX_SLICES).text);
    }
    return MUSTER_OK;
}

muster_status recipe_fill_steps(options *chosen, const training_data *data, recipe_extras *extras,
                                muster_error *error)
{
    const bool is_second = recipe_is_deep(chosen);
    *extras = (recipe_extras){0};
    TRY(is_second ? choose_second_rates(chosen, data, extras, error)
                  : choose_first_rates(chosen, data, error));
    /* In the log, nearly every row follows others of its user's. A new user's rows are scored with
     * no history at all, so training must meet as many such rows. */
    if (schema_has_history(&data->schema)) {
        double share;
        TRY(new_users_share(data, &share, error));
        extras->history_dropout = (float)MIN(share, MOST_HISTORY_DROPOUT);
    }
    /* With so many rows, an epoch has steps enough for a batch that keeps more threads busy. */
    if (is_second && data->train_count >= HUGE_ROWS && chosen->batch == UNSET) {
        chosen->batch = MAX(HUGE_BATCH, chosen->slice);
    }
    return recipe_fill_step_sizes(chosen, data->train_count, error);
}

schedule recipe_schedule(const options *chosen, const training_data *data, const plan *steps,
                         bool is_as_release_0_1)
{
    const bool validates = data->valid_count > 0;
    const double least_gain = chosen->average > 0 ? LEAST_AVERAGED_GAIN : LEAST_GAIN;
    schedule out = {
        .steps_per_epoch = divide_up(data->train_count, steps->batch_rows),
        .last_step = option_or(chosen->max_steps, SCHEDULE_NEVER),
        .validate_every = SCHEDULE_NEVER,
        .validation_cycle = SCHEDULE_NEVER,
        .patience = SCHEDULE_NEVER,
        .least_gain = (float)(least_gain * training_data_base_loss(data)),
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
    out.validates_parent = data->has_parent;
    const bool is_by_epoch = chosen->eval_every == UNSET;
    /* Two towers take many epochs, and a validation of theirs scores the whole catalogue. */
    const uint64_t per_epoch = is_by_epoch && recipe_is_deep(chosen) && !data->schema.is_retrieval
                                   ? MIN(VALIDATIONS_PER_EPOCH, out.steps_per_epoch)
                                   : 1;
    out.validate_every = option_or(chosen->eval_every, divide_up(out.steps_per_epoch, per_epoch));
    out.validation_cycle = is_by_epoch ? out.steps_per_epoch : SCHEDULE_NEVER;
    if (chosen->patience != UNSET) {
        out.patience = (uint64_t)chosen->patience;
    } else if (chosen->epochs == UNSET) {
        out.patience = MAX(PATIENCE * per_epoch, divide_up(PATIENCE_STEPS, out.validate_every));
        if (chosen->max_steps == UNSET && !is_as_release_0_1) {
            out.last_step =
                (recipe_is_deep(chosen) ? MOST_EPOCHS : MOST_SHALLOW_EPOCHS) * out.steps_per_epoch;
        }
    }
    return out;
}

bool recipe_has_last_pass(const options *chosen)
{
    return recipe_is_deep(chosen);
}
