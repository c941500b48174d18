#include "model/model_format.h"

#include "graph/graph_json.h"
#include "graph/op.h"
#include "table/entry.h"
#include "zoo/zoo.h"

static const char *const ID_TENSOR_NAMES[] = {"ids.keys", "ids.weights", "ids.accumulators",
                                              "ids.idle_runs"};
static const char *const TYPE_NAMES[TENSOR_TYPE_COUNT] = {
    [TENSOR_U64] = "U64", [TENSOR_I64] = "I64", [TENSOR_F64] = "F64",
    [TENSOR_U32] = "U32", [TENSOR_F32] = "F32", [TENSOR_U8] = "U8"};
#define DELTA_PREFIX "delta."
#define MAX_IDS (UINT64_C(1) << 40)
#define MAX_ELEMENTS (UINT64_C(1) << 48) /* Of an extra tensor, so that no offset overflows. */

/* Puts the extra tensors whose elements have `element_bytes` at the end of `layout`. */
static void place_extras(model_layout *layout, const tensor_list *extras, size_t element_bytes)
{
    for (size_t i = 0; extras != NULL && i < extras->count; i++) {
        if (tensor_type_bytes(extras->at[i].type) == element_bytes) {
            layout->extra_starts[i] = layout->size;
            layout->size += tensor_bytes(&extras->at[i]);
        }
    }
}

model_layout model_layout_of(const graph *of, uint64_t ids, const tensor_list *extras)
{
    assert(extras == NULL || extras->count <= MODEL_MAX_EXTRAS);
    const size_t width = 1 + of->dim;
    model_layout out = {.row_bytes = {sizeof(uint64_t), width * sizeof(float),
                                      entry_summary_width(width) * sizeof(float),
                                      sizeof(uint32_t)}};
    place_extras(&out, extras, 8);
    for (size_t i = 0; i < ID_TENSOR_COUNT; i++) {
        out.starts[i] = out.size;
        out.size += ids * out.row_bytes[i];
    }
    out.dense_start = out.size;
    out.size = out.dense_start + of->dense_count * sizeof(float);
    place_extras(&out, extras, 4);
    place_extras(&out, extras, 1);
    return out;
}

/* A vector if `columns` is 0. */
static int describe(json_t *tensors, const char *name, tensor_type type, uint64_t start,
                    uint64_t rows, uint64_t columns)
{
    const uint64_t end = start + rows * MAX(columns, 1) * tensor_type_bytes(type);
    json_t *sizes = json_pack(columns > 0 ? "[II]" : "[I]", (json_int_t)rows, (json_int_t)columns);
    return json_object_set_new(tensors, name,
                               json_pack("{ss so s[II]}", "dtype", TYPE_NAMES[type], "shape", sizes,
                                         "data_offsets", (json_int_t)start, (json_int_t)end));
}

static int describe_weights(json_t *tensors, const graph_node *node, uint64_t dense_start)
{
    const bool is_matrix = OPS[node->op]->weights == WEIGHTS_MATRIX;
    const uint64_t start = dense_start + node->weight_offset * sizeof(float);
    short_text name = {{0}};
    text_append(name.text, sizeof name.text, "%s.%s", node->name, is_matrix ? "weight" : "bias");
    return is_matrix ? describe(tensors, name.text, TENSOR_F32, start, node->weight_rows,
                                node->weight_columns)
                     : describe(tensors, name.text, TENSOR_F32, start, node->weight_columns, 0);
}

json_t *model_describe_tensors(const graph *of, uint64_t ids, const tensor_list *extras)
{
    static const tensor_type types[] = {TENSOR_U64, TENSOR_F32, TENSOR_F32, TENSOR_U32};
    const model_layout layout = model_layout_of(of, ids, extras);
    json_t *tensors = json_object();
    int failures = 0;
    for (size_t i = 0; i < ID_TENSOR_COUNT; i++) {
        const size_t columns = types[i] == TENSOR_F32 ? layout.row_bytes[i] / sizeof(float) : 0;
        failures |= describe(tensors, ID_TENSOR_NAMES[i], types[i], layout.starts[i], ids, columns);
    }
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        if (node->weight_rows > 0) {
            failures |= describe_weights(tensors, node, layout.dense_start);
        }
    }
    for (size_t i = 0; extras != NULL && i < extras->count; i++) {
        const named_tensor *extra = &extras->at[i];
        failures |= describe(tensors, extra->name, extra->type, layout.extra_starts[i], extra->rows,
                             extra->columns);
    }
    if (failures != 0) {
        json_decref(tensors);
        return NULL;
    }
    return tensors;
}

static uint64_t size_of(const json_t *tensors, const char *name, size_t axis)
{
    const json_t *sizes = json_object_get(json_object_get(tensors, name), "shape");
    return (uint64_t)json_integer_value(json_array_get(sizes, axis));
}

