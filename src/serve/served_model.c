#include "serve/served_model.h"

#include "party/half.h"
#include "serve/reply.h"

#define WARMING_ROWS ENGINE_SLICE_ROWS
#define KEPT_BYTES ((size_t)4 << 20)

muster_status request_workspace_create(const served_model *of, request_workspace **out,
                                       muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    (*out)->model = of;
    (*out)->rows.schema = of->columns;
    if (of->file.schema.is_retrieval) {
        query_list_prepare(&(*out)->queries, &of->file.schema);
    }
    return MUSTER_OK;
}

muster_status request_begin_rows(request_workspace *self, size_t count, size_t extra,
                                 muster_error *error)
{
    if (count > SERVE_MAX_ROWS) {
        return FAIL(error, MUSTER_INVALID, "the request has %s rows, and the limit is %s",
                    text_count(count).text, text_count(SERVE_MAX_ROWS).text);
    }
    TRY(ARRAY_RESERVE(&self->predictions, count * engine_heads(&self->model->engine), error));
    return request_rows_begin(&self->rows, count + extra, error);
}

muster_status request_score_rows(request_workspace *self, muster_error *error)
{
    const engine *with = &self->model->engine;
    const online_rows rows = {.cells = request_rows_cells(&self->rows), .count = self->rows.count};
    const muster_status status =
        self->model->file.is_half
            ? online_scorer_score(&self->model->online, rows, &self->online, self->predictions.at,
                                  error)
            : engine_score_cells(with, rows.cells, rows.count, engine_heads(with),
                                 self->predictions.at, error);
    /* The engine names the row only if there are several. */
    return status == MUSTER_INVALID && self->rows.count == 1
               ? FAIL(error, status, "row 1, %s", error->text)
               : status;
}

muster_status request_score_candidates(request_workspace *self, muster_error *error)
{
    const served_model *with = self->model;
    const char *const *context = request_rows_cells(&self->rows);
    const online_rows rows = {.cells = context + with->columns->fields.count,
                              .defaults = context,
                              .count = self->rows.count - 1};
    return with->file.is_half ? online_scorer_score(&with->online, rows, &self->online,
                                                    self->predictions.at, error)
                              : candidates_score(&self->candidates, &with->engine, context,
                                                 rows.count, self->predictions.at, error);
}

short_text request_fallback_json(const request_workspace *self, size_t row, const char *none)
{
    const lookup_outcome outcome = (lookup_outcome)self->online.outcomes.at[row];
    return outcome == OUTCOME_FOUND ? text_format("%s", none)
                                    : text_format("\"%s\"", lookup_outcome_name(outcome));
}

muster_status request_write_fallbacks(const request_workspace *self, const char *none,
                                      byte_array *out, muster_error *error)
{
    TRY(REPLY_WRITE(out, error, "["));
    for (size_t row = 0; row < self->online.outcomes.count; row++) {
        TRY(REPLY_WRITE(out, error, row > 0 ? "," : "",
                        request_fallback_json(self, row, none).text));
    }
    return REPLY_WRITE(out, error, "]");
}

bool request_workspace_is_large(const request_workspace *self)
{
    return self->values.capacity * sizeof *self->values.at + self->rows.text.capacity +
               self->rows.cells.capacity * sizeof(char *) +
               self->online.lookup.cuts.capacity * sizeof(float) +
               (self->candidates.work.encoded.words.capacity + self->queries.keys.capacity) *
                   sizeof(uint64_t) >
           KEPT_BYTES;
}

void request_workspace_free(request_workspace *self)
{
    if (self == NULL) {
        return;
    }
    free(self->values.at);
    request_rows_free(&self->rows);
    candidate_workspace_free(&self->candidates);
    online_workspace_free(&self->online);
    free(self->predictions.at);
    free(self->order.at);
    query_list_free(&self->queries);
    recommend_workspace_free(&self->lists);
    free(self);
}

/* Scores rows whose cells are all missing. That runs every layer, so it brings the dense weights
 * into the cache, and shows a model whose training diverged. The rows have no id, so no
 * partner is asked. */
