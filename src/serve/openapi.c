#include "serve/openapi.h"

#include "serve/inference_protocol.h"
#include "serve/recommend_route.h"

#include <float.h>

#define NO_NUL "^[^\\u0000]*$"

static json_t *typed(const char *type)
{
    return json_pack("{ss}", "type", type);
}

static json_t *reference(const char *name)
{
    return json_pack("{ss+}", "$ref", "#/components/schemas/", name);
}

/* This and the functions below consume the JSON that they are given. */
static json_t *array_of(json_t *items)
{
    return json_pack("{ss so}", "type", "array", "items", items);
}

static json_t *rows_of(json_t *items)
{
    return json_pack("{ss so sI}", "type", "array", "items", items, "maxItems",
                     (json_int_t)SERVE_MAX_ROWS);
}

static json_t *object_of(json_t *properties, json_t *required)
{
    return json_pack("{ss so so}", "type", "object", "properties", properties, "required",
                     required);
}

/* An object that has all of its properties. */
static json_t *record_of(json_t *properties)
{
    json_t *required = json_array();
    const char *key;
    const json_t *unused;
    json_object_foreach (properties, key, unused) {
        json_array_append_new(required, json_string(key));
    }
    return object_of(properties, required);
}

/* A prediction. It is null if it is not finite. */
static json_t *prediction(void)
{
    return json_pack("{s[ss]}", "type", "number", "null");
}

static json_t *describe_cell(const field *of)
{
    json_t *out;
    if (of->kind == FIELD_NUMBER) {
        out = json_pack("{s[sss] ss}", "type", "number", "string", "null", "description",
                        "A number, or text that reads as one.");
        if (of->is_boolean) {
            json_array_append_new(json_object_get(out, "type"), json_string("boolean"));
        }
    } else if (of->kind == FIELD_TIME) {
        out = json_pack("{s[sss] ss}", "type", "string", "number", "null", "description",
                        "A date or time, written as in the training data.");
    } else if (of->kind == FIELD_VECTOR) {
        out = json_pack("{s[sss] s{ss sf sf} s[{sI} {si}] sI ss}", "type", "array", "string",
                        "null", "items", "type", "number", "minimum", -FLT_MAX, "maximum", FLT_MAX,
                        "anyOf", "minItems", (json_int_t)of->vector.length, "maxItems", 0,
                        "maxItems", (json_int_t)of->vector.length, "description",
                        "A vector, or its text as in a CSV file.");
    } else {
        out = json_pack("{s[ssss] ss ss}", "type", "string", "number", "boolean", "null", "pattern",
                        NO_NUL, "description", "A category or an id.");
    }
    if (of->kind == FIELD_MULTI || of->kind == FIELD_SEQUENCE) {
        out = json_pack("{s[sssss] ss so ss}", "type", "array", "string", "number", "boolean",
                        "null", "pattern", NO_NUL, "items", out, "description",
                        of->kind == FIELD_MULTI ? "A list, or its text as in a CSV file."
                                                : "Earlier items, with the oldest first.");
    }
    return out;
}

/* A value that the column takes. */
static json_t *example_cell(const field *of)
{
    if (of->kind == FIELD_NUMBER) {
        return json_integer(1);
    }
    if (of->kind == FIELD_CATEGORY) {
        return json_string("a");
    }
    return field_is_list(of) ? json_array() : json_null();
}

static json_t *example_row(const schema *layout)
{
    json_t *row = json_object();
    for (const field *at = layout->fields.at; at < layout->fields.at + layout->fields.count; at++) {
        if (!schema_is_optional(layout, at)) {
            json_object_set_new(row, at->name, example_cell(at));
        }
    }
    return row;
}

static json_t *example_inputs(const schema *layout)
{
    json_t *inputs = json_array();
    for (const field *at = layout->fields.at; at < layout->fields.at + layout->fields.count; at++) {
        json_array_append_new(
            inputs, json_pack("{ss ss s[i] s[o]}", "name", at->name, "datatype",
                              inference_datatype(at), "shape", 1, "data",
                              at->kind == FIELD_NUMBER ? json_integer(1) : json_string("")));
    }
    return inputs;
}

static json_t *describe_schemas(const schema *layout)
{
    json_t *cells = json_object();
    json_t *required = json_array();
    for (const field *at = layout->fields.at; at < layout->fields.at + layout->fields.count; at++) {
        json_object_set_new(cells, at->name, describe_cell(at));
        if (!schema_is_optional(layout, at)) {
            json_array_append_new(required, json_string(at->name));
        }
    }
    json_t *tensor = object_of(json_pack("{so so so so so}", "name", typed("string"), "datatype",
                                         typed("string"), "shape", array_of(typed("integer")),
                                         "data", typed("array"), "parameters", json_object()),
                               json_pack("[sss]", "name", "datatype", "shape"));
    json_t *some_cells = object_of(json_incref(cells), json_array());
    return json_pack("{so so so so}", "Row", object_of(cells, required), "Cells", some_cells,
                     "Tensor", tensor, "Error",
                     record_of(json_pack("{so}", "error", typed("string"))));
}

