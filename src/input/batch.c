#include "input/batch.h"

#include "input/csv.h"

#define KEPT_AT_ONCE ((size_t)128)
#define INTEGER_BYTES ((size_t)24) /* What digits_of_integer() may write. */

static muster_status add_memo(batch_column *self, const batch_column *earlier, muster_error *error)
{
    if (self->type.index.kind == ARROW_ABSENT || arrow_column_is_list(&self->type)) {
        return MUSTER_OK;
    }
    const size_t values = (size_t)self->array->dictionary->length;
    self->memo = earlier != NULL && earlier->memo != NULL &&
                         arrow_is_same_array(self->array->dictionary, earlier->array->dictionary)
                     ? earlier->memo
                     : calloc(1, sizeof *self->memo + values * sizeof *self->memo->words);
    if (self->memo == NULL) {
        return FAIL_MEMORY(error);
    }
    self->memo->holders++;
    return MUSTER_OK;
}

muster_status batch_check(const arrow_array *array, const arrow_column *types, size_t count,
                          const char *name, muster_error *error)
{
    bool fits = array->n_children == (int64_t)count && array->length >= 0 && array->offset >= 0 &&
                array->n_buffers >= 1;
    for (size_t i = 0; fits && i < count; i++) {
        fits = arrow_column_fits(&types[i], array->children[i], array->offset + array->length);
    }
    return fits ? MUSTER_OK
                : FAIL(error, MUSTER_INVALID, "%s has a batch that does not fit its schema", name);
}

muster_status batch_create(arrow_array *array, const arrow_column *types,
                           const shared_batch *earlier, shared_batch **out, muster_error *error)
{
    const size_t count = (size_t)array->n_children;
    arrow_array taken = *array;
    array->release = NULL;
    SCOPED(batch_drop) shared_batch *self = calloc(1, sizeof *self + count * sizeof *self->columns);
    if (self == NULL) {
        taken.release(&taken);
        return FAIL_MEMORY(error);
    }
    self->holders = 1;
    self->array = taken;
    self->count = count;
    for (size_t i = 0; i < count; i++) {
        self->columns[i] = (batch_column){.type = types[i], .array = taken.children[i]};
        TRY(add_memo(&self->columns[i], earlier != NULL ? &earlier->columns[i] : NULL, error));
    }
    self->holders++;
    *out = self;
    return MUSTER_OK;
}

void batch_drop(shared_batch **self)
{
    shared_batch *dropped = *self;
    *self = NULL;
    if (dropped == NULL || --dropped->holders > 0) {
        return;
    }
    for (size_t i = 0; i < dropped->count; i++) {
        dictionary_memo *memo = dropped->columns[i].memo;
        if (memo != NULL && --memo->holders == 0) {
            free(memo);
        }
    }
    dropped->array.release(&dropped->array);
    free(dropped);
}

/* Gives the array that has value number *at of a column, and sets *at to its place there, with the
 * array's offset. Gives NULL unless it is one value, and not null. */
static inline const arrow_array *find_value(const batch_column *column, int64_t *at)
{
    const arrow_array *array = column->array;
    if (array == NULL || arrow_column_is_list(&column->type) ||
        column->type.value.kind == ARROW_NULL || arrow_is_null(array, *at)) {
        return NULL;
    }
    if (column->type.index.kind != ARROW_ABSENT) {
        *at = arrow_integer_at(column->type.index, array, array->offset + *at);
        array = array->dictionary;
        if ((uint64_t)*at >= (uint64_t)array->length || arrow_is_null(array, *at)) {
            return NULL;
        }
    }
    *at += array->offset;
    return array;
}

static uint64_t read_bit(const batch_column *column, int64_t at)
{
    const arrow_type type = column->type.value;
    const arrow_array *values = find_value(column, &at);
    if (values != NULL && (type.kind == ARROW_SIGNED || type.kind == ARROW_UNSIGNED)) {
        return (uint64_t)arrow_integer_at(type, values, at);
    }
    return values != NULL && type.kind == ARROW_BOOLEAN ? arrow_bit_at(values->buffers[1], at)
                                                        : UINT64_MAX;
}

