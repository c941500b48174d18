#include "score/importance.h"

#include "base/random.h"
#include "graph/loss.h"

#define LEAST_SCORED_ROWS ((size_t)20000)
#define MOST_SHUFFLES ((size_t)10)

/* One column's result. */
typedef struct {
    size_t column;
    double loss;
} shuffled_loss;

typedef struct {
    const importance *sample;
    importance_model model;
    job_events *events;
    engine_workspace *workspaces; /* One for each thread. */
    size_t workspace_count;
    shuffled_loss *losses; /* For each column, and last with no column shuffled. */
} measurement;

/* Puts the sample in order of draw, and drops the rows that are past the limits. */
static muster_status trim(importance *self, muster_error *error)
{
    TRY(sort_pairs(self->sampled.at, self->sampled.count, error));
    u64_array kept = {0};
    TRY(ARRAY_RESERVE(&kept, MIN(self->words.count, IMPORTANCE_MAX_BYTES / sizeof(uint64_t)),
                      error));
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < self->sampled.count; i++) {
        sort_pair *place = &self->sampled.at[i];
        const uint64_t *row = self->words.at + place->value;
        const size_t bytes = (kept.count + row_words(row)) * sizeof *row;
        if (i == IMPORTANCE_MAX_ROWS || (i > 0 && bytes > IMPORTANCE_MAX_BYTES)) {
            self->is_full = true;
            self->too_high = place->key;
            self->sampled.count = i;
            break;
        }
        place->value = kept.count;
        status = ARRAY_APPEND(&kept, row, row_words(row), error);
    }
    free(self->words.at);
    self->words = kept;
    return status;
}

muster_status importance_add(importance *self, const uint64_t *row, muster_error *error)
{
    const uint64_t draw = random_at(random_stream(self->seed, RANDOM_IMPORTANCE, 0), self->seen++);
    if (self->is_full && draw >= self->too_high) {
        return MUSTER_OK;
    }
    const sort_pair place = {.key = draw, .value = self->words.count};
    TRY(ARRAY_APPEND(&self->sampled, &place, 1, error));
    TRY(ARRAY_APPEND(&self->words, row, row_words(row), error));
    const bool is_far_past = self->sampled.count > IMPORTANCE_MAX_ROWS * 3 / 2 ||
                             self->words.count * sizeof *row > IMPORTANCE_MAX_BYTES * 3 / 2;
    return is_far_past ? trim(self, error) : MUSTER_OK;
}

static const uint64_t *sampled_row(const importance *self, size_t number)
{
    return self->words.at + self->sampled.at[number % self->sampled.count].value;
}

/* Adds the weighted losses of the rows in `work` to those of each head. */
static void add_losses(const importance_model *of, const engine_workspace *work, double *losses,
                       double *weights)
{
    const size_t heads = of->columns->heads;
    for (size_t i = 0; i < work->rows.count * heads; i++) {
        const uint64_t *row = work->rows.at[i / heads];
        const head_rule *rule = &of->heads[i % heads];
        const float truth = row_truth(row, heads, i % heads);
        if (!isnan(truth)) {
            const float logit = head_unsampled_logit(rule, work->logits.at[i]);
            losses[i % heads] += row_weight(row) * head_loss(rule, logit, truth, 0).loss;
            weights[i % heads] += row_weight(row);
        }
    }
}

/* Scores rows `first` up to `end` of the shuffles of a column, in `work`.
 * The sample is in random order, so taking each row's cell from a row some places on is
 * a shuffle. */
static muster_status score_shuffled(const measurement *self, size_t column, size_t first,
                                    size_t end, engine_workspace *work, muster_error *error)
{
    const size_t rows = self->sample->sampled.count;
    u64_array *words = &work->encoded.words;
    words->count = 0;
    for (size_t i = first; i < end; i++) {
        TRY(row_columns_mix(self->model.columns, sampled_row(self->sample, i),
                            sampled_row(self->sample, i + 1 + i / rows), column, column + 1, words,
                            error));
    }
    TRY(engine_workspace_list_rows(work, words, self->model.columns->heads, error));
    return self->model.score(self->model.context, work, error);
}

static muster_status measure_column(void *context, size_t column, size_t thread,
                                    muster_error *error)
{
    const measurement *self = context;
    engine_workspace *work = &self->workspaces[thread];
    const size_t rows = self->sample->sampled.count;
    const size_t shuffles =
        MAX(1, MIN(MIN(self->model.least_scored_rows / rows, MOST_SHUFFLES), rows - 1));
    double losses[MAX_HEADS] = {0};
    double weights[MAX_HEADS] = {0};
    for (size_t done = 0; done < shuffles * rows; done += work->rows.count) {
        if (self->events->stop_wanted) {
            return FAIL(error, MUSTER_STOPPED, "stopped while measuring importance");
        }
        const size_t end = MIN(shuffles * rows, done + self->model.batch_rows);
        TRY(score_shuffled(self, column, done, end, work, error));
        add_losses(&self->model, work, losses, weights);
    }
    self->losses[column] = (shuffled_loss){.column = column};
    for (size_t head = 0; head < MAX_HEADS; head++) {
        self->losses[column].loss += weights[head] > 0 ? losses[head] / weights[head] : 0;
    }
    return MUSTER_OK;
}

static int compare_highest_first(const void *one, const void *other)
{
    const shuffled_loss *first = one;
    const shuffled_loss *second = other;
    if (first->loss != second->loss) {
        return first->loss > second->loss ? -1 : 1;
    }
    return first->column < second->column ? -1 : 1;
}

static void measurement_free(measurement *self)
{
    for (size_t i = 0; self->workspaces != NULL && i < self->workspace_count; i++) {
        engine_workspace_free(&self->workspaces[i]);
    }
    free(self->workspaces);
    free(self->losses);
}

static muster_status score_with_engine(const void *loaded, engine_workspace *work,
                                       muster_error *error)
{
    return engine_compute_logits(loaded, work, error);
}

importance_model importance_model_of(const engine *loaded, pool *threads)
{
    return (importance_model){.columns = &loaded->columns,
                              .heads = loaded->model->heads,
                              .batch_rows = ENGINE_SLICE_ROWS,
                              .least_scored_rows = LEAST_SCORED_ROWS,
                              .score = score_with_engine,
                              .context = loaded,
                              .threads = threads};
}

muster_status importance_measure(importance *self, importance_model of, job_events *events,
                                 json_t **out, muster_error *error)
{
    assert(self->sampled.count > 0);
    TRY(trim(self, error));
    SCOPED(measurement_free)
    measurement all = {.sample = self,
                       .model = of,
                       .events = events,
                       .workspace_count = of.threads != NULL ? pool_threads(of.threads) : 1};
    const strings *names = &of.columns->names;
    TRY(ALLOCATE(&all.workspaces, all.workspace_count, error));
    TRY(ALLOCATE(&all.losses, names->count + 1, error));
    TRY(pool_run_or_loop(of.threads, names->count + 1, measure_column, &all, error));
    qsort(all.losses, names->count, sizeof *all.losses, compare_highest_first);
    *out = json_object();
    for (size_t i = 0; i < names->count; i++) {
        json_object_set_new(*out, names->items[all.losses[i].column],
                            json_figure(all.losses[i].loss - all.losses[names->count].loss));
    }
    return MUSTER_OK;
}

void importance_free(importance *self)
{
    free(self->words.at);
    free(self->sampled.at);
}
