#include "features/hasher.h"

#include "cell/boolean.h"

#include <stdio.h>

static size_t bin_of(const field *of, double value)
{
    if (of->edge_count == 0) {
        return 0;
    }
    size_t low = 0;
    for (size_t count = of->edge_count; count > 1; count -= count / 2) {
        low += (of->edges[low + count / 2 - 1] <= value) * (count / 2);
    }
    return low + (of->edges[low] <= value);
}

void hasher_prepare(field_hasher *self, const schema *layout, const field *of)
{
    self->field = of;
    self->rules = schema_cell_rules(layout);
    self->kind = of->kind;
    self->seed = schema_seed(layout, of->name);
    self->missing_key = self->bin_keys[0] = hasher_text_key(self, span_of(""));
    for (size_t bin = 0; bin <= MAX(of->edge_count, 1); bin++) {
        char digits[24];
        snprintf(digits, sizeof digits, "%zu", bin);
        self->bin_keys[1 + bin] = hasher_text_key(self, span_of(digits));
    }
    self->small_bins[0] = 0;
    for (size_t count = 0; of->kind == FIELD_NUMBER && count < HASHER_SMALL_COUNTS; count++) {
        self->small_bins[1 + count] = (uint16_t)(1 + bin_of(of, (double)count));
    }
}

muster_status hasher_spell(const field_hasher *self, span *text, byte_array *scratch,
                           muster_error *error)
{
    TRY(cell_spell(self->rules, text, scratch, error));
    const boolean meaning = self->field->is_boolean ? boolean_read(*text) : BOOLEAN_NEITHER;
    if (meaning != BOOLEAN_NEITHER) {
        *text = span_of(meaning == BOOLEAN_TRUE ? "1" : "0"); /* As a number's bins are named. */
    }
    return MUSTER_OK;
}

muster_status hasher_category_key(const field_hasher *self, span text, cell_scratch *scratch,
                                  uint64_t *key, muster_error *error)
{
    TRY(hasher_spell(self, &text, &scratch->spelled, error));
    *key = hasher_text_key(self, text);
    return MUSTER_OK;
}

numeral hasher_read_number(const field_hasher *self, span text, number_style style)
{
    const numeral read = cell_read_number(self->rules, text, style);
    const boolean meaning =
        self->field->is_boolean && read.kind == NUMBER_TEXT ? boolean_read(text) : BOOLEAN_NEITHER;
    return meaning != BOOLEAN_NEITHER ? (numeral){.kind = NUMBER_VALID, .value = meaning} : read;
}

uint64_t hasher_number_key(const field_hasher *self, double value)
{
    return self->bin_keys[1 + bin_of(self->field, value)];
}

static int by_value(const void *one, const void *other)
{
    const uint64_t a = *(const uint64_t *)one;
    const uint64_t b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

/* Appends the count and the keys, sorted so that a|b and b|a are the same row. */
static muster_status encode_list(const field_hasher *self, span text, cell_scratch *scratch,
                                 u64_array *row, muster_error *error)
{
    TRY(ARRAY_RESERVE(row, row->count + text.size / 2 + 3, error));
    uint64_t *keys = row->at + row->count + 1;
    size_t count = 0;
    for (list_reader list = list_open(text, self->rules); list.rest.size > 0;) {
        span value;
        TRY(list_next(&list, &value, &scratch->unquoted, error));
        TRY(hasher_spell(self, &value, &scratch->spelled, error));
        keys[count] = hasher_text_key(self, value);
        count += keys[count] != self->missing_key;
    }
    qsort(keys, count, sizeof *keys, by_value);
    if (count == 0) {
        keys[count++] = self->missing_key;
    }
    keys[-1] = count;
    row->count += 1 + count;
    return MUSTER_OK;
}

muster_status hasher_encode(const field_hasher *self, span text, number_style style,
                            cell_scratch *scratch, u64_array *row, number_kind *read,
                            muster_error *error)
{
    *read = NUMBER_VALID;
    if (self->kind == FIELD_MULTI) {
        return encode_list(self, text, scratch, row, error);
    }
    if (self->kind == FIELD_CATEGORY) {
        TRY(hasher_spell(self, &text, &scratch->spelled, error));
        row->at[row->count++] = hasher_text_key(self, text);
        return MUSTER_OK;
    }
    const numeral number = hasher_read_number(self, text, style);
    const bool is_missing = number.kind == NUMBER_MISSING;
    *read = is_missing ? NUMBER_VALID : number.kind;
    row->at[row->count++] = is_missing ? self->missing_key : hasher_number_key(self, number.value);
    return MUSTER_OK;
}
