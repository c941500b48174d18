#include "gpu/changes.h"

static muster_status replace_entry(table *rows, const entry *from, muster_error *error)
{
    const uint64_t key = from->key;
    const size_t shard = shard_of(key);
    entry *found = table_find_one(rows, key);
    if (found != NULL) {
        snapshot_note_changes(rows, shard, &found, 1);
    } else {
        TRY(table_reserve(rows, rows->counts[shard] + 1, error));
        found = table_add(rows, key);
    }
    memcpy(found, from, rows->stride);
    return MUSTER_OK;
}

/* After a failure it can start over, since replacing an entry twice does no harm. */
muster_status device_changes_fetch(device_changes *self, store *into, muster_error *error)
{
    table *rows = store_table(into);
    const size_t at_once = MIN(self->waiting, GPU_TRANSFER_BYTES / rows->stride);
    AUTO_FREE char *part = NULL;
    TRY(ALLOCATE(&part, at_once * rows->stride, error));
    for (size_t first = 0; first < self->waiting; first += at_once) {
        const size_t count = MIN(at_once, self->waiting - first);
        TRY(gpu_device_read(&self->fetcher, part, self->copy.at + first * rows->stride,
                            count * rows->stride, error));
        table_continue_growth(rows, count);
        for (size_t i = 0; i < count; i++) {
            TRY(replace_entry(rows, (const entry *)(part + i * rows->stride), error));
        }
    }
    self->waiting = 0;
    return MUSTER_OK;
}

/* Copies up to `room` changed entries, and sets *found to how many there were in all. */
static muster_status collect(device_changes *self, device_store *from, size_t count, size_t room,
                             size_t *found, muster_error *error)
{
    gpu_device *device = from->device;
    uint32_t *counter = &from->table.counters->collected;
    uint32_t collected;
    device->module->clear(device->lane, counter, sizeof collected);
    device->module->collect_changes(device->lane, &from->table, count, (uint32_t *)self->copy.at,
                                    room);
    TRY(gpu_device_read(device, &collected, counter, sizeof collected, error));
    *found = collected;
    self->waiting = MIN(room, collected);
    return MUSTER_OK;
}

/* Sets *room to the most of `wanted` entries that the device can hold a copy of. */
static muster_status reserve_copy(device_changes *self, const device_store *from, size_t wanted,
                                  size_t *room, muster_error *error)
{
    const size_t stride = entry_bytes(&from->plan->rules);
    for (*room = wanted;; *room /= 2) {
        const muster_status status = gpu_block_reserve(&self->copy, from->device, *room * stride,
                                                       "it cannot save a checkpoint", error);
        if (status != MUSTER_NO_MEMORY || *room <= 1) {
            return status;
        }
    }
}

muster_status device_changes_take(device_changes *self, device_store *from, size_t count,
                                  store *into, muster_error *error)
{
    TRY(device_changes_fetch(self, into, error)); /* Any that a save which failed has left. */
    TRY(device_store_read_dense(from, into, error));
    TRY(collect(self, from, count, 0, &self->taken, error));
    size_t room;
    TRY(reserve_copy(self, from, self->taken, &room, error));
    for (size_t left = self->taken; left > 0; left -= self->waiting) {
        TRY(device_changes_fetch(self, into, error));
        TRY(collect(self, from, count, room, &left, error));
    }
    return MUSTER_OK;
}

void device_changes_free(device_changes *self)
{
    gpu_block_free(&self->copy, &self->fetcher);
    gpu_device_close(&self->fetcher);
}
