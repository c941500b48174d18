/* One party's side of a join, from opening its directory to the commit.
 *
 * The stages are joiner_open(), joiner_open_input(), joiner_read_rows() and joiner_claim(). Then
 * each start of the other party gets a session: join_handshake(), and joiner_run_session(). */
#ifndef MUSTER_JOIN_JOINER_H
#define MUSTER_JOIN_JOINER_H

#include "join/directory.h"
#include "join/handshake.h"

typedef struct {
    const join_settings *settings;
    bool has_made_directory;
    json_t *manifest;    /* Of this join, if it was committed before this start, or NULL. */
    bool is_finished;    /* Both parties had committed, so the other one is not needed. */
    join_work work;      /* The record to keep while the join is in progress. */
    uint64_t generation; /* For claim_take(). */
    claim owner;
    input input;
    id_index ours;
    byte_array filler; /* The follower's line for a negative. */
    json_t *identity;  /* The data and flags that make this join the one that it is. */
    bool has_begun;    /* A session has written the record, and dropped old progress if asked. */
    uint64_t reused_points; /* Those that the blinded set has spared this process. */
    bool is_failure_mutual; /* The other party finds the failure for itself. */
} joiner;

/* Makes the directory if need be, and finds what it holds of this join. Borrows `settings`. Close
 * the joiner even after a failure. */
MUST_USE muster_status joiner_open(joiner *self, const join_settings *settings,
                                   muster_error *error);

/* Opens `input`, under the rules with which the join was begun. */
MUST_USE muster_status joiner_open_input(joiner *self, const strings *names, input_settings reading,
                                         muster_error *error);

/* Indexes the input by id. Refuses it if the directory holds a join of other data or flags. */
MUST_USE muster_status joiner_read_rows(joiner *self, muster_error *error);

/* Takes the directory for this process. Nothing but scratch files is written there before. */
MUST_USE muster_status joiner_claim(joiner *self, muster_error *error);

/* Matches, writes and commits. Sets *report, which the caller releases even after a failure. An
 * earlier join in the directory stays until both parties have written their new blocks. Any failure
 * of the bridge is passed on. */
MUST_USE muster_status joiner_run_session(joiner *self, bridge *link, join_agreement agreed,
                                          json_t **report, muster_error *error);

/* After a failure, also removes the directory if the joiner made it and it is empty. Accepts a
 * joiner that is all zeros. */
void joiner_close(joiner *self, muster_status outcome);

#endif
