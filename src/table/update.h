/* Changes a table by pushes: adds up each key's gradients in the order of the pushes, and takes one
 * optimizer step for each key. Making room comes first, so a table that is too full
 * is unchanged. */
#ifndef MUSTER_TABLE_UPDATE_H
#define MUSTER_TABLE_UPDATE_H

#include "table/aging.h"
#include "table/joint_pull.h"

/* One thread's scratch. It is valid when all zeros. */
typedef struct {
    distinct keys;
    u32_array numbers;  /* For each key of each push, its place among `keys`. */
    f32_array sums;     /* [keys][width] */
    entry_list entries; /* [keys] */
    char padding[64];   /* Keeps the next thread's scratch off this cache line. */
} update_scratch;

typedef struct {
    table *table;
    const cpu_kernel *kernel;
    const gradients *pushes; /* Their dense parts are not read. */
    size_t count;
    const entry_list *pulled; /* For each push the entries of its keys, or NULL to look them up. */
    /* [SHARD_COUNT] If not NULL, what a joint pull of the pushes' very keys has found. */
    const pulled_shard *pulled_shards;
    double mass;     /* Of the steps so far, if the table keeps an average. */
    uint32_t period; /* The one that the step is in, or 0 if the table does not age. */
    float rate_cut;  /* As in table/aging.h. */
} update;

/* Makes room for the entries that the pushes add. Set `repeats_often` if one push may hold a key
 * many times, so that room is not made for each repeat. */
MUST_USE muster_status update_reserve(const update *self, bool repeats_often,
                                      update_scratch *scratch, muster_error *error);

/* Steps one shard, after update_reserve(). Different threads may step different shards. */
MUST_USE muster_status update_step(const update *self, size_t shard, update_scratch *scratch,
                                   muster_error *error);

/* Makes room and steps all shards together, on one thread. A push of a few keys then
 * costs little. */
MUST_USE muster_status update_apply(const update *self, update_scratch *scratch,
                                    muster_error *error);

void update_scratch_free(update_scratch *self);

#endif
