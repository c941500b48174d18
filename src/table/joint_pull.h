/* The pulls of all of a step's slices, made together and a shard at a time.
 *
 * A key that is in several slices is then looked up once, and the thread that steps a shard can
 * also be the only one that reads it. Otherwise every step would move the frequent ids' entries
 * from the cache of each core to that of every other. */
#ifndef MUSTER_TABLE_JOINT_PULL_H
#define MUSTER_TABLE_JOINT_PULL_H

#include "table/distinct.h"
#include "table/table.h"

/* What one slice asks for. */
typedef struct {
    const key_list *list; /* Its keys. */
    float *values;        /* Room for [keys][width]. */
} slice_pull;

/* What a pull has found out about one shard, and the step's update need not find again. It is valid
 * when all zeros. */
typedef struct {
    u64_array keys;     /* Those of all the slices, each once, in order of first appearance. */
    u32_array numbers;  /* The place in `keys` of each key of each slice, slice by slice. */
    entry_list entries; /* The entry of each of `keys`, or NULL. */
} pulled_shard;

/* The work that all shards have in common. */
typedef struct {
    const table *table;       /* Where the values come from. */
    const cpu_kernel *kernel; /* Copies them. */
    pull_view view;           /* Which of an entry's values they are. */
    const slice_pull *slices; /* In the order in which their gradients will be added. */
    size_t count;             /* Of the slices. */
} joint_pull;

/* Fills in the values of one shard's keys for every slice. Different threads may pull different
 * shards, each with its own `numbering` and `scratch`, which start as all zeros. */
MUST_USE muster_status joint_pull_shard(const joint_pull *self, size_t shard, distinct *numbering,
                                        f32_array *scratch, pulled_shard *out, muster_error *error);

/* Accepts all zeros. */
void pulled_shard_free(pulled_shard *self);

#endif