void batch_run_read_bits(const batch_run *self, size_t column, uint64_t *out, size_t stride)
{
    const batch_column *of = &self->columns.at[column];
    const uint32_t *kept = self->kept.at;
    const size_t count = self->kept.count;
    size_t done = 0;
    /* In Parquet a label is a dictionary of two values, each of which is read once. */
    if (of->memo != NULL && of->type.index.width == 4 && of->array->null_count == 0) {
        const char *indices =
            (const char *)of->array->buffers[1] + 4 * (of->array->offset + self->first);
        const batch_column entries = {.type = {.value = of->type.value},
                                      .array = of->array->dictionary};
        const uint64_t known = (uint64_t)MIN(entries.array->length, 2);
        const uint64_t bits[] = {known > 0 ? read_bit(&entries, 0) : 0,
                                 known > 1 ? read_bit(&entries, 1) : 0};
        for (uint64_t index;
             done < count && (index = arrow_unsigned_at(indices, 4, kept[done])) < known; done++) {
            out[done * stride] = bits[index];
        }
    }
    for (; done < count; done++) {
        out[done * stride] = read_bit(of, self->first + kept[done]);
    }
}

/* Whether spell_quickly() can do some of the column's values. */
static bool is_spelled_quickly(const batch_column *column)
{
    const arrow_kind kind = column->type.value.kind;
    return column->array != NULL && !arrow_column_is_list(&column->type) &&
           (kind == ARROW_SIGNED || kind == ARROW_TEXT);
}

/* The text of a value that find_value() has given, if it is an integer or ASCII. Otherwise its data
 * is NULL. An integer's goes to `digits`, and any other stays where it is. */
static inline span spell_quickly(arrow_type type, const arrow_array *values, int64_t at,
                                 char *digits)
{
    if (type.kind == ARROW_SIGNED) {
        const char *end = digits_of_integer(digits, arrow_integer_at(type, values, at));
        return (span){digits, (size_t)(end - digits)};
    }
    const span text = arrow_text_at(type, values, at);
    const bool is_usual = text.size > 0 && text.size <= CSV_MAX_CELL &&
                          arrow_text_end(type, values) - (text.data + text.size) >= CSV_SLACK &&
                          arrow_is_ascii(text);
    return is_usual ? text : (span){0};
}

/* Spells up to KEPT_AT_ONCE of the kept rows from number `first` on, in one column. The way to a
 * value has up to three steps, and each loop asks the processor for what the next one reads. */
static void spell_some_kept(const batch_run *self, const batch_column *column, size_t first,
                            span *out, char *digits)
{
    const size_t count = MIN(KEPT_AT_ONCE, self->kept.count - first);
    const arrow_type type = column->type.value;
    const arrow_type index = column->type.index;
    const arrow_array array = *column->array;
    const arrow_array values = index.kind != ARROW_ABSENT ? *array.dictionary : array;
    int64_t places[KEPT_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        const int64_t row = self->first + self->kept.at[first + i];
        const int64_t place =
            index.kind != ARROW_ABSENT ? arrow_integer_at(index, &array, array.offset + row) : row;
        places[i] =
            (uint64_t)place < (uint64_t)values.length && !arrow_is_null(&array, row) ? place : -1;
        __builtin_prefetch((const char *)values.buffers[1] +
                           (size_t)(values.offset + MAX(places[i], 0)) * type.width);
    }
    for (size_t i = 0; type.kind == ARROW_TEXT && i < count; i++) {
        if (places[i] >= 0) {
            __builtin_prefetch(arrow_text_at(type, &values, values.offset + places[i]).data);
        }
    }
    for (size_t i = 0; i < count; i++, digits += INTEGER_BYTES) {
        if (places[i] >= 0 && !arrow_is_null(&values, places[i])) {
            out[i] = spell_quickly(type, &values, values.offset + places[i], digits);
        } else {
            out[i] = (span){places[i] >= 0 ? digits : NULL, 0};
        }
    }
}

