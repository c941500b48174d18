/* Brings the host's store up to date with a GPU's, for a checkpoint.
 *
 * Between two steps, the entries that have changed are copied within the device, which is quick.
 * Another thread then fetches that copy while steps go on. The host's store then knows what has
 * changed as if it had trained itself, so checkpoints and their deltas are those of any run. */
#ifndef MUSTER_GPU_CHANGES_H
#define MUSTER_GPU_CHANGES_H

#include "gpu/device_store.h"

/* Starts as all zeros, and its owner opens `fetcher`. */
typedef struct {
    gpu_device fetcher; /* A lane that does not wait for the steps. */
    gpu_block copy;     /* Holds the changed entries. */
    size_t waiting;     /* How many entries there have yet to be fetched. */
    size_t taken;       /* How many had changed in all. */
} device_changes;

/* Takes the changes of `from`, which has `count` entries and no work queued. The dense vectors go
 * to `into` at once, and so do any entries for whose copy the device has no room. */
MUST_USE muster_status device_changes_take(device_changes *self, device_store *from, size_t count,
                                           store *into, muster_error *error);

/* Gives `into` the entries that are waiting, if any are. The device may be training meanwhile. */
MUST_USE muster_status device_changes_fetch(device_changes *self, store *into, muster_error *error);

/* Also closes `fetcher`. */
void device_changes_free(device_changes *self);

#endif
