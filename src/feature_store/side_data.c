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

void side_data_free(side_data *self)
{
    schema_free(&self->schema);
    free(self->missing_row.at);
    free(self->own_keys.at);
    free(self->own_starts.at);
    free(self->own_words.at);
    *self = (side_data){0};
}
