#include "features/typed_encode.h"

#include <math.h>

/* Between these, a number's text reads back as the same double, and gives no warning. */
#define LEAST_DIRECT 1e-30
#define MOST_DIRECT 1e15

/* One field over the rows of a chunk. */
typedef struct {
    const field_hasher *hasher;
    scan_chunk *chunk;
    size_t column;              /* Among the wanted names. */
    const batch_column *values; /* That column. */
    cell_scratch *scratch;
    char *has_unusual;
    bool takes_numbers; /* It is a field of numbers, and the values are whole or doubles. */
    bool takes_names;   /* It is a field of categories, and the values are text. */
} typed_field;

/* A cell that is refused is left to the encoder, which says why. */
static muster_status encode_text(const typed_field *self, span text, size_t row, uint64_t *word,
                                 muster_error *error)
{
    cell_reading read;
    TRY(hasher_encode(self->hasher, text, STYLE_POINT, self->scratch,
                      &(u64_array){.at = word, .capacity = 1}, &read, error));
    if (read.outcome != CELL_ENCODED) {
        *word = FAST_ENCODE_UNUSUAL;
        self->has_unusual[row] = true;
    }
    return MUSTER_OK;
}

static inline uint64_t whole_number_word(const field_hasher *hasher, int64_t value)
{
    if ((uint64_t)value >= HASHER_SMALL_COUNTS) {
        return hasher_number_word(hasher, (double)value);
    }
    return hasher->small_words != NULL ? hasher->small_words[1 + value]
                                       : hasher->bin_keys[hasher->small_bins[1 + value]];
}

static inline bool is_ascii(span text)
{
    bool is_plain = true;
    for (size_t i = 0; i < text.size; i++) {
        is_plain &= (signed char)text.data[i] > 0;
    }
    return is_plain;
}

/* Encodes value number `index` of `array`, which is not null, and is the value of `row`. */
static inline muster_status encode_value(const typed_field *self, const arrow_array *array,
                                         int64_t index, size_t row, uint64_t *word,
                                         muster_error *error)
{
    const arrow_type type = self->values->type.value;
    const int64_t at = array->offset + index;
    if (self->takes_numbers && type.kind == ARROW_SIGNED) {
        *word = whole_number_word(self->hasher, arrow_signed_at(array->buffers[1], type.width, at));
        return MUSTER_OK;
    }
    if (self->takes_numbers) {
        double value;
        memcpy(&value, (const char *)array->buffers[1] + at * 8, sizeof value);
        if (fabs(value) < MOST_DIRECT && (fabs(value) > LEAST_DIRECT || value == 0)) {
            *word = hasher_number_word(self->hasher, value + 0.0); /* Text has no negative zero. */
            return MUSTER_OK;
        }
    } else if (self->takes_names) {
        const span text = arrow_text_at(type, array, at);
        if (text.size > 1 && text.size <= CSV_MAX_CELL && is_ascii(text) &&
            fast_encode_is_bare(text)) {
            *word = hasher_text_key(self->hasher, text);
            return MUSTER_OK;
        }
    }
    return encode_text(self, scan_text(self->chunk, row, self->column), row, word, error);
}

/* Takes the column's memo for this field, unless another field has it. */
static _Atomic uint64_t *claim_memo(const typed_field *self)
{
    dictionary_memo *memo = self->values->memo;
    const void *owner = NULL;
    const bool is_own =
        atomic_compare_exchange_strong(&memo->owner, &owner, self->hasher) || owner == self->hasher;
    return is_own ? memo->words : NULL;
}

/* For a row whose index has no word in the memo. */
__attribute__((noinline)) static muster_status encode_entry(const typed_field *self, uint64_t index,
                                                            size_t row, uint64_t *word,
                                                            muster_error *error)
{
    const arrow_array *dictionary = self->values->array->dictionary;
    const bool has_value = index < (uint64_t)dictionary->length &&
                           (self->takes_numbers || self->takes_names) &&
                           !arrow_is_null(dictionary, (int64_t)index);
    return has_value
               ? encode_value(self, dictionary, (int64_t)index, row, word, error)
               : encode_text(self, scan_text(self->chunk, row, self->column), row, word, error);
}

