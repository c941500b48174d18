/* A join's conversation with one start of the other party, from the terms to the commit. */
#ifndef MUSTER_PARTY_JOIN_SESSION_H
#define MUSTER_PARTY_JOIN_SESSION_H

#include "checkpoint/claim.h"
#include "party/join_meters.h"
#include "party/match.h"

/* All borrowed. */
typedef struct {
    bool is_leader;
    bool is_private;
    int64_t window_ms;    /* Negative if ids are joined without times. */
    double negative_rate; /* Negative if not given. The follower may leave it to the leader. */
    uint64_t seed;
    span filler;
    const strings *stats_by;
    join_sampling sampling;
    json_t *identity; /* For the manifest. */

    ledger *ours;
    bridge *bridge;
    const claim *owner;
    private_means means;
    watcher *watcher;
} join_terms;

/* What lasts from one session to the next. */
typedef struct {
    bool must_replace; /* What the directory holds goes, once the terms are agreed. */
    bool is_mutual;    /* The other party finds the failure for itself. */
} join_standing;

/* Sets *report, which the manifest keeps too. Any failure of the bridge is passed on. */
MUST_USE muster_status join_session_run(const join_terms *terms, join_standing *standing,
                                        json_t **report, muster_error *error);

#endif
