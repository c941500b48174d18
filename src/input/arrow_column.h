/* One column of an Arrow table: its type, and each of its values as the text of a cell. */
#ifndef MUSTER_INPUT_ARROW_COLUMN_H
#define MUSTER_INPUT_ARROW_COLUMN_H

#include "base/array.h"
#include "base/text.h"
#include "cell/rules.h"
#include "input/arrow_abi.h"

#define ARROW_VIEW_BYTES 16
#define ARROW_VIEW_INLINE_BYTES 12

typedef enum {
    ARROW_ABSENT, /* A layer that the column does not have. */
    ARROW_NULL,
    ARROW_BOOLEAN,
    ARROW_SIGNED,
    ARROW_UNSIGNED,
    ARROW_REAL,
    ARROW_DECIMAL,
    ARROW_DAYS,
    ARROW_TIMESTAMP,
    ARROW_TIME,
    ARROW_UUID,
    ARROW_TEXT,
    ARROW_TEXT_VIEW,
    ARROW_LIST,
    ARROW_LIST_VIEW,
    ARROW_FIXED_LIST,
} arrow_kind;

typedef struct {
    arrow_kind kind;
    size_t width; /* Bytes in a value or an offset, or the values in a fixed list. */
    int scale;    /* The decimals of a number, or of a second. */
} arrow_type;

/* Values, perhaps behind a dictionary's indices, perhaps in lists. */
typedef struct {
    arrow_type list;
    arrow_type index;
    arrow_type value;
    /* Why the column cannot be used, or "". That is an error only if a job needs the column. */
    char fault[200];
    bool has_rounded_whole; /* A double that may once have been a longer integer. */
    bool has_fraction;      /* A list held a float that is not a whole number. */
} arrow_column;

/* The value of `key` in a schema's metadata, or "". */
span arrow_metadata(const arrow_schema *schema, const char *key);

/* With a type that has no text, sets `fault`, and every cell is empty. */
void arrow_column_describe(arrow_column *self, const arrow_schema *schema);

/* Whether `array` has the parts that the column's type calls for, and `length` values. */
bool arrow_column_fits(const arrow_column *self, const arrow_array *array, int64_t length);

static inline bool arrow_column_is_list(const arrow_column *self)
{
    return self->list.kind != ARROW_ABSENT;
}

/* Whether its values come from text, and so may hold any byte. */
static inline bool arrow_column_is_text(const arrow_column *self)
{
    return self->value.kind == ARROW_TEXT || self->value.kind == ARROW_TEXT_VIEW;
}

/* Bit number `at` of a bitmap. */
static inline bool arrow_bit_at(const void *bits, int64_t at)
{
    return ((const uint8_t *)bits)[at >> 3] >> (at & 7) & 1;
}

/* `index` does not include the array's offset. */
static inline bool arrow_is_null(const arrow_array *array, int64_t index)
{
    const void *bits = array->null_count != 0 ? array->buffers[0] : NULL;
    return bits != NULL && !arrow_bit_at(bits, array->offset + index);
}

/* Whether two arrays are the same memory. Both must be held, or an address may have been reused. */
bool arrow_is_same_array(const arrow_array *one, const arrow_array *other);

/* Item number `index` of a buffer of integers that have `width` bytes each. */
static inline int64_t arrow_signed_at(const void *buffer, size_t width, int64_t index)
{
    const char *at = (const char *)buffer + (size_t)index * width;
    uint64_t bits = 0;
    /* Buffers need not be aligned, and copies of a fixed size are single loads. */
    if (width == 8) {
        memcpy(&bits, at, 8);
    } else if (width == 4) {
        memcpy(&bits, at, 4);
    } else {
        bits = (uint8_t)at[0] | (uint64_t)(uint8_t)at[width - 1] << 8;
    }
    const size_t unused = 64 - 8 * width;
    return (int64_t)(bits << unused) >> unused;
}

