#include "score/row_columns.h"

#include "base/random.h"

/* Appends the blank cell of the column that was added last. */
static muster_status add_blank_cell(row_columns *self, const row_column *column,
                                    muster_error *error)
{
    const uint64_t unknown_key = random_at(0, self->all.count);
    const uint64_t counted[] = {1, unknown_key};
    if (column->words == 0) {
        return ARRAY_APPEND(&self->blank, counted, COUNT_OF(counted), error);
    }
    const row_section section = field_section(column->field);
    const uint64_t word = section == SECTION_SINGLES   ? unknown_key
                          : section == SECTION_SMOOTHS ? SMOOTH_UNKNOWN
                                                       : 0;
    for (size_t i = 0; i < column->words; i++) {
        TRY(ARRAY_APPEND(&self->blank, &word, 1, error));
    }
    return MUSTER_OK;
}

/* Whether a table before number `table` has a column of this name. */
static bool is_taken(const schema *const *tables, size_t table, const char *name)
{
    for (size_t i = 0; i < table; i++) {
        if (schema_find(tables[i], name) != NULL) {
            return true;
        }
    }
    return false;
}

static muster_status add_column(row_columns *self, const schema *const *tables, size_t table,
                                const field *of, muster_error *error)
{
    const row_section section = field_section(of);
    const row_column column = {
        .field = of,
        .side = table > 0 ? (side_role)(table - 1) : SIDE_COUNT,
        .words = section >= SECTION_MULTIS ? 0 : MAX(1, row_float_words(of->vector.length)),
        .item_word = section == SECTION_SEQUENCES ? schema_key_word(tables[table], of->space) : 0};
    TRY(ARRAY_APPEND(&self->all, &column, 1, error));
    TRY(add_blank_cell(self, &column, error));
    if (!is_taken(tables, table, of->name)) {
        return strings_add(&self->names, span_of(of->name), error);
    }
    const path qualified = path_format("%s.%s", side_name(column.side), of->name);
    return strings_add(&self->names, span_of(qualified.text), error);
}

muster_status row_columns_open(row_columns *self, const feature_store *store, muster_error *error)
{
    const schema *const tables[] = {store->main, &store->sides[SIDE_USERS].schema,
                                    &store->sides[SIDE_ITEMS].schema};
    *self = (row_columns){.heads = store->main->heads.count};
    TRY(ARRAY_RESERVE(&self->blank, ++self->blank.count, error));
    for (row_section section = SECTION_SINGLES; section <= SECTION_SEQUENCES; section++) {
        for (size_t table = 0; table < COUNT_OF(tables); table++) {
            for (size_t i = 0; i < tables[table]->fields.count; i++) {
                const field *of = &tables[table]->fields.at[i];
                TRY(field_section(of) == section ? add_column(self, tables, table, of, error)
                                                 : MUSTER_OK);
            }
        }
    }
    self->blank.at[0] = row_header(self->blank.count, false, 1);
    return MUSTER_OK;
}

muster_status row_columns_of_side(row_columns *self, const side_data *side, muster_error *error)
{
    return row_columns_open(self, &(feature_store){.main = &side->schema}, error);
}

muster_status row_columns_mix(const row_columns *self, const uint64_t *outer, const uint64_t *inner,
                              size_t first, size_t end, u64_array *out, muster_error *error)
{
    TRY(ARRAY_RESERVE(out, out->count + row_words(outer) + row_words(inner), error));
    uint64_t *row = out->at + out->count;
    size_t size = 1;
    const uint64_t *cells[] = {outer + 1, inner + 1};
    for (size_t i = 0; i < self->all.count; i++) {
        const row_column *column = &self->all.at[i];
        const uint64_t *cell = cells[first <= i && i < end];
        const size_t words = column->words > 0 ? column->words : 1 + *cell;
        for (size_t word = 0; word < words; word++) {
            row[size++] = cell[word];
        }
        if (column->item_word > 0) {
            row[size - 1] = row[column->item_word];
        }
        for (size_t side = 0; side < COUNT_OF(cells); side++) {
            cells[side] += column->words > 0 ? column->words : 1 + *cells[side];
        }
    }
    const size_t label_words = row_label_words(outer, self->heads);
    memcpy(row + size, cells[0], label_words * sizeof *row);
    size += label_words;
    row[0] =
        row_header(size, row_label(outer), row_weight(outer)) | (outer[0] & ROW_HAS_LABELS_BIT);
    out->count += size;
    return MUSTER_OK;
}

void row_columns_free(row_columns *self)
{
    free(self->all.at);
    strings_free(&self->names);
    free(self->blank.at);
    *self = (row_columns){0};
}
