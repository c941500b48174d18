/* A copy of a dataset's encoded rows in a GPU's memory. A step then uploads only where its rows
 * are, and the host neither unpacks nor copies them. */
#ifndef MUSTER_GPU_HELD_ROWS_H
#define MUSTER_GPU_HELD_ROWS_H

#include "gpu/device.h"

struct dataset; /* See dataset/dataset.h. */

/* All zeros holds no rows. */
typedef struct {
    gpu_block block; /* [rows][stride] by number */
    size_t stride;   /* In words. Each row has room for its labels. */
} held_rows;

/* What a copy takes, or 0 if there can be none: the host must read rows that have lists. */
uint64_t held_rows_bytes(const struct dataset *of);

/* Needs that held_rows_bytes() is not 0. Free the block even after a failure. */
MUST_USE muster_status held_rows_load(held_rows *self, gpu_device *device,
                                      const struct dataset *from, muster_error *error);

/* Where row number `number` is on the device. */
static inline const uint64_t *held_rows_at(const held_rows *self, uint64_t number)
{
    return (const uint64_t *)self->block.at + number * self->stride;
}

#endif
