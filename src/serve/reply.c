#include "serve/reply.h"

#include "input/digits.h"

#include <stdio.h>
#include <string.h>

#define LEAST_ROOM ((size_t)256) /* Enough for the whole reply about one row. */

muster_status reply_write(byte_array *out, const char *const *parts, muster_error *error)
{
    TRY(ARRAY_RESERVE(out, LEAST_ROOM, error));
    for (; *parts != NULL; parts++) {
        TRY(ARRAY_APPEND(out, *parts, strlen(*parts), error));
    }
    return MUSTER_OK;
}

muster_status reply_write_count(byte_array *out, size_t count, muster_error *error)
{
    char digits[DIGITS_ROOM];
    const char *end = digits_of_scaled(digits, count, 0, false);
    return ARRAY_APPEND(out, digits, (size_t)(end - digits), error);
}

muster_status reply_write_float(byte_array *out, float value, muster_error *error)
{
    char digits[32] = "null";
    if (isfinite(value)) {
        snprintf(digits, sizeof digits, "%.9g", value);
    }
    return ARRAY_APPEND(out, digits, strlen(digits), error);
}

muster_status reply_write_floats(byte_array *out, const float *values, size_t count, size_t stride,
                                 muster_error *error)
{
    TRY(ARRAY_APPEND(out, "[", 1, error));
    for (size_t i = 0; i < count; i++) {
        TRY(ARRAY_APPEND(out, ",", i > 0, error));
        TRY(reply_write_float(out, values[i * stride], error));
    }
    return ARRAY_APPEND(out, "]", 1, error);
}

muster_status reply_write_json(byte_array *out, json_t *value, muster_error *error)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(value);
    return text != NULL ? ARRAY_APPEND(out, text, strlen(text), error) : FAIL_MEMORY(error);
}
