#include "score/engine.h"

#include "forest/scoring.h"
#include "graph/loss.h"

#include <sched.h>

#define CELL_ROWS_AT_ONCE ((size_t)128)
#define SPARE_COUNT 256

/* A core's spare workspace, or NULL, in a cache line of its own. Keeping them by core and not by
 * thread bounds their number, and leaves nothing behind when a thread or the engine goes. */
typedef struct engine_spare {
    _Atomic(engine_workspace *) workspace;
    char padding[64 - sizeof(void *)];
} engine_spare;

muster_status engine_open(engine *self, engine_settings settings, muster_error *error)
{
    *self = (engine){.model = settings.model,
                     .kernel = settings.kernel,
                     .plan = {.graph = settings.model->graph, .layout = settings.model->layout},
                     .c_locale = newlocale(LC_ALL_MASK, "C", NULL)};
    TRY(row_columns_open(&self->columns, &settings.model->store, error));
    binning_make_usual(&self->model->forest.binning, &self->plan.layout, self->columns.blank.at);
    TRY(encoder_open(&self->encoder, settings.schema, settings.encoding, error));
    return ALLOCATE(&self->spares, SPARE_COUNT, error);
}

muster_status engine_workspace_list_rows(engine_workspace *work, const u64_array *words,
                                         size_t heads, muster_error *error)
{
    work->rows.count = 0;
    for (size_t at = 0; at < words->count; at += row_words(words->at + at)) {
        if (work->rows.count == work->rows.capacity) {
            TRY(ARRAY_RESERVE(&work->rows, work->rows.count + 1, error));
        }
        work->rows.at[work->rows.count++] = words->at + at;
    }
    return ARRAY_RESERVE(&work->logits, work->rows.count * heads, error);
}

muster_status engine_complete_rows(const engine *self, engine_workspace *work, muster_error *error)
{
    if (self->plan.layout.has_towers) {
        return engine_list_rows(self, work, &work->encoded.words, error);
    }
    TRY(feature_store_complete(&self->model->store, &work->encoded, &work->completed, error));
    return engine_list_rows(self, work, work->completed.words, error);
}

muster_status engine_encode_chunk(const engine *self, scan_chunk *chunk, engine_workspace *work,
                                  muster_error *error)
{
    TRY(encoder_work(&self->encoder, chunk, &work->encoded, error));
    return engine_complete_rows(self, work, error);
}

muster_status engine_compute_slice(const engine *self, engine_workspace *work, const slice_job *job,
                                   muster_error *error)
{
    if (self->model->has_trees) {
        return forest_score(&self->model->forest, &self->plan.layout, job, &work->bins, error);
    }
    slice_result unused;
    /* Pulling from a model file changes nothing. */
    return compute_slice(&work->slice, &self->plan, self->kernel, (params *)&self->model->params,
                         job, &unused, error);
}

muster_status engine_compute_logits(const engine *self, engine_workspace *work, muster_error *error)
{
    assert(!self->model->is_half);
    if (self->plan.layout.has_towers) {
        return tower_model_score(engine_towers(self), &work->encoded, &work->towers,
                                 work->logits.at, error);
    }
    for (size_t at = 0; at < work->rows.count; at += ENGINE_SLICE_ROWS) {
        const slice_job job = {.kind = SLICE_WHOLE,
                               .rows = work->rows.at + at,
                               .count = MIN(ENGINE_SLICE_ROWS, work->rows.count - at),
                               .made = work->logits.at + at * engine_heads(self)};
        TRY(engine_compute_slice(self, work, &job, error));
    }
    return MUSTER_OK;
}

void engine_predict(const engine *self, const engine_workspace *work, size_t heads,
                    float *predictions)
{
    const float *logits = work->logits.at;
    for (size_t row = 0; row < work->rows.count; row++, logits += engine_heads(self)) {
        for (size_t head = 0; head < heads; head++) {
            *predictions++ = head_prediction(&self->model->heads[head], logits[head]);
        }
    }
}

muster_status engine_encode_cells(const engine *self, const char *const *cells, size_t rows,
                                  size_t first, engine_workspace *work, muster_error *error)
{
    const size_t fields = self->model->schema.fields.count;
    work->encoded.words.count = work->encoded.count = 0;
    for (size_t row = first; row < MIN(rows, first + CELL_ROWS_AT_ONCE); row++) {
        const muster_status status =
            encoder_add_cells(&self->encoder, cells + row * fields, &work->encoded, error);
        if (status != MUSTER_OK) {
            return rows > 1 ? FAIL(error, status, "row %zu, %s", row + 1, error->text) : status;
        }
    }
    return engine_complete_rows(self, work, error);
}

static muster_status score_cells(const engine *self, engine_workspace *work,
                                 const char *const *cells, size_t rows, size_t heads,
                                 float *predictions, muster_error *error)
{
    for (size_t first = 0; first < rows; first += work->rows.count) {
        TRY(engine_encode_cells(self, cells, rows, first, work, error));
        TRY(engine_compute_logits(self, work, error));
        engine_predict(self, work, heads, predictions + first * heads);
    }
    return MUSTER_OK;
}

/* Accepts NULL. */
static void free_spare(engine_workspace *work)
{
    if (work != NULL) {
        engine_workspace_free(work);
        free(work);
    }
}

muster_status engine_score_cells(const engine *self, const char *const *cells, size_t rows,
                                 size_t heads, float *predictions, muster_error *error)
{
    engine_spare *spare = &self->spares[(unsigned)sched_getcpu() % SPARE_COUNT];
    engine_workspace *work = atomic_exchange(&spare->workspace, NULL);
    if (work == NULL) {
        TRY(ALLOCATE(&work, 1, error));
    }
    const locale_t callers_locale = uselocale(self->c_locale);
    const unsigned callers_mode = float_mode_enter();
    const muster_status status = score_cells(self, work, cells, rows, heads, predictions, error);
    float_mode_leave(callers_mode);
    uselocale(callers_locale);
    free_spare(atomic_exchange(&spare->workspace, work));
    return status;
}

void engine_workspace_free(engine_workspace *self)
{
    encoded_free(&self->encoded);
    completed_rows_free(&self->completed);
    free(self->rows.at);
    free(self->logits.at);
    slice_workspace_free(&self->slice);
    tower_workspace_free(&self->towers);
    free(self->bins.at);
}

void engine_close(engine *self)
{
    for (size_t i = 0; self->spares != NULL && i < SPARE_COUNT; i++) {
        free_spare(self->spares[i].workspace);
    }
    free(self->spares);
    row_columns_free(&self->columns);
    encoder_close(&self->encoder);
    if (self->c_locale != NULL) {
        freelocale(self->c_locale);
    }
}
