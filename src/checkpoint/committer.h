/* Writes a snapshot as a checkpoint, and commits it. If training goes on, a thread of its own does
 * both, so that training waits neither for the disk nor for the servers.
 *
 * A run's last checkpoint is not synced if it is large, since the command would wait longer for
 * that than for its model. The system writes it out later. If the power fails first, its checksums
 * tell, and the run goes back to the checkpoint before it, as it would have a moment earlier. */
#ifndef MUSTER_CHECKPOINT_COMMITTER_H
#define MUSTER_CHECKPOINT_COMMITTER_H

#include "base/background.h"
#include "checkpoint/checkpoint.h"
#include "metrics/registry.h"

typedef struct {
    const claim *owner;
    uint64_t step;
    uint64_t best_step;    /* As in a manifest. */
    json_t *state;         /* As in a manifest. The committer takes it. */
    snapshot_source taken; /* The snapshot of that step. */
    size_t keep;           /* How many checkpoints to keep. */
    bool is_last;          /* Training has ended, and this process saves no more. */
    registry *metrics;     /* Gets the save's time and bytes. May be NULL. */
    metric *durable;       /* A gauge that is set to the step once that is committed, or NULL. */
} commit_request;

/* All zeros is an idle one. While it is at work, nobody else may touch the run's checkpoints. */
typedef struct {
    commit_request request;
    background thread;    /* Its owner finishes it before the next request. */
    uint64_t duration_ns; /* Of the last save, from its first write to its commit. */
} committer;

/* With no `in_background`, the checkpoint is committed on return. */
MUST_USE muster_status committer_save(committer *self, const commit_request *request,
                                      bool in_background, muster_error *error);

/* Does checkpoint_prune() for the checkpoint of the last committer_save(). Removing large files
 * takes long too. */
MUST_USE muster_status committer_prune(committer *self, size_t keep, bool in_background,
                                       muster_error *error);

static inline bool committer_is_busy(const committer *self)
{
    return background_is_busy(&self->thread);
}

#endif