muster_status batch_run_spell_kept(batch_run *self, muster_error *error)
{
    const size_t rows = self->kept.count;
    self->texts.count = self->columns.count * rows;
    TRY(ARRAY_RESERVE(&self->texts, self->texts.count, error));
    TRY(ARRAY_RESERVE(&self->kept_digits, self->texts.count * INTEGER_BYTES + CSV_SLACK, error));
    char *digits = self->kept_digits.at;
    for (size_t i = 0; i < self->columns.count; i++) {
        const batch_column *column = &self->columns.at[i];
        span *texts = self->texts.at + i * rows;
        if (!is_spelled_quickly(column)) {
            memset(texts, 0, rows * sizeof *texts);
            continue;
        }
        for (size_t first = 0; first < rows; first += KEPT_AT_ONCE) {
            spell_some_kept(self, column, first, texts + first, digits + first * INTEGER_BYTES);
        }
        digits += column->type.value.kind == ARROW_SIGNED ? rows * INTEGER_BYTES : 0;
    }
    return MUSTER_OK;
}

muster_status batch_run_spell(batch_run *self, size_t row, size_t column, rules_version rules,
                              span *out, muster_error *error)
{
    batch_column *of = &self->columns.at[column];
    int64_t at = self->first + (int64_t)row;
    const arrow_array *values = is_spelled_quickly(of) ? find_value(of, &at) : NULL;
    *out = values != NULL ? spell_quickly(of->type.value, values, at, self->digits) : (span){0};
    if (out->data != NULL) {
        return MUSTER_OK;
    }
    byte_array *cell = &self->cell;
    cell->count = 0;
    TRY(arrow_column_spell(&of->type, of->array, self->first + (int64_t)row, rules, cell, error));
    if (cell->count + CSV_SLACK > cell->capacity) {
        TRY(ARRAY_RESERVE(cell, cell->count + CSV_SLACK, error));
    }
    *out = (span){cell->at, cell->count};
    if (of->type.fault[0] != '\0') {
        return FAIL(error, MUSTER_INVALID, "%s, or leave the column out", of->type.fault);
    }
    if (out->size > CSV_MAX_CELL) {
        return FAIL(error, MUSTER_INVALID, "the cell is longer than the limit of %s",
                    text_size(CSV_MAX_CELL).text);
    }
    const size_t valid = arrow_column_is_text(&of->type) ? text_valid_prefix(*out) : out->size;
    return valid == out->size ? MUSTER_OK
                              : FAIL(error, MUSTER_INVALID,
                                     "byte 0x%02x is not UTF-8 text; if the column is binary, cast "
                                     "it to text such as hexadecimal, or leave it out",
                                     (uint8_t)out->data[valid]);
}

muster_status batch_run_size(batch_run *self, size_t row, size_t column, rules_version rules,
                             size_t *out, muster_error *error)
{
    batch_column *of = &self->columns.at[column];
    int64_t at = self->first + (int64_t)row;
    if (of->array != NULL && arrow_column_is_list(&of->type)) {
        self->cell.count = 0;
        TRY(arrow_column_spell(&of->type, of->array, at, rules, &self->cell, error));
        *out = self->cell.count;
        return MUSTER_OK;
    }
    const arrow_array *values = arrow_column_is_text(&of->type) ? find_value(of, &at) : NULL;
    *out = values != NULL ? arrow_text_at(of->type.value, values, at).size : 0;
    return MUSTER_OK;
}

void batch_run_free(batch_run *self)
{
    batch_drop(&self->batch);
    free(self->kept.at);
    free(self->columns.at);
    free(self->cell.at);
    free(self->texts.at);
    free(self->kept_digits.at);
}
