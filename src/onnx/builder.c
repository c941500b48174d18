#include "onnx/builder.h"

#define MAX_ATTRIBUTES 3

/* Appends one pointer to an array of the builder. */
#define APPEND(b, array, item)                                                                     \
    ((b)->is_out_of_memory = (b)->is_out_of_memory ||                                              \
                             ARRAY_APPEND(array, &(item), 1, &(muster_error){0}) != MUSTER_OK)

void *onnx_allocate(onnx_builder *b, size_t count, size_t item_size)
{
    void *block = b->is_out_of_memory ? NULL : calloc(MAX(count, 1), item_size);
    b->is_out_of_memory = block == NULL;
    if (APPEND(b, &b->blocks, block)) {
        free(block);
        return NULL;
    }
    return block;
}

/* A copy that lives as long as the builder, or NULL. */
static void *keep(onnx_builder *b, const void *data, size_t size)
{
    void *copy = onnx_allocate(b, size, 1);
    return copy != NULL ? memcpy(copy, data, size) : NULL;
}

static char *keep_text(onnx_builder *b, const char *text)
{
    return keep(b, text, strlen(text) + 1);
}

/* A column's name never has a capital letter, so no input can be called this. */
static char *new_name(onnx_builder *b, const char *kind)
{
    return keep_text(b, text_format("%s_%zu", kind, b->name_count++).text);
}

/* Describes a tensor of shape [N]. */
static Onnx__ValueInfo *describe(onnx_builder *b, const char *name, onnx_type type)
{
    struct {
        Onnx__ValueInfo info;
        Onnx__Type type;
        Onnx__TensorType tensor;
        Onnx__Shape shape;
        Onnx__Dimension rows;
        Onnx__Dimension *dimensions[1];
    } *all = onnx_allocate(b, 1, sizeof *all);
    if (all == NULL) {
        return NULL;
    }
    onnx__dimension__init(&all->rows);
    all->rows.dim_param = "N";
    all->dimensions[0] = &all->rows;
    onnx__shape__init(&all->shape);
    all->shape.n_dim = 1;
    all->shape.dim = all->dimensions;
    onnx__tensor_type__init(&all->tensor);
    all->tensor.elem_type = (int32_t)type;
    all->tensor.shape = &all->shape;
    onnx__type__init(&all->type);
    all->type.tensor_type = &all->tensor;
    onnx__value_info__init(&all->info);
    all->info.name = keep_text(b, name);
    all->info.type = &all->type;
    return &all->info;
}

onnx_value onnx_input(onnx_builder *b, const char *name, onnx_type type)
{
    Onnx__ValueInfo *info = describe(b, name, type);
    return APPEND(b, &b->inputs, info) ? NULL : info->name;
}

/* NULL once memory has run out. */
static Onnx__Node *latest(const onnx_builder *b)
{
    return b->is_out_of_memory ? NULL : b->nodes.at[b->nodes.count - 1];
}

void onnx_output(onnx_builder *b, const char *name, onnx_value x)
{
    onnx_with_list(b, "Reshape", x, ONNX_LIST(-1));
    Onnx__ValueInfo *info = describe(b, name, ONNX_FLOAT);
    if (!APPEND(b, &b->outputs, info)) {
        latest(b)->output[0] = info->name;
    }
}

/* Adds a constant that has no data yet. Gives NULL if memory has run out. */
static Onnx__Tensor *add_tensor(onnx_builder *b, onnx_type type, onnx_list shape)
{
    Onnx__Tensor filled = ONNX__TENSOR__INIT;
    filled.name = new_name(b, "Constant");
    filled.data_type = (int32_t)type;
    filled.n_dims = shape.count;
    filled.dims = keep(b, shape.at, sizeof shape.at);
    Onnx__Tensor *tensor = keep(b, &filled, sizeof filled);
    return APPEND(b, &b->constants, tensor) ? NULL : tensor;
}

