#include "feature_store/side_data.h"

#include "features/encode.h"

muster_status side_data_prepare(side_data *self, muster_error *error)
{
    self->table.layout = schema_row_layout(&self->schema);
    const char **no_cells;
    TRY(ALLOCATE(&no_cells, self->schema.fields.count, error));
    encoder columns;
    encoded row = {0};
    muster_status status =
        encoder_open(&columns, &self->schema, (encoder_settings){.scope = ENCODE_FEATURES}, error);
    if (status == MUSTER_OK) {
        status = encoder_add_cells(&columns, no_cells, &row, error);
    }
    if (status == MUSTER_OK) {
        status = ARRAY_APPEND(&self->missing_row, row.words.at, row.words.count, error);
    }
    encoded_free(&row);
    encoder_close(&columns);
    free(no_cells);
    return status;
}

muster_status side_data_copy_rows(side_data *self, const side_table *from, muster_error *error)
{
    TRY(ARRAY_APPEND(&self->own_keys, from->keys, from->count, error));
    TRY(ARRAY_APPEND(&self->own_starts, from->starts, from->count + 1, error));
    TRY(ARRAY_APPEND(&self->own_words, from->words, from->starts[from->count], error));
    self->table = (side_table){.layout = from->layout,
                               .count = from->count,
                               .keys = self->own_keys.at,
                               .starts = self->own_starts.at,
                               .words = self->own_words.at};
    return MUSTER_OK;
}

static void set_rows(side_data *to, const side_data *from)
{
    to->table = from->table;
    to->own_keys = from->own_keys;
    to->own_starts = from->own_starts;
    to->own_words = from->own_words;
}

void side_data_swap_rows(side_data *self, side_data *other)
{
    const side_data before = *self;
    set_rows(self, other);
    set_rows(other, &before);
    self->table.layout = before.table.layout;
}

void side_data_free(side_data *self)
{
    schema_free(&self->schema);
    free(self->missing_row.at);
    free(self->own_keys.at);
    free(self->own_starts.at);
    free(self->own_words.at);
    *self = (side_data){0};
}
