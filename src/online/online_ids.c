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

muster_status online_ids_choose(id_columns *out, const json_t *joined, id_flags given,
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
