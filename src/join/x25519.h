/* Curve25519 as the private join uses it. libsodium multiplies, or Intel's crypto_mb where the
 * build has it and the processor has AVX-512 IFMA. Both give the same bytes.
 *
 * X25519 takes any 32 bytes as a coordinate. Half of them lie on the curve and half on its twist,
 * and multiplying keeps a point where it was. A bare hash would therefore show one bit of each id's
 * hash through the blinding, so only points of the curve are made.
 *
 * That protects the sender. The twist's order is 4 times a large prime, so a product there tells no
 * more of the scalar than one on the curve, and the receiver needs no test of its own. */
#ifndef MUSTER_JOIN_X25519_H
#define MUSTER_JOIN_X25519_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How many points an accelerator multiplies at once. */
#define X25519_LANES 8

/* The hash of an id, from which its point is made. */
typedef struct {
    uint8_t bytes[64];
} id_digest;

/* A point, as it is sent. */
typedef struct {
    uint8_t bytes[32];
} curve_point;

/* The type of crypto_mb's mbx_x25519_mb8(). Returns 0 unless a lane fails or its product is 0. */
typedef uint32_t (*x25519_accelerator)(uint8_t *const products[X25519_LANES],
                                       const uint8_t *const scalars[X25519_LANES],
                                       const uint8_t *const points[X25519_LANES]);

/* crypto_mb's function, or NULL if the build or the processor cannot use it. */
x25519_accelerator x25519_find_accelerator(void);

/* Maps each digest to a point of the curve, by hashing it again until it is one. That takes two
 * tries on average, so the time depends on the digests. */
void x25519_from_digests(const id_digest *digests, size_t count, curve_point *out);

/* Whether each point is in its one encoding, and the first is on the curve. That sample soon finds
 * a sender whose hashing leaks, and spares the others a test that costs 6% of a multiplication. */
bool x25519_are_acceptable(const curve_point *points, size_t count);

/* Multiplies each point by `scalar`, with libsodium if `accelerator` is NULL. False if a point has
 * a small order, since its product would be the same for every scalar. */
bool x25519_multiply(x25519_accelerator accelerator, const uint8_t scalar[32],
                     const curve_point *points, size_t count, curve_point *out);

#endif
