/* The messages of training and scoring: a header of 16 bytes, and `width` floats for each row. */
#ifndef MUSTER_PARTY_EXCHANGE_H
#define MUSTER_PARTY_EXCHANGE_H

#include "net/bridge.h"

typedef enum {
    EXCHANGE_CUT = 1, /* Numbered by step. */
    EXCHANGE_GRADIENTS,
    EXCHANGE_DECISION, /* Has no rows: a step_decision in its flags. */
    EXCHANGE_SAVED,    /* Has no rows: the sender has committed that step. */
    EXCHANGE_ROWS,     /* A cut to score, numbered by its first row. */
    /* Those of trees (encrypted/protocol.h). They are numbered by step, and their rows
     * are words. */
    EXCHANGE_PUBLIC_KEY,
    EXCHANGE_ENCRYPTED_ROWS,
    EXCHANGE_SUMS,
    EXCHANGE_REQUEST,
    EXCHANGE_ANSWERS,
} exchange_kind;

typedef struct {
    uint16_t kind;  /* An exchange_kind. */
    uint16_t flags; /* The caller's. */
    uint32_t rows;
    uint64_t number; /* A step, or a row. */
} exchange_header;

#define MAX_PIPELINE 64 /* The most batches that may be in flight. */

/* Starts as all zeros. */
typedef struct {
    bridge *bridge; /* Set when the link is opened. */
    size_t width;   /* Floats in each row. Set once the model's cut is known. */
    byte_array outgoing;
    byte_array incoming;
    uint64_t wait_ns; /* Spent on the bridge. The caller resets it. */
} exchange;

static inline size_t exchange_bytes(size_t width, size_t rows)
{
    return sizeof(exchange_header) + rows * width * sizeof(float);
}

/* Makes room for the floats of the next message. */
MUST_USE muster_status exchange_draft(exchange *self, size_t rows, float **floats,
                                      muster_error *error);

/* Its rows are those of the draft, or none. */
MUST_USE muster_status exchange_send(exchange *self, exchange_header header, muster_error *error);

/* Takes the next message, which must have the kind and number of `header`, and its rows unless the
 * kind is EXCHANGE_ROWS. Fills in the rest. Its floats stay until the next call. */
MUST_USE muster_status exchange_receive(exchange *self, exchange_header *header,
                                        muster_error *error);

static inline const float *exchange_floats(const exchange *self)
{
    return (const float *)(self->incoming.at + sizeof(exchange_header));
}

void exchange_free(exchange *self);

#endif
