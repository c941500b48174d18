/* The link to another party, as every command that has one opens, keeps and closes it. */
#ifndef MUSTER_PARTY_LINK_H
#define MUSTER_PARTY_LINK_H

#include "net/bridge.h"

/* Strings and pointers are borrowed. */
typedef struct {
    const char *address;       /* HOST:PORT, or NULL if there is no other party. */
    bool listens;              /* It waits at that address, and does not connect to it. */
    const char *key_file;      /* Holds the key that both parties have. */
    bool compresses;           /* What this party sends is compressed. */
    uint64_t timeout_ms;       /* How long the link may be silent, and then down. */
    uint64_t start_timeout_ms; /* How long to wait for the first connection. */
    job_events *events;
} link_settings;

/* Parses the address into `address`, which starts as all zeros, and reads the key. */
MUST_USE muster_status link_read_settings(const link_settings *settings, endpoint *address,
                                          secret_key *key, muster_error *error);

/* Opens the bridge. A party that `has_committed` waits only briefly for one that may have finished
 * and gone. If *out is set, close it even after a failure. */
MUST_USE muster_status link_connect(const link_settings *settings, bool has_committed, bridge **out,
                                    muster_error *error);

/* All that two parties do over a link, from their handshake on. */
typedef muster_status link_session(void *context, muster_error *error);

/* Runs the session again each time that it ends with MUSTER_LOST, up to a limit. The count of
 * restarts begins anew whenever *progress has grown. `progress` may be NULL. */
MUST_USE muster_status link_run_session(bridge *link, job_events *events, link_session *session,
                                        void *context, const _Atomic uint64_t *progress,
                                        muster_error *error);

/* Adds the link's figures to a command's result. `link` may be NULL. */
void link_add_figures(bridge *link, json_t *result);

/* Takes the MUSTER_TIMEOUT of a link that was never up, and adds the one cause that running the
 * same commands again cannot cure. `work` is "join" or "run". */
MUST_USE muster_status link_fail_absent(const char *work, muster_error *error);

/* Tells the other party of a failure, unless it `is_mutual`: one that it has found by itself.
 * Consumes `link`. Accepts NULL. */
void link_close(bridge *link, muster_status status, bool is_mutual);

#endif
