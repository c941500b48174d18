/* Reading JSON that may hold anything. Each getter accepts NULL for its object. */
#ifndef MUSTER_BASE_JSON_H
#define MUSTER_BASE_JSON_H

#include "base/array.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

/* The string under `key`, or "". */
static inline const char *json_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

/* The count under `key`, or 0. */
static inline uint64_t json_count_at(const json_t *object, const char *key)
{
    const json_int_t count = json_integer_value(json_object_get(object, key));
    return count > 0 ? (uint64_t)count : 0;
}

/* The number under `key`, or NaN. */
static inline double json_real_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* 64 bits kept as text_hex(), since many readers of JSON hold only 53. */
static inline uint64_t json_hex_at(const json_t *object, const char *key)
{
    return strtoull(json_text_at(object, key), NULL, 16);
}

/* JSON has no NaN: an undefined figure is null. */
static inline json_t *json_figure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Appends `value` to `out` as compact text. NULL stands for a value that memory ran out for. */
MUST_USE static inline muster_status json_append_text(const json_t *value, byte_array *out,
                                                      muster_error *error)
{
    AUTO_FREE char *text = value != NULL ? json_dumps(value, JSON_COMPACT) : NULL;
    return text != NULL ? ARRAY_APPEND(out, text, strlen(text), error) : FAIL_MEMORY(error);
}

#endif
