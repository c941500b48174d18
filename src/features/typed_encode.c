#include "features/typed_encode.h"

#include "input/digits.h"

#include <float.h>
#include <math.h>

#define BLOCK ((size_t)128)      /* So many rows of one field are encoded at a time. */
#define GROUP_FIELDS ((size_t)8) /* Their keys fill a cache line. */
/* In place of the word of a value that must be spelled. A real word like it is only found twice. */
#define UNDECIDED UINT64_MAX
/* A memo holds each word plus this. So it has 0 where no word has been sought, 1 for UNDECIDED, and
 * one comparison tells both from a word. */
#define MEMO_BIAS 2
#define MEMO_BLOCK KERNEL_COLUMN_ROWS /* So many of a dictionary's values are encoded at once. */
#define NEAR_VALUES 4096 /* The words of a larger dictionary do not stay in the cache. */

/* Between these, a double's text reads back as the same double, and gives no warning. */
#define LEAST_DIRECT 1e-30
#define MOST_DIRECT 1e15
/* From this on, a float's text reads back as a double that rounds to the same float. */
#define LEAST_DIRECT_FLOAT 1e-20f

/* One field over the rows of a chunk. */
typedef struct {
    const field_hasher *hasher;
    scan_chunk *chunk;
    size_t column;              /* Among the wanted names. */
    const batch_column *values; /* That column. */
    cell_scratch *scratch;
    uint64_t *keys; /* The first row's. */
    size_t stride;  /* From one row's key to the next one's. */
    char *has_unusual;
    uint64_t missing;       /* The word of a null. */
    _Atomic uint64_t *memo; /* The words of the column's dictionary_memo, or NULL. */
} typed_field;

