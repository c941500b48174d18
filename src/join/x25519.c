#include "join/x25519.h"

#include "base/error.h"

#include <gmp.h>
#include <sodium.h>
#include <string.h>

#ifdef MUSTER_CRYPTO_MB
#include <crypto_mb/cpu_features.h>
#include <crypto_mb/x25519.h>
#endif

/* The curve is v^2 = u^3 + A u^2 + u, modulo the prime 2^255 - 19 (RFC 7748). */
#define CURVE_A 486662
#define PRIME_BITS 255
#define PRIME_DEFICIT 19

/* GMP's numbers for testing coordinates, kept so that a test allocates nothing. */
typedef struct {
    mpz_t prime;
    mpz_t u;
    mpz_t v_squared;
} curve_test;

static void curve_test_open(curve_test *self)
{
    mpz_inits(self->prime, self->u, self->v_squared, NULL);
    mpz_setbit(self->prime, PRIME_BITS);
    mpz_sub_ui(self->prime, self->prime, PRIME_DEFICIT);
}

static void curve_test_close(curve_test *self)
{
    mpz_clears(self->prime, self->u, self->v_squared, NULL);
}

/* Sets `u` to the point's coordinate, and returns whether that is its one encoding. */
static bool read_coordinate(curve_test *self, const curve_point *point)
{
    const int least_first = -1;
    mpz_import(self->u, sizeof point->bytes / sizeof(uint64_t), least_first, sizeof(uint64_t),
               least_first, 0, point->bytes);
    return mpz_cmp(self->u, self->prime) < 0;
}

/* The coordinate u is on the curve if the equation has a v for it, which the Jacobi
 * symbol tells. */
static bool is_on_curve(curve_test *self)
{
    mpz_add_ui(self->v_squared, self->u, CURVE_A);
    mpz_mul(self->v_squared, self->v_squared, self->u);
    mpz_add_ui(self->v_squared, self->v_squared, 1);
    mpz_mul(self->v_squared, self->v_squared, self->u);
    return mpz_jacobi(self->v_squared, self->prime) == 1;
}

/* Tries both halves of the digest, and then those of its SHA-512 hash, and so on. */
static curve_point find_point(curve_test *test, id_digest digest)
{
    for (;;) {
        for (size_t at = 0; at < sizeof digest.bytes; at += sizeof(curve_point)) {
            curve_point point;
            memcpy(point.bytes, digest.bytes + at, sizeof point.bytes);
            point.bytes[sizeof point.bytes - 1] &= 0x7f; /* A coordinate has 255 bits. */
            if (read_coordinate(test, &point) && is_on_curve(test)) {
                return point;
            }
        }
        const id_digest tried = digest;
        crypto_hash_sha512(digest.bytes, tried.bytes, sizeof tried.bytes);
    }
}

void x25519_from_digests(const id_digest *digests, size_t count, curve_point *out)
{
    SCOPED(curve_test_close) curve_test test;
    curve_test_open(&test);
    for (size_t i = 0; i < count; i++) {
        out[i] = find_point(&test, digests[i]);
    }
}

bool x25519_are_acceptable(const curve_point *points, size_t count)
{
    SCOPED(curve_test_close) curve_test test;
    curve_test_open(&test);
    for (size_t i = 0; i < count; i++) {
        if (!read_coordinate(&test, &points[i]) || (i == 0 && !is_on_curve(&test))) {
            return false;
        }
    }
    return true;
}

x25519_accelerator x25519_find_accelerator(void)
{
#ifdef MUSTER_CRYPTO_MB
    return (mbx_get_algo_info(MBX_ALGO_X25519) & MBX_WIDTH_MB8) != 0 ? mbx_x25519_mb8 : NULL;
#else
    return NULL;
#endif
}

/* crypto_mb 2026.2 gives wrong products for coordinates just below the prime, and so accepts that
 * less 1, which has a small order. No hash comes so near, but the other party may send anything. */
static bool has_point_near_prime(const curve_point *points, size_t count)
{
    static const uint8_t top[] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f};
    for (size_t i = 0; i < count; i++) {
        if (memcmp(points[i].bytes + sizeof *points - sizeof top, top, sizeof top) == 0) {
            return true;
        }
    }
    return false;
}

/* Multiplies up to X25519_LANES of the points. Lanes that have none repeat the last one. */
static bool multiply_lanes(x25519_accelerator accelerator, const uint8_t *scalar,
                           const curve_point *points, size_t count, curve_point *out)
{
    curve_point spare[X25519_LANES];
    uint8_t *products[X25519_LANES];
    const uint8_t *scalars[X25519_LANES];
    const uint8_t *factors[X25519_LANES];
    for (size_t lane = 0; lane < X25519_LANES; lane++) {
        products[lane] = lane < count ? out[lane].bytes : spare[lane].bytes;
        scalars[lane] = scalar;
        factors[lane] = points[MIN(lane, count - 1)].bytes;
    }
    return accelerator(products, scalars, factors) == 0;
}

bool x25519_multiply(x25519_accelerator accelerator, const uint8_t scalar[32],
                     const curve_point *points, size_t count, curve_point *out)
{
    if (accelerator != NULL && !has_point_near_prime(points, count)) {
        for (size_t done = 0; done < count; done += X25519_LANES) {
            if (!multiply_lanes(accelerator, scalar, points + done, count - done, out + done)) {
                return false;
            }
        }
        return true;
    }
    for (size_t i = 0; i < count; i++) {
        if (crypto_scalarmult_curve25519(out[i].bytes, scalar, points[i].bytes) != 0) {
            return false;
        }
    }
    return true;
}
