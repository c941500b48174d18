/* A run's checkpoints: RUN/checkpoints/step-N, each a directory that appears whole or not at all.
 *
 * The layers that a checkpoint has from an earlier one are hard links. So each directory is whole
 * by itself, and any may be removed without a thought for the others. */
#ifndef MUSTER_CHECKPOINT_CHECKPOINT_H
#define MUSTER_CHECKPOINT_CHECKPOINT_H

#include "base/pool.h"
#include "checkpoint/claim.h"
#include "checkpoint/merging.h"

#define CHECKPOINT_DIRECTORY "checkpoints"

/* The path of a checkpoint within its run. */
path checkpoint_name(uint64_t step);

/* Appends their steps, oldest first. */
MUST_USE muster_status checkpoint_list(const char *run, u64_array *steps, muster_error *error);

/* Reads the manifest of the checkpoint at `step`. */
MUST_USE muster_status checkpoint_read(const char *run, uint64_t step, manifest *out,
                                       muster_error *error);

/* Reads the newest manifest that is sound, without checking its shards. With none, out->state is
 * NULL. Changes nothing. */
MUST_USE muster_status checkpoint_peek(const char *run, manifest *out, muster_error *error);

/* Fails if the checkpoint holds anything that Muster did not put there, or cannot be examined. No
 * function here removes such a one. */
MUST_USE muster_status checkpoint_check_removable(const char *run, uint64_t step,
                                                  muster_error *error);

/* Finds the newest checkpoint that is whole, and whose best one is, and makes it durable. Warns of
 * newer ones, and removes them. With none, out->state is NULL. */
MUST_USE muster_status checkpoint_recover(const claim *owner, pool *threads, job_events *events,
                                          manifest *out, muster_error *error);

/* Removes those from `first_step` on. */
MUST_USE muster_status checkpoint_clear(const claim *owner, uint64_t first_step,
                                        muster_error *error);

/* Makes an empty directory for the shards, under a name that no other save has, and sets
 * draft->directory. So a server that is late for one save cannot write into another. */
MUST_USE muster_status checkpoint_begin(const claim *owner, manifest *draft, muster_error *error);

/* Tells whoever holds a snapshot which layer of a draft to write. */
typedef struct {
    const char *run;       /* The run's directory, which holds the snapshot's parent. */
    const char *directory; /* The draft's. */
    uint64_t step;         /* The draft's. */
    size_t layer;          /* From merging_choose_layer(). */
    bool may_skip_sync;    /* The layer need not survive a power cut. */
} layer_job;

/* A snapshot of every shard, wherever they are. */
typedef struct {
    snapshot_sizes sizes;
    /* Writes the layer, and fills records[SHARD_COUNT]. */
    muster_status (*write)(void *context, const layer_job *job, shard_record *records,
                           muster_error *error);
    void *context; /* The first argument of `write`. */
} snapshot_source;

/* Does checkpoint_begin(), and gives the draft its layers: those that it keeps of the snapshot's
 * parent, and a new one. If that parent is gone or cannot be linked to, the new one is a base. */
MUST_USE muster_status checkpoint_write(const claim *owner, manifest *draft,
                                        const snapshot_source *taken, bool may_skip_sync,
                                        muster_error *error);

/* Given the outcome of writing the shards, checks that they are all there, commits the checkpoint
 * and sets draft->directory to its place, or removes the draft. Then prunes. */
MUST_USE muster_status checkpoint_commit(const claim *owner, manifest *draft, muster_status written,
                                         size_t keep, muster_error *error);

/* Keeps only the newest `keep` and their best ones. That of the very newest is `best_step`. */
MUST_USE muster_status checkpoint_prune(const claim *owner, uint64_t best_step, size_t keep,
                                        muster_error *error);

#endif
