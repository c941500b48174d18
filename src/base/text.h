/* Borrowed text, lists of strings, and the spellings that messages use. */
#ifndef MUSTER_BASE_TEXT_H
#define MUSTER_BASE_TEXT_H

#include "base/error.h"

#include <string.h>

/* Borrowed, and not terminated. */
typedef struct {
    const char *data;
    size_t size;
} span;

/* A short string returned by value: `text_size(n).text` lives to the end of its statement. */
typedef struct {
    char text[96];
} short_text;

/* Owns its strings. Starts as all zeros. */
typedef struct {
    char **items;
    size_t count;
} strings;

static inline span span_of(const char *text)
{
    return (span){text, strlen(text)};
}

/* Equality that ignores ASCII letter case. */
bool span_is(span text, const char *word);

/* The length of the longest prefix that is UTF-8 without NUL. */
size_t text_valid_prefix(span text);

/* Replaces control characters and broken UTF-8 with '?', so that a terminal shows only text. */
void text_make_printable(char *text);

short_text text_excerpt(span text);    /* The start of a cell, for a message. */
short_text text_size(uint64_t bytes);  /* "1.5 GiB" */
short_text text_count(uint64_t count); /* "1,234,567" */
short_text text_hex(uint64_t value);   /* 16 digits */
short_text text_real(double value);    /* The shortest text that reads back as `value`. */

/* Formats as printf() does, cutting what does not fit. */
PRINTF_LIKE(1) short_text text_format(const char *format, ...);

/* Appends to the string in `out`, cutting what does not fit. */
PRINTF_LIKE(3) void text_append(char *out, size_t capacity, const char *format, ...);

MUST_USE muster_status strings_add(strings *list, span text, muster_error *error);
/* The index of `text`, or list->count. */
size_t strings_find(const strings *list, const char *text);
void strings_free(strings *list);

#endif
