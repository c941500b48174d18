/* One lane on a GPU as the host's code uses it: with statuses, and with blocks of memory. */
#ifndef MUSTER_GPU_DEVICE_H
#define MUSTER_GPU_DEVICE_H

#include "base/array.h"
#include "gpu/module.h"
#include "graph/pass.h"

#define GPU_ALIGNMENT ((size_t)256) /* In bytes, of every part of a block. cuBLASLt assumes it. */
#define GPU_TRANSFER_BYTES ((size_t)2 << 20) /* What one copy across the bus takes at most. */

/* Memory that a GPU can reach. All zeros is none. */
typedef struct {
    char *at;             /* The host may use it only if it is pinned. */
    size_t size;          /* In bytes. */
    gpu_memory_kind kind; /* Where it is. */
} gpu_block;

/* Hands out aligned parts of a block. From a base of NULL it only measures. */
typedef struct {
    char *base;  /* Of the block. */
    size_t used; /* The bytes that have been handed out. */
} block_cursor;

/* The next part, of `count` items of `item_size` bytes. */
static inline void *block_take(block_cursor *self, size_t count, size_t item_size)
{
    const size_t offset = self->used;
    self->used += round_up(count * item_size, GPU_ALIGNMENT);
    return self->base != NULL ? self->base + offset : NULL;
}

/* Points `pointer` at the next part, of `count` items of its own type. */
/* NOLINTNEXTLINE(bugprone-sizeof-expression): an item may be a pointer. */
#define BLOCK_TAKE(cursor, pointer, count)                                                         \
    ((pointer) = block_take(cursor, count, sizeof *(pointer)))

/* The most rows that a tensor of rows or of events has, and so how many ones the ops need. */
static inline size_t gpu_most_rows(const pass_sizes *sizes)
{
    size_t most = sizes->rows;
    for (size_t i = 0; i < MAX_SEQUENCES; i++) {
        most = MAX(most, sizes->events[i]);
    }
    return most;
}

/* The slots of a hash table with linear probing for `count` keys: a power of two, and half free. */
static inline size_t gpu_slots_for(size_t count)
{
    size_t slots = 2;
    while (slots < 2 * count) {
        slots *= 2;
    }
    return slots;
}

/* One thread at a time may use it. */
typedef struct {
    const gpu_module *module; /* NULL until it is open. */
    size_t number;            /* As CUDA_VISIBLE_DEVICES leaves it. */
    gpu_lane *lane;           /* Its stream. */
    gpu_block transfer;       /* Pinned memory through which reads and writes go. */
} gpu_device;

/* `self` is all zeros. Close it even after a failure. */
MUST_USE muster_status gpu_device_open(gpu_device *self, size_t number, muster_error *error);

/* The status for what a function of the module gave. */
MUST_USE muster_status gpu_device_check(const gpu_device *self, const char *failure,
                                        muster_error *error);

/* Waits for all the queued work. */
MUST_USE muster_status gpu_device_wait(const gpu_device *self, muster_error *error);

/* Fills a block from many pieces of the host's memory. Set the first two fields. Until the last
 * flush, the device may do no other read or write. */
typedef struct {
    gpu_device *device; /* Borrowed. */
    char *to;           /* Where the bytes that are waiting belong. */
    size_t waiting;     /* In the device's `transfer`. */
} gpu_writer;

/* Appends bytes, some of which may stay waiting. */
MUST_USE muster_status gpu_writer_add(gpu_writer *self, const void *from, size_t size,
                                      muster_error *error);

/* Copies the bytes that are waiting, and waits for that. */
MUST_USE muster_status gpu_writer_flush(gpu_writer *self, muster_error *error);

/* The same for one piece. `to` may be an array that is constant to the kernels. */
MUST_USE muster_status gpu_device_write(gpu_device *self, const void *to, const void *from,
                                        size_t size, muster_error *error);

/* Copies from the device to any memory of the host, after the work that is queued. */
MUST_USE muster_status gpu_device_read(gpu_device *self, void *to, const void *from, size_t size,
                                       muster_error *error);

/* Gives a block at least `size` bytes of any content. No queued work may use what it had. Only
 * MUSTER_NO_MEMORY leaves the device usable, and its message ends in `advice`. */
MUST_USE muster_status gpu_block_reserve(gpu_block *self, const gpu_device *on, size_t size,
                                         const char *advice, muster_error *error);

/* The same with some to spare, for a size that differs a little each time. Freeing stalls all the
 * device's lanes. */
MUST_USE muster_status gpu_block_grow(gpu_block *self, const gpu_device *on, size_t size,
                                      const char *advice, muster_error *error);

/* No queued work may use it. It keeps its kind. */
void gpu_block_free(gpu_block *self, const gpu_device *on);

/* Waits for the queued work first. Accepts a device of all zeros. */
void gpu_device_close(gpu_device *self);

#endif
