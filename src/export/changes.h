/* Finds the ids in which a run's parameters differ from those that were last looked at.
 *
 * A checkpoint's delta names entries by number, and leaves a removal to be inferred. So this keeps
 * the key that each number had, and a hash of what a model file stores for it. It reads only the
 * layers that are new, and its answer is exact even if those are a whole new base. Of a store in
 * memory it reads the entries that the next checkpoint's delta would hold.
 *
 * The sum of those hashes stands for all the ids, in whatever order they came and went. */
#ifndef MUSTER_EXPORT_CHANGES_H
#define MUSTER_EXPORT_CHANGES_H

#include "base/sort.h"
#include "export/whole_model.h"

typedef struct {
    pair_array known;  /* By number, each entry's key and hash. */
    uint64_t sum;      /* Of those hashes. */
    byte_array copies; /* Holds the entries that `changed` points to. */
    /* The ids that are new, different or gone, in order of key. One that is gone has zeros for its
     * floats, and MODEL_REMOVED for its idle runs. The others have 0 idle runs. */
    ARRAY(const entry *) changed;
    bool is_listed; /* `changed` is complete. It is not at first, nor if it would be too long. */
} shard_changes;

/* Starts as all zeros. */
typedef struct {
    shard_changes shards[SHARD_COUNT];
    f32_array dense;    /* The dense weights. */
    uint64_t step;      /* Of those parameters. */
    bool is_ahead;      /* They were read from a store, and their checkpoint has not been seen. */
    size_t layer_count; /* The last checkpoint's base and deltas, or 0 before the first. */
    uint64_t layer_hashes[1 + MANIFEST_MAX_DELTAS]; /* Of each one's records. */
} model_changes;

/* Whether `self` can go to the parameters of a store that has all the shards. That store's last
 * checkpoint must be the one that `self` stands at. */
bool model_changes_can_read(const model_changes *self, const store *held);

/* Goes to the origin's `held` store, or else to its checkpoint. The table keeps no average. From a
 * store to its own checkpoint, the changes stay as they are. After a failure `self` can only be
 * freed. */
MUST_USE muster_status model_changes_advance(model_changes *self, const model_origin *origin,
                                             muster_error *error);

/* How many ids there are. */
uint64_t model_changes_ids(const model_changes *self);

/* How many ids have changed, or UINT64_MAX if they are not all listed. */
uint64_t model_changes_count(const model_changes *self);

/* A hash of all that a model file stores of the parameters. */
uint64_t model_changes_hash(const model_changes *self);

void model_changes_free(model_changes *self);

#endif
