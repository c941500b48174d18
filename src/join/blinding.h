/* The curve operations of the private join, on all threads.
 *
 * With exponents a and b, an id x becomes a*H(x) at its owner and then b*a*H(x) at the other party.
 * That is the same point whoever went first, and neither can compute it for a guess alone. */
#ifndef MUSTER_JOIN_BLINDING_H
#define MUSTER_JOIN_BLINDING_H

#include "base/pool.h"
#include "base/sorter.h"
#include "join/x25519.h"
#include "net/key.h"

/* The group in which ids are blinded. */
typedef enum {
    CURVE_RISTRETTO255, /* That of release 0.1, which takes twice the time. */
    CURVE_X25519,
} join_curve;

/* One party's side of one join. It is secret. */
typedef struct {
    join_curve curve;               /* The same at both parties. */
    x25519_accelerator accelerator; /* NULL if libsodium multiplies. */
    uint8_t exponent[32];           /* Multiplies every point. */
    uint8_t hash_key[32];           /* Of blinding_keyed_hash(). */
    uint8_t place_key[16];          /* Of blinding_place(). */
} blinding;

/* Points to blind. */
typedef struct {
    /* If so, `inputs` are the id_digests of this party's ids. If not, they are the curve_points
     * that the other party has sent. */
    bool is_ours;
    const void *inputs; /* Borrowed. */
    size_t count;       /* Of the inputs, and of the products. */
    curve_point *out;   /* Gets the products. */
} blinding_batch;

/* The bytes of one of the batch's inputs. */
static inline span blinding_input(const blinding_batch *batch, size_t index)
{
    const size_t size = batch->is_ours ? sizeof(id_digest) : sizeof(curve_point);
    return (span){(const char *)batch->inputs + index * size, size};
}

/* One secret gives unrelated exponents for the two curves. */
MUST_USE muster_status blinding_derive(const secret_key *secret, join_curve curve, blinding *out,
                                       muster_error *error);

/* A hash of `text` that only this party can compute. */
wide_key blinding_keyed_hash(const blinding *self, span text);

/* The place in the shuffled list of an id, whose digest is `digest`. */
wide_key blinding_place(const blinding *self, span id, const id_digest *digest);

/* The unkeyed hash from which both parties make an id's point. */
id_digest blinding_digest(span id);

/* Multiplies each input's point by this party's exponent. Refuses what is not a point. */
MUST_USE muster_status blinding_apply(const blinding *self, blinding_batch batch, pool *threads,
                                      muster_error *error);

/* 128 bits of a point, which is enough to tell points apart. */
wide_key blinding_shorten(const curve_point *point);

#endif
