/* All that boosting has learned, and its place in a checkpoint. Each array is the record of one
 * shard, and the other shards are empty. */
#ifndef MUSTER_TREES_TREE_STATE_H
#define MUSTER_TREES_TREE_STATE_H

#include "checkpoint/checkpoint.h"
#include "forest/forest.h"

/* Starts as all zeros. */
typedef struct {
    forest forest;
    /* For a label, from the first tree on: the information value of each of this party's features,
     * and then of each of the partner's. */
    f32_array information;
} tree_state;

/* Fills an empty state. */
MUST_USE muster_status tree_state_load(tree_state *self, const manifest *from, muster_error *error);

void tree_state_free(tree_state *self);

/* A copy of a state, as the bytes of a checkpoint. Starts as all zeros, and can be reused. */
typedef struct {
    byte_array bytes;
    shard_record records[SHARD_COUNT];
} tree_snapshot;

/* Makes the copy. `out` borrows `self`. */
MUST_USE muster_status tree_snapshot_take(tree_snapshot *self, const tree_state *of,
                                          snapshot_source *out, muster_error *error);

#endif
