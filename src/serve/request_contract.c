#include "serve/request_contract.h"

muster_status request_contract_open(request_contract *self, const served_model *first,
                                    muster_error *error)
{
    TRY(schema_from_json(&self->schema, json_object_get(first->file.metadata, "schema"), error));
    const schema *columns = first->columns; /* A half's requests have more than its schema. */
    for (size_t i = first->file.schema.fields.count; i < columns->fields.count; i++) {
        TRY(schema_add(&self->schema, &columns->fields.at[i], error));
    }
    for (size_t i = 0; i < first->file.outputs.count; i++) {
        TRY(strings_add(&self->outputs, span_of(first->file.outputs.items[i]), error));
    }
    return MUSTER_OK;
}

/* Whether `next` reads every value that `first` does. */
static bool takes_values_of(const field *next, const field *first)
{
    switch (next->kind) {
    case FIELD_CATEGORY:
        return !field_is_list(first);
    case FIELD_NUMBER:
        return first->kind == FIELD_NUMBER && (next->is_boolean || !first->is_boolean);
    case FIELD_TIME:
        return first->kind == FIELD_TIME && next->time_format == first->time_format;
    case FIELD_VECTOR:
        return first->kind == FIELD_VECTOR && next->vector.length == first->vector.length;
    default:
        return true;
    }
}

/* Whether every spelling of a missing value under `first` is one under `next`. */
static bool takes_missing_of(cell_rules next, cell_rules first)
{
    bool takes_all = cell_has_own_missing(first) || !cell_has_own_missing(next);
    for (size_t i = 0; i < first.missing->count; i++) {
        takes_all &= cell_is_missing_under(next, span_of(first.missing->items[i]));
    }
    return takes_all;
}

/* The flags that say how cells are written must not change what a client's text means. */
static muster_status check_spellings(const field *of, cell_rules first, cell_rules next,
                                     muster_error *error)
{
    if (field_is_list(of) && strcmp(first.list_separator, next.list_separator) != 0) {
        return FAIL(error, MUSTER_INVALID, "column \"%s\" has another --list-separator", of->name);
    }
    const bool takes_any_text =
        of->kind == FIELD_CATEGORY || of->kind == FIELD_MULTI || of->kind == FIELD_SEQUENCE;
    return takes_any_text || takes_missing_of(next, first)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "it has another --missing, so column \"%s\" would refuse some missing values",
                      of->name);
}

static muster_status check_column(const schema *first, const schema *next, const field *of,
                                  muster_error *error)
{
    const field *before = schema_find(first, of->name);
    if (!schema_is_optional(next, of) && (before == NULL || schema_is_optional(first, before))) {
        return FAIL(error, MUSTER_INVALID, "it needs column \"%s\", which requests need not have",
                    of->name);
    }
    if (before == NULL) {
        return MUSTER_OK;
    }
    if (takes_values_of(of, before)) {
        return check_spellings(of, schema_cell_rules(first), schema_cell_rules(next), error);
    }
    return before->kind != of->kind
               ? FAIL(error, MUSTER_INVALID, "the kind of column \"%s\" has changed from %s to %s",
                      of->name, field_kind_name(before->kind), field_kind_name(of->kind))
               : FAIL(error, MUSTER_INVALID, "column \"%s\" has another %s", of->name,
                      of->kind == FIELD_VECTOR ? "length" : "format");
}

muster_status request_contract_check(const request_contract *self, const served_model *next,
                                     muster_error *error)
{
    for (size_t i = 0; i < next->columns->fields.count; i++) {
        TRY(check_column(&self->schema, next->columns, &next->columns->fields.at[i], error));
    }
    for (size_t i = 0; i < self->outputs.count; i++) {
        if (strings_find(&next->file.outputs, self->outputs.items[i]) == next->file.outputs.count) {
            return FAIL(error, MUSTER_INVALID, "it has no output \"%s\"", self->outputs.items[i]);
        }
    }
    return MUSTER_OK;
}

void request_contract_free(request_contract *self)
{
    schema_free(&self->schema);
    strings_free(&self->outputs);
}
