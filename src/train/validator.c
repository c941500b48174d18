#include "train/validator.h"

#include "graph/loss.h"
#include "retrieval/ranking.h"

#define LOSSES_AT_ONCE ((size_t)16384)
#define LOSS_TASKS ((size_t)32)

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

/* A row with no features, of this weight and these truths. */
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
                                          .max_bytes = evaluator_bytes(rows, heads),
                                          .threads = job->settings->threads});
}

static void plot_heads(const validation_job *job, const uint64_t *row, const float *logits)
{
    const compute_plan *compute = &job->steps->compute;
    const size_t heads = graph_heads(&compute->graph);
    for (size_t head = 0; job->plots != NULL && head < heads; head++) {
        plot_row(&job->plots[head], &compute->heads[head], logits[head],
                 row_truth(row, heads, head), row_weight(row));
    }
}

muster_status validator_add(validator *self, const validation_job *job, const uint64_t *row,
                            const float *logits, muster_error *error)
{
    plot_heads(job, row, logits);
    return evaluator_add(&self->evaluator, row, logits, (row_place){0}, error);
}

/* Whether only the executor reads the rows, and so tells their weights and truths. */
static bool is_told_truths(const validator *self)
{
    return feed_is_shared(&self->rows) || self->rows.stored.gives_numbers;
}

/* Some rows of a scored batch, whose losses the threads find together. */
typedef struct {
    const validator *of;
    size_t heads;
    size_t count;
    const uint64_t *const *rows; /* NULL if only the executor has read them. */
    const float *logits;         /* [count][heads] */
    float *truths;               /* [count][1 + heads]. With `rows`, they are yet to be set. */
} scored_rows;

static muster_status find_losses(void *context, size_t task, size_t thread, muster_error *error)
{
    const scored_rows *some = context;
    const size_t heads = some->heads;
    for (size_t i = some->count * task / LOSS_TASKS; i < some->count * (task + 1) / LOSS_TASKS;
         i++) {
        float *truths = some->truths + i * (1 + heads);
        for (size_t at = 0; some->rows != NULL && at < 1 + heads; at++) {
            truths[at] =
                at == 0 ? row_weight(some->rows[i]) : row_truth(some->rows[i], heads, at - 1);
        }
        uint64_t made[1 + MAX_HEADS];
        evaluator_find_losses(&some->of->evaluator, make_row(truths, heads, made),
                              some->logits + i * heads, some->of->losses.at + i * heads);
    }
    return MUSTER_OK;
}

/* Only the sums need the rows in order. */
static muster_status add_rows(validator *self, const validation_job *job, scored_rows some,
                              muster_error *error)
{
    const size_t heads = some.heads;
    TRY(ARRAY_RESERVE(&self->losses, some.count * heads, error));
    TRY(pool_run(job->settings->threads, LOSS_TASKS, find_losses, &some, error));
    for (size_t i = 0; i < some.count; i++) {
        uint64_t made[1 + MAX_HEADS];
        const uint64_t *row = make_row(some.truths + i * (1 + heads), heads, made);
        plot_heads(job, row, some.logits + i * heads);
        TRY(evaluator_add_losses(&self->evaluator, row, self->losses.at + i * heads, (row_place){0},
                                 error));
    }
    return MUSTER_OK;
}

static muster_status add_batch(validator *self, const validation_job *job, muster_error *error)
{
    const size_t heads = self->evaluator.settings.head_count;
    const size_t most = LOSSES_AT_ONCE / heads;
    const row_list *batch = feed_batch(&self->rows);
    const bool has_truths = is_told_truths(self);
    TRY(ARRAY_RESERVE(&self->truths, MIN(most, batch->count) * (1 + heads), error));
    for (size_t first = 0; first < batch->count; first += most) {
        const scored_rows some = {.of = self,
                                  .heads = heads,
                                  .count = MIN(most, batch->count - first),
                                  .rows = has_truths ? NULL : batch->at + first,
                                  .logits = self->logits.at + first * heads,
                                  .truths =
                                      self->truths.at + (has_truths ? first * (1 + heads) : 0)};
        TRY(add_rows(self, job, some, error));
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
        feed_use_held_rows(&self->rows, job->executor);
    }
    TRY(feed_seek(&self->rows, 0, 0, error));
    TRY(ARRAY_RESERVE(&self->logits, MIN(job->steps->scored_rows, rows) * heads, error));
    if (is_told_truths(self)) {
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
        scoring.truths = is_told_truths(self) ? self->truths.at : NULL;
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
    free(self->losses.at);
    *self = (validator){0};
}