/* Gives UNDECIDED for a cell that is refused. */
static muster_status encode_text(const typed_field *self, span text, uint64_t *word,
                                 muster_error *error)
{
    cell_reading read;
    TRY(hasher_encode(self->hasher, text, STYLE_POINT, self->scratch,
                      &(u64_array){.at = word, .capacity = 1}, &read, error));
    *word = read.outcome == CELL_ENCODED ? *word : UNDECIDED;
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

/* `at` includes the array's offset, here and in the next three. */
static void encode_integers(const typed_field *self, const arrow_array *array, int64_t at,
                            size_t count, uint64_t *words)
{
    const arrow_type type = self->values->type.value;
    const field_hasher *hasher = self->hasher;
    for (size_t i = 0; i < count; i++) {
        const int64_t value = arrow_integer_at(type, array, at + (int64_t)i);
        if (value < 0 && type.kind == ARROW_UNSIGNED) {
            words[i] = UNDECIDED;
        } else if (hasher->kind == FIELD_NUMBER) {
            words[i] = whole_number_word(hasher, value);
        } else {
            char digits[DIGITS_ROOM];
            const size_t size = (size_t)(digits_of_integer(digits, value) - digits);
            words[i] = hasher_text_key(hasher, (span){digits, size});
        }
    }
}

/* A float's text is some number that rounds to it, which matters only where a bin begins. */
static uint64_t float_word(const field_hasher *hasher, float value)
{
    const double size = fabsf(value);
    const bool is_direct = size >= LEAST_DIRECT_FLOAT && size < MOST_DIRECT &&
                           hasher_number_key(hasher, value - size * FLT_EPSILON) ==
                               hasher_number_key(hasher, value + size * FLT_EPSILON);
    return is_direct ? hasher_number_word(hasher, value) : UNDECIDED;
}

static void encode_reals(const typed_field *self, const arrow_array *array, int64_t at,
                         size_t count, uint64_t *words)
{
    const size_t width = self->values->type.value.width;
    for (size_t i = 0; i < count; i++) {
        const double value = arrow_real_at(array->buffers[1], width, at + (int64_t)i);
        const double size = fabs(value);
        if (size < 1 << FLT_MANT_DIG && value == (double)(int32_t)value) {
            words[i] = whole_number_word(self->hasher, (int32_t)value);
        } else if (isnan(value)) {
            words[i] = self->missing;
        } else if (width < sizeof value) {
            words[i] = float_word(self->hasher, (float)value);
        } else {
            const bool is_direct = size > LEAST_DIRECT && size < MOST_DIRECT;
            words[i] = is_direct ? hasher_number_word(self->hasher, value) : UNDECIDED;
        }
    }
}

static uint64_t name_word(const field_hasher *hasher, span text)
{
    const bool is_bare = text.size > 0 && text.size <= CSV_MAX_CELL && arrow_is_ascii(text) &&
                         (text.size == 1 ? text.data[0] > ' ' : fast_encode_is_bare(text));
    return is_bare ? hasher_text_key(hasher, text) : UNDECIDED;
}

/* Gives the kernel a copy of the first 8 bytes of each text. */
static void hash_copies(const typed_field *self, const arrow_array *array, int64_t at, size_t count,
                        uint64_t words[KERNEL_COLUMN_ROWS])
{
    const arrow_type type = self->values->type.value;
    const char *end = type.kind == ARROW_TEXT ? arrow_text_end(type, array) : NULL;
    uint64_t starts[KERNEL_COLUMN_ROWS] = {0};
    uint32_t bounds[2 * KERNEL_COLUMN_ROWS];
    uint32_t firsts[KERNEL_COLUMN_ROWS];
    for (uint32_t i = 0; i < KERNEL_COLUMN_ROWS; i++) {
        /* The view of a null may hold anything. */
        const bool is_there = i < count && !arrow_is_null(array, at - array->offset + i);
        const span text = is_there ? arrow_text_at(type, array, at + i) : span_of("");
        if (text.size > 0 && (end == NULL || end - text.data >= 8)) {
            memcpy(&starts[i], text.data, 8);
        } else {
            memcpy(&starts[i], text.data, text.size);
        }
        firsts[i] = 2 * i;
        bounds[2 * i] = 8 * i - 1;
        bounds[2 * i + 1] = 8 * i + (uint32_t)MIN(text.size, 9);
    }
    const kernel_column cells = {.text = (const char *)starts, .bounds = bounds, .firsts = firsts};
    self->chunk->settings->kernel->hash_names(cells, self->hasher->seed, self->missing, words);
}

/* Gives the kernel the texts where they lie, if 8 bytes can be read from the start of each. */
static bool hash_in_place(const typed_field *self, const arrow_array *array, int64_t at,
                          uint64_t words[KERNEL_COLUMN_ROWS])
{
    const arrow_type type = self->values->type.value;
    const int64_t end = array->offset + array->length;
    uint32_t offsets[KERNEL_COLUMN_ROWS + 1];
    if (type.kind != ARROW_TEXT || type.width != sizeof *offsets ||
        end - at < (int64_t)KERNEL_COLUMN_ROWS) {
        return false;
    }
    memcpy(offsets, (const char *)array->buffers[1] + (size_t)at * sizeof *offsets, sizeof offsets);
    const int64_t all_bytes = arrow_signed_at(array->buffers[1], sizeof *offsets, end);
    if (all_bytes - offsets[KERNEL_COLUMN_ROWS] < 8) {
        return false;
    }
    uint32_t bounds[2 * KERNEL_COLUMN_ROWS];
    uint32_t firsts[KERNEL_COLUMN_ROWS];
    for (uint32_t i = 0; i < KERNEL_COLUMN_ROWS; i++) {
        firsts[i] = 2 * i;
    }
    for (size_t i = 0; i < KERNEL_COLUMN_ROWS; i++) {
        bounds[2 * i] = offsets[i] - 1;
        bounds[2 * i + 1] = offsets[i + 1];
    }
    const kernel_column cells = {.text = array->buffers[2], .bounds = bounds, .firsts = firsts};
    self->chunk->settings->kernel->hash_names(cells, self->hasher->seed, self->missing, words);
    return true;
}

/* The kernel takes the short ones, as it does in text. It may write past `count` in `words`. */
static void encode_names(const typed_field *self, const arrow_array *array, int64_t at,
                         size_t count, uint64_t *words)
{
    for (size_t i = 0; i < count; i += KERNEL_COLUMN_ROWS) {
        if (!hash_in_place(self, array, at + (int64_t)i, words + i)) {
            hash_copies(self, array, at + (int64_t)i, count - i, words + i);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (__builtin_expect(words[i] == 0, 0)) {
            const span text = arrow_text_at(self->values->type.value, array, at + (int64_t)i);
            words[i] = name_word(self->hasher, text);
        }
    }
}

static muster_status encode_booleans(const typed_field *self, const arrow_array *array, int64_t at,
                                     size_t count, uint64_t *words, muster_error *error)
{
    uint64_t both[2];
    TRY(encode_text(self, span_of("false"), &both[0], error));
    TRY(encode_text(self, span_of("true"), &both[1], error));
    for (size_t i = 0; i < count; i++) {
        words[i] = both[arrow_bit_at(array->buffers[1], at + (int64_t)i)];
    }
    return MUSTER_OK;
}

static void mark_nulls(const typed_field *self, const arrow_array *array, int64_t first,
                       size_t count, uint64_t *words)
{
    const void *bits = array->null_count != 0 ? array->buffers[0] : NULL;
    const int64_t at = array->offset + first;
    const int64_t end = at + (int64_t)count;
    for (int64_t byte = at / 8; bits != NULL && 8 * byte < end; byte++) {
        for (unsigned nulls = (uint8_t) ~((const uint8_t *)bits)[byte]; nulls != 0;
             nulls &= nulls - 1) {
            const int64_t place = 8 * byte + __builtin_ctz(nulls);
            if (place >= at && place < end) {
                words[place - at] = self->missing;
            }
        }
    }
}

/* Finds the words of up to BLOCK values from number `first` on, as far as it can without their
 * text. `array` is the column, or its dictionary. `words` has room for a multiple of
 * KERNEL_COLUMN_ROWS. */
static muster_status encode_values(const typed_field *self, const arrow_array *array, int64_t first,
                                   size_t count, uint64_t *words, muster_error *error)
{
    const field_hasher *hasher = self->hasher;
    const arrow_column *type = &self->values->type;
    const arrow_kind kind = arrow_column_is_list(type) ? ARROW_LIST : type->value.kind;
    const bool is_number = hasher->kind == FIELD_NUMBER && !cell_has_own_missing(hasher->rules);
    const bool is_name = hasher->kind == FIELD_CATEGORY && !hasher->is_boolean &&
                         !cell_has_own_missing(hasher->rules);
    const int64_t at = array->offset + first;
    if (kind == ARROW_BOOLEAN) {
        TRY(encode_booleans(self, array, at, count, words, error));
    } else if ((kind == ARROW_SIGNED || kind == ARROW_UNSIGNED) && (is_number || is_name)) {
        encode_integers(self, array, at, count, words);
    } else if (kind == ARROW_REAL && is_number) {
        encode_reals(self, array, at, count, words);
    } else if ((kind == ARROW_TEXT || kind == ARROW_TEXT_VIEW) && is_name) {
        encode_names(self, array, at, count, words);
    } else {
        for (size_t i = 0; i < count; i++) {
            words[i] = kind == ARROW_NULL ? self->missing : UNDECIDED;
        }
    }
    if (kind != ARROW_NULL) {
        mark_nulls(self, array, first, count, words);
    }
    return MUSTER_OK;
}

/* The words of the column's memo, or NULL if it has none or another field has taken it. */
static _Atomic uint64_t *claim_memo(const typed_field *self)
{
    dictionary_memo *memo = self->values->memo;
    const void *owner = memo != NULL ? memo->owner : NULL;
    const bool is_first = memo != NULL && owner == NULL &&
                          atomic_compare_exchange_strong(&memo->owner, &owner, self->hasher);
    return is_first || owner == self->hasher ? memo->words : NULL;
}

static uint64_t load_memo(const _Atomic uint64_t *place)
{
    return atomic_load_explicit(place, memory_order_relaxed);
}

static void store_memo(_Atomic uint64_t *place, uint64_t word)
{
    atomic_store_explicit(place, word + MEMO_BIAS, memory_order_relaxed);
}

/* Encodes the dictionary's values around number `index`. Writers number them as they come, so the
 * next rows need the neighbours. */
static muster_status fill_memo(const typed_field *self, size_t index, muster_error *error)
{
    const arrow_array *dictionary = self->values->array->dictionary;
    const size_t first = index - index % MEMO_BLOCK;
    const size_t count = MIN(MEMO_BLOCK, (size_t)dictionary->length - first);
    uint64_t words[MEMO_BLOCK];
    TRY(encode_values(self, dictionary, (int64_t)first, count, words, error));
    for (size_t i = 0; i < count; i++) {
        store_memo(&self->memo[first + i], words[i]);
    }
    return MUSTER_OK;
}

/* Where the memo has the word of the value number `at` of the column, or NULL. */
static inline _Atomic uint64_t *find_in_memo(const typed_field *self, int64_t at)
{
    if (self->memo == NULL) {
        return NULL;
    }
    const arrow_array *array = self->values->array;
    const int64_t index = arrow_integer_at(self->values->type.index, array, array->offset + at);
    return (uint64_t)index < (uint64_t)array->dictionary->length ? &self->memo[index] : NULL;
}

/* A cell that is refused is left to the encoder, which says why. */
static void put_word(const typed_field *self, size_t row, uint64_t word)
{
    self->keys[row * self->stride] = word != UNDECIDED ? word : FAST_ENCODE_UNUSUAL;
    self->has_unusual[row] = (char)(self->has_unusual[row] | (word == UNDECIDED));
}

/* For a row that is not null, and whose word is not at hand. It is value number `at`. */
__attribute__((noinline)) static muster_status encode_slowly(const typed_field *self, size_t row,
                                                             int64_t at, muster_error *error)
{
    _Atomic uint64_t *known = find_in_memo(self, at);
    if (known != NULL && load_memo(known) == 0) {
        TRY(fill_memo(self, (size_t)(known - self->memo), error));
    }
    uint64_t word = known != NULL ? load_memo(known) - MEMO_BIAS : UNDECIDED;
    if (word == UNDECIDED && !self->chunk->rows.at[row].is_bad) {
        TRY(encode_text(self, scan_text(self->chunk, row, self->column), &word, error));
        /* Each chunk that has a value which cannot be spelled must find that out. */
        if (known != NULL && self->chunk->spelling_status == MUSTER_OK) {
            store_memo(known, word);
        }
    }
    put_word(self, row, word);
    return MUSTER_OK;
}

/* The usual case in Parquet is worth a loop of its own: 32-bit indices, none of them null. */
static muster_status copy_from_memo(const typed_field *self, size_t row, int64_t first,
                                    size_t count, muster_error *error)
{
    const arrow_array *array = self->values->array;
    const _Atomic uint64_t *memo = self->memo;
    const uint64_t known = (uint64_t)MIN(array->dictionary->length, INT32_MAX);
    const char *indices = (const char *)array->buffers[1] + 4 * (array->offset + first);
    const size_t stride = self->stride;
    uint64_t *key = self->keys + row * stride;
    /* Another core may have decoded the next block's indices, so it asks for them now. */
    for (size_t at = 0; at < 4 * count; at += 64) {
        __builtin_prefetch(indices + 4 * count + at);
    }
    const size_t far = known > NEAR_VALUES ? count : 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < far; i++) {
        __builtin_prefetch((const char *)memo + 8 * arrow_unsigned_at(indices, 4, (int64_t)i));
    }
    for (size_t i = 0; i < count; i++, key += stride) {
#pragma GCC unroll 4
        for (; i < count; i++, key += stride) {
            const uint64_t index = arrow_unsigned_at(indices, 4, (int64_t)i);
            uint64_t word;
            if (index >= known ||
                __builtin_sub_overflow(load_memo(&memo[index]), MEMO_BIAS, &word)) {
                break;
            }
            *key = word;
        }
        TRY(i < count ? encode_slowly(self, row + i, first + (int64_t)i, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

/* Encodes up to BLOCK rows from `row` on, which are the column's values from number `first` on. */
static muster_status encode_rows(const typed_field *self, size_t row, int64_t first, size_t count,
                                 muster_error *error)
{
    const arrow_array *array = self->values->array;
    if (self->memo != NULL && self->values->type.index.width == 4 && array->null_count == 0) {
        return copy_from_memo(self, row, first, count, error);
    }
    uint64_t words[BLOCK];
    if (self->values->memo == NULL) {
        TRY(encode_values(self, array, first, count, words, error));
    } else {
        for (size_t i = 0; i < count; i++) {
            const _Atomic uint64_t *known = find_in_memo(self, first + (int64_t)i);
            words[i] = MAX(known != NULL ? load_memo(known) : 0, 1) - MEMO_BIAS;
        }
        mark_nulls(self, array, first, count, words);
    }
    const size_t stride = self->stride;
    uint64_t *key = self->keys + row * stride;
    for (size_t i = 0; i < count; i++, key += stride) {
        *key = words[i];
        if (__builtin_expect(words[i] == UNDECIDED, 0)) {
            TRY(encode_slowly(self, row + i, first + (int64_t)i, error));
        }
    }
    return MUSTER_OK;
}

/* For a column that a folder gives, or that is absent. */
static muster_status encode_constant(const typed_field *self, muster_error *error)
{
    const bool is_there = scan_has_column(self->chunk, self->column);
    uint64_t word;
    TRY(encode_text(self, is_there ? scan_text(self->chunk, 0, self->column) : span_of(""), &word,
                    error));
    for (size_t row = 0; row < self->chunk->rows.count; row++) {
        put_word(self, row, word);
    }
    return MUSTER_OK;
}

/* How many of the chunk's rows from `row` on, up to BLOCK, have no blank row between them. */
static size_t count_neighbours(const scan_chunk *chunk, size_t row)
{
    const scan_row *rows = chunk->rows.at + row;
    const size_t most = MIN(BLOCK, chunk->rows.count - row);
    size_t count = rows[most - 1].first_cell - rows[0].first_cell == most - 1 ? most : 1;
    while (count < most && rows[count].first_cell - rows[0].first_cell == count) {
        count++;
    }
    return count;
}

/* Encodes a few neighbouring fields, a block of rows at a time. The block's keys then stay in the
 * nearest cache, and the fields' memos in the next. */
static muster_status encode_group(const scan_chunk *chunk, typed_field *fields, size_t count,
                                  muster_error *error)
{
    for (typed_field *next = fields; next < fields + count; next++) {
        TRY(next->values->array == NULL ? encode_constant(next, error) : MUSTER_OK);
        next->memo = claim_memo(next);
    }
    for (size_t row = 0, rows; row < chunk->rows.count; row += rows) {
        const int64_t first = chunk->read.rows.first + chunk->rows.at[row].first_cell;
        rows = count_neighbours(chunk, row);
        for (const typed_field *next = fields; next < fields + count; next++) {
            TRY(next->values->array != NULL ? encode_rows(next, row, first, rows, error)
                                            : MUSTER_OK);
        }
    }
    return MUSTER_OK;
}

muster_status typed_encode_read(const field_hasher *hashers, const row_layout *layout,
                                scan_chunk *chunk, cell_scratch *scratch, uint64_t *keys,
                                char *has_unusual, muster_error *error)
{
    const size_t fields = fast_encode_fields(layout);
    memset(has_unusual, false, chunk->rows.count);
    for (size_t i = 0; i < fields && chunk->rows.count > 0;) {
        typed_field group[GROUP_FIELDS];
        size_t count = 0;
        for (; count < GROUP_FIELDS && i < fields; count++, i++) {
            group[count] = (typed_field){.hasher = &hashers[i],
                                         .chunk = chunk,
                                         .column = i,
                                         .values = &chunk->read.rows.columns.at[i],
                                         .scratch = scratch,
                                         .keys = keys + 1 + i,
                                         .stride = 1 + fields,
                                         .has_unusual = has_unusual,
                                         .missing = hasher_missing_word(&hashers[i])};
        }
        TRY(encode_group(chunk, group, count, error));
    }
    return MUSTER_OK;
}
