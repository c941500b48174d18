#include "serve/scoring_routes.h"

#include "serve/reply.h"

#define CONTEXT_ROW 0 /* The candidates' rows follow it. */

/* Reads the body, and sets *list to its array under `key`. `form` is for the message. */
static muster_status read_body(request_workspace *work, http_exchange *exchange, const char *key,
                               const char *form, const request_value **list, muster_error *error)
{
    TRY(json_reader_read(exchange->body, exchange->body_size, &work->values, error));
    *list = value_member(work->values.at, key);
    return value_is(*list, VALUE_ARRAY)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "the body has no array \"%s\"; expected %s", key,
                      form);
}

static muster_status read_row(request_rows *rows, size_t row, size_t defaults,
                              const request_value *object, muster_error *error)
{
    TRY(request_rows_read(rows, row, object, error));
    return request_rows_check(rows, row, defaults, error);
}

muster_status route_score(request_workspace *work, http_exchange *exchange, muster_error *error)
{
    const request_value *rows;
    TRY(read_body(work, exchange, "rows", "{\"rows\": [{COLUMN: VALUE, ...}, ...]}", &rows, error));
    TRY(request_begin_rows(work, rows->size, 0, error));
    const request_value *row = value_first(rows);
    for (size_t i = 0; i < rows->size; i++, row = value_next(row)) {
        const muster_status status = read_row(&work->rows, i, i, row, error);
        if (status != MUSTER_OK) {
            return FAIL(error, status, "row %zu, %s", i + 1, error->text);
        }
    }
    TRY(request_score_rows(work, error));

    const strings *outputs = &work->model->quoted_outputs;
    byte_array *out = &exchange->reply;
    TRY(REPLY_WRITE(out, error, "{\"model\":\"", work->model->id.text, "\""));
    for (size_t head = 0; head < outputs->count; head++) {
        TRY(REPLY_WRITE(out, error, ",", outputs->items[head], ":"));
        TRY(reply_write_floats(out, work->predictions.at + head, rows->size, outputs->count,
                               error));
    }
    if (work->model->file.is_half) {
        TRY(REPLY_WRITE(out, error, ",\"" SERVE_FALLBACK "\":"));
        TRY(request_write_fallbacks(work, "null", out, error));
    }
    return REPLY_WRITE(out, error, "}\n");
}

/* Leaves *top as it is if the body has no "top". */
static muster_status read_top(const request_value *body, size_t *top, muster_error *error)
{
    const request_value *given = value_member(body, "top");
    return given == NULL || (value_read_count(given, top) && *top > 0)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "\"top\" must be a whole number of at least 1");
}

/* Sets *head to the output that "by" names, or to the first. */
static muster_status read_ranking_head(const request_workspace *work, size_t *head,
                                       muster_error *error)
{
    const strings *outputs = &work->model->quoted_outputs;
    const request_value *by = value_member(work->values.at, "by");
    *head = by != NULL ? served_model_find_output(work->model, by) : 0;
    if (*head < outputs->count) {
        return MUSTER_OK;
    }
    error_format(error, "\"by\" must name one of the model's outputs:");
    for (size_t i = 0; i < outputs->count; i++) {
        text_append(error->text, sizeof error->text, " %s", outputs->items[i]);
    }
    return MUSTER_INVALID;
}

static muster_status read_candidates(request_workspace *work, const request_value *candidates,
                                     muster_error *error)
{
    const request_value *context = value_member(work->values.at, "context");
    muster_status status =
        context != NULL ? request_rows_read(&work->rows, CONTEXT_ROW, context, error) : MUSTER_OK;
    if (status != MUSTER_OK) {
        return FAIL(error, status, "the context, %s", error->text);
    }
    const request_value *candidate = value_first(candidates);
    for (size_t i = 0; i < candidates->size; i++, candidate = value_next(candidate)) {
        status = read_row(&work->rows, 1 + i, CONTEXT_ROW, candidate, error);
        if (status != MUSTER_OK) {
            return FAIL(error, status, "%s, %s", candidate_name(i).text, error->text);
        }
    }
    return MUSTER_OK;
}

/* A key that is lower for a higher score, and highest for NaN. */
static uint32_t descending_key(float score)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    if (isnan(score)) {
        return UINT32_MAX;
    }
    return signbit(score) ? bits : INT32_MAX - bits;
}

/* Candidates with equal scores keep their order. */
static muster_status sort_candidates(request_workspace *work, size_t count, size_t head,
                                     muster_error *error)
{
    const size_t heads = engine_heads(&work->model->engine);
    TRY(ARRAY_RESERVE(&work->order, count, error));
    for (size_t i = 0; i < count; i++) {
        const float score = work->predictions.at[i * heads + head];
        work->order.at[i] = (sort_pair){.key = descending_key(score), .value = i};
    }
    return sort_pairs(work->order.at, count, error);
}

/* With several heads, each entry has all their outputs beside its score. */
static muster_status write_ranking(const request_workspace *work, size_t count, size_t head,
                                   byte_array *out, muster_error *error)
{
    const strings *outputs = &work->model->quoted_outputs;
    TRY(REPLY_WRITE(out, error, "{\"model\":\"", work->model->id.text, "\",\"ranking\":["));
    for (size_t place = 0; place < count; place++) {
        const size_t index = work->order.at[place].value;
        const float *predictions = work->predictions.at + index * outputs->count;
        TRY(REPLY_WRITE(out, error, place > 0 ? "},{\"index\":" : "{\"index\":"));
        TRY(reply_write_count(out, index, error));
        TRY(REPLY_WRITE(out, error, ",\"score\":"));
        TRY(reply_write_float(out, predictions[head], error));
        for (size_t i = 0; outputs->count > 1 && i < outputs->count; i++) {
            TRY(REPLY_WRITE(out, error, ",", outputs->items[i], ":"));
            TRY(reply_write_float(out, predictions[i], error));
        }
        if (work->model->file.is_half) {
            TRY(REPLY_WRITE(out, error, ",\"" SERVE_FALLBACK "\":",
                            request_fallback_json(work, index, "null").text));
        }
    }
    return REPLY_WRITE(out, error, count > 0 ? "}]}\n" : "]}\n");
}

muster_status route_rank(request_workspace *work, http_exchange *exchange, muster_error *error)
{
    const request_value *candidates;
    TRY(read_body(
        work, exchange, "candidates",
        "{\"context\": {COLUMN: VALUE, ...}, \"candidates\": [{COLUMN: VALUE, ...}, ...]}",
        &candidates, error));
    const size_t count = candidates->size;
    size_t top = count;
    size_t head;
    TRY(read_top(work->values.at, &top, error));
    TRY(read_ranking_head(work, &head, error));
    TRY(request_begin_rows(work, count, 1, error));
    TRY(read_candidates(work, candidates, error));
    TRY(request_score_candidates(work, error));
    TRY(sort_candidates(work, count, head, error));
    return write_ranking(work, MIN(top, count), head, &exchange->reply, error);
}
