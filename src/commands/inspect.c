/* `muster inspect`: what a model is, what it reads, how it was trained and how large it is. */
#include "commands/commands.h"

#include "checkpoint/checkpoint.h"
#include "commands/scoring.h"
#include "party/half.h"
#include "score/row_columns.h"
#include "train/figures.h"
#include "train/schedule.h"

static json_t *describe_outputs(const model *of)
{
    if (of->schema.is_retrieval) {
        return json_pack("[{ss ss ss}]", "name", of->outputs.items[0], "column", of->schema.item,
                         "loss", "softmax");
    }
    json_t *all = json_array();
    for (size_t i = 0; i < of->outputs.count; i++) {
        json_array_append_new(all, json_pack("{ss ss ss}", "name", of->outputs.items[i], "column",
                                             of->schema.heads.at[i].name, "loss",
                                             loss_kind_name(of->heads[i].loss)));
    }
    return all;
}

static json_t *describe_column(const model *of, const row_column *column, const char *name)
{
    const field *it = column->field;
    json_t *out = json_pack("{ss ss ss*}", "name", name, "kind", field_kind_name(it->kind), "table",
                            column->side != SIDE_COUNT ? side_name(column->side) : NULL);
    if (it->kind == FIELD_NUMBER) {
        json_object_update_new(out, json_pack("{sI sb}", "bins", (json_int_t)it->edge_count + 1,
                                              "smooth", it->knots.count > 0));
    } else if (it->kind == FIELD_VECTOR) {
        json_object_set_new(out, "length", json_integer((json_int_t)it->vector.length));
    } else if (it->kind == FIELD_SEQUENCE) {
        json_object_set_new(out, "of", json_string(it->space));
    }
    if (column->side == SIDE_COUNT && schema_is_optional(&of->schema, it)) {
        json_object_set_new(out, "optional", json_true());
    }
    return out;
}

/* Whether the checkpoint is of the run that made the model. */
static bool is_of_same_run(const manifest *saved, const model *of)
{
    const json_t *identity = json_object_get(saved->state, "identity");
    return json_equal(json_object_get(identity, "data"), json_object_get(of->metadata, "data")) &&
           json_equal(json_object_get(identity, "settings"),
                      json_object_get(of->metadata, "settings"));
}

/* The figures of the validation that chose the model, from the checkpoint of its step. They are
 * null if there was no validation, or if the model file is not in its run's directory. */
static json_t *find_validation(const model *of)
{
    const char *slash = strrchr(of->name.text, '/');
    const path run = slash != NULL
                         ? path_format("%.*s/", (int)(slash - of->name.text), of->name.text)
                         : path_format(".");
    const uint64_t step = json_count_at(of->metadata, "step");
    manifest saved = {0};
    muster_error unread;
    const bool is_found =
        checkpoint_read(run.text, step, &saved, &unread) == MUSTER_OK && is_of_same_run(&saved, of);
    const evaluation best = is_found ? stopping_in_checkpoint(&saved).best : figures_none();
    manifest_free(&saved);
    return isnan(best.loss) ? json_null() : figures_report(&best, &of->schema);
}

/* What a two-tower model recommends from, and its index if one was built. */
static json_t *describe_catalogue(const model *of)
{
    const json_t *store = json_object_get(of->metadata, "feature_store");
    return json_pack("{sI sI sI sI sO?}", "users",
                     (json_int_t)json_count_at(json_object_get(store, "user_names"), "rows"),
                     "items",
                     (json_int_t)json_count_at(json_object_get(store, "item_names"), "rows"),
                     "events", (json_int_t)json_count_at(json_object_get(store, "events"), "rows"),
                     "vector_length", (json_int_t)graph_tower_width(&of->graph), "index",
                     json_object_get(of->catalogue_description, "index"));
}

/* Each node of a tree has one: its split, or its leaf's value. */
static uint64_t count_parameters(const model *of)
{
    return of->has_trees ? forest_stored_nodes(&of->extras)
                         : of->ids * (1 + of->graph.dim) + of->graph.dense_count;
}

static json_t *describe(const model *of, const row_columns *columns)
{
    json_t *listed = json_array();
    for (size_t i = 0; i < columns->all.count; i++) {
        json_array_append_new(listed,
                              describe_column(of, &columns->all.at[i], columns->names.items[i]));
    }
    json_t *settings = json_object_get(of->metadata, "settings");
    const json_t *trained = json_object_get(json_object_get(of->metadata, "data"), "train");
    json_t *progress = json_object_get(of->metadata, MODEL_PROGRESS);
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {
        {.name = "format",
         .value =
             of->layers.count > 1 ? MODEL_VERSION_DELTA : (uint64_t)model_version_of(of->metadata)},
        {.name = "rows", .value = json_count_at(progress != NULL ? progress : trained, "rows")},
        {.name = "step", .value = json_count_at(of->metadata, "step")},
        {.name = "last_pass_rows", .value = json_count_at(of->metadata, "last_pass_rows")},
        {.name = "ids", .value = of->ids},
        {.name = "parameters", .value = count_parameters(of)},
        {.name = "bytes", .value = layer_list_bytes(&of->layers)},
    };
    json_t *out = json_pack("{ss ss sb}", "model", json_text_at(settings, "model"), "checksum",
                            text_hex(of->checksum).text, "is_half", of->is_half);
    if (of->is_half) {
        json_object_set_new(out, "model_id", json_string(text_hex(half_model_id(of)).text));
    }
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        json_object_set_new(out, counts[i].name, json_integer((json_int_t)counts[i].value));
    }
    if (json_object_get(of->metadata, MODEL_ID) != NULL) {
        json_object_update_new(out,
                               json_pack("{sI sO*}", "deltas", (json_int_t)of->layers.count - 1,
                                         MODEL_PROGRESS, progress));
    }
    if (of->has_trees) {
        json_object_set(out, "trees", json_object_get(of->metadata, "step"));
    }
    if (of->schema.is_retrieval) {
        json_object_update_new(out, describe_catalogue(of));
    }
    json_object_update_new(out, json_pack("{so so sO so}", "outputs", describe_outputs(of),
                                          "columns", listed, "settings", settings, "validation",
                                          find_validation(of)));
    return out;
}

muster_status command_inspect(command *cmd, muster_error *error)
{
    SCOPED(model_close) model own = {0};
    SCOPED(row_columns_free) row_columns columns = {0};
    const model *opened;
    TRY(command_open_model(cmd, MODEL_INSPECTING, &own, &opened, error));
    TRY(row_columns_open(&columns, &opened->store, error));
    cmd->result = describe(opened, &columns);
    return MUSTER_OK;
}
