/* Reads the JSON of a request into a flat list of values that borrow from its text.
 *
 * Jansson, which reads all other JSON, does not fit here. It refuses an id above 2^63 and the NaN
 * that Python's clients send, it forgets how a number was written, and it takes several times as
 * long to read a request as the model takes to score it. */
#ifndef MUSTER_SERVE_JSON_READER_H
#define MUSTER_SERVE_JSON_READER_H

#include "base/array.h"
#include "base/text.h"

#define JSON_READER_MAX_DEPTH 32

typedef enum {
    VALUE_NULL,    /* Also NaN. Its text is empty. */
    VALUE_BOOLEAN, /* Its text is true or false. */
    VALUE_NUMBER,  /* Its text is as it was written. Infinity and -Infinity are numbers too. */
    VALUE_STRING,  /* Its text has no quotes or escapes. It may hold NUL, and may not be UTF-8. */
    VALUE_ARRAY,   /* Its elements follow it. */
    VALUE_OBJECT,  /* Its members follow it, each as a string and then a value. */
} value_kind;

typedef struct {
    const char *text;
    uint32_t size;        /* Of the text, or the number of elements or members. */
    unsigned extent : 29; /* How many places of the list it takes, with all that is in it. */
    unsigned kind : 3;    /* A value_kind. */
} request_value;

typedef ARRAY(request_value) value_list;

/* Replaces `out` with the values of the `size` bytes at `text`, the outermost first. It undoes the
 * escapes in `text` itself, which a NUL must follow. `size` is below 2^29. */
MUST_USE muster_status json_reader_read(char *text, size_t size, value_list *out,
                                        muster_error *error);

static inline span value_text(const request_value *self)
{
    return (span){self->text, self->size};
}

/* The first element of an array, or the first key of an object. A key's value is at `key + 1`. */
static inline const request_value *value_first(const request_value *self)
{
    return self + 1;
}

/* What follows a value and all that is in it. */
static inline const request_value *value_next(const request_value *self)
{
    return self + self->extent;
}

/* Accepts NULL. */
static inline bool value_is(const request_value *self, value_kind kind)
{
    return self != NULL && self->kind == kind;
}

/* Whether it is the string `word`. Accepts NULL. */
bool value_equals(const request_value *self, const char *word);

/* The value under `key`. NULL if that is absent or null, or if `self` is NULL or no object. */
const request_value *value_member(const request_value *self, const char *key);

/* Whether it is a whole number of at least 0. A larger one than SIZE_MAX gives that.
 * Accepts NULL. */
bool value_read_count(const request_value *self, size_t *out);

#endif