static muster_status encode_dictionary(const typed_field *self, uint64_t missing, uint64_t *keys,
                                       size_t stride, muster_error *error)
{
    const arrow_array array = *self->values->array;
    const size_t width = self->values->type.index.width;
    /* A negative index stays out of range. */
    const uint64_t mask = self->values->type.index.kind == ARROW_UNSIGNED
                              ? UINT64_MAX >> (64 - 8 * width)
                              : UINT64_MAX;
    _Atomic uint64_t *memo = claim_memo(self);
    const uint64_t known = memo != NULL ? (uint64_t)array.dictionary->length : 0;
    const scan_row *rows = self->chunk->rows.at;
    const int64_t first = self->chunk->read.rows.first;
    const void *indices = array.buffers[1];
    for (size_t row = 0, count = self->chunk->rows.count; row < count; row++, keys += stride) {
        const int64_t at = first + rows[row].first_cell;
        const uint64_t index = (uint64_t)arrow_signed_at(indices, width, array.offset + at) & mask;
        const uint64_t word =
            index < known ? atomic_load_explicit(&memo[index], memory_order_relaxed) : 0;
        const bool is_null = arrow_is_null(&array, at);
        *keys = is_null ? missing : word;
        if (__builtin_expect(word == 0 && !is_null, 0)) {
            TRY(encode_entry(self, index, row, keys, error));
            /* Each chunk that has a value which cannot be spelled must find that out. */
            if (index < known && self->chunk->spelling_status == MUSTER_OK) {
                atomic_store_explicit(&memo[index], *keys, memory_order_relaxed);
            }
        }
    }
    return MUSTER_OK;
}

static muster_status encode_plain(const typed_field *self, uint64_t missing, uint64_t *keys,
                                  size_t stride, muster_error *error)
{
    const arrow_array *array = self->values->array;
    const bool has_values = self->values->type.value.kind != ARROW_NULL;
    for (size_t row = 0; row < self->chunk->rows.count; row++, keys += stride) {
        const int64_t at = self->chunk->read.rows.first + self->chunk->rows.at[row].first_cell;
        *keys = missing;
        if (has_values && !arrow_is_null(array, at)) {
            TRY(encode_value(self, array, at, row, keys, error));
        }
    }
    return MUSTER_OK;
}

/* For a column that a folder gives, or that is absent. */
static muster_status encode_constant(const typed_field *self, uint64_t *keys, size_t stride,
                                     muster_error *error)
{
    const bool is_there = scan_has_column(self->chunk, self->column);
    const span text = is_there ? scan_text(self->chunk, 0, self->column) : span_of("");
    TRY(encode_text(self, text, 0, keys, error));
    for (size_t row = 1; row < self->chunk->rows.count; row++) {
        keys[row * stride] = keys[0];
        self->has_unusual[row] = (char)(self->has_unusual[row] | (keys[0] == FAST_ENCODE_UNUSUAL));
    }
    return MUSTER_OK;
}

static muster_status encode_field(typed_field *self, uint64_t *keys, size_t stride,
                                  muster_error *error)
{
    if (self->values->array == NULL) {
        return encode_constant(self, keys, stride, error);
    }
    const field_hasher *hasher = self->hasher;
    const arrow_column *type = &self->values->type;
    if (!arrow_column_is_list(type) && !cell_has_own_missing(hasher->rules)) {
        self->takes_numbers = hasher->kind == FIELD_NUMBER &&
                              (type->value.kind == ARROW_SIGNED ||
                               (type->value.kind == ARROW_REAL && type->value.width == 8));
        self->takes_names =
            hasher->kind == FIELD_CATEGORY && !hasher->is_boolean && arrow_column_is_text(type);
    }
    uint64_t missing;
    TRY(encode_text(self, span_of(""), 0, &missing, error));
    return self->values->memo != NULL ? encode_dictionary(self, missing, keys, stride, error)
                                      : encode_plain(self, missing, keys, stride, error);
}

muster_status typed_encode_read(const field_hasher *hashers, const row_layout *layout,
                                scan_chunk *chunk, cell_scratch *scratch, uint64_t *keys,
                                char *has_unusual, muster_error *error)
{
    const size_t fields = fast_encode_fields(layout);
    memset(has_unusual, false, chunk->rows.count);
    for (size_t i = 0; i < fields && chunk->rows.count > 0; i++) {
        typed_field next = {.hasher = &hashers[i],
                            .chunk = chunk,
                            .column = i,
                            .values = &chunk->read.rows.columns.at[i],
                            .scratch = scratch,
                            .has_unusual = has_unusual};
        TRY(encode_field(&next, keys + 1 + i, 1 + fields, error));
    }
    return MUSTER_OK;
}
