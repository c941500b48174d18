#include "onnx/tables.h"

#include "features/members.h"

static size_t value_width(const model *of)
{
    return 1 + of->graph.dim;
}

/* Adds the value of `key`, times `weight`, to `sum`. A key that was not learned adds nothing. */
static void add_key(const model *of, uint64_t key, float weight, float *sum)
{
    const size_t width = value_width(of);
    const float *learned = sorted_ids_find(&of->learned, key);
    for (size_t i = 0; learned != NULL && i < width; i++) {
        sum[i] += weight * learned[i];
    }
}

onnx_value onnx_entry_table(onnx_builder *b, const model *of, onnx_column *const *columns,
                            size_t count)
{
    const size_t width = value_width(of);
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        columns[i]->first_row = (int64_t)rows;
        rows += columns[i]->of->keys.count;
    }
    float *table = onnx_allocate(b, rows * width, sizeof *table);
    for (size_t i = 0; table != NULL && i < count; i++) {
        const u64_array *keys = &columns[i]->of->keys;
        for (size_t entry = ENTRY_MISSING; entry < keys->count; entry++) {
            add_key(of, keys->at[entry], 1,
                    table + ((size_t)columns[i]->first_row + entry) * width);
        }
    }
    return onnx_constant(b, ONNX_FLOAT, ONNX_LIST((int64_t)rows, (int64_t)width), table);
}

/* Adds the members' weighted values to `sum`, and empties the list. */
static void pool_members(vocabulary *found, member_list *members, float *sum)
{
    for (size_t i = 0; i < members->keys.count; i++) {
        add_key(found->model, members->keys.at[i], members->weights.at[i], sum);
        vocabulary_mark_found(found, members->keys.at[i]);
    }
    members->keys.count = members->weights.count = 0;
}

muster_status onnx_item_table(onnx_builder *b, vocabulary *found, const column_vocabulary *space,
                              onnx_value *out, muster_error *error)
{
    const size_t width = value_width(found->model);
    const size_t entries = space->keys.count;
    float *table = onnx_allocate(b, entries * width, sizeof *table);
    TRY(onnx_check(b, error));
    SCOPED(member_list_free) member_list members = {0};
    for (size_t entry = ENTRY_MISSING; entry < entries; entry++) {
        TRY(members_add_item(&members, found->model->layout.items, space->keys.at[entry], error));
        pool_members(found, &members, table + entry * width);
    }
    *out = onnx_constant(b, ONNX_FLOAT, ONNX_LIST((int64_t)entries, (int64_t)width), table);
    return MUSTER_OK;
}

/* Sets values[fields][1 + dim] for one row of a side table. */
static muster_status pool_side_row(vocabulary *found, const row_layout *layout, const uint64_t *row,
                                   member_list *members, float *values, muster_error *error)
{
    const uint64_t *word = row + 1;
    for (size_t i = 0; i < row_fields(layout); i++) {
        if (i < layout->singles) {
            TRY(members_add_keys(members, word++, 1, 1, error));
        } else if (i < layout->singles + layout->smooths + layout->vectors) {
            const numeric_field *numeric = &layout->numerics[i - layout->singles];
            TRY(members_add_numeric(members, numeric, word, 1, error));
            word += numeric_field_words(numeric);
        } else {
            TRY(members_add_keys(members, word + 1, *word, 1, error));
            word += 1 + *word;
        }
        pool_members(found, members, values + i * value_width(found->model));
    }
    return MUSTER_OK;
}

muster_status onnx_side_table(onnx_builder *b, vocabulary *found, side_role role, onnx_value *out,
                              muster_error *error)
{
    const model *of = found->model;
    const side_data *side = &of->store.sides[role];
    const u64_array *ids = &vocabulary_find(found, side_id_column(&of->schema, role))->keys;
    const size_t fields = row_fields(&side->table.layout);
    const size_t width = value_width(of);
    float *table = onnx_allocate(b, ids->count * fields * width, sizeof *table);
    TRY(onnx_check(b, error));
    SCOPED(member_list_free) member_list members = {0};
    for (size_t entry = 0; entry < ids->count; entry++) {
        const uint64_t *row =
            entry >= ENTRY_FIRST ? side_table_find(&side->table, ids->at[entry]) : NULL;
        TRY(pool_side_row(found, &side->table.layout, row != NULL ? row : side->missing_row.at,
                          &members, table + entry * fields * width, error));
    }
    *out = onnx_constant(b, ONNX_FLOAT,
                         ONNX_LIST((int64_t)ids->count, (int64_t)fields, (int64_t)width), table);
    return MUSTER_OK;
}
