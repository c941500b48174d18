#include "serve/tensor.h"

#include "input/digits.h"

#include <float.h>
#include <math.h>

typedef struct datatype {
    const char *name;
    enum {
        ELEMENT_BYTES,
        ELEMENT_BOOLEAN,
        ELEMENT_SIGNED,
        ELEMENT_UNSIGNED,
        ELEMENT_REAL
    } kind;
    size_t bytes; /* Of a binary element, or for BYTES of the length in front of it. */
} datatype;

static const datatype DATATYPES[] = {
    {.name = "BYTES", .kind = ELEMENT_BYTES, .bytes = 4},
    {.name = "FP32", .kind = ELEMENT_REAL, .bytes = 4},
    {.name = "FP64", .kind = ELEMENT_REAL, .bytes = 8},
    {.name = "BOOL", .kind = ELEMENT_BOOLEAN, .bytes = 1},
    {.name = "INT8", .kind = ELEMENT_SIGNED, .bytes = 1},
    {.name = "INT16", .kind = ELEMENT_SIGNED, .bytes = 2},
    {.name = "INT32", .kind = ELEMENT_SIGNED, .bytes = 4},
    {.name = "INT64", .kind = ELEMENT_SIGNED, .bytes = 8},
    {.name = "UINT8", .kind = ELEMENT_UNSIGNED, .bytes = 1},
    {.name = "UINT16", .kind = ELEMENT_UNSIGNED, .bytes = 2},
    {.name = "UINT32", .kind = ELEMENT_UNSIGNED, .bytes = 4},
    {.name = "UINT64", .kind = ELEMENT_UNSIGNED, .bytes = 8},
};

/* Goes through a tensor's elements in order. */
typedef struct {
    input_tensor rest;          /* Its `binary` has the bytes that are left. */
    const request_value *value; /* The next place in its JSON. */
    char digits[DIGITS_ROOM];   /* Holds the latest element, if that is a number. */
} element_reader;

static muster_status read_shape(input_tensor *self, const request_value *shape, muster_error *error)
{
    self->width = 1;
    if (!value_is(shape, VALUE_ARRAY) || shape->size < 1 || shape->size > 2 ||
        !value_read_count(value_first(shape), &self->rows) ||
        (shape->size == 2 && !value_read_count(value_first(shape) + 1, &self->width)) ||
        self->width == 0) {
        return FAIL(error, MUSTER_INVALID, "\"shape\" must be [N], with N the number of rows");
    }
    return MUSTER_OK;
}

muster_status input_tensor_open(input_tensor *self, const request_value *entry, span *binary,
                                muster_error *error)
{
    *self = (input_tensor){.data = value_member(entry, "data")};
    const request_value *type = value_member(entry, "datatype");
    for (size_t i = 0; i < COUNT_OF(DATATYPES); i++) {
        self->type = value_equals(type, DATATYPES[i].name) ? &DATATYPES[i] : self->type;
    }
    if (self->type == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "\"datatype\" must be BYTES, FP32, FP64, BOOL or a type of integer");
    }
    TRY(read_shape(self, value_member(entry, "shape"), error));
    const request_value *size = value_member(value_member(entry, "parameters"), "binary_data_size");
    if (size == NULL) {
        return value_is(self->data, VALUE_ARRAY)
                   ? MUSTER_OK
                   : FAIL(error, MUSTER_INVALID, "it has no array \"data\"");
    }
    if (!value_read_count(size, &self->binary.size) || self->binary.size > binary->size) {
        return FAIL(error, MUSTER_INVALID,
                    "\"binary_data_size\" must be within the %zu bytes that are left of the body",
                    binary->size);
    }
    self->data = NULL;
    self->binary.data = binary->data;
    *binary = (span){binary->data + self->binary.size, binary->size - self->binary.size};
    return MUSTER_OK;
}

static span digits_up_to(const element_reader *self, const char *end)
{
    return (span){self->digits, (size_t)(end - self->digits)};
}

