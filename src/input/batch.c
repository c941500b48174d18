#include "input/batch.h"

#include "input/csv.h"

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

/* The way to a value has up to three steps: its index, its place in the dictionary, and its text.
 * This asks for what step number `step` reads, in one column. */
__attribute__((always_inline)) static inline void
prefetch_step(const batch_run *self, const batch_column *column, int step)
{
    const arrow_column *type = &column->type;
    const bool has_index = type->index.kind != ARROW_ABSENT;
    if ((step == 0 && !has_index) || (step == 2 && type->value.kind != ARROW_TEXT)) {
        return;
    }
    const arrow_array array = *column->array;
    const arrow_array values = has_index ? *array.dictionary : array;
    for (size_t i = 0; i < self->kept.count; i++) {
        int64_t at = array.offset + self->first + self->kept.at[i];
        if (step == 0) {
            __builtin_prefetch((const char *)array.buffers[1] + (size_t)at * type->index.width);
            continue;
        }
        at = has_index ? arrow_integer_at(type->index, &array, at) : at - array.offset;
        if ((uint64_t)at >= (uint64_t)values.length) {
            continue;
        }
        at += values.offset;
        __builtin_prefetch(step == 1
                               ? (const char *)values.buffers[1] + (size_t)at * type->value.width
                               : arrow_text_at(type->value, &values, at).data);
    }
}

void batch_run_prefetch(const batch_run *self)
{
#pragma GCC unroll 3
    for (int step = 0; step < 3; step++) {
        for (size_t i = 0; i < self->columns.count; i++) {
            const batch_column *column = &self->columns.at[i];
            if (column->array != NULL && !arrow_column_is_list(&column->type) &&
                column->type.value.width > 0) {
                prefetch_step(self, column, step);
            }
        }
    }
}

int batch_run_bit(const batch_run *self, size_t row, size_t column)
{
    const arrow_type type = self->columns.at[column].type.value;
    int64_t at = self->first + (int64_t)row;
    const arrow_array *values = find_value(&self->columns.at[column], &at);
    if (values != NULL && type.kind == ARROW_BOOLEAN) {
        return arrow_bit_at(values->buffers[1], at);
    }
    const bool is_integer = type.kind == ARROW_SIGNED || type.kind == ARROW_UNSIGNED;
    const int64_t value = values != NULL && is_integer ? arrow_integer_at(type, values, at) : -1;
    return (value | 1) == 1 ? (int)value : -1;
}

/* Does the usual values, which are integers and ASCII. Text stays where it is. */
static inline bool spell_quickly(batch_run *self, size_t row, size_t column, span *out)
{
    const arrow_type type = self->columns.at[column].type.value;
    int64_t at = self->first + (int64_t)row;
    const arrow_array *values = find_value(&self->columns.at[column], &at);
    if (values != NULL && type.kind == ARROW_SIGNED) {
        const char *end = digits_of_integer(self->digits, arrow_integer_at(type, values, at));
        *out = (span){self->digits, (size_t)(end - self->digits)};
        return true;
    }
    if (values == NULL || type.kind != ARROW_TEXT) {
        return false;
    }
    *out = arrow_text_at(type, values, at);
    return out->size > 0 && out->size <= CSV_MAX_CELL &&
           arrow_text_end(type, values) - (out->data + out->size) >= CSV_SLACK &&
           arrow_is_ascii(*out);
}

muster_status batch_run_spell(batch_run *self, size_t row, size_t column, rules_version rules,
                              span *out, muster_error *error)
{
    if (spell_quickly(self, row, column, out)) {
        return MUSTER_OK;
    }
    batch_column *of = &self->columns.at[column];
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
                              : FAIL(error, MUSTER_INVALID, "byte 0x%02x is not UTF-8 text",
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
}
