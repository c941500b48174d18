/* Syncs and commits a written checkpoint on a thread of its own, so that training need not wait for
 * the disk. The system's cache of the file is the snapshot, so no second table is held. */
#ifndef MUSTER_CHECKPOINT_COMMITTER_H
#define MUSTER_CHECKPOINT_COMMITTER_H

#include "checkpoint/checkpoint.h"
#include "metrics/registry.h"

/* Starts as all zeros. While it is at work, nobody else may touch the run's checkpoints. */
typedef struct {
    const claim *owner;
    manifest draft;
    file unsynced;
    size_t keep;
    metric *durable;

    bool is_started;
    pthread_t thread;
    atomic_bool is_done;
    muster_status status;
    muster_error error;
} committer;

/* Takes `draft`, which checkpoint_begin() began, and the open file of its shards. Sets the gauge
 * `durable`, which may be NULL, to its step once it is. */
MUST_USE muster_status committer_start(committer *self, const claim *owner, const manifest *draft,
                                       const file *unsynced, size_t keep, metric *durable,
                                       muster_error *error);

static inline bool committer_is_busy(const committer *self)
{
    return self->is_started && !self->is_done;
}

/* Waits for the commit, if one was started, and gives its status once. */
MUST_USE muster_status committer_finish(committer *self, muster_error *error);

#endif
