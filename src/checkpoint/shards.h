/* A store's shards in a checkpoint's records. Each shard is saved apart, so a checkpoint restores
 * into stores of any division.
 *
 * A shard's record in the base has its entries of each table, and then its dense vectors. Its
 * record in a delta has, for each table, the new count of entries and those that have changed, by
 * number; and then its dense vectors. So an entry that was removed travels as a lower count, and
 * the entry that took its number. docs/formats.md gives the bytes.
 *
 * Wherever a function takes `threads`, it may be NULL to do the work on the calling thread. */
#ifndef MUSTER_CHECKPOINT_SHARDS_H
#define MUSTER_CHECKPOINT_SHARDS_H

#include "checkpoint/checkpoint.h"
#include "table/store.h"

/* Takes the store's snapshot, as store_take_snapshot() does, and says what writing it
 * would take. */
MUST_USE muster_status shards_snapshot(store *of, const char *spill_directory, snapshot_sizes *out,
                                       muster_error *error);

/* Lets another thread follow a write, and end it. It starts as all zeros. */
typedef struct {
    _Atomic uint64_t written_bytes; /* So far. */
    atomic_bool is_cancelled;       /* Set it to have the write fail soon. */
} write_progress;

/* Writes the store's snapshot as its part of a layer, fills the store's shards among `records`, and
 * ends the snapshot. A large one gets a file for each thread. If the snapshot is concurrent, the
 * store may be stepped meanwhile, and `threads` must be NULL. `progress` may be NULL. */
MUST_USE muster_status shards_write(store *from, const layer_job *job, pool *threads,
                                    write_progress *progress, shard_record *records,
                                    muster_error *error);

/* Fills an empty store and sets its step. Only if it `trains` can a model's entries be found by
 * key, and its next save be a delta. */
MUST_USE muster_status shards_load(store *to, const manifest *from, bool trains, pool *threads,
                                   muster_error *error);

/* Is shown an entry, and its number within its shard. */
typedef struct {
    muster_status (*visit)(void *context, size_t number, const entry *found, muster_error *error);
    /* Is told of some numbers a little before their turn, so that it may prefetch for them. */
    void (*expect)(void *context, size_t number);
    void *context; /* The first argument of both. */
} entry_visitor;

/* Shows each entry of a model's shard that some layer from `first_layer` on holds, once, as the
 * checkpoint has it. Sets the shard's piece of `dense`, which has room for all the dense weights.
 * What it has shown is good only if it succeeds. */
MUST_USE muster_status shards_visit(const manifest *from, const store_plan *plan, size_t shard,
                                    size_t first_layer, entry_visitor visitor, float *dense,
                                    muster_error *error);

/* Gives the checksum that each shard of a model has as a base. These depend on the parameters
 * alone, and not on when checkpoints were saved. It may hold one shard in memory. */
MUST_USE muster_status shards_checksums(const manifest *from, const store_plan *plan,
                                        uint64_t out[SHARD_COUNT], muster_error *error);

#endif
