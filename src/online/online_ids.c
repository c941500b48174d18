#include "online/online_ids.h"

#include "party/half.h"

static muster_status read_texts(const json_t *joined, const char *key, strings *out,
                                muster_error *error)
{
    const json_t *list = json_object_get(joined, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        TRY(strings_add(out, span_of(text != NULL ? text : ""), error));
    }
    return MUSTER_OK;
}

static muster_status choose_columns(id_columns *out, const json_t *joined, id_flags given,
                                    muster_error *error)
{
    SCOPED(strings_free) strings names = {0};
    SCOPED(strings_free) strings steps = {0};
    TRY(read_texts(joined, "columns", &names, error));
    TRY(read_texts(joined, "normalize", &steps, error));
    TRY(names.count == 0 ? strings_add(&names, span_of(HALF_USUAL_ID), error) : MUSTER_OK);
    if (given.columns.count > 0 && names.count != given.columns.count) {
        return FAIL(error, MUSTER_INVALID,
                    "the join's id has %zu column%s, so give --id that often, or leave it out",
                    names.count, names.count > 1 ? "s" : "");
    }
    TRY(id_columns_parse(out, given.columns.count > 0 ? &given.columns : &names, &given.normalize,
                         error));
    if (given.normalize.count > 0) {
        return MUSTER_OK;
    }
    /* A step names its column by place, so it holds under any other name. */
    SCOPED(id_columns_free) id_columns as_joined = {0};
    TRY(id_columns_parse(&as_joined, &names, &steps, error));
    return ARRAY_APPEND(&out->steps, as_joined.steps.at, as_joined.steps.count, error);
}

muster_status online_ids_choose(online_ids *self, const json_t *joined, id_flags given,
                                muster_error *error)
{
    TRY(choose_columns(&self->columns, joined, given, error));
    for (size_t i = 0; i < given.missing.count; i++) {
        TRY(strings_add(&self->missing, span_of(given.missing.items[i]), error));
    }
    return given.missing.count > 0 ? MUSTER_OK
                                   : read_texts(joined, "missing", &self->missing, error);
}

muster_status online_ids_hash(const online_ids *self, id_reader *scratch, const span *cells,
                              id_hash *out, muster_error *error)
{
    scratch->rules = RULES_LATEST; /* At both parties, whichever release made the join. */
    span id = {0};
    for (size_t part = 0; part < self->columns.names.count; part++) {
        id = cells[part];
        if (id.size > CSV_MAX_CELL || text_valid_prefix(id) < id.size) {
            return FAIL(error, MUSTER_INVALID, "the id is too long, or is not UTF-8");
        }
        TRY(id_reader_add(scratch, &self->columns, part, &self->missing, &id, error));
    }
    *out = id_hash_of(id);
    return MUSTER_OK;
}

void online_ids_free(online_ids *self)
{
    id_columns_free(&self->columns);
    strings_free(&self->missing);
}
