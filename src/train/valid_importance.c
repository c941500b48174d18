#include "train/valid_importance.h"

#include "base/machine.h"
#include "score/importance.h"

/* One row is scored for so many that were trained on, which bounds the share of the run's time. */
#define TRAINED_ROWS_PER_SCORED 30
#define TREE_PASSES 5
#define LEAST_SCORED_ROWS ((uint64_t)8000) /* Over all columns. They take some milliseconds. */
#define LEAST_SAMPLE_ROWS 50               /* Fewer would show only noise. */

/* How many rows may be scored for each column. */
static size_t rows_per_column(const valid_importance *self)
{
    /* A row is scored by all the trees, which costs about as much as a few passes over it did. */
    const uint64_t steps =
        plan_has_trees(self->steps) ? MIN(self->trained_steps, TREE_PASSES) : self->trained_steps;
    const uint64_t trained = steps * MIN(self->steps->batch_rows, self->data->train_count);
    const uint64_t scored = MAX(trained / TRAINED_ROWS_PER_SCORED, LEAST_SCORED_ROWS);
    return MIN(scored / (self->steps->compute.graph.fields + 1), IMPORTANCE_MAX_ROWS);
}

bool valid_importance_is_due(const valid_importance *self)
{
    const training_data *data = self->data;
    return !data->has_peer && data->schema.heads.count > 0 &&
           MIN(data->valid_count, rows_per_column(self)) >= LEAST_SAMPLE_ROWS;
}

/* The first rows of a shuffled order come from all over the validation rows, with no pass over
 * them. */
static muster_status draw_sample(const valid_importance *self, importance *sample,
                                 muster_error *error)
{
    SCOPED(order_free) order rows = order_create(self->data->valid, true, self->settings->threads);
    const uint64_t wanted = MIN(self->data->valid_count, rows_per_column(self));
    TRY(order_seek(&rows, 0, 0, error));
    for (uint64_t done = 0; done < wanted; done += rows.batch.count) {
        TRY(order_next(&rows, MIN(wanted - done, self->steps->scored_rows), error));
        for (size_t i = 0; i < rows.batch.count; i++) {
            TRY(importance_add(sample, rows.batch.at[i], error));
        }
    }
    return MUSTER_OK;
}

static muster_status score_with_executor(const void *context, engine_workspace *work,
                                         muster_error *error)
{
    const valid_importance *self = context;
    const batch_job job = {.step = self->step, .batch = &work->rows, .made = work->logits.at};
    return self->executor->compute(self->executor, &job, &(step_report){0}, error);
}

/* Columns' names become values, since some sinks make a field of every key. */
static json_t *event_fields(uint64_t step, size_t rows, json_t *by_column)
{
    json_t *columns = json_array();
    json_t *rises = json_array();
    const char *name;
    json_t *rise;
    json_object_foreach (by_column, name, rise) {
        json_array_append_new(columns, json_string(name));
        json_array_append(rises, rise);
    }
    return json_pack("{sI sI so so}", "step", (json_int_t)step, "rows", (json_int_t)rows, "names",
                     columns, "rises", rises);
}

muster_status valid_importance_measure(const valid_importance *self, json_t **out,
                                       muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    SCOPED(row_columns_free) row_columns columns = {0};
    SCOPED(importance_free) importance sample = {.seed = self->data->valid.seed};
    TRY(row_columns_open(&columns, &self->data->store, error));
    TRY(draw_sample(self, &sample, error));
    head_rule heads[MAX_HEADS];
    for (size_t head = 0; head < columns.heads; head++) {
        heads[head] = self->steps->compute.heads[head];
        heads[head].negative_rate = 0; /* Validation takes the rows as they were sampled. */
    }
    const importance_model trained = {.columns = &columns,
                                      .heads = heads,
                                      .batch_rows = self->steps->scored_rows,
                                      .least_scored_rows = rows_per_column(self),
                                      .score = score_with_executor,
                                      .context = self};
    json_auto_t *by_column = NULL;
    TRY(importance_measure(&sample, trained, self->settings->events, &by_column, error));
    registry_time(self->settings->events->metrics, "importance_seconds", NULL,
                  clock_ns() - start_ns);
    *out = event_fields(self->step, sample.sampled.count, by_column);
    return MUSTER_OK;
}
