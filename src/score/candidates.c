#include "score/candidates.h"

#define SLICE_WORDS ((size_t)1 << 18) /* Long rows make a slice end early, to bound its memory. */

short_text candidate_name(size_t index)
{
    return text_format("candidate %zu (index %zu)", index + 1, index);
}

static void clear_rows(encoded *rows)
{
    rows->words.count = rows->count = rows->events.count = 0;
}

static bool is_varied(const candidate_workspace *self, const schema *layout, const field *of)
{
    return self->is_varied.at[of - layout->fields.at];
}

/* Marks the columns in which the completed rows cannot differ. A side table's columns follow from
 * its id. */
static muster_status find_shared_columns(candidate_workspace *self, const engine *with,
                                         const char *const *cells, size_t count,
                                         muster_error *error)
{
    const schema *layout = with->encoder.schema;
    const size_t fields = layout->fields.count;
    TRY(ARRAY_RESERVE(&self->is_varied, fields, error));
    memset(self->is_varied.at, false, fields);
    for (size_t row = 1; row <= count; row++) {
        for (size_t i = 0; i < fields; i++) {
            self->is_varied.at[i] =
                (char)(self->is_varied.at[i] | (cells[row * fields + i] != NULL));
        }
    }
    TRY(ARRAY_RESERVE(&self->pass.is_shared, with->columns.all.count, error));
    for (size_t i = 0; i < with->columns.all.count; i++) {
        const row_column *column = &with->columns.all.at[i];
        const field *deciding = column->side == SIDE_COUNT
                                    ? column->field
                                    : schema_find(layout, side_id_column(layout, column->side));
        self->pass.is_shared.at[i] =
            (char)(deciding->kind != FIELD_SEQUENCE && !is_varied(self, layout, deciding));
    }
    return MUSTER_OK;
}

/* Appends a candidate's own cell of field number `index` to the last row of `out`, whose event is
 * `event`. Sets *is_read unless the encoder would refuse the cell. */
static muster_status add_own_cell(const encoder *with, size_t index, span text, row_event *event,
                                  encoded *out, bool *is_read, muster_error *error)
{
    const field_hasher *hasher = &with->hashers[index];
    *is_read = text.size <= CSV_MAX_CELL && text_valid_prefix(text) == text.size;
    if (!*is_read) {
        return MUSTER_OK;
    }
    cell_reading read;
    TRY(hasher_encode(hasher, cell_trim(text), STYLE_POINT, &out->scratch, &out->words, &read,
                      error));
    *is_read = read.outcome == CELL_ENCODED;
    if (hasher->is_event_time) {
        event->time = read.has_time ? read.time : ENCODE_NO_TIME;
    }
    event->has_history |= index == with->history;
    return MUSTER_OK;
}

/* Appends a candidate's row to `out`. It copies the words of the cells that the context gives. */
static muster_status encode_candidate(const encoder *with, const encoded *context,
                                      const char *const *cells, encoded *out, muster_error *error)
{
    u64_array *words = &out->words;
    const size_t start = words->count++;
    const uint64_t *from = context->words.at + 1;
    const size_t short_cells = with->layout.singles + with->layout.smooths; /* Of one word. */
    row_event event = context->events.count > 0 ? context->events.at[0] : (row_event){0};
    TRY(ARRAY_RESERVE(words, start + context->words.count, error));
    for (size_t i = 0; i < with->schema->fields.count; i++) {
        if (i < short_cells && cells[i] == NULL) {
            words->at[words->count++] = *from++;
            continue;
        }
        const field_hasher *hasher = &with->hashers[i];
        const size_t size = i < short_cells ? 1
                            : hasher->kind == FIELD_VECTOR
                                ? row_float_words(hasher->field->vector.length)
                                : 1 + *from;
        bool is_read = true;
        TRY(cells[i] == NULL
                ? ARRAY_APPEND(words, from, size, error)
                : add_own_cell(with, i, span_of(cells[i]), &event, out, &is_read, error));
        if (!is_read) {
            return encoder_add_cells(with, cells, out, error); /* It fails, and says why. */
        }
        if (hasher->kind == FIELD_SEQUENCE) {
            words->at[words->count - 1] = words->at[start + hasher->space_word];
        }
        from += size;
    }
    words->at[start] = row_header(words->count - start, false, 1);
    out->count++;
    return ARRAY_APPEND(&out->events, &event, context->events.count, error);
}