onnx_value onnx_constant(onnx_builder *b, onnx_type type, onnx_list shape, const void *data)
{
    Onnx__Tensor *tensor = add_tensor(b, type, shape);
    if (tensor == NULL) {
        return NULL;
    }
    size_t bytes = type == ONNX_FLOAT ? sizeof(float) : sizeof(int64_t);
    for (size_t i = 0; i < shape.count; i++) {
        bytes *= (size_t)shape.at[i];
    }
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){.len = bytes, .data = (uint8_t *)data};
    return tensor->name;
}

onnx_value onnx_integers(onnx_builder *b, onnx_list list)
{
    return onnx_constant(b, ONNX_INT64, ONNX_LIST((int64_t)list.count),
                         keep(b, list.at, sizeof list.at));
}

onnx_value onnx_number(onnx_builder *b, onnx_type type, double number)
{
    union {
        double as_double;
        float as_float;
        int64_t as_integer;
    } value = {.as_double = number};
    if (type == ONNX_FLOAT) {
        value.as_float = (float)number;
    } else if (type == ONNX_INT64) {
        value.as_integer = (int64_t)number;
    }
    return onnx_constant(b, type, (onnx_list){0}, keep(b, &value, sizeof value));
}

onnx_value onnx_text(onnx_builder *b, const char *text)
{
    const ProtobufCBinaryData bytes = {.len = strlen(text), .data = (uint8_t *)keep_text(b, text)};
    Onnx__Tensor *tensor = add_tensor(b, ONNX_STRING, (onnx_list){0});
    if (tensor == NULL) {
        return NULL;
    }
    tensor->n_string_data = 1;
    tensor->string_data = keep(b, &bytes, sizeof bytes);
    return tensor->name;
}

onnx_value onnx_node(onnx_builder *b, const char *op, const onnx_value *inputs, size_t count)
{
    char *outputs[2] = {new_name(b, op)};
    Onnx__Node filled = ONNX__NODE__INIT;
    filled.op_type = keep_text(b, op);
    filled.n_input = count;
    filled.input = keep(b, inputs, count * sizeof *inputs);
    filled.n_output = 1;
    filled.output = keep(b, outputs, sizeof outputs);
    filled.attribute = onnx_allocate(b, MAX_ATTRIBUTES, sizeof(Onnx__Attribute *));
    Onnx__Node *node = keep(b, &filled, sizeof filled);
    APPEND(b, &b->nodes, node);
    return outputs[0];
}

onnx_value onnx_second_output(onnx_builder *b)
{
    char *name = new_name(b, "Second");
    Onnx__Node *node = latest(b);
    if (node != NULL) {
        node->n_output = 2;
        node->output[1] = name;
    }
    return name;
}

/* `value` has the attribute's type and the field of that type. */
static void add_attribute(onnx_builder *b, const char *name, Onnx__Attribute value)
{
    value.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&onnx__attribute__descriptor);
    value.name = keep_text(b, name);
    Onnx__Attribute *attribute = keep(b, &value, sizeof value);
    Onnx__Node *node = latest(b);
    if (node != NULL) {
        assert(node->n_attribute < MAX_ATTRIBUTES);
        node->attribute[node->n_attribute++] = attribute;
    }
}

void onnx_set_integer(onnx_builder *b, const char *name, int64_t value)
{
    add_attribute(b, name,
                  (Onnx__Attribute){.type = ONNX__ATTRIBUTE__TYPE__INTEGER,
                                    .has_integer = true,
                                    .integer = value});
}

void onnx_set_text(onnx_builder *b, const char *name, const char *value)
{
    add_attribute(
        b, name,
        (Onnx__Attribute){.type = ONNX__ATTRIBUTE__TYPE__TEXT, .text = keep_text(b, value)});
}

/* Borrows `values`. */
static void set_integers(onnx_builder *b, const char *name, const int64_t *values, size_t count)
{
    add_attribute(b, name,
                  (Onnx__Attribute){.type = ONNX__ATTRIBUTE__TYPE__INTEGERS,
                                    .n_integers = count,
                                    .integers = (int64_t *)values});
}

void onnx_set_list(onnx_builder *b, const char *name, onnx_list value)
{
    set_integers(b, name, keep(b, value.at, sizeof value.at), value.count);
}

