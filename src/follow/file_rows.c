#include "follow/file_rows.h"

#include "columns/label_spellings.h"
#include "feature_store/event_input.h"
#include "follow/bin_shares.h"

/* Beyond this many times the first file's weights or targets, a step would undo all that has been
 * learned, or overflow. */
#define MOST_SCALE 1e6
#define FILES_PER_WARNING 100
/* One thread looks for drift while the file waits to be learned. It then sees 2,700 rows of
 * 100,000, and a drift that it misses is there again in the next file. */
#define DRIFT_THINNING 2

/* What looks at a file's rows while they are loaded. */
typedef struct {
    drift drift;
    label_spellings labels;
} inspection;

static void inspection_close(inspection *self)
{
    drift_close(&self->drift);
}

static muster_status inspect(void *observer, scan_chunk *chunk, const encoded *rows,
                             muster_error *error)
{
    inspection *self = observer;
    label_spellings_observe(&self->labels, self->drift.layout, chunk);
    return drift_observe(&self->drift, chunk, rows->words.at, error);
}

/* Stands between the messages about one file's drift and the user. */
typedef struct {
    const file_job *job;
    /* An object, whose keys begin the messages of the columns that need no more. */
    json_t *columns;
} drift_filter;

/* Passes a message on, unless its column has had a warning for this file, or one like it has been
 * given lately. Two are alike if they are the same up to their first figure after the column's
 * name. */
static void pass_on_drift(void *context, const char *kind, const char *json)
{
    const drift_filter *self = context;
    const file_job *job = self->job;
    job_events *events = job->reading->input.events;
    json_auto_t *fields = json_loads(json, 0, NULL);
    const char *text = json_text_at(fields, "text");
    const char *name_end = strstr(text, "\" ");
    const size_t named = name_end != NULL ? (size_t)(name_end - text) : 0;
    const path key = path_format("%.*s", (int)(named + strcspn(text + named, "0123456789")), text);
    const uint64_t last = json_count_at(job->warned, key.text);
    const path column = path_format("%.*s", (int)named, text);
    if (named > 0 && json_object_get(self->columns, column.text) != NULL) {
        return;
    }
    if (strcmp(kind, "warning") == 0) {
        json_object_set_new(self->columns, column.text, json_true());
        metric_add(registry_metric(events->metrics, METRIC_COUNTER, "drift_warnings", NULL), 1);
    }
    if (last == 0 || job->number >= last + FILES_PER_WARNING) {
        json_object_set_new(job->warned, key.text, json_integer(job->number));
        job_events_event(events, kind, json_incref(fields));
    }
}

static muster_status report_drift(const training_data *data, const file_job *job, inspection *seen,
                                  muster_error *error)
{
    json_auto_t *bins = NULL;
    TRY(bin_shares_count(&data->rows, &data->schema, &bins, error));
    json_auto_t *columns = json_object();
    for (const field *next = data->schema.fields.at;
         next < data->schema.fields.at + data->schema.fields.count; next++) {
        /* One file is no sample of a folder's column, and a category that did not vary in the first
         * can learn whatever comes. */
        const strings *folders = &data->source.shared_folders;
        if (strings_find(folders, next->name) < folders->count ||
            (next->kind == FIELD_CATEGORY && next->is_undecided)) {
            json_object_set_new(columns, path_format("column \"%s", next->name).text, json_true());
        }
    }
    drift_filter filter = {.job = job, .columns = columns};
    job_events filtered = job_events_make(pass_on_drift, &filter);
    drift_report(&seen->drift, &filtered);
    bin_shares_compare(job->first_bins, bins, input_name(&data->source, 0), &filtered);
    label_spellings_report(&seen->labels, &data->schema, &filtered);
    feature_store_report(&data->store, &data->rows.matches, "rows of the latest file", &filtered);
    return MUSTER_OK;
}

