/* The table of --items in a GPU's memory, as the members that each item brings into a sequence. */
#ifndef MUSTER_GPU_HELD_ITEMS_H
#define MUSTER_GPU_HELD_ITEMS_H

#include "features/side_table.h"
#include "gpu/device.h"

/* All zeros holds no table. */
typedef struct {
    gpu_block block;          /* Holds the arrays of `members`. */
    gpu_item_members members; /* For the kernels. */
    size_t most_columns;      /* The most members that an item has beside its own key. */
    size_t column_keys;       /* The distinct keys among all such members. */
} held_items;

/* Replaces what it holds, which no queued work may use. Free the block even after a failure. */
MUST_USE muster_status held_items_load(held_items *self, gpu_device *device, const side_table *from,
                                       muster_error *error);

#endif
