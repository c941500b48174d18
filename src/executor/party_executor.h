/* The executor of one party of two. It has another executor compute this party's parts of each
 * batch, and trades the cut and its gradients with the other party between them. */
#ifndef MUSTER_EXECUTOR_PARTY_EXECUTOR_H
#define MUSTER_EXECUTOR_PARTY_EXECUTOR_H

#include "checkpoint/committer.h"
#include "cluster/activity.h"
#include "executor/executor.h"
#include "party/peer.h"

/* Wraps *inner, and puts itself in its place. Borrows the other arguments. */
MUST_USE muster_status party_executor_wrap(peer *other, const plan *steps, const job_events *events,
                                           activity *waiting, const committer *saving,
                                           executor **inner, muster_error *error);

#endif
