/* The right to change a run directory, which one process holds at a time.
 *
 * A claim is a directory, .claim-GENERATION, that only one process can create. Every change to the
 * run is a rename into or out of a directory within it, and a new owner first moves older claims
 * away. So a process that was replaced while frozen can commit nothing when it wakes: its renames
 * fail. The inner name is unique, since a run that is deleted and begun again
 * repeats generations. */
#ifndef MUSTER_CHECKPOINT_CLAIM_H
#define MUSTER_CHECKPOINT_CLAIM_H

#include "base/file.h"
#include "base/job_events.h"

/* All zeros is a claim that has not been taken. */
typedef struct {
    path run;
    path directory; /* The inner one, which exists for as long as the claim holds. */
    uint64_t generation;
    atomic_bool is_lost; /* The heartbeat has found that a newer run took over. */

    file owner; /* Locked while this process lives. */
    bool has_heartbeat_thread;
    pthread_t heartbeat_thread; /* Rewrites the owner file, to show other hosts that it lives. */
    pthread_mutex_t lock;       /* Guards `should_end`. */
    pthread_cond_t wake;
    bool should_end;
} claim;

/* Finds the newest generation, or 0, and makes sure that its owner is gone. A live owner is
 * MUSTER_BUSY. One that may be frozen or on another host gets `timeout_ms` to show life. A
 * directory on SMB is refused. Changes nothing. */
MUST_USE muster_status claim_probe(const char *run, uint64_t timeout_ms, job_events *events,
                                   uint64_t *generation, muster_error *error);

/* Whether any process has ever held a claim in `run`. */
bool claim_was_taken(const char *run);

/* Claims the generation after the probed one, or is MUSTER_BUSY if another process was quicker.
 * `self` must not move. Release it even after a failure. */
MUST_USE muster_status claim_take(claim *self, const char *run, uint64_t probed,
                                  muster_error *error);

/* Where to write something that will become `name`. Removes an earlier draft. */
path claim_draft(const claim *self, const char *name);

/* Like claim_draft(), under a name that is never given again, for a draft that other hosts open.
 * Through NFS, a name goes on leading to a directory for up to a minute after that was renamed. */
path claim_unique_draft(const claim *self, const char *name);

/* The part of `name`, a path under the claim's directory, that follows the run's own. Other hosts
 * may have the run mounted elsewhere. */
static inline const char *claim_within_run(const claim *owner, const char *name)
{
    return name + strlen(owner->run.text) + strspn(name + strlen(owner->run.text), "/");
}

/* Renames a finished draft to `name`, a path within the run. */
MUST_USE muster_status claim_commit(const claim *self, const char *draft, const char *name,
                                    muster_error *error);

/* Removes `name`, a path within the run, all at once. It need not exist. */
MUST_USE muster_status claim_remove(const claim *self, const char *name, muster_error *error);

/* `status` as it is while the claim holds. Once it is lost, MUSTER_BUSY and a message saying so. */
MUST_USE muster_status claim_explain(const claim *self, muster_status status, muster_error *error);

/* Marks the owner as gone. Accepts a claim that was never taken. */
void claim_release(claim *self);

#endif
