#include "serve/request_rows.h"

#include "base/hash.h"

#define LEAST_KEY_SLOTS 1024

muster_status request_rows_begin(request_rows *self, size_t count, muster_error *error)
{
    const size_t cells = count * self->schema->fields.count;
    TRY(ARRAY_RESERVE(&self->starts, cells, error));
    TRY(ARRAY_RESERVE(&self->cells, cells, error));
    TRY(ARRAY_RESERVE(&self->text, 1, error));
    memset(self->starts.at, 0, cells * sizeof *self->starts.at);
    self->count = count;
    self->text.count = 1;
    return MUSTER_OK;
}

static muster_status find_in_schema(const schema *layout, span key, uint32_t *column,
                                    muster_error *error)
{
    SCOPED(strings_free) strings spelled = {0};
    *column = NO_COLUMN;
    if (text_valid_prefix(key) == key.size) {
        TRY(cell_add_name(&spelled, key, error));
        const field *found = schema_find(layout, spelled.items[0]);
        *column = found != NULL ? (uint32_t)(found - layout->fields.at) : NO_COLUMN;
    }
    return MUSTER_OK;
}

/* Empties the table of keys, so that requests with ever new keys cannot fill it. */
static muster_status forget_keys(request_rows *self, muster_error *error)
{
    size_t slots = LEAST_KEY_SLOTS;
    while (slots < 4 * self->schema->fields.count) {
        slots *= 2;
    }
    TRY(ARRAY_RESERVE(&self->keys, slots, error));
    memset(self->keys.at, 0, slots * sizeof *self->keys.at);
    self->keys.count = slots;
    self->known_keys = 0;
    return MUSTER_OK;
}

muster_status request_rows_find(request_rows *self, span key, uint32_t *column, muster_error *error)
{
    if (key.size > sizeof self->keys.at->text) {
        return find_in_schema(self->schema, key, column, error);
    }
    TRY(2 * self->known_keys >= self->keys.count ? forget_keys(self, error) : MUSTER_OK);
    for (uint64_t place = XXH3_64bits(key.data, key.size);; place++) {
        known_key *slot = &self->keys.at[place & (self->keys.count - 1)];
        if (slot->stored_size == 0) {
            TRY(find_in_schema(self->schema, key, &slot->column, error));
            memcpy(slot->text, key.data, key.size);
            slot->stored_size = (uint32_t)key.size + 1;
            self->known_keys++;
        }
        if (slot->stored_size == key.size + 1 && memcmp(slot->text, key.data, key.size) == 0) {
            *column = slot->column;
            return MUSTER_OK;
        }
    }
}

static muster_status fail_in(const request_rows *self, size_t column, const char *cause,
                             muster_error *error)
{
    return FAIL(error, MUSTER_INVALID, "column \"%s\": %s", self->schema->fields.at[column].name,
                cause);
}

static inline muster_status begin_cell(request_rows *self, size_t row, size_t column,
                                       muster_error *error)
{
    if (request_rows_has(self, row, column)) {
        return fail_in(self, column, "it is given twice", error);
    }
    self->starts.at[row * self->schema->fields.count + column] = (uint32_t)self->text.count;
    return MUSTER_OK;
}

/* Appends `value`, with a backslash before each quote and backslash if it `is_quoted`. It leaves
 * room for one byte more. */
static inline muster_status append_value(request_rows *self, size_t column, span value,
                                         bool is_quoted, muster_error *error)
{
    byte_array *text = &self->text;
    if (text->count + 2 * value.size + 1 > text->capacity) {
        TRY(ARRAY_RESERVE(text, text->count + 2 * value.size + 1, error));
    }
    char *to = text->at + text->count;
    for (size_t i = 0; i < value.size; i++) {
        const char byte = value.data[i];
        if (byte == '\0') {
            return fail_in(self, column, "the value holds a NUL character", error);
        }
        if (is_quoted && (byte == '"' || byte == '\\')) {
            *to++ = '\\';
        }
        *to++ = byte;
    }
    text->count = (size_t)(to - text->at);
    return MUSTER_OK;
}

