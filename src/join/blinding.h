/* The curve operations of the private join, on all threads.
 *
 * With exponents a and b, an id x becomes a*H(x) at its owner and then b*a*H(x) at the other party.
 * That is the same point whoever went first, and neither can compute it for a guess alone. */
#ifndef MUSTER_JOIN_BLINDING_H
#define MUSTER_JOIN_BLINDING_H

#include "base/pool.h"
#include "base/sorter.h"
#include "net/key.h"

/* The hash of an id, from which its point is made. */
typedef struct {
    uint8_t bytes[64];
} id_digest;

typedef struct {
    uint8_t bytes[32];
} curve_point;

/* All that is secret about one party's side of one join. */
typedef struct {
    uint8_t exponent[32];
    uint8_t shuffle_key[32];
} blinding;

MUST_USE muster_status blinding_derive(const secret_key *secret, blinding *out,
                                       muster_error *error);

/* An id's place in the shuffled list. */
wide_key blinding_place(const blinding *self, span id);

id_digest blinding_digest(span id);

/* Maps this party's ids to points, and multiplies them by its exponent. */
MUST_USE muster_status blinding_first(const blinding *self, const id_digest *ids, size_t count,
                                      curve_point *out, pool *threads, muster_error *error);

/* Multiplies the other party's points by this party's exponent. Gives 128 bits of each point, which
 * is enough to tell them apart. Refuses what is not a point. */
MUST_USE muster_status blinding_second(const blinding *self, const curve_point *points,
                                       size_t count, wide_key *out, pool *threads,
                                       muster_error *error);

#endif
