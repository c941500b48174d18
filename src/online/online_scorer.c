#include "online/online_scorer.h"

#include "base/pool.h"
#include "party/fallback.h"
#include "party/half.h"
#include "score/fallback_scorer.h"

#define NOT_ASKED UINT32_MAX

/* Appends the number of the column that has the name of `wanted`, which is added if there
 * is none. */
static muster_status place_column(online_scorer *self, const field *wanted, u32_array *places,
                                  muster_error *error)
{
    schema *columns = &self->columns;
    const field *found = schema_find(columns, wanted->name);
    const size_t place =
        found != NULL ? (size_t)(found - columns->fields.at) : columns->fields.count;
    TRY(found == NULL ? ARRAY_APPEND(&columns->fields, wanted, 1, error) : MUSTER_OK);
    return ARRAY_APPEND(places, &(uint32_t){(uint32_t)place}, 1, error);
}

static muster_status place_columns(online_scorer *self, const schema *of, u32_array *places,
                                   muster_error *error)
{
    for (size_t i = 0; i < of->fields.count; i++) {
        TRY(place_column(self, &of->fields.at[i], places, error));
    }
    return MUSTER_OK;
}

muster_status online_scorer_open(online_scorer *self, const engine *half, partner_client *partner,
                                 id_flags id, muster_error *error)
{
    *self = (online_scorer){.half = half,
                            .partner = partner,
                            .has_own = fallback_is_in(half->model),
                            .columns = half->model->schema};
    memset(&self->columns.fields, 0, sizeof self->columns.fields);
    TRY(place_columns(self, &half->model->schema, &self->half_places, error));
    if (self->has_own) {
        TRY(fallback_open(half->model, &self->own, error));
        const engine_settings settings = {
            .model = &self->own, .schema = &self->own.schema, .kernel = half->kernel};
        TRY(engine_open(&self->own_engine, settings, error));
        TRY(place_columns(self, &self->own.schema, &self->own_places, error));
    }
    TRY(online_ids_choose(&self->id, half_joined_on(half->model), id, error));
    for (size_t i = 0; i < self->id.columns.names.count; i++) {
        const field part = {.name = self->id.columns.names.items[i], .kind = FIELD_CATEGORY};
        TRY(place_column(self, &part, &self->id_places, error));
    }
    return MUSTER_OK;
}

static const char *cell_at(const online_scorer *self, online_rows rows, size_t row, size_t column)
{
    const char *own = rows.cells[row * self->columns.fields.count + column];
    return own != NULL || rows.defaults == NULL ? own : rows.defaults[column];
}

/* Sets the workspace's cells to those of the columns at `places`. */
static muster_status gather_cells(const online_scorer *self, online_rows rows,
                                  const u32_array *places, online_workspace *work,
                                  muster_error *error)
{
    TRY(ARRAY_RESERVE(&work->cells, rows.count * places->count, error));
    const char **to = work->cells.at;
    for (size_t row = 0; row < rows.count; row++) {
        for (size_t i = 0; i < places->count; i++) {
            *to++ = cell_at(self, rows, row, places->at[i]);
        }
    }
    return MUSTER_OK;
}

static muster_status score_alone(const online_scorer *self, online_rows rows,
                                 online_workspace *work, float *predictions, muster_error *error)
{
    const size_t heads = engine_heads(self->half);
    if (!self->has_own) {
        for (size_t i = 0; i < rows.count * heads; i++) {
            predictions[i] = NAN;
        }
        return MUSTER_OK;
    }
    TRY(gather_cells(self, rows, &self->own_places, work, error));
    for (size_t first = 0; first < rows.count; first += work->own.rows.count) {
        TRY(engine_encode_cells(&self->own_engine, work->cells.at, rows.count, first, &work->own,
                                error));
        TRY(fallback_compute_logits(&self->own_engine, self->half->model, &work->own, error));
        engine_predict(self->half, &work->own, heads, predictions + first * heads);
    }
    return MUSTER_OK;
}

/* Fails with MUSTER_INVALID if the row has no id that the join would have matched. */
static muster_status hash_id(const online_scorer *self, online_rows rows, size_t row,
                             id_reader *scratch, id_hash *out, muster_error *error)
{
    span cells[MAX_ID_COLUMNS];
    for (size_t part = 0; part < self->id_places.count; part++) {
        const char *cell = cell_at(self, rows, row, self->id_places.at[part]);
        cells[part] = cell_trim(span_of(cell != NULL ? cell : ""));
    }
    return online_ids_hash(&self->id, scratch, cells, out, error);
}

/* Neighbours with one id share a place in the lookup, as all the candidates for one person do. */
static muster_status list_ids(const online_scorer *self, online_rows rows, online_workspace *work,
                              muster_error *error)
{
    lookup *asked = &work->lookup;
    asked->ids.count = 0;
    TRY(ARRAY_RESERVE(&work->asked_at, rows.count, error));
    for (size_t row = 0; row < rows.count; row++) {
        id_hash hash = {{0}};
        const muster_status status = hash_id(self, rows, row, &work->reader, &hash, error);
        work->asked_at.at[row] = NOT_ASKED;
        if (status == MUSTER_INVALID) {
            continue;
        }
        TRY(status);
        const bool repeats = asked->ids.count > 0 &&
                             memcmp(&hash, &asked->ids.at[asked->ids.count - 1], sizeof hash) == 0;
        TRY(ARRAY_APPEND(&asked->ids, &hash, !repeats, error));
        work->asked_at.at[row] = (uint32_t)(asked->ids.count - 1);
    }
    return MUSTER_OK;
}

