/* Exponential ElGamal on OpenSSL's P-256, for a gradient and its hessian together.
 *
 * With the generator G, secret keys x and y, and a fresh random r, the pair (g, h) becomes
 *
 *     rG,  gG + r(xG),  hG + r(yG)
 *
 * Two keys may share one r (Kurosawa, 2002). Adding ciphertexts point by point adds their pairs.
 * Decrypting gives gG and hG, from which only small numbers can be recovered (logarithms.h). */
#ifndef MUSTER_ENCRYPTED_ELGAMAL_H
#define MUSTER_ENCRYPTED_ELGAMAL_H

#include "forest/sums.h"

#include <openssl/ec.h>

/* Points cross uncompressed, since finding y from x would cost as much as encrypting. */
#define POINT_BYTES 65
#define CIPHERTEXT_POINTS 3

typedef struct {
    uint8_t points[CIPHERTEXT_POINTS][POINT_BYTES];
} ciphertext;

typedef struct {
    uint8_t points[2][POINT_BYTES];
} public_key;

/* One thread's copy of the curve and the keys, and its scratch. Starts as all zeros. */
typedef struct {
    EC_GROUP *curve;
    BN_CTX *numbers;
    BIGNUM *secrets[2];   /* Only the label holder has them. */
    EC_POINT *publics[2]; /* Only the partner has them. */
    BIGNUM *random;       /* Scratch, as are the rest. */
    BIGNUM *scalar;
    BIGNUM *message;
    EC_POINT *points[2];
} elgamal;

/* One for each thread. */
typedef ARRAY(elgamal) elgamal_team;

/* Both fill an empty team, which is freed even after a failure. The first makes new secret keys. */
MUST_USE muster_status elgamal_team_generate(elgamal_team *self, size_t threads, public_key *out,
                                             muster_error *error);
MUST_USE muster_status elgamal_team_adopt(elgamal_team *self, size_t threads, const public_key *key,
                                          muster_error *error);

void elgamal_team_free(elgamal_team *self);

/* For a call of OpenSSL's that can fail only for want of memory or randomness. */
MUST_USE muster_status elgamal_check(bool has_succeeded, muster_error *error);

/* Reads a point from the other party, and refuses bytes that are not a point on the curve. The
 * curve's order is prime, so every such point is in the group. */
MUST_USE muster_status elgamal_read_point(elgamal *self, const uint8_t bytes[POINT_BYTES],
                                          EC_POINT *out, muster_error *error);

/* Needs the secret keys. */
MUST_USE muster_status elgamal_encrypt(elgamal *self, row_gradient plain, ciphertext *out,
                                       muster_error *error);

/* Writes `sum` plus a new encryption of zeros. Without that, the label holder could work out which
 * rows had been added, from their first points. */
MUST_USE muster_status elgamal_rerandomise(elgamal *self, EC_POINT *const sum[CIPHERTEXT_POINTS],
                                           ciphertext *out, muster_error *error);

/* Needs the secret keys. Sets `out` to gG if `part` is 0, and to hG if it is 1. */
MUST_USE muster_status elgamal_decrypt(elgamal *self, const ciphertext *from, size_t part,
                                       EC_POINT *out, muster_error *error);

/* Points that are made and freed together. Starts as all zeros. */
typedef ARRAY(EC_POINT *) point_array;

/* Appends `count` points at infinity. */
MUST_USE muster_status point_array_add(point_array *self, const elgamal *on, size_t count,
                                       muster_error *error);

void point_array_free(point_array *self);

#endif
