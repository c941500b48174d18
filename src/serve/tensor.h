/* An input tensor of the Open Inference Protocol, read as the text of one column's cells. */
#ifndef MUSTER_SERVE_TENSOR_H
#define MUSTER_SERVE_TENSOR_H

#include "serve/request_rows.h"

/* One of a request's "inputs". It borrows from the request. */
typedef struct {
    const struct datatype *type;
    size_t rows;               /* The first number of its shape. */
    size_t width;              /* The second number of its shape, or 1. */
    const request_value *data; /* The JSON array of its elements, or NULL if they are binary. */
    span binary;               /* The bytes of its elements, if they are binary. */
} input_tensor;

/* Reads the description `entry`. If its elements are binary, it takes them from the front of
 * `binary`. */
MUST_USE muster_status input_tensor_open(input_tensor *self, const request_value *entry,
                                         span *binary, muster_error *error);

/* Sets every row's cell of `column`. There must be as many rows as the tensor has. */
MUST_USE muster_status input_tensor_read(const input_tensor *self, request_rows *rows,
                                         size_t column, muster_error *error);

#endif
