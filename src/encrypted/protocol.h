/* The messages by which two parties grow trees. docs/privacy.md says what each reveals.
 *
 *     label holder                                     partner
 *     at the start of a session:
 *                 <- the counts of its features' bins
 *                 -> a new public key
 *                 <- the answers to the questions of the trees so far
 *     for each tree:
 *                 -> every training row's gradient and hessian, encrypted
 *                 <- their sums in each bin, encrypted
 *         and then any of these requests, until REQUEST_END:
 *                 -> REQUEST_SUMS, and a set of rows   <- their sums in each bin, encrypted
 *                 -> REQUEST_ANSWERS, with a split     <- for each row, which way it goes
 *
 * Both sides know the size of each message before it comes. Only integer sums come out of the
 * encryption, so its keys and randomness leave no trace in the model. */
#ifndef MUSTER_ENCRYPTED_PROTOCOL_H
#define MUSTER_ENCRYPTED_PROTOCOL_H

#include "encrypted/elgamal.h"
#include "party/peer.h"

/* Each bin costs as much to send and decrypt as a dozen rows, and tells the label holder more. */
#define PARTNER_BINS 32
/* The integer that the largest gradient gets. Decrypting a sum takes time in proportion to it. */
#define ENCRYPTED_LEVELS 127
#define ROWS_PER_MESSAGE ((size_t)2048) /* Of gradients. The partner adds while more are made. */

typedef enum {
    REQUEST_END = 1,
    REQUEST_SUMS,
    REQUEST_ANSWERS,
} request_kind;

typedef struct {
    uint32_t kind;      /* A request_kind. The other fields are zeros unless it wants answers. */
    uint32_t feature;   /* Among the partner's. */
    bin_set goes_right; /* The bins whose answer is 1. */
} tree_request;

/* Makes room for the next message, which has `size` bytes, and clears it. */
MUST_USE muster_status protocol_draft(peer *other, size_t size, void **bytes, muster_error *error);

/* Sends the draft, and the partner's wish to stop. Its header has the number of the `step`. */
MUST_USE muster_status protocol_send(peer *other, const job_events *events, exchange_kind kind,
                                     uint64_t step, size_t size, muster_error *error);

/* Takes the next message, which must be the one described. Its bytes stay until the next call. */
MUST_USE muster_status protocol_receive(peer *other, exchange_kind kind, uint64_t step, size_t size,
                                        const void **bytes, muster_error *error);

/* A set of rows, and the answers of all the rows, have a bit for each. */
static inline size_t row_bits_size(size_t rows)
{
    return divide_up(rows, 8);
}

static inline bool row_bit(const uint8_t *bits, size_t row)
{
    return bits[row / 8] >> row % 8 & 1;
}

static inline void row_bit_set(uint8_t *bits, size_t row, bool value)
{
    bits[row / 8] |= (uint8_t)(value << row % 8);
}

#endif
