/* Builds an ONNX graph in memory. Each call adds a node or a constant, and gives the name of its
 * value. The operators are those of ONNX's operator set 20.
 *
 * No call needs checking. Once memory has run out the later calls do nothing, and onnx_check()
 * reports it. Nodes are stored in the order of the calls, and C leaves the order of a call's
 * arguments open. So that every compiler makes the same file, let at most one argument of a call
 * add anything to the graph. */
#ifndef MUSTER_ONNX_BUILDER_H
#define MUSTER_ONNX_BUILDER_H

#include "base/array.h"
#include "base/text.h"
#include "onnx/onnx.pb-c.h"

#define ONNX_ML_DOMAIN "ai.onnx.ml"

/* The types of a tensor's elements, with ONNX's numbers. */
typedef enum {
    ONNX_FLOAT = 1,
    ONNX_INT64 = 7,
    ONNX_STRING = 8,
    ONNX_DOUBLE = 11,
} onnx_type;

/* The name of a tensor in the graph. It lives as long as the builder. */
typedef const char *onnx_value;

/* A shape, some axes, or any other short list of integers. */
typedef struct {
    size_t count;
    int64_t at[4];
} onnx_list;

#define ONNX_LIST(...)                                                                             \
    ((onnx_list){.count = COUNT_OF(((int64_t[]){__VA_ARGS__})), .at = {__VA_ARGS__}})

/* Starts as all zeros. */
typedef struct {
    ARRAY(Onnx__Node *) nodes;
    ARRAY(Onnx__Tensor *) constants;
    ARRAY(Onnx__ValueInfo *) inputs;
    ARRAY(Onnx__ValueInfo *) outputs;
    ARRAY(void *) blocks; /* All the memory that the messages above point to. */
    size_t name_count;    /* How many values have been given a name. */
    bool is_out_of_memory;
} onnx_builder;

/* Gives `count` zeroed items that live as long as the builder, or NULL. */
void *onnx_allocate(onnx_builder *b, size_t count, size_t item_size);

/* Adds an input of shape [N]. */
onnx_value onnx_input(onnx_builder *b, const char *name, onnx_type type);

/* Makes `x`, which holds N floats, the output `name`. */
void onnx_output(onnx_builder *b, const char *name, onnx_value x);

/* Constants. */

/* A tensor of numbers. It borrows `data` until the graph has been written. */
onnx_value onnx_constant(onnx_builder *b, onnx_type type, onnx_list shape, const void *data);

/* A vector of the integers in `list`. */
onnx_value onnx_integers(onnx_builder *b, onnx_list list);

/* A scalar of any type but ONNX_STRING. */
onnx_value onnx_number(onnx_builder *b, onnx_type type, double number);

/* A scalar string. */
onnx_value onnx_text(onnx_builder *b, const char *text);

/* Nodes. */

/* Adds a node that has one output. */
onnx_value onnx_node(onnx_builder *b, const char *op, const onnx_value *inputs, size_t count);

/* The same, with the inputs as arguments. */
#define ONNX_OP(b, op, ...)                                                                        \
    onnx_node(b, op, (onnx_value[]){__VA_ARGS__}, COUNT_OF(((onnx_value[]){__VA_ARGS__})))

/* Gives the latest node a second output. */
onnx_value onnx_second_output(onnx_builder *b);

/* Each of the next three gives the latest node an attribute. */
void onnx_set_integer(onnx_builder *b, const char *name, int64_t value);
void onnx_set_text(onnx_builder *b, const char *name, const char *value);
void onnx_set_list(onnx_builder *b, const char *name, onnx_list value);

/* Shorthands for operators that need constants or attributes. */

/* An operator of two inputs, the second of which is a scalar, as in x * 2. */
onnx_value onnx_with(onnx_builder *b, const char *op, onnx_value x, onnx_type type, double number);

/* An operator whose second input is a vector of integers, such as Reshape or Unsqueeze. */
onnx_value onnx_with_list(onnx_builder *b, const char *op, onnx_value x, onnx_list list);

onnx_value onnx_cast(onnx_builder *b, onnx_value x, onnx_type type);

onnx_value onnx_concat(onnx_builder *b, const onnx_value *parts, size_t count, int64_t axis);

/* The sum along an axis, which is dropped. */
onnx_value onnx_sum(onnx_builder *b, onnx_value x, int64_t axis);

/* The places from `start` up to `end` along an axis. */
onnx_value onnx_slice(onnx_builder *b, onnx_value x, int64_t axis, int64_t start, int64_t end);

/* Appends `count` copies of the scalar `filler` to each row of a matrix. */
onnx_value onnx_pad(onnx_builder *b, onnx_value x, size_t count, onnx_value filler);

/* x, kept within `low` and `high`. */
onnx_value onnx_clip(onnx_builder *b, onnx_value x, onnx_type type, double low, double high);

/* Splits N strings into [N][most pieces], padded with "". An empty `delimiter` means any run of
 * white space. If `counts` is not NULL, sets it to the N numbers of pieces. */
onnx_value onnx_split(onnx_builder *b, onnx_value x, const char *delimiter, onnx_value *counts);

/* Whether each string matches the whole of an RE2 pattern. */
onnx_value onnx_matches(onnx_builder *b, onnx_value x, const char *pattern);

/* What a LabelEncoder maps. It has either `texts` or `integers` as its keys. The arrays are
 * borrowed until the graph has been written. */
typedef struct {
    size_t count;
    const ProtobufCBinaryData *texts;
    const int64_t *integers;
    const int64_t *values;
    int64_t otherwise; /* The value of any other key. */
} onnx_mapping;

/* Maps each element of `x` to an integer. */
onnx_value onnx_map(onnx_builder *b, onnx_value x, const onnx_mapping *mapping);

/* Fails if memory ran out in any call so far. */
MUST_USE muster_status onnx_check(const onnx_builder *b, muster_error *error);

void onnx_builder_free(onnx_builder *b);

#endif
