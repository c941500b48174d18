/* A model's table and dense weights in a GPU's memory. They are loaded from a store on the host,
 * whose entries have the same bytes, and their changes go back to it (gpu/changes.h).
 *
 * Entries that do not fit on the device move to pinned memory of the host. The same kernels then
 * reach them across the bus, which is slower and gives the same bytes. The index stays. */
#ifndef MUSTER_GPU_DEVICE_STORE_H
#define MUSTER_GPU_DEVICE_STORE_H

#include "base/job_events.h"
#include "gpu/device.h"
#include "model/model.h"
#include "table/store.h"

/* Set the fields down to `events`, which are borrowed, and leave the others zero. */
typedef struct {
    gpu_device *device;     /* Its lane does all the work. */
    const store_plan *plan; /* As the host's store has it. */
    const graph *model;     /* Says where each node's weights are on the host. */
    const graph *aligned;   /* Says where they are on the device (gpu/fusion.h). */
    uint64_t expected_ids;  /* For sizing the table. */
    const char *advice;     /* Ends the message for a table or a workspace that has no room. */
    job_events *events;     /* Is told if the entries move to the host. */

    gpu_table table;   /* For the kernels. */
    gpu_dense dense;   /* For the kernels. */
    size_t capacity;   /* The entries that there is room for. */
    uint64_t version;  /* Rises whenever a pointer in `table` or `dense` changes. */
    gpu_block fixed;   /* Holds the counters and the dense vectors. */
    gpu_block index;   /* Holds the slots and the marks of change. */
    gpu_block entries; /* Holds the entries. */
} device_store;

/* The functions below need a device that has no work queued. */

/* Replaces all that it holds by the parameters of `from`, with room for `spare` more entries. */
MUST_USE muster_status device_store_load(device_store *self, const store *from, size_t spare,
                                         muster_error *error);

/* The same with only the weights of a model that has no deltas. It can then only score, and its
 * plan must be closed and keep no average. */
MUST_USE muster_status device_store_load_model(device_store *self, const model *from,
                                               muster_error *error);

/* Moves the table, which has `count` entries, to where it has room for at least `spare` more. */
MUST_USE muster_status device_store_grow(device_store *self, size_t count, size_t spare,
                                         muster_error *error);

/* About the most that the table will take of the device. */
uint64_t device_store_expected_bytes(const device_store *self, size_t spare);

/* Overwrites the dense vectors of the host's store. */
MUST_USE muster_status device_store_read_dense(device_store *self, store *into,
                                               muster_error *error);

/* Accepts a store that has never been loaded. */
void device_store_free(device_store *self);

#endif
