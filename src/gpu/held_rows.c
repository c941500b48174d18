#include "gpu/held_rows.h"

#include "dataset/dataset.h"

static size_t stride_of(const dataset *of)
{
    return row_fixed_words(&of->layout) +
           (of->has_label_sections ? row_float_words(of->layout.heads) : 0);
}

uint64_t held_rows_bytes(const dataset *of)
{
    const bool has_lists = of->layout.multis + of->layout.sequences > 0;
    return has_lists ? 0 : of->rows * stride_of(of) * sizeof(uint64_t);
}

/* One pass over the rows, which uploads them a part at a time. */
typedef struct {
    const held_rows *into;
    gpu_device *device;
    uint64_t count;       /* Of all the rows. */
    size_t part_rows;     /* That `part` has room for. */
    uint64_t *part;       /* [part_rows][stride] */
    muster_status status; /* The first failure. */
    muster_error *error;
} row_upload;

static void add_row(void *context, uint64_t number, const uint64_t *row)
{
    row_upload *self = context;
    const size_t stride = self->into->stride;
    const size_t place = number % self->part_rows;
    assert(row_words(row) <= stride);
    memcpy(self->part + place * stride, row, row_words(row) * sizeof *row);
    if (self->status == MUSTER_OK && (place + 1 == self->part_rows || number + 1 == self->count)) {
        self->status =
            gpu_device_write(self->device, (void *)held_rows_at(self->into, number - place),
                             self->part, (place + 1) * stride * sizeof *row, self->error);
    }
}

muster_status held_rows_load(held_rows *self, gpu_device *device, const dataset *from,
                             muster_error *error)
{
    self->stride = stride_of(from);
    TRY(gpu_block_reserve(&self->block, device, held_rows_bytes(from),
                          "another process may have taken it, so run the same command again",
                          error));
    const size_t part_rows = divide_up(GPU_TRANSFER_BYTES / sizeof(uint64_t), 2 * self->stride);
    AUTO_FREE uint64_t *part = NULL;
    TRY(ALLOCATE(&part, part_rows * self->stride, error));
    row_upload work = {.into = self,
                       .device = device,
                       .count = from->rows,
                       .part_rows = part_rows,
                       .part = part,
                       .error = error};
    TRY(dataset_visit_rows(from, add_row, &work, error));
    return work.status;
}