/* The same for integers that have no sign. */
static inline uint64_t arrow_unsigned_at(const void *buffer, size_t width, int64_t index)
{
    return (uint64_t)arrow_signed_at(buffer, width, index) & UINT64_MAX >> (64 - 8 * width);
}

/* The value of an array of integers. One of 2^63 or more comes out negative. `at` includes the
 * array's offset. */
static inline int64_t arrow_integer_at(arrow_type type, const arrow_array *array, int64_t at)
{
    return type.kind == ARROW_SIGNED
               ? arrow_signed_at(array->buffers[1], type.width, at)
               : (int64_t)arrow_unsigned_at(array->buffers[1], type.width, at);
}

/* Item number `index` of a buffer of floats that have `width` bytes each. */
double arrow_real_at(const void *buffer, size_t width, int64_t index);

/* The value of an array of text. `at` includes the array's offset. */
static inline span arrow_text_at(arrow_type type, const arrow_array *array, int64_t at)
{
    if (type.kind == ARROW_TEXT) {
        const int64_t start = arrow_signed_at(array->buffers[1], type.width, at);
        const int64_t size = arrow_signed_at(array->buffers[1], type.width, at + 1) - start;
        return size > 0 ? (span){(const char *)array->buffers[2] + start, (size_t)size}
                        : span_of("");
    }
    /* A view is a length, and then the text itself or a prefix, a buffer's number and an offset. */
    const char *view = (const char *)array->buffers[1] + at * ARROW_VIEW_BYTES;
    const size_t size = arrow_unsigned_at(view, 4, 0);
    if (size <= ARROW_VIEW_INLINE_BYTES) {
        return (span){view + 4, size};
    }
    return (span){(const char *)array->buffers[2 + arrow_signed_at(view, 4, 2)] +
                      arrow_signed_at(view, 4, 3),
                  size};
}

/* Where the last value of an array of ARROW_TEXT ends. Every byte before that may be read. */
static inline const char *arrow_text_end(arrow_type type, const arrow_array *array)
{
    const int64_t size =
        arrow_signed_at(array->buffers[1], type.width, array->offset + array->length);
    return size > 0 ? (const char *)array->buffers[2] + size : "";
}

/* Whether `text` is ASCII and has no NUL, which is the quick way to see that it may be a cell. */
static inline bool arrow_is_ascii(span text)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    uint64_t seen = 0;
    for (size_t at = 0; text.size >= 8 && at < text.size; at += 8) {
        const uint64_t word = arrow_unsigned_at(text.data + MIN(at, text.size - 8), 8, 0);
        seen |= word | (word - ones);
    }
    for (size_t at = 0; text.size < 8 && at < text.size; at++) {
        seen |= (uint8_t)text.data[at] | (uint8_t)(text.data[at] - 1);
    }
    return (seen & ones << 7) == 0;
}

/* What a column's type says of its meaning, which its text would not show. */
typedef enum {
    DECLARED_NOTHING,
    DECLARED_CATEGORY, /* A dictionary, such as a pandas Categorical. */
    DECLARED_LIST,
} arrow_declaration;

arrow_declaration arrow_column_declare(const arrow_column *self);

/* Whether it is plain, without a look at the values, that none of them has an empty text. */
bool arrow_column_is_filled(const arrow_column *self, const arrow_array *array);

/* About how many bytes of text the `count` values from `index` on have, if they can be long. */
uint64_t arrow_column_extent(const arrow_column *self, const arrow_array *array, int64_t index,
                             int64_t count);

/* Appends the text of value number `index`, without the quotes of a cell. A null is empty, and a
 * value that no row could hold is cut to a length that still is too long. A list is ["a","b"],
 * which means the same under any --list-separator. RULES_1 has no such form, and gets a|b. */
MUST_USE muster_status arrow_column_spell(arrow_column *self, const arrow_array *array,
                                          int64_t index, rules_version rules, byte_array *out,
                                          muster_error *error);

#endif
