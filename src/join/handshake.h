/* The first message of a join's session, in which the parties check that their flags fit. */
#ifndef MUSTER_JOIN_HANDSHAKE_H
#define MUSTER_JOIN_HANDSHAKE_H

#include "join/blinding.h"
#include "join/settings.h"
#include "net/bridge.h"

/* What the handshake has settled. */
typedef struct {
    uint64_t their_ids;       /* How many distinct ids the other party has. */
    double negative_rate;     /* The leader's, or 0 if it gave none. */
    join_curve curve;         /* That of a private match. */
    bool is_peer_release_0_1; /* The other party runs that release. */
} join_agreement;

/* Changes nothing on disk. Once the other party's message is there, sets *is_refused to whether it
 * does not fit, which that party then finds too. */
MUST_USE muster_status join_handshake(const join_settings *settings, const id_index *ours,
                                      bridge *link, join_agreement *out, bool *is_refused,
                                      muster_error *error);

#endif