static json_t *json_content(json_t *of)
{
    return json_pack("{s{so}}", "application/json", "schema", of);
}

static json_t *operation(const char *id, const char *summary, json_t *content)
{
    json_t *responses = json_pack("{s{ss so}}", "200", "description", "Done.", "content", content);
    static const char *const failures[][2] = {
        {"4XX", "The request is refused. The message names the row and column at fault."},
        {"503", "The server is at a limit. Try again."}};
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        json_object_set_new(responses, failures[i][0],
                            json_pack("{ss so}", "description", failures[i][1], "content",
                                      json_content(reference("Error"))));
    }
    return json_pack("{ss ss so}", "operationId", id, "summary", summary, "responses", responses);
}

static json_t *get(const char *id, const char *summary, json_t *reply)
{
    return json_pack("{so}", "get", operation(id, summary, json_content(reply)));
}

static json_t *post(const char *id, const char *summary, json_t *request, json_t *example,
                    json_t *reply)
{
    json_t *described = operation(id, summary, json_content(reply));
    json_object_set_new(described, "requestBody",
                        json_pack("{sb s{s{so so}}}", "required", true, "content",
                                  "application/json", "schema", request, "example", example));
    return json_pack("{so}", "post", described);
}

/* The health check that replies with the boolean `key`. It needs no token. */
static json_t *health(const char *key, const char *summary)
{
    json_t *item = get(key, summary, record_of(json_pack("{so}", key, typed("boolean"))));
    json_object_set_new(json_object_get(item, "get"), "security", json_array());
    return item;
}

static json_t *describe_fallback(void)
{
    json_t *reasons = json_pack("[n]");
    for (lookup_outcome outcome = OUTCOME_FOUND + 1; outcome < OUTCOME_COUNT; outcome++) {
        json_array_append_new(reasons, json_string(lookup_outcome_name(outcome)));
    }
    return json_pack("{so ss}", "enum", reasons, "description",
                     "Why the row was scored without the partner, or null if it was not.");
}

static json_t *describe_score(const model *of, const schema *columns)
{
    json_t *reply = json_pack("{so}", "model", typed("string"));
    for (size_t i = 0; i < of->outputs.count; i++) {
        json_object_set_new(reply, of->outputs.items[i], array_of(prediction()));
    }
    if (of->is_half) {
        json_object_set_new(reply, SERVE_FALLBACK, array_of(describe_fallback()));
    }
    return post("score", "Scores rows, as `muster predict` does.",
                record_of(json_pack("{so}", "rows", rows_of(reference("Row")))),
                json_pack("{s[o]}", "rows", example_row(columns)), record_of(reply));
}

static json_t *describe_rank(const model *of, const schema *columns)
{
    json_t *entry = json_pack("{so so}", "index", typed("integer"), "score", prediction());
    json_t *names = json_pack("[n]");
    for (size_t i = 0; i < of->outputs.count; i++) {
        json_array_append_new(names, json_string(of->outputs.items[i]));
        if (of->outputs.count > 1) {
            json_object_set_new(entry, of->outputs.items[i], prediction());
        }
    }
    if (of->is_half) {
        json_object_set_new(entry, SERVE_FALLBACK, describe_fallback());
    }
    json_t *request =
        json_pack("{s{s[oo]} so s{s[ss] si} s{so}}", "context", "anyOf", reference("Cells"),
                  typed("null"), "candidates", rows_of(reference("Cells")), "top", "type",
                  "integer", "null", "minimum", 1, "by", "enum", names);
    return post(
        "rank",
        "Orders candidates by score. Each takes the columns that it lacks from the context.",
        object_of(request, json_pack("[s]", "candidates")),
        json_pack("{so s[{}{}] si}", "context", example_row(columns), "candidates", "top", 1),
        record_of(
            json_pack("{so so}", "model", typed("string"), "ranking", array_of(record_of(entry)))));
}

/* An id that a request gives. Null stands for none. */
static json_t *describe_id(void)
{
    return describe_cell(&(field){.kind = FIELD_CATEGORY});
}

/* A request that has `key`, whose value is not null. It may not have `other`, nor `another`. */
static json_t *request_with(const char *key, const char *other, const char *another)
{
    json_t *properties = json_pack("{s{so} so}", key, "not", typed("null"), other, typed("null"));
    if (another != NULL) {
        json_object_set_new(properties, another, typed("null"));
    }
    return object_of(properties, json_pack("[s]", key));
}

