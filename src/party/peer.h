/* The other party, as a training run deals with it. Whatever waits for it may fail as the bridge's
 * functions do. */
#ifndef MUSTER_PARTY_PEER_H
#define MUSTER_PARTY_PEER_H

#include "party/exchange.h"
#include "party/leak.h"

/* Flags on the message of a cut. */
#define CUT_WANTS_STOP 1 /* The partner has been asked to stop. */
#define CUT_IS_SAVING 2  /* It is still writing a checkpoint, or removing old ones. */

/* Starts as all zeros. */
typedef struct {
    bool has_labels;   /* This party is the label holder. */
    secret_key secret; /* This party's own. */
    exchange exchange; /* Its bridge is NULL if the other party is no longer needed. */
    bool is_mutual;    /* The other party has found the last failure too. */
    json_t *ours;      /* This party's handshake. */
    json_t *theirs;    /* The other party's, or NULL until they have agreed. */
    json_t *settings;  /* The flags that they agreed on, or NULL until then. */
    bool wants_stop;   /* The label holder has seen CUT_WANTS_STOP. */
    bool is_saving;    /* The last cut that the label holder took had CUT_IS_SAVING. */
    leak leak;
} peer;

/* What the label holder decides wherever the schedule pauses. */
typedef struct {
    bool is_best;  /* This step's validation is the best so far. */
    bool ends;     /* Training is complete. */
    bool saves;    /* A checkpoint is due. */
    bool stops;    /* Both parties save and stop, since one of them was asked to. */
    bool confirms; /* The last checkpoint has been written, and the parties tell each other so. */
} step_decision;

/* Each party has read its input by its own flags, and the other's may call for another encoding.
 * This gets the other's handshake and the flags of both. It may read the input again and replace
 * `ours`. It sets *repeats, at both parties alike, if either has to swap a new handshake. */
typedef muster_status (*peer_adapter)(void *context, const json_t *theirs, const json_t *settings,
                                      bool *repeats, muster_error *error);

/* Swaps handshakes. The first time, sets `theirs` and `settings`; after that, holds the other party
 * to them. */
MUST_USE muster_status peer_agree(peer *self, peer_adapter adapt, void *context,
                                  muster_error *error);

/* The label holder adds the partner's request to stop, and sends. The partner receives. */
MUST_USE muster_status peer_decide(peer *self, uint64_t step, step_decision *decided,
                                   muster_error *error);

void peer_free(peer *self);

#endif
