#include "serve/inference_protocol.h"

#include "serve/reply.h"
#include "serve/tensor.h"

/* The outputs that a request asks for, in its order. A half has one more than its heads, which says
 * why rows were scored without the partner. */
typedef struct {
    size_t count;
    size_t heads[MAX_HEADS + 1];   /* The number of each among the model's outputs. */
    bool is_binary[MAX_HEADS + 1]; /* Whether each follows the JSON as bytes. */
} wanted_outputs;

json_t *inference_describe_server(void)
{
    return json_pack("{ss ss s[s]}", "name", "muster", "version", MUSTER_VERSION, "extensions",
                     "binary_tensor_data");
}

static json_t *describe_tensor(const char *name, const char *datatype)
{
    return json_pack("{ss ss s[i]}", "name", name, "datatype", datatype, "shape", -1);
}

json_t *inference_describe_model(const served_model *of, const char *name)
{
    const schema *layout = of->columns;
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    for (const field *at = layout->fields.at; at < layout->fields.at + layout->fields.count; at++) {
        json_t *entry = describe_tensor(at->name, inference_datatype(at));
        if (schema_is_optional(layout, at)) {
            json_object_set_new(entry, "optional", json_true());
        }
        json_array_append_new(inputs, entry);
    }
    for (size_t i = 0; i < of->file.outputs.count; i++) {
        json_array_append_new(outputs, describe_tensor(of->file.outputs.items[i], "FP32"));
    }
    if (of->file.is_half) {
        json_array_append_new(outputs, describe_tensor(SERVE_FALLBACK, "BYTES"));
    }
    return json_pack("{ss s[s] ss so so}", "name", name, "versions", of->id.text, "platform",
                     "muster", "inputs", inputs, "outputs", outputs);
}

/* Reads the body's JSON, and sets `binary` to the bytes after it. */
static muster_status read_body(request_workspace *work, const char *json_length,
                               http_exchange *exchange, span *binary, muster_error *error)
{
    size_t size = exchange->body_size;
    if (json_length != NULL) {
        char *end;
        size = strtoull(json_length, &end, 10);
        if (*end != '\0' || size > exchange->body_size) {
            return FAIL(error, MUSTER_INVALID,
                        INFERENCE_JSON_LENGTH_HEADER " must be at most the body's %zu bytes",
                        exchange->body_size);
        }
    }
    *binary = (span){exchange->body + size, exchange->body_size - size};
    const char following = exchange->body[size];
    exchange->body[size] = '\0';
    const muster_status status = json_reader_read(exchange->body, size, &work->values, error);
    exchange->body[size] = following;
    return status;
}

/* Reads input number `index`. The first decides the number of rows. Marks its column
 * in `is_given`. */
static muster_status read_input(request_workspace *work, size_t index, const request_value *entry,
                                span *binary, bool *is_given, muster_error *error)
{
    const request_value *name = value_member(entry, "name");
    if (!value_is(name, VALUE_STRING)) {
        return FAIL(error, MUSTER_INVALID, "input %zu has no \"name\"", index + 1);
    }
    input_tensor tensor;
    if (input_tensor_open(&tensor, entry, binary, error) != MUSTER_OK) {
        return FAIL(error, MUSTER_INVALID, "input \"%s\": %s", text_excerpt(value_text(name)).text,
                    error->text);
    }
    TRY(index == 0 ? request_begin_rows(work, tensor.rows, 0, error) : MUSTER_OK);
    if (tensor.rows != work->rows.count) {
        return FAIL(error, MUSTER_INVALID, "input \"%s\" has %zu rows, and the first input has %zu",
                    text_excerpt(value_text(name)).text, tensor.rows, work->rows.count);
    }
    uint32_t column;
    TRY(request_rows_find(&work->rows, value_text(name), &column, error));
    if (column == NO_COLUMN) {
        return MUSTER_OK;
    }
    is_given[column] = true;
    return input_tensor_read(&tensor, &work->rows, column, error);
}

static muster_status read_inputs(request_workspace *work, span binary, muster_error *error)
{
    const schema *layout = work->model->columns;
    const request_value *inputs = value_member(work->values.at, "inputs");
    if (!value_is(inputs, VALUE_ARRAY) || inputs->size == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "the body needs an array \"inputs\", with a tensor for each column");
    }
    AUTO_FREE bool *is_given = NULL;
    TRY(ALLOCATE(&is_given, layout->fields.count, error));
    const request_value *entry = value_first(inputs);
    for (size_t i = 0; i < inputs->size; i++, entry = value_next(entry)) {
        TRY(read_input(work, i, entry, &binary, is_given, error));
    }
    for (size_t i = 0; i < layout->fields.count; i++) {
        const field *of = &layout->fields.at[i];
        if (!is_given[i] && !schema_is_optional(layout, of)) {
            return FAIL(error, MUSTER_INVALID,
                        "column \"%s\": no input has this name; give %s for a missing value",
                        of->name, of->kind == FIELD_NUMBER ? "NaN" : "\"\"");
        }
    }
    return binary.size == 0 ? MUSTER_OK
                            : FAIL(error, MUSTER_INVALID,
                                   "%zu bytes of the body belong to no input", binary.size);
}

/* The boolean `key` among the parameters of `object`, or `usual` if there is none. */
static bool read_switch(const request_value *object, const char *key, bool usual)
{
    const request_value *value = value_member(value_member(object, "parameters"), key);
    return value_is(value, VALUE_BOOLEAN) ? value->text[0] == 't' : usual;
}

