#include "serve/recommend_route.h"

#include "serve/reply.h"

static muster_status read_settings(const request_value *body, recommend_settings *out,
                                   muster_error *error)
{
    const request_value *top = value_member(body, "top");
    if (top != NULL &&
        (!value_read_count(top, &out->top) || out->top == 0 || out->top > SERVE_MAX_TOP)) {
        return FAIL(error, MUSTER_INVALID, "\"top\" must be a whole number from 1 to %s",
                    text_count(SERVE_MAX_TOP).text);
    }
    const request_value *includes_seen = value_member(body, "include_seen");
    if (includes_seen != NULL && includes_seen->kind != VALUE_BOOLEAN) {
        return FAIL(error, MUSTER_INVALID, "\"include_seen\" must be true or false");
    }
    out->includes_seen = includes_seen != NULL && includes_seen->text[0] == 't';
    return MUSTER_OK;
}

/* Sets *out to the text of an id, which is "" if `value` is NULL. `what` is for the message. */
static muster_status read_id(const request_value *value, const char *what, span *out,
                             muster_error *error)
{
    if (value != NULL && value->kind >= VALUE_ARRAY) {
        return FAIL(error, MUSTER_INVALID, "%s must be a string or a number", what);
    }
    *out = value != NULL ? value_text(value) : span_of("");
    return MUSTER_OK;
}

/* Gives the last query of `asked` its history: an array, or the text of a list's cell. */
static muster_status read_history(const request_value *history, query_list *asked,
                                  muster_error *error)
{
    if (history->kind < VALUE_ARRAY) {
        return query_list_add_items(asked, value_text(history), error);
    }
    if (history->kind != VALUE_ARRAY || history->size > SERVE_MAX_HISTORY) {
        return FAIL(error, MUSTER_INVALID, "\"history\" must be an array of at most %s items",
                    text_count(SERVE_MAX_HISTORY).text);
    }
    asked->queries.at[asked->queries.count - 1].has_history = true;
    for (size_t i = 0; i < history->size; i++) {
        span id;
        TRY(read_id(value_first(history) + i, "each item of \"history\"", &id, error));
        TRY(query_list_add_item(asked, id, error));
    }
    return MUSTER_OK;
}

static muster_status find_list(request_workspace *work, recommend_settings settings,
                               muster_error *error)
{
    const recommender *with = &work->model->recommender;
    const request_value *user = value_member(work->values.at, "user");
    const request_value *history = value_member(work->values.at, "history");
    const request_value *like = value_member(work->values.at, "like");
    if ((like != NULL) == (user != NULL || history != NULL)) {
        return FAIL(error, MUSTER_INVALID,
                    "the body needs \"user\", \"history\" or both, or else \"like\"; expected "
                    "{\"user\": ID, \"history\": [ITEM, ...], \"top\": COUNT}");
    }
    query_list *asked = &work->queries;
    span id;
    if (like != NULL) {
        uint64_t key;
        TRY(read_id(like, "\"like\"", &id, error));
        TRY(query_list_key(asked, SIDE_ITEMS, id, &key, error));
        return recommend_like(with, settings, key, id, &work->lists, error);
    }
    query_list_clear(asked);
    TRY(read_id(user, "\"user\"", &id, error));
    TRY(query_list_add_user(asked, id, ENCODE_NO_TIME, error));
    TRY(history != NULL ? read_history(history, asked, error) : MUSTER_OK);
    return recommend_top(with, settings, query_list_queries(asked), 1, &work->lists, error);
}

static muster_status write_list(const request_workspace *work, byte_array *out, muster_error *error)
{
    const id_names *items = &work->model->file.store.names[SIDE_ITEMS];
    const recommend_list list = recommend_list_at(&work->lists, 0);
    TRY(REPLY_WRITE(out, error, "{\"model\":\"", work->model->id.text,
                    "\",\"popular\":", list.is_popular ? "true" : "false", ",\"items\":["));
    for (size_t place = 0; place < list.count; place++) {
        const span name = id_names_at(items, list.hits[place].item);
        TRY(REPLY_WRITE(out, error, place > 0 ? "},{\"item\":" : "{\"item\":"));
        TRY(reply_write_json(out, json_stringn(name.data, name.size), error));
        TRY(REPLY_WRITE(out, error, ",\"score\":"));
        TRY(reply_write_float(out, list.hits[place].score, error));
    }
    return REPLY_WRITE(out, error, list.count > 0 ? "}]}\n" : "]}\n");
}

muster_status route_recommend(request_workspace *work, bool is_exact, http_exchange *exchange,
                              muster_error *error)
{
    if (!work->model->file.schema.is_retrieval) {
        exchange->failure_code = HTTP_NOT_FOUND;
        return FAIL(error, MUSTER_INVALID,
                    "only a two-tower model recommends; give this one its candidates at /v1/rank");
    }
    recommend_settings settings = {.top = RECOMMEND_USUAL_TOP, .is_exact = is_exact};
    TRY(json_reader_read(exchange->body, exchange->body_size, &work->values, error));
    TRY(read_settings(work->values.at, &settings, error));
    TRY(find_list(work, settings, error));
    return write_list(work, &exchange->reply, error);
}