json_t *model_describe_delta_tensors(const graph *of, uint64_t ids, const tensor_list *extras)
{
    json_auto_t *plain = model_describe_tensors(of, ids, extras);
    json_auto_t *renamed = json_object();
    int failures = plain == NULL;
    const char *name;
    json_t *value;
    json_object_foreach (plain, name, value) {
        failures |= json_object_set(renamed, text_format(DELTA_PREFIX "%s", name).text, value);
    }
    return failures == 0 ? json_incref(renamed) : NULL;
}

bool model_implies_graph(const char *name)
{
    return strcmp(name, "lr") == 0 || strcmp(name, "fm") == 0 || strcmp(name, "deepfm") == 0;
}

static bool imply_graph(const json_t *tensors, size_t fields, graph *out)
{
    model_sizes sizes = {.fields = fields,
                         .dim = size_of(tensors, ID_TENSOR_NAMES[ID_WEIGHTS], 1) - 1};
    while (sizes.layer_count < ZOO_MAX_LAYERS) {
        short_text bias = {{0}};
        text_append(bias.text, sizeof bias.text, "hidden.%zu.bias", sizes.layer_count);
        const uint64_t units = size_of(tensors, bias.text, 0);
        if (units == 0) {
            break;
        }
        sizes.hidden[sizes.layer_count++] = units;
    }
    const char *name = sizes.layer_count > 0 ? "deepfm" : sizes.dim > 0 ? "fm" : "lr";
    return sizes.dim <= KERNEL_MAX_DIM &&
           zoo_build(name, &sizes, out, &(muster_error){{0}}) == MUSTER_OK;
}

/* Appends the header's tensor `name`. One that is malformed is left out, and the caller then finds
 * that the header does not match. */
static muster_status read_extra(const json_t *tensors, const char *name, tensor_list *extras,
                                muster_error *error)
{
    named_tensor extra = {.rows = size_of(tensors, name, 0), .columns = size_of(tensors, name, 1)};
    const char *type = json_text_at(json_object_get(tensors, name), "dtype");
    while (extra.type < TENSOR_TYPE_COUNT && strcmp(TYPE_NAMES[extra.type], type) != 0) {
        extra.type++;
    }
    if (extra.type == TENSOR_TYPE_COUNT || strlen(name) >= sizeof extra.name ||
        extra.rows > MAX_ELEMENTS / MAX(extra.columns, 1) || extras->count == MODEL_MAX_EXTRAS) {
        return MUSTER_OK;
    }
    memcpy(extra.name, name, strlen(name) + 1);
    return ARRAY_APPEND(extras, &extra, 1, error);
}

/* Appends the header's tensors that are neither the ids' nor the graph's, in the header's order. */
static muster_status read_extras(const json_t *tensors, const graph *of, tensor_list *extras,
                                 muster_error *error)
{
    json_auto_t *own = model_describe_tensors(of, 0, NULL);
    TRY(own != NULL ? MUSTER_OK : FAIL_MEMORY(error));
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)tensors, name, value) {
        TRY(json_object_get(own, name) == NULL ? read_extra(tensors, name, extras, error)
                                               : MUSTER_OK);
    }
    return MUSTER_OK;
}

muster_status model_read_delta_tensors(const json_t *tensors, const graph *of, uint64_t *ids,
                                       tensor_list *extras, muster_error *error)
{
    json_auto_t *plain = json_object();
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)tensors, name, value) {
        if (strncmp(name, DELTA_PREFIX, strlen(DELTA_PREFIX)) == 0) {
            json_object_set(plain, name + strlen(DELTA_PREFIX), value);
        }
    }
    *ids = size_of(plain, ID_TENSOR_NAMES[ID_KEYS], 0);
    TRY(read_extras(plain, of, extras, error));
    json_auto_t *expected = *ids <= MAX_IDS ? model_describe_delta_tensors(of, *ids, extras) : NULL;
    return json_equal(expected, tensors)
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "its tensors do not fit the model that it changes");
}

muster_status model_read_tensors(const json_t *tensors, const json_t *metadata, size_t fields,
                                 graph *out, uint64_t *ids, tensor_list *extras,
                                 muster_error *error)
{
    *ids = size_of(tensors, ID_TENSOR_NAMES[ID_KEYS], 0);
    const int version = model_version_of(metadata);
    if (version == MODEL_VERSION_STORED_GRAPH) {
        TRY(graph_from_json(out, json_object_get(metadata, "graph"), fields, error));
    } else {
        graph_make_empty(out, fields);
    }
    const bool is_implied = version == MODEL_VERSION_IMPLIED_GRAPH;
    TRY(is_implied ? MUSTER_OK : read_extras(tensors, out, extras, error));
    const bool has_graph = !is_implied || imply_graph(tensors, fields, out);
    json_t *expected =
        has_graph && *ids <= MAX_IDS ? model_describe_tensors(out, *ids, extras) : NULL;
    const bool is_same = json_equal(expected, tensors);
    json_decref(expected);
    return is_same ? MUSTER_OK : FAIL(error, MUSTER_DAMAGED, "its tensors do not fit its schema");
}