/* The text of a binary number whose bytes are the low ones of `bits`. */
static span number_text(element_reader *self, uint64_t bits)
{
    const datatype *type = self->rest.type;
    if (type->kind == ELEMENT_BOOLEAN) {
        return span_of(bits != 0 ? "true" : "false");
    }
    if (type->kind == ELEMENT_REAL) {
        float single;
        double wide;
        memcpy(&single, &bits, sizeof single);
        memcpy(&wide, &bits, sizeof wide);
        const bool is_single = type->bytes == sizeof single;
        return digits_up_to(self,
                            digits_of_real(self->digits, is_single ? single : wide, is_single));
    }
    const uint64_t sign = (uint64_t)1 << (8 * type->bytes - 1);
    const bool is_negative = type->kind == ELEMENT_SIGNED && (bits & sign) != 0;
    const uint64_t magnitude = is_negative ? 2 * sign - bits : bits;
    return digits_up_to(self, digits_of_scaled(self->digits, magnitude, 0, is_negative));
}

/* Returns false if no whole element is left. */
static bool next_binary(element_reader *self, span *out)
{
    const datatype *type = self->rest.type;
    span *rest = &self->rest.binary;
    uint64_t bits = 0;
    if (rest->size < type->bytes) {
        return false;
    }
    memcpy(&bits, rest->data, type->bytes);
    const size_t size = type->bytes + (type->kind == ELEMENT_BYTES ? bits : 0);
    if (rest->size < size) {
        return false;
    }
    *out = type->kind == ELEMENT_BYTES ? (span){rest->data + type->bytes, bits}
                                       : number_text(self, bits);
    *rest = (span){rest->data + size, rest->size - size};
    return true;
}

/* Returns false at the end, and at an object. The elements may be in nested arrays. */
static bool next_in_json(element_reader *self, span *out)
{
    const request_value *end = value_next(self->rest.data);
    while (self->value < end && self->value->kind == VALUE_ARRAY) {
        self->value++;
    }
    if (self->value == end || self->value->kind == VALUE_OBJECT) {
        return false;
    }
    const request_value *element = self->value++;
    *out = value_text(element);
    const datatype *type = self->rest.type;
    /* Clients write the float 0.1 as 0.10000000149011612, which may fall in another bin. */
    if (element->kind == VALUE_NUMBER && type->kind == ELEMENT_REAL &&
        type->bytes == sizeof(float) && element->size > FLT_DECIMAL_DIG + 2) {
        const double value = strtod(element->text, NULL);
        if (fabs(value) <= FLT_MAX && (float)value == value) {
            *out = digits_up_to(self, digits_of_real(self->digits, value, true));
        }
    }
    return true;
}

static bool next_element(element_reader *self, span *out)
{
    return self->rest.data != NULL ? next_in_json(self, out) : next_binary(self, out);
}

static muster_status fail_shape(const field *of, muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "column \"%s\": its data does not fit its shape and datatype", of->name);
}

muster_status input_tensor_read(const input_tensor *self, request_rows *rows, size_t column,
                                muster_error *error)
{
    const field *of = &rows->schema->fields.at[column];
    if (self->width > 1 && !field_is_list(of)) {
        return FAIL(error, MUSTER_INVALID, "column \"%s\": it is no list, so its shape must be [N]",
                    of->name);
    }
    element_reader reader = {.rest = *self, .value = self->data};
    span text;
    for (size_t row = 0; row < self->rows; row++) {
        for (size_t i = 0; i < self->width; i++) {
            if (!next_element(&reader, &text)) {
                return fail_shape(of, error);
            }
            const muster_status status =
                self->width == 1
                    ? request_rows_set(rows, row, column, text, error)
                    : request_rows_set_in_list(rows, row, column, text, i, self->width, error);
            if (status != MUSTER_OK) {
                return FAIL(error, status, "row %zu, %s", row + 1, error->text);
            }
        }
    }
    const bool has_more = next_element(&reader, &text) || reader.rest.binary.size > 0 ||
                          (self->data != NULL && reader.value < value_next(self->data));
    return has_more ? fail_shape(of, error) : MUSTER_OK;
}
