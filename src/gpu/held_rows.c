#include "gpu/held_rows.h"

#define ROWS_ADVICE "another process may have taken it, so run the same command again"

void row_count_events(const uint64_t *row, const row_layout *layout, uint16_t *events)
{
    const uint64_t *word = row_sequences(row, layout);
    for (size_t i = 0; i < layout->sequences; i++, word += 1 + *word) {
        events[i] = (uint16_t)(*word - 1);
    }
}

static bool has_lists(const dataset *rows)
{
    return rows->layout.multis + rows->layout.sequences > 0;
}

/* Each row has room for its labels. */
static size_t stride_of(const dataset *rows)
{
    return row_fixed_words(&rows->layout) +
           (rows->has_label_sections ? row_float_words(rows->layout.heads) : 0);
}

static void lay_out_events(held_rows *self, const feature_store *features, block_cursor *block)
{
    BLOCK_TAKE(block, self->item_keys, features->names[SIDE_ITEMS].count);
    BLOCK_TAKE(block, self->lineup_items, event_log_count(&features->events));
}

uint64_t held_rows_bytes(const dataset *rows, const feature_store *features)
{
    if (features->layout.has_towers) {
        block_cursor measured = {0};
        lay_out_events(&(held_rows){0}, features, &measured);
        return measured.used;
    }
    return (has_lists(rows) ? rows->words : rows->rows * stride_of(rows)) * sizeof(uint64_t);
}

uint64_t held_rows_host_bytes(const dataset *rows, const feature_store *features)
{
    const bool has_extents = !features->layout.has_towers && has_lists(rows);
    return has_extents ? (rows->rows + 1) * sizeof(row_extent) : 0;
}

/* One pass over the rows. */
typedef struct {
    const held_rows *into;
    const row_layout *layout;
    gpu_writer writer;
    muster_status status; /* The first failure. */
    muster_error *error;
} row_upload;

static muster_status upload_row(row_upload *self, uint64_t number, const uint64_t *row)
{
    static const uint64_t no_labels[MAX_HEADS];
    const size_t words = row_words(row);
    TRY(gpu_writer_add(&self->writer, row, words * sizeof *row, self->error));
    if (self->into->extents == NULL) {
        assert(words <= self->into->stride);
        return gpu_writer_add(&self->writer, no_labels, (self->into->stride - words) * sizeof *row,
                              self->error);
    }
    row_extent *extent = &self->into->extents[number];
    row_count_events(row, self->layout, extent->events);
    extent[1].start = extent->start + words;
    return MUSTER_OK;
}

static void visit_row(void *context, uint64_t number, const uint64_t *row)
{
    row_upload *self = context;
    self->status = self->status == MUSTER_OK ? upload_row(self, number, row) : self->status;
}

muster_status held_rows_load(held_rows *self, gpu_device *device, const dataset *rows,
                             const feature_store *features, muster_error *error)
{
    TRY(gpu_block_reserve(&self->block, device, held_rows_bytes(rows, features), ROWS_ADVICE,
                          error));
    if (features->layout.has_towers) {
        const id_names *items = &features->names[SIDE_ITEMS];
        lay_out_events(self, features, &(block_cursor){.base = self->block.at});
        return gpu_device_write(device, self->item_keys, items->keys,
                                items->count * sizeof *items->keys, error);
    }
    self->stride = stride_of(rows);
    TRY(has_lists(rows) ? ALLOCATE(&self->extents, rows->rows + 1, error) : MUSTER_OK);
    row_upload work = {.into = self,
                       .layout = &rows->layout,
                       .writer = {.device = device, .to = self->block.at},
                       .error = error};
    TRY(dataset_visit_rows(rows, visit_row, &work, error));
    TRY(work.status);
    return gpu_writer_flush(&work.writer, error);
}

muster_status held_rows_line_up(held_rows *self, gpu_device *device, const lineup_batch *from,
                                muster_error *error)
{
    self->lineup_version = from->version;
    return gpu_device_write(device, self->lineup_items, from->items,
                            from->count * sizeof *from->items, error);
}

void held_rows_free(held_rows *self, const gpu_device *device)
{
    gpu_block_free(&self->block, device);
    free(self->extents);
}