static muster_status check_scale(const training_data *data, const plan *steps, const char *name,
                                 muster_error *error)
{
    const schema *columns = &data->schema;
    head_totals totals;
    TRY(head_totals_of(&data->train, columns->weight == NULL, &totals, error));
    const double weight = totals.weight * steps->compute.weight_scale / (double)data->train_count;
    if (!(weight <= MOST_SCALE)) {
        return FAIL(error, MUSTER_INVALID,
                    "the weights of %s are %.3g times those of the run's first file", name, weight);
    }
    for (size_t i = 0; i < columns->heads.count; i++) {
        const head_rule *rule = &columns->heads.at[i].rule;
        const head_total *total = &totals.heads[i];
        const double distance =
            MAX((double)total->most - rule->mean, (double)rule->mean - total->least);
        if (rule->loss != LOSS_LOGISTIC && total->weight > 0 &&
            distance > MOST_SCALE * rule->deviation) {
            return FAIL(
                error, MUSTER_INVALID,
                "%s has targets from %.7g to %.7g in column \"%s\", and the model is scaled "
                "for ones near %.7g",
                name, (double)total->least, (double)total->most, columns->heads.at[i].name,
                (double)rule->mean);
        }
    }
    return MUSTER_OK;
}

static muster_status read_events(training_data *data, const data_settings *reading,
                                 const dataset_plan *rows, muster_error *error)
{
    const event_input_plan wanted = {
        .encoding = dataset_encoding(rows),
        .sorting_bytes = reading->memory_bytes,
        .storage = {.memory_bytes = UINT64_MAX, .directory = reading->run}};
    TRY(event_input_read(&data->store, &data->source, &wanted, error));
    return store_layers_drop_known(&data->store.layers, &data->store.events, error);
}

static muster_status read_rows(training_data *data, const file_job *job, muster_error *error)
{
    const data_settings *reading = job->reading;
    const strings names = {.items = &job->found->files.at[0].name, .count = 1};
    input_settings settings = reading->input;
    settings.listed = job->found;
    schema_direct_input(&data->schema, &settings);
    TRY(input_open(&data->source, &names, settings, error));
    TRY(watch_check_rows(&reading->watch, &data->source, training_data_known_column(data),
                         &data->times, error));
    SCOPED(inspection_close) inspection seen = {0};
    drift_baseline first_file = model_drift_baseline(DRIFT_VALIDATION, &data->schema, NULL);
    first_file.thinning = DRIFT_THINNING;
    TRY(drift_open(&seen.drift, &data->schema, first_file, error));
    const dataset_plan rows = {.scope = ENCODE_WEIGHTS,
                               .keeps_times = data->schema.time != NULL,
                               .memory_bytes = reading->memory_bytes,
                               .directory = reading->run,
                               .observe = inspect,
                               .observer = &seen};
    TRY(data->store.has_history ? read_events(data, reading, &rows, error) : MUSTER_OK);
    TRY(dataset_load(&data->rows, &data->source, &data->store, &rows, error));
    if (data->rows.rows == 0) {
        return FAIL(error, MUSTER_INVALID, "%s has no rows", names.items[0]);
    }
    data->train_count = data->rows.rows;
    data->train = (row_set){
        .data = &data->rows, .end = data->rows.rows, .seed = job->plan->steps.compute.seed};
    TRY(check_scale(data, &job->plan->steps, names.items[0], error));
    TRY(report_drift(data, job, &seen, error));
    watch_sample_rows(&reading->watch, job->sinks, &data->source, training_data_known_column(data));
    return MUSTER_OK;
}

muster_status file_rows_read(training_data *data, const file_job *job, muster_error *error)
{
    training_data_release_rows(data);
    const muster_status status = read_rows(data, job, error);
    input_close(&data->source);
    if (status != MUSTER_OK) {
        training_data_release_rows(data);
        event_log_free(&data->store.events);
    }
    return status;
}
