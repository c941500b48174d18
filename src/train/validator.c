#include "train/validator.h"

#include "graph/loss.h"
#include "retrieval/ranking.h"

static void plot_row(plots *head_plots, const head_rule *rule, float logit, float truth,
                     float weight)
{
    if (isnan(truth)) {
        return;
    }
    if (rule->loss == LOSS_LOGISTIC) {
        plots_add(head_plots, logit, truth, weight);
    } else {
        plots_add_target(head_plots, logit, head_prediction(rule, logit), truth, weight);
    }
}

/* A row with no features, of the weight and the truths that a worker has read. */
static const uint64_t *make_row(const float *truths, size_t heads, uint64_t *out)
{
    out[0] = row_header(1 + row_float_words(heads), false, truths[0]) | ROW_HAS_LABELS_BIT;
    memcpy(out + 1, truths + 1, heads * sizeof *truths);
    return out;
}

void validator_reset(validator *self, const validation_job *job, uint64_t rows)
{
    const compute_plan *compute = &job->steps->compute;
    const size_t heads = graph_heads(&compute->graph);
    evaluator_reset(&self->evaluator,
                    &(evaluator_settings){.heads = compute->heads,
                                          .head_count = heads,
                                          .flip = compute->flip,
                                          .directory = job->settings->run,
                                          .max_bytes = evaluator_bytes(rows, heads)});
}

muster_status validator_add(validator *self, const validation_job *job, const uint64_t *row,
                            const float *logits, muster_error *error)
{
    const compute_plan *compute = &job->steps->compute;
    const size_t heads = graph_heads(&compute->graph);
    for (size_t head = 0; job->plots != NULL && head < heads; head++) {
        plot_row(&job->plots[head], &compute->heads[head], logits[head],
                 row_truth(row, heads, head), row_weight(row));
    }
    return evaluator_add(&self->evaluator, row, logits, (row_place){0}, error);
}

static muster_status add_batch(validator *self, const validation_job *job, muster_error *error)
{
    const size_t heads = graph_heads(&job->steps->compute.graph);
    const row_list *batch = feed_batch(&self->rows);
    for (size_t i = 0; i < batch->count; i++) {
        uint64_t made[1 + MAX_HEADS];
        const uint64_t *row = feed_is_shared(&self->rows)
                                  ? make_row(self->truths.at + i * (1 + heads), heads, made)
                                  : batch->at[i];
        TRY(validator_add(self, job, row, self->logits.at + i * heads, error));
    }
    return MUSTER_OK;
}

#define TOWER_SLICES_AT_ONCE 16

static muster_status compute_vectors(void *context, const row_list *rows, float *outputs,
                                     muster_error *error)
{
    const validation_job *job = context;
    TRY(job->stops_at_once ? job_events_check(job->settings->events, error) : MUSTER_OK);
    const batch_job scoring = {.step = job->step, .batch = rows, .made = outputs};
    return job->executor->compute(job->executor, &scoring, &(step_report){0}, error);
}

static muster_status validate_towers(const validation_job *job, evaluation *out,
                                     muster_error *error)
{
    SCOPED(towers_free)
    towers vectors = {.store = &job->data->store,
                      .plan = &job->steps->compute,
                      .batch_rows = TOWER_SLICES_AT_ONCE * job->steps->slice_rows,
                      .run = compute_vectors,
                      .context = (void *)job};
    const ranking_job ranking = {.log = &job->data->events,
                                 .vectors = &vectors,
                                 .kernel = job->settings->kernel,
                                 .threads = job->settings->threads,
                                 .gpu = job->executor->search};
    *out = figures_none();
    return ranking_evaluate(&ranking, out, error);
}

muster_status validator_run(validator *self, const validation_job *job, evaluation *out,
                            muster_error *error)
{
    if (job->data->schema.is_retrieval) {
        return validate_towers(job, out, error);
    }
    const train_settings *settings = job->settings;
    const compute_plan *compute = &job->steps->compute;
    const size_t heads = graph_heads(&compute->graph);
    const uint64_t rows = job->data->valid_count;
    const bool has_labels = job->data->schema.label != NULL;
    validator_reset(self, job, rows);
    if (self->rows.stored.set.data == NULL) {
        self->rows = feed_of_stored(job->data, job->data->valid, false, settings->threads);
    }
    TRY(feed_seek(&self->rows, 0, 0, error));
    TRY(ARRAY_RESERVE(&self->logits, MIN(job->steps->scored_rows, rows) * heads, error));
    if (feed_is_shared(&self->rows)) {
        TRY(ARRAY_RESERVE(&self->truths, MIN(job->steps->scored_rows, rows) * (1 + heads), error));
    }
    for (uint64_t done = 0; done < rows; done += feed_batch(&self->rows)->count) {
        if (job->plots != NULL) {
            job_events_progress(settings->events, "validating", done, rows);
        }
        TRY(job->stops_at_once ? job_events_check(settings->events, error) : MUSTER_OK);
        TRY(feed_next(&self->rows, job->steps->scored_rows, error));
        batch_job scoring = feed_job(&self->rows, job->step);
        scoring.trains = false;
        scoring.made = self->logits.at;
        scoring.truths = feed_is_shared(&self->rows) ? self->truths.at : NULL;
        scoring.validates = true;
        scoring.first_row = done;
        TRY(job->executor->compute(job->executor, &scoring, &(step_report){0}, error));
        TRY(has_labels ? add_batch(self, job, error) : MUSTER_OK);
    }
    return has_labels ? evaluator_finish(&self->evaluator, out, error) : MUSTER_OK;
}

void validator_free(validator *self)
{
    feed_free(&self->rows);
    evaluator_free(&self->evaluator);
    free(self->logits.at);
    free(self->truths.at);
    self->logits = self->truths = (f32_array){0};
}
