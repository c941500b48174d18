/* Chooses the cases on which a retrieval model is validated. The item of a case is one that its
 * user has not had before, since only such items are recommended. */
#ifndef MUSTER_RETRIEVAL_CASES_H
#define MUSTER_RETRIEVAL_CASES_H

#include "retrieval/interactions.h"

/* Each case scores the whole catalogue, so there are no more than this unless the user asks. */
#define CASES_USUAL_MOST ((size_t)10000)

/* Holds out one item of each of some users: with times the latest that was new to the user, and
 * otherwise any. `share` is that of the users, or negative for the default. Every user keeps an
 * event for a history, and every item an event to be learned from. `learned` is NULL, or the events
 * of the model of --init-from, which would measure only how well that model remembers them. */
MUST_USE muster_status cases_hold_out(interactions *log, const event_log *learned, double share,
                                      uint64_t seed, muster_error *error);

/* Makes cases of the event rows of --valid, or of a sample of them. It passes over a row whose user
 * has no history, or whose item is unknown or seen. */
MUST_USE muster_status cases_from_rows(interactions *log, const dataset *rows, uint64_t seed,
                                       muster_error *error);

#endif
