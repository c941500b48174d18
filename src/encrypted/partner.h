/* The partner's side of protocol.h. Any function may fail as the bridge's do. */
#ifndef MUSTER_ENCRYPTED_PARTNER_H
#define MUSTER_ENCRYPTED_PARTNER_H

#include "encrypted/encrypted_histogram.h"
#include "forest/forest.h"

/* The caller sets the first eight fields, and the rest start as zeros. It must not move. */
typedef struct {
    peer *peer;
    pool *threads;
    const job_events *events;
    forest *questions; /* This party's half of the model, to which each new question is added. */
    binned_rows rows;  /* The training rows, and then the validation rows. */
    size_t train_count;
    size_t depth;  /* --partner-depth. It refuses a request for a deeper node. */
    uint64_t step; /* Trees so far. partner_serve_tree() adds one. */

    elgamal_team team;
    ciphertext *gradients; /* [train_count] of the current tree, as they were received */
    uint8_t *routes;       /* [train_count] of the node that each row has reached in that tree */
    encrypted_histogram sums;
} partner;

/* Describes its features, takes the label holder's key, and answers the questions so far again. */
MUST_USE muster_status partner_start(partner *self, muster_error *error);

/* Does its part in one tree. */
MUST_USE muster_status partner_serve_tree(partner *self, muster_error *error);

void partner_free(partner *self);

#endif
