/* Appends the parts of a reply's JSON. */
#ifndef MUSTER_SERVE_REPLY_H
#define MUSTER_SERVE_REPLY_H

#include "base/array.h"
#include "base/json.h"

/* Appends each of the strings after `error`, as they are. */
#define REPLY_WRITE(out, error, ...)                                                               \
    reply_write(out, (const char *const[]){__VA_ARGS__, NULL}, error)

/* `parts` ends in NULL. */
MUST_USE muster_status reply_write(byte_array *out, const char *const *parts, muster_error *error);

MUST_USE muster_status reply_write_count(byte_array *out, size_t count, muster_error *error);

/* Appends the digits that `predict` writes, or null for what is not finite. */
MUST_USE muster_status reply_write_float(byte_array *out, float value, muster_error *error);

/* Appends an array of `count` floats, which lie `stride` floats apart. */
MUST_USE muster_status reply_write_floats(byte_array *out, const float *values, size_t count,
                                          size_t stride, muster_error *error);

/* Consumes `value`, which is NULL if making it ran out of memory. */
MUST_USE muster_status reply_write_json(byte_array *out, json_t *value, muster_error *error);

#endif
