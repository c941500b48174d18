#include "score/fallback_scorer.h"

#include "graph/loss.h"
#include "party/fallback.h"

static muster_status add_extras(fallback_scorer *self, const strings *names, muster_error *error)
{
    for (size_t i = 0; names != NULL && i < names->count; i++) {
        TRY(strings_add(&self->extras, span_of(names->items[i]), error));
    }
    return MUSTER_OK;
}

muster_status fallback_scorer_open(fallback_scorer *self, engine_settings *half,
                                   muster_error *error)
{
    self->half = half->model;
    TRY(fallback_open(half->model, &self->model, error));
    self->layout = self->model.schema;
    self->layout.missing = half->schema->missing;
    self->layout.list_separator = half->schema->list_separator;
    const engine_settings own = {.model = &self->model,
                                 .schema = &self->layout,
                                 .kernel = half->kernel,
                                 .encoding = {.scope = ENCODE_FEATURES}};
    TRY(engine_open(&self->engine, own, error));
    TRY(add_extras(self, half->encoding.extras, error));
    self->first_column = half->schema->fields.count + self->extras.count;
    half->encoding.extras = &self->extras;
    return add_extras(self, &self->engine.encoder.wanted.names, error);
}

muster_status fallback_scorer_score(const fallback_scorer *self, scan_chunk *chunk,
                                    engine_workspace *work, muster_error *error)
{
    /* The same rows, with the columns numbered as the fallback's encoder has them. Two parties skip
     * no row, so encoding changes nothing in the chunk. */
    scan_chunk view = *chunk;
    view.wanted = &self->engine.encoder.wanted;
    view.positions.at += self->first_column;
    view.positions.count = view.wanted->names.count;
    TRY(engine_encode_chunk(&self->engine, &view, work, error));
    return fallback_compute_logits(&self->engine, self->half, work, error);
}

muster_status fallback_compute_logits(const engine *own, const model *half, engine_workspace *work,
                                      muster_error *error)
{
    TRY(engine_compute_logits(own, work, error));
    const size_t heads = engine_heads(own);
    for (size_t i = 0; i < work->rows.count * heads; i++) {
        work->logits.at[i] = head_convert_logit(&own->model->heads[i % heads],
                                                &half->heads[i % heads], work->logits.at[i]);
    }
    return MUSTER_OK;
}

void fallback_scorer_close(fallback_scorer *self)
{
    engine_close(&self->engine);
    strings_free(&self->extras);
    model_close(&self->model);
}
