#include "train/boosting.h"

#include "score/row_columns.h"
#include "train/validator.h"
#include "trees/tree_state.h"

tree_input boosting_input(const train_settings *settings, const training_data *data)
{
    return (tree_input){.store = &data->store,
                        .train = data->train,
                        .valid = data->valid,
                        .train_count = data->train_count,
                        .valid_count = data->valid_count,
                        .threads = settings->threads,
                        .events = settings->events};
}

muster_status boosting_report_information(const train_settings *settings, const training_data *data,
                                          uint64_t step, json_t *result, muster_error *error)
{
    SCOPED(manifest_free) manifest saved = {0};
    SCOPED(tree_state_free) tree_state state = {0};
    SCOPED(row_columns_free) row_columns columns = {0};
    TRY(checkpoint_read(settings->run, step, &saved, error));
    TRY(tree_state_load(&state, &saved, error));
    TRY(row_columns_open(&columns, &data->store, error));
    const feature_list *own = &state.forest.binning.features;
    json_auto_t *by_name = json_object();
    json_auto_t *by_number = json_array();
    for (size_t i = 0; i < state.information.count; i++) {
        const double value = state.information.at[i];
        if (i >= own->count) {
            json_array_append_new(by_number, json_figure(value));
        } else if (own->at[i].column < columns.names.count) { /* A column's features add up. */
            const char *name = columns.names.items[own->at[i].column];
            const double before = json_number_value(json_object_get(by_name, name));
            json_object_set_new(by_name, name, json_figure(before + value));
        }
    }
    if (json_object_size(by_name) > 0) {
        json_object_set(result, "information_values", by_name);
    }
    if (json_array_size(by_number) > 0) {
        json_object_set(result, "partner_information_values", by_number);
    }
    return MUSTER_OK;
}

static muster_status grow_alone(validation_job job, const schedule *planned, uint64_t trees,
                                evaluation *out, muster_error *error)
{
    SCOPED(validator_free) validator validating = {0};
    stopping so_far = STOPPING_START;
    TRY(job.executor->begin(job.executor, NULL, error));
    while (job.step < trees) {
        TRY(job_events_check(job.settings->events, error));
        const batch_job tree = {.step = job.step++, .trains = true};
        TRY(executor_take_step(job.executor, &tree, &(step_report){0}, error));
        if (schedule_validates_at(planned, job.step) || job.step == trees) {
            TRY(validator_run(&validating, &job, out, error));
            stopping_record(&so_far, job.step, out, 0);
        }
    }
    *out = so_far.best;
    return MUSTER_OK;
}

muster_status boosting_validate_alone(const train_settings *settings, const training_data *data,
                                      const training_plan *planned, uint64_t trees, json_t **out,
                                      muster_error *error)
{
    const tree_input rows = boosting_input(settings, data);
    validation_job job = {.settings = settings, .data = data, .steps = &planned->steps};
    TRY(tree_executor_create(&planned->steps, &rows, settings->kernel, NULL, &job.executor, error));
    evaluation best;
    const muster_status status = grow_alone(job, &planned->schedule, trees, &best, error);
    job.executor->free(job.executor);
    TRY(status);
    *out = figures_report(&best, &data->schema);
    json_object_set_new(*out, "valid_ks", json_figure(best.heads[0].ks));
    return MUSTER_OK;
}
