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
 *                 -> REQUEST_ANSWERS: a node and its split   <- for each row, which way it goes
 *                 -> REQUEST_SUMS: a node                    <- its sums in each bin, encrypted
 *
 * A request can name only the root, or a child of one of the partner's own splits. So the partner
 * works out each node's rows by itself, and is never shown how the label holder's columns divide
 * them, which would tell it much about the labels.
 *
 * Both sides know the size of each message before it comes. Only integer sums come out of the
 * encryption, so its keys and randomness leave no trace in the model. */
#ifndef MUSTER_ENCRYPTED_PROTOCOL_H
#define MUSTER_ENCRYPTED_PROTOCOL_H

#include "encrypted/elgamal.h"
#include "party/peer.h"

/* The most bins of a partner's feature. Each costs as much to send and decrypt as a dozen rows,
 * and tells the label holder more. */
#define PARTNER_BINS 32
/* The integer that the largest gradient gets. Decrypting a sum takes time in proportion to it. */
#define ENCRYPTED_LEVELS 127
#define ROWS_PER_MESSAGE ((size_t)2048) /* Of gradients. The partner adds while more are made. */

typedef enum {
    REQUEST_END = 1,
    REQUEST_SUMS,
    REQUEST_ANSWERS,
} request_kind;

/* A request names a node by its route: 1 for the root, and then a binary digit for each level,
 * which is 1 for going right. */
#define ROOT_ROUTE 1

static inline uint32_t child_route(uint32_t route, bool is_right)
{
    return 2 * route + is_right;
}

typedef struct {
    uint32_t kind;      /* A request_kind. Fields that it does not need are zeros. */
    uint32_t route;     /* Of the node. */
    uint32_t feature;   /* The one to split, among the partner's. */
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

/* The answers to a question have a bit for each row. */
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
