/* Turns the cells of one field into keys. A key is XXH3-64 of a category's text, or of a bin's
 * number in decimal, or of "" for a missing value, seeded with XXH3-64 of the field's name. A
 * time's hour is bin 0 to 23 and its weekday bin 24 to 30, and its period follows. A sequence uses
 * the keys of its space. */
#ifndef MUSTER_FEATURES_HASHER_H
#define MUSTER_FEATURES_HASHER_H

#include "base/hash.h"
#include "features/vector.h"

#define HASHER_SMALL_COUNTS 1024

typedef struct {
    const field *field;
    field_kind kind;
    cell_rules rules;
    uint64_t seed; /* The hash of the field's name. */
    uint64_t missing_key;
    bool is_boolean;    /* The field is, or the space of a sequence is. */
    bool is_event_time; /* It is the column of --time. */
    bool takes_counts;  /* Its times may be counts since 1970. */
    size_t space_word;  /* Where a row has the key with which a sequence ends. */
    size_t most_events; /* The latest so many earlier items of a sequence are kept. */
    /* For the fast path, the word of a missing smooth number and then of each small count. It is
     * NULL unless an encoder, which owns it, has set it. */
    const uint64_t *small_words;
    /* The place in `bin_keys` of a missing number, and then of each small count, since most numbers
     * in a click log are such. */
    uint16_t small_bins[1 + HASHER_SMALL_COUNTS];
    /* Of a missing number, and then of each bin. A boolean's false and true are bins 0 and 1. */
    uint64_t bin_keys[1 + SCHEMA_MAX_EDGES + 1];
} field_hasher;

/* Memory that one thread reuses from cell to cell. Starts as all zeros. */
typedef struct {
    byte_array unquoted; /* A value of a list, without its quotes. */
    byte_array spelled;  /* A value as it is hashed. */
    f32_array floats;    /* The values of a vector. */
} cell_scratch;

/* What hasher_encode() found in a cell. */
typedef struct {
    enum {
        CELL_ENCODED,
        CELL_AMBIGUOUS, /* It is a number with two readings. */
        CELL_REFUSED,
    } outcome;
    bool has_time;    /* It is a time field's cell, and is not missing. */
    int64_t time;     /* In microseconds since 1970. */
    cell_fault fault; /* Set only if it was not encoded. */
} cell_reading;

/* Borrows `layout` and its field `of`. */
void hasher_prepare(field_hasher *self, const schema *layout, const field *of);

/* Appends the words of a trimmed cell (features/row.h) to `row`, which has room for one. The caller
 * fills in the last word of a sequence. Files and single rows both come here, so a new kind of
 * column is added here. */
MUST_USE muster_status hasher_encode(const field_hasher *self, span text, number_style style,
                                     cell_scratch *scratch, u64_array *row, cell_reading *read,
                                     muster_error *error);

/* Gives a trimmed category, or a value of a list, the spelling that is hashed. It is empty if the
 * value is missing, and may borrow from `scratch`. */
MUST_USE muster_status hasher_spell(const field_hasher *self, span *text, byte_array *scratch,
                                    muster_error *error);

/* The key of a trimmed cell of a category field. */
MUST_USE muster_status hasher_category_key(const field_hasher *self, span text,
                                           cell_scratch *scratch, uint64_t *key,
                                           muster_error *error);

/* Reads a trimmed cell of a number field. */
numeral hasher_read_number(const field_hasher *self, span text, number_style style);

static inline uint64_t hasher_text_key(const field_hasher *self, span text)
{
    return XXH3_64bits_withSeed(text.data, text.size, self->seed);
}

/* The key of a number's bin. */
uint64_t hasher_number_key(const field_hasher *self, double value);

/* What a row holds for a missing category or number. */
static inline uint64_t hasher_missing_word(const field_hasher *self)
{
    return self->field->knots.count > 0 ? SMOOTH_MISSING : self->missing_key;
}

/* What a row holds for a number: the key of its bin, or its word if the field is smooth. */
uint64_t hasher_number_word(const field_hasher *self, double value);

static inline void cell_scratch_free(cell_scratch *self)
{
    free(self->unquoted.at);
    free(self->spelled.at);
    free(self->floats.at);
}

#endif