static muster_status read_wanted(const request_workspace *work, wanted_outputs *out,
                                 muster_error *error)
{
    const size_t heads = work->model->file.outputs.count;
    const size_t offered = heads + work->model->file.is_half;
    const request_value *listed = value_member(work->values.at, "outputs");
    const bool is_binary = read_switch(work->values.at, "binary_data_output", false);
    if (listed != NULL && (listed->kind != VALUE_ARRAY || listed->size > offered)) {
        return FAIL(error, MUSTER_INVALID, "\"outputs\" must be an array of at most %zu", offered);
    }
    const request_value *output = listed != NULL && listed->size > 0 ? value_first(listed) : NULL;
    out->count = output != NULL ? listed->size : offered;
    for (size_t i = 0; i < out->count; i++) {
        const request_value *name = value_member(output, "name");
        out->heads[i] = output != NULL ? served_model_find_output(work->model, name) : i;
        out->is_binary[i] = out->heads[i] < heads && read_switch(output, "binary_data", is_binary);
        if (output != NULL && out->heads[i] == heads &&
            !(offered > heads && value_equals(name, SERVE_FALLBACK))) {
            return FAIL(error, MUSTER_INVALID,
                        "output %zu must have the \"name\" of one of the model's, such as %s",
                        i + 1, work->model->quoted_outputs.items[0]);
        }
        output = output != NULL ? value_next(output) : NULL;
    }
    return MUSTER_OK;
}

/* Repeats the request's "id", if it has one. */
static muster_status write_id(const request_workspace *work, byte_array *out, muster_error *error)
{
    const request_value *id = value_member(work->values.at, "id");
    if (id == NULL) {
        return MUSTER_OK;
    }
    json_auto_t *text = id->kind == VALUE_STRING ? json_stringn(id->text, id->size) : NULL;
    if (text == NULL) {
        return FAIL(error, MUSTER_INVALID, "\"id\" must be a string of UTF-8 text");
    }
    TRY(REPLY_WRITE(out, error, "\"id\":"));
    TRY(reply_write_json(out, json_incref(text), error));
    return REPLY_WRITE(out, error, ",");
}

/* The protocol has no null, so the reason is empty for a row that the partner took part in. It is
 * always in the JSON, which clients take from any server. */
static muster_status write_fallbacks(const request_workspace *work, byte_array *out,
                                     muster_error *error)
{
    TRY(REPLY_WRITE(out, error,
                    "{\"name\":\"" SERVE_FALLBACK "\",\"datatype\":\"BYTES\",\"shape\":["));
    TRY(reply_write_count(out, work->rows.count, error));
    TRY(REPLY_WRITE(out, error, "],\"data\":"));
    TRY(request_write_fallbacks(work, "\"\"", out, error));
    return REPLY_WRITE(out, error, "}");
}

static muster_status write_output(const request_workspace *work, size_t head, bool is_binary,
                                  byte_array *out, muster_error *error)
{
    const strings *names = &work->model->quoted_outputs;
    const size_t rows = work->rows.count;
    if (head == names->count) {
        return write_fallbacks(work, out, error);
    }
    TRY(REPLY_WRITE(out, error, "{\"name\":", names->items[head],
                    ",\"datatype\":\"FP32\",\"shape\":["));
    TRY(reply_write_count(out, rows, error));
    if (is_binary) {
        TRY(REPLY_WRITE(out, error, "],\"parameters\":{\"binary_data_size\":"));
        TRY(reply_write_count(out, rows * sizeof(float), error));
        return REPLY_WRITE(out, error, "}}");
    }
    TRY(REPLY_WRITE(out, error, "],\"data\":"));
    TRY(reply_write_floats(out, work->predictions.at + head, rows, names->count, error));
    return REPLY_WRITE(out, error, "}");
}

/* Appends the bytes of the binary outputs, if there are any, to a reply that has all its JSON. */
static muster_status write_binary(const request_workspace *work, const wanted_outputs *wanted,
                                  http_exchange *exchange, muster_error *error)
{
    const size_t heads = work->model->file.outputs.count;
    const size_t json_size = exchange->reply.count;
    for (size_t i = 0; i < wanted->count; i++) {
        if (!wanted->is_binary[i]) {
            continue;
        }
        exchange->content_type = "application/octet-stream";
        exchange->header_name = INFERENCE_JSON_LENGTH_HEADER;
        exchange->header_value = text_format("%zu", json_size);
        for (size_t row = 0; row < work->rows.count; row++) {
            const float *value = &work->predictions.at[row * heads + wanted->heads[i]];
            TRY(ARRAY_APPEND(&exchange->reply, (const char *)value, sizeof *value, error));
        }
    }
    return MUSTER_OK;
}

muster_status route_infer(request_workspace *work, const char *name, const char *json_length,
                          http_exchange *exchange, muster_error *error)
{
    span binary;
    wanted_outputs wanted;
    TRY(read_body(work, json_length, exchange, &binary, error));
    TRY(read_inputs(work, binary, error));
    TRY(read_wanted(work, &wanted, error));
    TRY(request_score_rows(work, error));

    byte_array *out = &exchange->reply;
    TRY(REPLY_WRITE(out, error, "{\"model_name\":\"", name, "\",\"model_version\":\"",
                    work->model->id.text, "\","));
    TRY(write_id(work, out, error));
    TRY(REPLY_WRITE(out, error, "\"outputs\":["));
    for (size_t i = 0; i < wanted.count; i++) {
        TRY(REPLY_WRITE(out, error, i > 0 ? "," : ""));
        TRY(write_output(work, wanted.heads[i], wanted.is_binary[i], out, error));
    }
    TRY(REPLY_WRITE(out, error, "]}"));
    return write_binary(work, &wanted, exchange, error);
}