static muster_status warm(request_workspace *work, muster_error *error)
{
    const model *opened = &work->model->file;
    TRY(request_begin_rows(work, WARMING_ROWS, 0, error));
    TRY(request_score_rows(work, error));
    const bool has_scores = !opened->is_half || work->model->online.has_own;
    for (size_t head = 0; has_scores && head < opened->outputs.count; head++) {
        if (!isfinite(work->predictions.at[head])) {
            return FAIL(error, MUSTER_DAMAGED, "%s gives a %s that is not a finite number",
                        opened->name.text, opened->outputs.items[head]);
        }
    }
    return MUSTER_OK;
}

static muster_status quote_outputs(served_model *self, muster_error *error)
{
    for (size_t i = 0; i < self->file.outputs.count; i++) {
        json_auto_t *name = json_string(self->file.outputs.items[i]);
        AUTO_FREE char *quoted = json_dumps(name, JSON_ENCODE_ANY);
        TRY(quoted != NULL ? strings_add(&self->quoted_outputs, span_of(quoted), error)
                           : FAIL_MEMORY(error));
    }
    return MUSTER_OK;
}

/* Refuses a half without a link, and anything but the label holder's half with one. */
static muster_status check_half(const model *opened, bool has_link, muster_error *error)
{
    if (opened->is_half && !has_link) {
        return FAIL(error, MUSTER_INVALID,
                    "%s is one party's half of a model; both parties serve theirs, with --key and "
                    "one of --listen and --connect",
                    opened->name.text);
    }
    if (has_link && !opened->is_half) {
        return FAIL(
            error, MUSTER_INVALID,
            "%s is a whole model, and needs no other party; leave out --listen and --connect",
            opened->name.text);
    }
    return has_link && !half_has_labels(opened)
               ? FAIL(error, MUSTER_INVALID, "%s is the partner's half of a model",
                      opened->name.text)
               : MUSTER_OK;
}

static muster_status load(served_model *self, const char *name, const served_model *before,
                          const served_settings *serving, muster_error *error)
{
    TRY(shared_model_open(&self->layers, name, before != NULL ? &before->layers : NULL, &self->file,
                          error));
    if (check_half(&self->file, serving->partner != NULL, error) != MUSTER_OK) {
        /* At the start the flags are at fault. Later the file is, and it must not be read again. */
        return before == NULL ? MUSTER_INVALID : MUSTER_DAMAGED;
    }
    self->id = text_hex(self->file.checksum);
    TRY(quote_outputs(self, error));
    const engine_settings settings = {
        .model = &self->file, .schema = &self->file.schema, .kernel = serving->kernel};
    TRY(engine_open(&self->engine, settings, error));
    self->columns = &self->file.schema;
    if (self->file.is_half) {
        TRY(online_scorer_open(&self->online, &self->engine, serving->partner, serving->id, error));
        self->columns = &self->online.columns;
    }
    if (self->file.schema.is_retrieval) {
        TRY(recommender_open(&self->recommender, engine_towers(&self->engine), error));
    }
    request_workspace *work;
    TRY(request_workspace_create(self, &work, error));
    const muster_status status = warm(work, error);
    request_workspace_free(work);
    return status;
}

muster_status served_model_open(const char *name, const served_model *before,
                                const served_settings *settings, served_model **out,
                                muster_error *error)
{
    served_model *self;
    TRY(ALLOCATE(&self, 1, error));
    const muster_status status = load(self, name, before, settings, error);
    if (status != MUSTER_OK) {
        served_model_free(self);
        return status;
    }
    *out = self;
    return MUSTER_OK;
}

size_t served_model_find_output(const served_model *self, const request_value *name)
{
    const strings *outputs = &self->file.outputs;
    size_t index = 0;
    while (index < outputs->count && !value_equals(name, outputs->items[index])) {
        index++;
    }
    return index;
}

void served_model_free(served_model *self)
{
    if (self == NULL) {
        return;
    }
    strings_free(&self->quoted_outputs);
    recommender_close(&self->recommender);
    online_scorer_close(&self->online);
    engine_close(&self->engine);
    shared_model_close(&self->layers);
    free(self);
}
