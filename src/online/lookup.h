/* The one round trip of online scoring. No I/O.
 *
 *     label holder                                     partner
 *                 -> a model's id, and the hashes of some ids
 *                 <- for each id an outcome and a cut, which is zeros unless the id was found
 *
 * The cut is what two-party `predict` sends for a row: a graph's sums, or the answers to all the
 * questions of trees. A reply's size does not show how many ids were found. A reply with no payload
 * says that the partner lacks its half of that model. */
#ifndef MUSTER_ONLINE_LOOKUP_H
#define MUSTER_ONLINE_LOOKUP_H

#include "base/array.h"
#include "base/text.h"

#define LOOKUP_MAX_IDS ((size_t)10000)

/* The BLAKE2b hash of an id, as the join spelled it. */
typedef struct {
    uint64_t words[2];
} id_hash;

/* How asking for one id ended. With any but the first, the label holder scores the row alone. */
typedef enum {
    OUTCOME_FOUND,
    OUTCOME_UNKNOWN_ID,  /* The partner has no such row. */
    OUTCOME_OVER_RATE,   /* The partner is over its --max-rate. The rest never cross the link. */
    OUTCOME_OTHER_MODEL, /* The partner lacks its half of this model. */
    OUTCOME_LATE,        /* No reply came within --partner-timeout. */
    OUTCOME_DOWN,        /* There is no connection to the partner. */
    OUTCOME_NO_ID,       /* The row's id is missing, or does not fit --normalize. */
    OUTCOME_COUNT,
} lookup_outcome;

/* The ids of one request, and what the partner has for them. Starts as all zeros, and can be
 * reused. */
typedef struct {
    uint64_t model;      /* The id that both halves carry. */
    size_t width;        /* The floats in the cut of one row. */
    ARRAY(id_hash) ids;  /* At most LOOKUP_MAX_IDS. */
    f32_array cuts;      /* [ids][width] */
    byte_array outcomes; /* A lookup_outcome for each id. */
} lookup;

/* What replies and metrics call an outcome. */
const char *lookup_outcome_name(lookup_outcome outcome);

/* Only the hash crosses, so the partner cannot read an id that it does not have or guess. */
id_hash id_hash_of(span id);

/* Makes room for the cuts and outcomes of the ids, and sets the cuts to zeros. */
MUST_USE muster_status lookup_prepare(lookup *self, muster_error *error);

/* Gives every id the same outcome. */
void lookup_end_all(lookup *self, lookup_outcome outcome);

/* For the partner. Replaces the ids with those in a payload from the label holder. */
MUST_USE muster_status lookup_read_ids(lookup *self, span payload, muster_error *error);

/* For the partner. Sets the two parts of the reply's payload, which borrow from `self`. */
void lookup_reply_parts(const lookup *self, span out[2]);

/* For the label holder. Sets the prepared cuts and outcomes from the payload of a reply, or changes
 * nothing and fails. */
MUST_USE muster_status lookup_read_reply(lookup *self, span payload, muster_error *error);

/* Frees its arrays. */
void lookup_free(lookup *self);

#endif