muster_status request_rows_set(request_rows *self, size_t row, size_t column, span value,
                               muster_error *error)
{
    TRY(begin_cell(self, row, column, error));
    TRY(append_value(self, column, value, false, error));
    self->text.at[self->text.count++] = '\0';
    return MUSTER_OK;
}

/* A list is written as ["a","b"], in which a value may hold anything. The rules of release 0.1 know
 * only a|b. */
muster_status request_rows_set_in_list(request_rows *self, size_t row, size_t column, span value,
                                       size_t index, size_t count, muster_error *error)
{
    const cell_rules rules = schema_cell_rules(self->schema);
    const bool has_brackets = rules.version >= RULES_2;
    const span separator = span_of(has_brackets ? "\",\"" : rules.list_separator);
    if (!has_brackets && memmem(value.data, value.size, separator.data, separator.size) != NULL) {
        return fail_in(self, column,
                       text_format("a value holds %s, which would split it", separator.data).text,
                       error);
    }
    TRY(index == 0 ? begin_cell(self, row, column, error) : MUSTER_OK);
    const span before = index > 0 ? separator : span_of(has_brackets ? "[\"" : "");
    TRY(ARRAY_APPEND(&self->text, before.data, before.size, error));
    TRY(append_value(self, column, value, has_brackets, error));
    const char *ending = has_brackets ? "\"]" : "";
    return index + 1 == count ? ARRAY_APPEND(&self->text, ending, strlen(ending) + 1, error)
                              : MUSTER_OK;
}

static muster_status read_cell(request_rows *self, size_t row, size_t column,
                               const request_value *value, muster_error *error)
{
    if (value->kind < VALUE_ARRAY) {
        return request_rows_set(self, row, column, value_text(value), error);
    }
    if (!field_is_list(&self->schema->fields.at[column])) {
        return fail_in(self, column, "expected one value, found an array or an object", error);
    }
    if (value->kind == VALUE_OBJECT) {
        return fail_in(self, column, "expected an array, found an object", error);
    }
    for (size_t i = 0; i < value->size; i++) {
        const request_value *element = value_first(value) + i;
        if (element->kind >= VALUE_ARRAY) {
            return fail_in(self, column, "a list cannot hold arrays or objects", error);
        }
        TRY(request_rows_set_in_list(self, row, column, value_text(element), i, value->size,
                                     error));
    }
    return value->size == 0 ? request_rows_set(self, row, column, span_of(""), error) : MUSTER_OK;
}

muster_status request_rows_read(request_rows *self, size_t row, const request_value *object,
                                muster_error *error)
{
    if (object->kind != VALUE_OBJECT) {
        return FAIL(error, MUSTER_INVALID, "expected an object such as {\"%s\": ...}",
                    self->schema->fields.at[0].name);
    }
    for (const request_value *key = value_first(object); key < value_next(object);
         key = value_next(key + 1)) {
        uint32_t column;
        TRY(request_rows_find(self, value_text(key), &column, error));
        TRY(column != NO_COLUMN ? read_cell(self, row, column, key + 1, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

muster_status request_rows_check(const request_rows *self, size_t row, size_t defaults,
                                 muster_error *error)
{
    const size_t fields = self->schema->fields.count;
    const uint32_t *own = self->starts.at + row * fields;
    const uint32_t *usual = self->starts.at + defaults * fields;
    for (size_t i = 0; i < fields; i++) {
        if ((own[i] | usual[i]) == 0 &&
            !schema_is_optional(self->schema, &self->schema->fields.at[i])) {
            return fail_in(self, i, "it is absent; give null for a missing value", error);
        }
    }
    return MUSTER_OK;
}

const char *const *request_rows_cells(request_rows *self)
{
    const size_t count = self->count * self->schema->fields.count;
    const char *text = self->text.at;
    const uint32_t *starts = self->starts.at;
    const char **cells = self->cells.at;
    for (size_t i = 0; i < count; i++) {
        cells[i] = starts[i] != 0 ? text + starts[i] : NULL;
    }
    return cells;
}

void request_rows_free(request_rows *self)
{
    free(self->keys.at);
    free(self->text.at);
    free(self->starts.at);
    free(self->cells.at);
}