/* Encodes candidates from number `first` on, and sets *end to the first that it leaves. */
static muster_status encode_slice(candidate_workspace *self, const engine *with,
                                  const char *const *cells, size_t first, size_t count, size_t *end,
                                  muster_error *error)
{
    const size_t fields = with->encoder.schema->fields.count;
    encoded *rows = &self->work.encoded;
    clear_rows(rows);
    for (*end = first;
         *end < MIN(count, first + ENGINE_SLICE_ROWS) && rows->words.count < SLICE_WORDS; ++*end) {
        const muster_status status = encode_candidate(&with->encoder, &self->context,
                                                      cells + (1 + *end) * fields, rows, error);
        if (status != MUSTER_OK) {
            return FAIL(error, status, "%s, %s", candidate_name(*end).text, error->text);
        }
    }
    return MUSTER_OK;
}

/* Sets the logits of the candidates that were just encoded. */
static muster_status compute_logits(candidate_workspace *self, const engine *with, bool is_first,
                                    muster_error *error)
{
    engine_workspace *work = &self->work;
    /* The engine runs the user's tower once for them. Trees have no sums that rows could share. */
    if (with->plan.layout.has_towers || with->model->has_trees) {
        TRY(engine_complete_rows(with, work, error));
        return engine_compute_logits(with, work, error);
    }
    TRY(feature_store_complete(&with->model->store, &work->encoded, &work->completed, error));
    const u64_array *rows = work->completed.words;
    TRY(is_first ? shared_pass_begin(&self->pass, with, work, rows->at, error) : MUSTER_OK);
    return shared_pass_compute(&self->pass, with, work, rows, error);
}

static muster_status score(candidate_workspace *self, const engine *with, const char *const *cells,
                           size_t count, float *predictions, muster_error *error)
{
    clear_rows(&self->context);
    const muster_status status = encoder_add_cells(&with->encoder, cells, &self->context, error);
    if (status != MUSTER_OK) {
        return FAIL(error, status, "the context, %s", error->text);
    }
    if (self->context.words.count * count > CANDIDATES_MAX_CONTEXT_WORDS) {
        return FAIL(error, MUSTER_INVALID,
                    "the context has %s values, which allows at most %s candidates",
                    text_count(self->context.words.count).text,
                    text_count(CANDIDATES_MAX_CONTEXT_WORDS / self->context.words.count).text);
    }
    TRY(find_shared_columns(self, with, cells, count, error));
    engine_workspace *work = &self->work;
    for (size_t first = 0, end = 0; first < count; first = end) {
        TRY(encode_slice(self, with, cells, first, count, &end, error));
        TRY(compute_logits(self, with, first == 0, error));
        engine_predict(with, work, engine_heads(with), predictions + first * engine_heads(with));
    }
    return MUSTER_OK;
}

muster_status candidates_score(candidate_workspace *self, const engine *with,
                               const char *const *cells, size_t count, float *predictions,
                               muster_error *error)
{
    const unsigned callers_mode = float_mode_enter();
    const muster_status status = score(self, with, cells, count, predictions, error);
    float_mode_leave(callers_mode);
    return status;
}

void candidate_workspace_free(candidate_workspace *self)
{
    encoded_free(&self->context);
    free(self->is_varied.at);
    engine_workspace_free(&self->work);
    shared_pass_free(&self->pass);
}
