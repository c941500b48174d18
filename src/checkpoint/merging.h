/* Chooses what a save writes: a new base, one more delta, or a delta that replaces the newest ones.
 * No I/O.
 *
 * A checkpoint then has at most MANIFEST_MAX_DELTAS deltas, and at most one and a half times the
 * bytes of a base alone. That bounds its space on the disk and the time to resume from it. */
#ifndef MUSTER_CHECKPOINT_MERGING_H
#define MUSTER_CHECKPOINT_MERGING_H

#include "checkpoint/manifest.h"

/* Anything smaller is always written whole. That takes no time worth saving, and checkpoints that
 * share no file cannot be damaged together. */
#define MERGING_LEAST_BYTES ((uint64_t)4 << 20)

/* What writing a snapshot would take. Those of several stores add up. */
typedef struct {
    uint64_t parent_step; /* The checkpoint that a delta would follow, or MANIFEST_NO_STEP. */
    uint64_t base_bytes;  /* As a base. */
    uint64_t delta_bytes; /* As a delta on that checkpoint. */
} snapshot_sizes;

/* The layer to write: 0 for a base, or the number of a delta. The parent's layers below it are
 * kept, and any others are merged into it. */
size_t merging_choose_layer(const manifest *parent, snapshot_sizes sizes);

/* The same for any `count` layers of these sizes, such as a model's. */
size_t merging_choose_among(const uint64_t *layer_bytes, size_t count, snapshot_sizes sizes);

#endif
