/* A checkpoint's table of contents: where each shard is, its checksum, and the trainer's state.
 *
 * A checkpoint has layers. Layer 0 is the base, which holds every entry as it once was. Each later
 * one is a delta, which holds those that had changed since the layer below. */
#ifndef MUSTER_CHECKPOINT_MANIFEST_H
#define MUSTER_CHECKPOINT_MANIFEST_H

#include "base/file.h"
#include "base/json.h"
#include "table/params.h"

#define MANIFEST_FILE_NAME "manifest.json"
#define MANIFEST_FORMAT "muster-checkpoint"
#define MANIFEST_NO_STEP UINT64_MAX
#define MANIFEST_MAX_DELTAS 16

/* Where one layer has one shard. */
typedef struct {
    uint64_t file; /* The number of the first shard in the file that holds this one. */
    uint64_t offset;
    uint64_t size;
    uint64_t entries; /* In all the shard's tables, once this layer is applied. */
    uint64_t checksum;
} shard_record;

typedef struct {
    uint64_t step; /* Of the checkpoint that it was written for. */
    shard_record shards[SHARD_COUNT];
} manifest_delta;

/* It is valid when all zeros. */
typedef struct {
    path directory;
    uint64_t step;
    uint64_t best_step;  /* The checkpoint that must be kept with this one, or MANIFEST_NO_STEP. */
    uint64_t generation; /* Of the claim under which it was written (claim.h). */
    json_t *state;       /* What the run needs to go on, beside its shards. Owned. */
    shard_record shards[SHARD_COUNT]; /* The base. */
    size_t delta_count;
    manifest_delta deltas[MANIFEST_MAX_DELTAS]; /* Oldest first. */
    shard_record attachment; /* Bytes that belong to no shard. Its size is 0 if there are none. */
} manifest;

/* A layer's record of each shard. */
static inline const shard_record *manifest_layer(const manifest *self, size_t layer)
{
    assert(layer <= self->delta_count);
    return layer == 0 ? self->shards : self->deltas[layer - 1].shards;
}

/* The records that give the checkpoint's own counts of entries. */
static inline const shard_record *manifest_newest_layer(const manifest *self)
{
    return manifest_layer(self, self->delta_count);
}

uint64_t manifest_layer_bytes(const manifest *self, size_t layer);

/* Writes and syncs the manifest in self->directory. */
MUST_USE muster_status manifest_write(const manifest *self, muster_error *error);

/* Reads the manifest in `directory`. A later format is MUSTER_INVALID, and a missing file
 * MUSTER_DAMAGED. */
MUST_USE muster_status manifest_read(manifest *self, const char *directory, muster_error *error);

void manifest_free(manifest *self);

#endif
