/* Finding which of a party's ids the other has too. Both parties call the same function. */
#ifndef MUSTER_JOIN_MATCH_H
#define MUSTER_JOIN_MATCH_H

#include "join/blinding.h"
#include "join/settings.h"
#include "metrics/registry.h"
#include "net/bridge.h"

/* One session's match. Its owner frees `matched` and `message`. */
typedef struct {
    const join_settings *settings; /* Borrowed. */
    id_index *ours;                /* Borrowed: this party's rows. */
    uint64_t their_ids;            /* How many the other party has. */
    join_curve curve;              /* That of a private match. */
    bool is_peer_release_0_1;      /* It takes all the times of a batch of ids in one message. */
    bridge *bridge;                /* Borrowed. */
    uint8_t *matched;   /* The result: a bit for each of our ids, by its number. At first all 0. */
    byte_array message; /* The one that is being made, or the last that was received. */
    uint64_t reused_points; /* Of both lists, those that the blinded set had. */
} matching;

static inline bool bit_at(const uint8_t *bits, uint64_t index)
{
    return bits[index / 8] >> (index % 8) & 1;
}

static inline void bit_set(uint8_t *bits, uint64_t index)
{
    bits[index / 8] |= (uint8_t)(1 << (index % 8));
}

/* Sets one gauge for this party's side and one for the other's. */
static inline void match_set_gauges(const matching *self, const char *name, uint64_t own,
                                    uint64_t peer)
{
    registry_set(self->settings->events->metrics, name, TAGS("side", "own"), (double)own);
    registry_set(self->settings->events->metrics, name, TAGS("side", "peer"), (double)peer);
}

/* Receives `message`, which must have `size` bytes. */
MUST_USE static inline muster_status match_receive(matching *self, size_t size, muster_error *error)
{
    TRY(bridge_receive(self->bridge, &self->message, error));
    return self->message.count == size ? MUSTER_OK : bridge_fail_malformed(error);
}

/* The follower sends a hash of each of its ids, and the leader says which it has. */
MUST_USE muster_status match_plain(matching *self, muster_error *error);

/* Diffie-Hellman set intersection on an elliptic curve. Each party learns only the matches. The
 * journal in `work` keeps the exponent and the progress across restarts. */
MUST_USE muster_status match_private(matching *self, const char *work, muster_error *error);

/* Joins events by time: each follower event goes with the latest leader event of the same id that
 * is no later than it, and at most a window earlier.
 *
 * Sends the times of the matched ids' events, and appends to `uses`, for each of our own in order,
 * the number of joined rows that it is in. Written out so many times each, both parties' events
 * line up. */
MUST_USE muster_status attribution_find(matching *found, int64_t window_us, u32_array *uses,
                                        muster_error *error);

#endif