onnx_value onnx_with(onnx_builder *b, const char *op, onnx_value x, onnx_type type, double number)
{
    return ONNX_OP(b, op, x, onnx_number(b, type, number));
}

onnx_value onnx_with_list(onnx_builder *b, const char *op, onnx_value x, onnx_list list)
{
    return ONNX_OP(b, op, x, onnx_integers(b, list));
}

onnx_value onnx_cast(onnx_builder *b, onnx_value x, onnx_type type)
{
    onnx_value y = ONNX_OP(b, "Cast", x);
    onnx_set_integer(b, "to", type);
    return y;
}

onnx_value onnx_concat(onnx_builder *b, const onnx_value *parts, size_t count, int64_t axis)
{
    if (count == 1) {
        return parts[0];
    }
    onnx_value y = onnx_node(b, "Concat", parts, count);
    onnx_set_integer(b, "axis", axis);
    return y;
}

onnx_value onnx_sum(onnx_builder *b, onnx_value x, int64_t axis)
{
    onnx_value y = onnx_with_list(b, "ReduceSum", x, ONNX_LIST(axis));
    onnx_set_integer(b, "keepdims", 0);
    return y;
}

onnx_value onnx_slice(onnx_builder *b, onnx_value x, int64_t axis, int64_t start, int64_t end)
{
    onnx_value starts = onnx_integers(b, ONNX_LIST(start));
    onnx_value ends = onnx_integers(b, ONNX_LIST(end));
    return ONNX_OP(b, "Slice", x, starts, ends, onnx_integers(b, ONNX_LIST(axis)));
}

onnx_value onnx_pad(onnx_builder *b, onnx_value x, size_t count, onnx_value filler)
{
    return ONNX_OP(b, "Pad", x, onnx_integers(b, ONNX_LIST(0, 0, 0, (int64_t)count)), filler);
}

onnx_value onnx_clip(onnx_builder *b, onnx_value x, onnx_type type, double low, double high)
{
    onnx_value lowest = onnx_number(b, type, low);
    return ONNX_OP(b, "Clip", x, lowest, onnx_number(b, type, high));
}

onnx_value onnx_split(onnx_builder *b, onnx_value x, const char *delimiter, onnx_value *counts)
{
    onnx_value pieces = ONNX_OP(b, "StringSplit", x);
    onnx_set_text(b, "delimiter", delimiter);
    onnx_value second = onnx_second_output(b);
    if (counts != NULL) {
        *counts = second;
    }
    return pieces;
}

onnx_value onnx_matches(onnx_builder *b, onnx_value x, const char *pattern)
{
    onnx_value y = ONNX_OP(b, "RegexFullMatch", x);
    onnx_set_text(b, "pattern", pattern);
    return y;
}

onnx_value onnx_map(onnx_builder *b, onnx_value x, const onnx_mapping *mapping)
{
    onnx_value y = ONNX_OP(b, "LabelEncoder", x);
    if (mapping->texts != NULL) {
        add_attribute(b, "keys_strings",
                      (Onnx__Attribute){.type = ONNX__ATTRIBUTE__TYPE__TEXTS,
                                        .n_texts = mapping->count,
                                        .texts = (ProtobufCBinaryData *)mapping->texts});
    } else {
        set_integers(b, "keys_int64s", mapping->integers, mapping->count);
    }
    set_integers(b, "values_int64s", mapping->values, mapping->count);
    onnx_set_integer(b, "default_int64", mapping->otherwise);
    if (!b->is_out_of_memory) {
        latest(b)->domain = ONNX_ML_DOMAIN;
    }
    return y;
}

muster_status onnx_check(const onnx_builder *b, muster_error *error)
{
    return b->is_out_of_memory ? FAIL_MEMORY(error) : MUSTER_OK;
}

void onnx_builder_free(onnx_builder *b)
{
    for (size_t i = 0; i < b->blocks.count; i++) {
        free(b->blocks.at[i]);
    }
    free(b->blocks.at);
    free(b->nodes.at);
    free(b->constants.at);
    free(b->inputs.at);
    free(b->outputs.at);
    *b = (onnx_builder){0};
}
