/* A copy of the training rows in a GPU's memory. A step then uploads only where its rows are, and
 * the host neither unpacks nor copies them. Rows of two towers are made anew for each epoch, so of
 * those it keeps the events that they are made of (gpu/lineup.h). */
#ifndef MUSTER_GPU_HELD_ROWS_H
#define MUSTER_GPU_HELD_ROWS_H

#include "dataset/dataset.h"
#include "gpu/device.h"

/* What the host must know of a held row that has lists. */
typedef struct {
    uint64_t start;                 /* Its first word in the block. */
    uint16_t events[MAX_SEQUENCES]; /* In each of its sequences. */
} row_extent;

/* All zeros holds nothing. */
typedef struct {
    gpu_block block;     /* Holds the rows in order, or else the two arrays at the end. */
    size_t stride;       /* The words from one row to the next, unless they have lists. */
    row_extent *extents; /* [rows + 1] if they have, and otherwise NULL */

    const uint64_t *item_keys;    /* For two towers, the key of each item. */
    const uint32_t *lineup_items; /* As lineup_batch.items, with room for all the events. */
    uint64_t lineup_version;      /* Of those, or 0 before the first. */
} held_rows;

/* Sets events[sequences] to how many each of a row's sequences has. */
void row_count_events(const uint64_t *row, const row_layout *layout, uint16_t *events);

/* What a copy takes on the device. `features` is that of the rows. */
uint64_t held_rows_bytes(const dataset *rows, const feature_store *features);

/* What it takes on the host. */
uint64_t held_rows_host_bytes(const dataset *rows, const feature_store *features);

/* Free `self` even after a failure. */
MUST_USE muster_status held_rows_load(held_rows *self, gpu_device *device, const dataset *rows,
                                      const feature_store *features, muster_error *error);

/* Replaces the lineup. No queued work may use the old one. */
MUST_USE muster_status held_rows_line_up(held_rows *self, gpu_device *device,
                                         const lineup_batch *from, muster_error *error);

/* Where row number `number` is on the device. */
static inline const uint64_t *held_rows_at(const held_rows *self, uint64_t number)
{
    return (const uint64_t *)self->block.at +
           (self->extents != NULL ? self->extents[number].start : number * self->stride);
}

/* No queued work may use it. */
void held_rows_free(held_rows *self, const gpu_device *device);

#endif
