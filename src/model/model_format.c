#include "model/model_format.h"

#include "table/entry.h"

static const char *const ID_TENSOR_NAMES[] = {"ids.keys", "ids.weights", "ids.accumulators",
                                              "ids.idle_runs"};
#define MAX_IDS (UINT64_C(1) << 40)

model_layout model_layout_of(const shape *of, uint64_t ids)
{
    const size_t width = 1 + of->dim;
    model_layout out = {.row_bytes = {sizeof(uint64_t), width * sizeof(float),
                                      entry_summary_width(width) * sizeof(float),
                                      sizeof(uint32_t)}};
    for (size_t i = 0; i < ID_TENSOR_COUNT; i++) {
        out.starts[i] = out.dense_start;
        out.dense_start += ids * out.row_bytes[i];
    }
    out.size = out.dense_start + shape_dense_count(of) * sizeof(float);
    return out;
}

/* A vector if `columns` is 0. */
static int describe(json_t *tensors, const char *name, const char *type, uint64_t start,
                    uint64_t rows, uint64_t columns)
{
    const uint64_t end = start + rows * MAX(columns, 1) * (strcmp(type, "U64") == 0 ? 8 : 4);
    json_t *sizes = json_pack(columns > 0 ? "[II]" : "[I]", (json_int_t)rows, (json_int_t)columns);
    return json_object_set_new(tensors, name,
                               json_pack("{ss so s[II]}", "dtype", type, "shape", sizes,
                                         "data_offsets", (json_int_t)start, (json_int_t)end));
}

static phrase layer_tensor(size_t index, bool is_hidden, const char *part)
{
    phrase name = {{0}};
    if (is_hidden) {
        text_append(name.text, sizeof name.text, "hidden.%zu.%s", index, part);
    } else {
        text_append(name.text, sizeof name.text, "output.%s", part);
    }
    return name;
}

json_t *model_describe_tensors(const shape *of, uint64_t ids)
{
    static const char *const types[] = {"U64", "F32", "F32", "U32"};
    const model_layout layout = model_layout_of(of, ids);
    json_t *tensors = json_object();
    int failures = 0;
    for (size_t i = 0; i < ID_TENSOR_COUNT; i++) {
        const size_t columns = types[i][0] == 'F' ? layout.row_bytes[i] / sizeof(float) : 0;
        failures |= describe(tensors, ID_TENSOR_NAMES[i], types[i], layout.starts[i], ids, columns);
    }
    for (size_t index = 0; index <= of->layer_count; index++) {
        const layer at = shape_layer(of, index);
        const bool is_hidden = index < of->layer_count;
        if (at.inputs > 0) {
            failures |=
                describe(tensors, layer_tensor(index, is_hidden, "weight").text, "F32",
                         layout.dense_start + at.weights * sizeof(float), at.inputs, at.outputs);
        }
        failures |= describe(tensors, layer_tensor(index, is_hidden, "bias").text, "F32",
                             layout.dense_start + at.biases * sizeof(float), at.outputs, 0);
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

bool model_read_tensors(const json_t *tensors, shape *out, uint64_t *ids)
{
    *ids = size_of(tensors, ID_TENSOR_NAMES[ID_KEYS], 0);
    out->dim = size_of(tensors, ID_TENSOR_NAMES[ID_WEIGHTS], 1) - 1;
    for (out->layer_count = 0; out->layer_count < SHAPE_MAX_LAYERS; out->layer_count++) {
        const uint64_t width =
            size_of(tensors, layer_tensor(out->layer_count, true, "bias").text, 0);
        if (width == 0 || width > SHAPE_MAX_WIDTH) {
            break;
        }
        out->widths[out->layer_count] = width;
    }
    if (*ids > MAX_IDS || out->dim > KERNEL_MAX_DIM || (out->dim == 0 && out->layer_count > 0)) {
        return false;
    }
    json_t *expected = model_describe_tensors(out, *ids);
    const bool is_same = json_equal(expected, tensors);
    json_decref(expected);
    return is_same;
}
