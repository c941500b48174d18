#include "tuning/worker_trial.h"

#include "base/hash.h"
#include "train/budget.h"
#include "tuning/trial.h"

/* A hash of what a trial learns from, beside its settings. */
static uint64_t hash_origin(const training_data *data, const model *parent)
{
    uint64_t weight;
    memcpy(&weight, &data->weight, sizeof weight);
    const uint64_t facts[] = {data->rows.fingerprint,
                              data->valid_rows.fingerprint,
                              data->train_count,
                              data->valid_count,
                              weight,
                              parent != NULL ? parent->checksum : 0};
    return XXH3_64bits(facts, sizeof facts);
}

muster_status worker_trial_describe(const trainer *run, json_t *flags, json_t *settings,
                                    uint64_t most_rows, byte_array *out, muster_error *error)
{
    json_auto_t *described = json_pack(
        "{sO sO ss ss sI sb}", "flags", flags, "settings", settings, "most_rows",
        text_hex(most_rows).text, "origin", text_hex(hash_origin(&run->data, run->parent)).text,
        "recipe", (json_int_t)trainer_origin(run).recipe, "is_sampled", run->data.joins.is_sampled);
    return json_append_text(described, out, error);
}

/* What a worker makes for one trial. Starts as all zeros. */
typedef struct {
    model parent_file;
    const model *parent; /* The model of --init-from, or NULL. */
    training_data data;
    training_plan plan;
} trial_parts;

static void trial_parts_free(trial_parts *self)
{
    json_decref(self->plan.identity);
    training_data_free(&self->data);
    model_close(&self->parent_file);
}

/* The stages that the coordinator went through to come to the trial's plan. */
static muster_status prepare(trial_parts *self, const json_t *described,
                             const train_settings *settings, settings_resolver *resolver,
                             muster_error *error)
{
    if (settings->init_from != NULL) {
        TRY(model_open_for(&self->parent_file, settings->init_from, MODEL_TRAINING, error));
        self->parent = &self->parent_file;
    }
    const run_origin origin = {.parent = self->parent,
                               .recipe = json_count_at(described, "recipe")};
    data_settings reading;
    holdout_settings holdout;
    TRY(resolver->choose_input(resolver, origin, settings->proposal, &reading, error));
    reading.input.events = settings->events;
    TRY(resolver->choose_model(resolver, &holdout, error));
    TRY(training_data_open_kept(&self->data, &reading, self->parent, error));
    self->data.joins.is_sampled = json_is_true(json_object_get(described, "is_sampled"));
    TRY(training_data_divide(&self->data, &holdout, settings->events, error));
    TRY(resolver->choose_plan(resolver, &self->data, json_object_get(described, "flags"),
                              &self->plan, error));
    if (hash_origin(&self->data, self->parent) != json_hex_at(described, "origin") ||
        !json_equal(training_plan_settings(&self->plan), json_object_get(described, "settings"))) {
        return FAIL(error, MUSTER_IO,
                    "it finds other rows, settings or another --init-from than the coordinator");
    }
    return budget_settle(settings, &self->data, self->parent != NULL ? self->parent->ids : 0,
                         &self->plan, error);
}

muster_status worker_trial_run(const task *given, const train_settings *settings,
                               settings_resolver *resolver, byte_array *out, muster_error *error)
{
    json_auto_t *described = json_loadb(given->own.data, given->own.size, 0, NULL);
    SCOPED(trial_parts_free) trial_parts parts = {0};
    TRY(prepare(&parts, described, settings, resolver, error));
    _Atomic uint64_t rows_done = 0;
    const trial_job job = {.settings = settings,
                           .data = &parts.data,
                           .parent = parts.parent,
                           .plan = &parts.plan,
                           .most_rows = json_hex_at(described, "most_rows"),
                           .stage = TRIAL_TASK,
                           .rows_done = &rows_done};
    trial_result result;
    TRY(trial_run_here(&job, given->scratch, given->gpus, &result, error));
    json_auto_t *answer = trial_result_to_json(&result);
    return json_append_text(answer, out, error);
}
