/* What a slice sees of the parameters: pull their values, push its gradients. Behind it may be this
 * process's store, servers, or a model file. */
#ifndef MUSTER_TABLE_PARAMS_H
#define MUSTER_TABLE_PARAMS_H

#include "base/array.h"

#include <string.h>

/* Parameters are divided into a fixed number of shards, whatever the number of threads or servers.
 * A key's shard is its top bits, so shards in order are keys in order. */
#define SHARD_BITS 6
#define SHARD_COUNT ((size_t)1 << SHARD_BITS)

typedef struct {
    size_t begin;
    size_t end;
} range;

#define ALL_SHARDS ((range){0, SHARD_COUNT})

static inline size_t shard_of(uint64_t key)
{
    return key >> (64 - SHARD_BITS);
}

/* How many of `count` keys, which is at least 1, come before the first of another shard. */
static inline size_t keys_in_first_shard(const uint64_t *keys, size_t count)
{
    size_t end = 1;
    while (end < count && shard_of(keys[end]) == shard_of(keys[0])) {
        end++;
    }
    return end;
}

/* The dense weights, out of `count`, that belong to `shards`. Cuts fall on cache lines. */
static inline range shard_dense_range(range shards, size_t count)
{
    const size_t piece = round_up(divide_up(count, SHARD_COUNT), 16);
    return (range){MIN(count, shards.begin * piece), MIN(count, shards.end * piece)};
}

/* Keys grouped by shard: those of shard s are from starts[s] to starts[s + 1]. If a key comes twice
 * its gradients add up. In a slice that happens only if it is the hash of cells in two fields, or
 * is in two runs of a very long slice (distinct.h). */
typedef struct {
    u64_array keys;
    uint32_t starts[SHARD_COUNT + 1];
} key_list;

/* What one push brings. It is valid when all zeros. */
typedef struct {
    key_list list;
    f32_array sparse; /* [keys][width] */
    f32_array dense;
} gradients;

typedef struct {
    uint64_t step;  /* Steps applied before this one. */
    uint32_t index; /* Of the slice within its step. */
    uint32_t count; /* Of the slices in its step. */
    bool trains;    /* If so, a key with no entry has the value that its entry would start with. */
} slice_tag;

typedef struct params params;
struct params {
    /* Fills values[keys][width], with zeros for keys that have no value, and points `dense` at the
     * dense weights until the step ends. Changes nothing. */
    muster_status (*pull)(params *self, slice_tag tag, const key_list *list, float *values,
                          const float **dense, muster_error *error);
    /* May keep the arrays of `pushed`, and leave others of any content in their place. */
    muster_status (*push)(params *self, slice_tag tag, gradients *pushed, muster_error *error);
};

/* Replaces the content of `self` by a copy of `from`. */
static inline muster_status gradients_copy(gradients *self, const gradients *from,
                                           muster_error *error)
{
    self->list.keys.count = self->sparse.count = self->dense.count = 0;
    memcpy(self->list.starts, from->list.starts, sizeof self->list.starts);
    TRY(ARRAY_APPEND(&self->list.keys, from->list.keys.at, from->list.keys.count, error));
    TRY(ARRAY_APPEND(&self->sparse, from->sparse.at, from->sparse.count, error));
    return ARRAY_APPEND(&self->dense, from->dense.at, from->dense.count, error);
}

static inline void gradients_free(gradients *self)
{
    free(self->list.keys.at);
    free(self->sparse.at);
    free(self->dense.at);
    *self = (gradients){0};
}

#endif