static json_t *describe_recommend(void)
{
    json_t *history = json_pack("{s[sssss] ss so sI ss}", "type", "array", "string", "number",
                                "boolean", "null", "pattern", NO_NUL, "items", describe_id(),
                                "maxItems", (json_int_t)SERVE_MAX_HISTORY, "description",
                                "Items with the oldest first, in place of the user's stored ones.");
    json_t *fields =
        json_pack("{so so so s{s[ss] si sI si} s{s[ss]}}", "user", describe_id(), "history",
                  history, "like", describe_id(), "top", "type", "integer", "null", "minimum", 1,
                  "maximum", (json_int_t)SERVE_MAX_TOP, "default", RECOMMEND_USUAL_TOP,
                  "include_seen", "type", "boolean", "null");
    json_t *request = object_of(fields, json_array());
    json_object_set_new(request, "anyOf",
                        json_pack("[ooo]", request_with("user", "like", NULL),
                                  request_with("history", "like", NULL),
                                  request_with("like", "user", "history")));
    json_t *entry = record_of(json_pack("{so so}", "item", typed("string"), "score", prediction()));
    return post("recommend",
                "Gives a user's best items, or those like one item. A user whose history the model "
                "does not know gets the popular items, whose scores are null.",
                request, json_pack("{ss si}", "user", "a", "top", 3),
                record_of(json_pack("{so so so}", "model", typed("string"), "popular",
                                    typed("boolean"), "items", array_of(entry))));
}

static json_t *describe_infer(const schema *columns)
{
    json_t *request =
        json_pack("{s{s[ss]} so s{s[ss] so} s{}}", "id", "type", "string", "null", "inputs",
                  array_of(reference("Tensor")), "outputs", "type", "array", "null", "items",
                  record_of(json_pack("{so}", "name", typed("string"))), "parameters");
    json_t *reply = json_pack("{so so so}", "model_name", typed("string"), "model_version",
                              typed("string"), "outputs", array_of(reference("Tensor")));
    return post("infer", "Scores rows that are given as one tensor of shape [N] for each column.",
                object_of(request, json_pack("[s]", "inputs")),
                json_pack("{so}", "inputs", example_inputs(columns)), record_of(reply));
}

static json_t *describe_paths(const model *of, const schema *columns, const char *name)
{
    const struct {
        const char *format; /* Of the path. A %s is the model's name. */
        json_t *item;
    } routes[] = {
        {.format = "/v1/score", .item = describe_score(of, columns)},
        {.format = "/v1/rank", .item = describe_rank(of, columns)},
        {.format = "/v2",
         .item =
             get("serverMetadata", "Gives the server's name and version.",
                 record_of(json_pack("{so so so}", "name", typed("string"), "version",
                                     typed("string"), "extensions", array_of(typed("string")))))},
        {.format = "/v2/health/live", .item = health("live", "Says that the server runs.")},
        {.format = "/v2/health/ready", .item = health("ready", "Says that it can score.")},
        {.format = "/v2/models/%s",
         .item = get("modelMetadata", "Gives the model's inputs and outputs.",
                     record_of(json_pack("{so so so so so}", "name", typed("string"), "versions",
                                         array_of(typed("string")), "platform", typed("string"),
                                         "inputs", array_of(reference("Tensor")), "outputs",
                                         array_of(reference("Tensor")))))},
        {.format = "/v2/models/%s/ready",
         .item = get(
             "modelReady", "Says that the model can score.",
             record_of(json_pack("{so so}", "name", typed("string"), "ready", typed("boolean"))))},
        {.format = "/v2/models/%s/infer", .item = describe_infer(columns)},
        {.format = "/metrics",
         .item =
             json_pack("{so}", "get",
                       operation("metrics", "Gives metrics in Prometheus's text format.",
                                 json_pack("{s{so}}", "text/plain", "schema", typed("string"))))},
        {.format = "/openapi.json",
         .item = get("openapi", "Gives this document.", typed("object"))},
    };
    json_t *paths = json_object();
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        json_object_set_new(paths, path_format(routes[i].format, name).text, routes[i].item);
    }
    if (of->schema.is_retrieval) {
        json_object_set_new(paths, "/v1/recommend", describe_recommend());
    }
    return paths;
}

json_t *openapi_describe(const served_model *of, const char *name, bool has_token)
{
    json_t *out =
        json_pack("{ss s{ss+ ss} so s{so}}", "openapi", "3.1.0", "info", "title", "Muster: ", name,
                  "version", of->id.text, "paths", describe_paths(&of->file, of->columns, name),
                  "components", "schemas", describe_schemas(of->columns));
    if (has_token) {
        json_object_set_new(json_object_get(out, "components"), "securitySchemes",
                            json_pack("{s{ss ss}}", "token", "type", "http", "scheme", "bearer"));
        json_object_set_new(out, "security", json_pack("[{s[]}]", "token"));
    }
    return out;
}