static muster_status ask_partner(const online_scorer *self, online_rows rows,
                                 online_workspace *work, muster_error *error)
{
    lookup *asked = &work->lookup;
    asked->model = half_model_id(self->half->model);
    asked->width = half_cut_width(self->half->model);
    TRY(list_ids(self, rows, work, error));
    TRY(lookup_prepare(asked, error));
    TRY(asked->ids.count > 0 ? partner_client_ask(self->partner, asked, error) : MUSTER_OK);
    TRY(ARRAY_RESERVE(&work->outcomes, rows.count, error));
    work->outcomes.count = rows.count;
    for (size_t row = 0; row < rows.count; row++) {
        const uint32_t place = work->asked_at.at[row];
        work->outcomes.at[row] =
            (char)(place != NOT_ASKED ? asked->outcomes.at[place] : OUTCOME_NO_ID);
    }
    return MUSTER_OK;
}

/* Scores the rows in work->joint, which are those from `first` on, and keeps the predictions of
 * those that the partner has found. */
static muster_status score_slice(const online_scorer *self, size_t first, online_workspace *work,
                                 float *predictions, muster_error *error)
{
    const size_t width = work->lookup.width;
    const size_t heads = engine_heads(self->half);
    const size_t count = work->joint.rows.count;
    const char *outcomes = work->outcomes.at + first;
    TRY(ARRAY_RESERVE(&work->cuts, count * width, error));
    memset(work->cuts.at, 0, count * width * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        if (outcomes[i] == OUTCOME_FOUND) {
            memcpy(work->cuts.at + i * width,
                   work->lookup.cuts.at + work->asked_at.at[first + i] * width,
                   width * sizeof(float));
        }
    }
    const slice_job job = {.kind = SLICE_HOLDER_WHOLE,
                           .rows = work->joint.rows.at,
                           .count = count,
                           .received = work->cuts.at,
                           .made = work->joint.logits.at};
    TRY(engine_compute_slice(self->half, &work->joint, &job, error));
    engine_predict(self->half, &work->joint, heads, job.made);
    for (size_t i = 0; i < count; i++) {
        if (outcomes[i] == OUTCOME_FOUND) {
            memcpy(predictions + (first + i) * heads, job.made + i * heads, heads * sizeof(float));
        }
    }
    return MUSTER_OK;
}

/* The own model may take a cell that the half would refuse, such as text in a column that has only
 * numbers in the joined rows. So the half gets no cell of a row that only the own model scores. */
static void blank_rows_scored_alone(const online_scorer *self, online_workspace *work)
{
    const size_t fields = self->half_places.count;
    for (size_t row = 0; self->has_own && row < work->outcomes.count; row++) {
        for (size_t i = 0; work->outcomes.at[row] != OUTCOME_FOUND && i < fields; i++) {
            work->cells.at[row * fields + i] = NULL;
        }
    }
}

/* The own model goes first, so that the ids of a refused request do not reach the partner. */
static muster_status score(const online_scorer *self, online_rows rows, online_workspace *work,
                           float *predictions, muster_error *error)
{
    TRY(score_alone(self, rows, work, predictions, error));
    TRY(ask_partner(self, rows, work, error));
    TRY(gather_cells(self, rows, &self->half_places, work, error));
    blank_rows_scored_alone(self, work);
    for (size_t first = 0; first < rows.count; first += work->joint.rows.count) {
        TRY(engine_encode_cells(self->half, work->cells.at, rows.count, first, &work->joint,
                                error));
        TRY(score_slice(self, first, work, predictions, error));
    }
    return MUSTER_OK;
}

muster_status online_scorer_score(const online_scorer *self, online_rows rows,
                                  online_workspace *work, float *predictions, muster_error *error)
{
    assert(rows.count <= LOOKUP_MAX_IDS);
    const unsigned callers_mode = float_mode_enter();
    const muster_status status = score(self, rows, work, predictions, error);
    float_mode_leave(callers_mode);
    return status;
}

void online_scorer_close(online_scorer *self)
{
    engine_close(&self->own_engine);
    model_close(&self->own);
    online_ids_free(&self->id);
    free(self->columns.fields.at);
    free(self->half_places.at);
    free(self->own_places.at);
    free(self->id_places.at);
}

void online_workspace_free(online_workspace *self)
{
    engine_workspace_free(&self->joint);
    engine_workspace_free(&self->own);
    free(self->cells.at);
    id_reader_free(&self->reader);
    lookup_free(&self->lookup);
    free(self->asked_at.at);
    free(self->cuts.at);
    free(self->outcomes.at);
}
