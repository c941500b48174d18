/* The curve operations of the private join. OpenSSL's numbers and its X25519 are the reference. */
#include "support.h"

#include "join/blinding.h"

#include <openssl/bn.h>
#include <openssl/evp.h>
#include <sodium.h>

#define IDS 77 /* More than two tasks, and no multiple of the lanes. */

static pool *threads;

/* Euler's criterion, on the curve's equation. */
static bool is_on_curve(const curve_point *point)
{
    BN_CTX *context = BN_CTX_new();
    BIGNUM *prime = NULL;
    BIGNUM *u = BN_lebin2bn(point->bytes, sizeof point->bytes, NULL);
    BIGNUM *value = BN_dup(u);
    BIGNUM *half = BN_new();
    EXPECT(BN_hex2bn(&prime, "7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffed") &&
               BN_add_word(value, 486662) && BN_mul(value, value, u, context) &&
               BN_add_word(value, 1) && BN_mod_mul(value, value, u, prime, context) &&
               BN_rshift1(half, prime) && BN_mod_exp(value, value, half, prime, context),
           "OpenSSL failed");
    const bool is_square = BN_is_one(value);
    BN_free(prime);
    BN_free(u);
    BN_free(value);
    BN_free(half);
    BN_CTX_free(context);
    return is_square;
}

static size_t lanes_multiplied;

/* An accelerator that keeps to crypto_mb's contract on any processor. */
static uint32_t multiply_with_openssl(uint8_t *const products[X25519_LANES],
                                      const uint8_t *const scalars[X25519_LANES],
                                      const uint8_t *const points[X25519_LANES])
{
    uint32_t status = 0;
    for (size_t lane = 0; lane < X25519_LANES; lane++, lanes_multiplied++) {
        size_t size = sizeof(curve_point);
        EVP_PKEY *scalar = EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, scalars[lane], size);
        EVP_PKEY *point = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, points[lane], size);
        EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(scalar, NULL);
        if (EVP_PKEY_derive_init(context) != 1 || EVP_PKEY_derive_set_peer(context, point) != 1 ||
            EVP_PKEY_derive(context, products[lane], &size) != 1) {
            status |= 4U << (4 * lane);
        }
        EVP_PKEY_CTX_free(context);
        EVP_PKEY_free(point);
        EVP_PKEY_free(scalar);
    }
    return status;
}

/* With libsodium, whatever the build and the processor. */
static blinding keys_of(uint8_t party, join_curve curve)
{
    blinding keys;
    EXPECT_OK(blinding_derive(&(secret_key){{party}}, curve, &keys, &last_error));
    keys.accelerator = NULL;
    return keys;
}

static void blind_ids(const blinding *keys, curve_point out[IDS])
{
    id_digest digests[IDS];
    for (size_t i = 0; i < IDS; i++) {
        digests[i] = blinding_digest(span_of(text_count(i).text));
    }
    const blinding_batch batch = {.is_ours = true, .inputs = digests, .count = IDS, .out = out};
    EXPECT_OK(blinding_apply(keys, batch, threads, &last_error));
}

static muster_status blind_again(const blinding *keys, const curve_point points[IDS],
                                 curve_point out[IDS])
{
    return blinding_apply(keys, (blinding_batch){.inputs = points, .count = IDS, .out = out},
                          threads, &last_error);
}

static void an_id_gets_the_same_point_whichever_party_blinds_first(void **state)
{
    for (join_curve curve = CURVE_RISTRETTO255; curve <= CURVE_X25519; curve++) {
        const blinding parties[] = {keys_of(1, curve), keys_of(2, curve)};
        curve_point once[2][IDS];
        curve_point twice[2][IDS];
        for (size_t first = 0; first < 2; first++) {
            blind_ids(&parties[first], once[first]);
            EXPECT_OK(blind_again(&parties[!first], once[first], twice[first]));
        }
        assert_memory_equal(twice[0], twice[1], sizeof twice[0]);
        assert_memory_not_equal(&once[0][0], &once[1][0], sizeof(curve_point));
        assert_memory_not_equal(&twice[0][0], &twice[0][1], sizeof(curve_point));
    }
}

static void no_blinded_id_is_on_the_twist_though_many_a_bare_hash_is(void **state)
{
    const blinding keys = keys_of(1, CURVE_X25519);
    curve_point points[IDS];
    blind_ids(&keys, points);
    size_t on_twist = 0;
    for (size_t i = 0; i < IDS; i++) {
        EXPECT(is_on_curve(&points[i]), "id %zu is on the twist", i);
        curve_point bare;
        memcpy(bare.bytes, blinding_digest(span_of(text_count(i).text)).bytes, sizeof bare.bytes);
        bare.bytes[31] &= 0x7f;
        assert_int_equal(x25519_are_acceptable(&bare, 1), is_on_curve(&bare));
        on_twist += !is_on_curve(&bare);
    }
    assert_in_range(on_twist, IDS / 4, IDS * 3 / 4);
}

static void what_is_not_the_encoding_of_a_point_of_large_order_is_refused(void **state)
{
    static const struct {
        const char *name;
        const char *hex;
    } cases[] = {
        {"order 2", "0000000000000000000000000000000000000000000000000000000000000000"},
        {"order 4", "0100000000000000000000000000000000000000000000000000000000000000"},
        {"order 8", "e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800"},
        {"order 4 on the twist",
         "ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f"},
        {"9 plus the prime", "f6ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f"},
        {"9 with a top bit", "0900000000000000000000000000000000000000000000000000000000000080"},
    };
    const x25519_accelerator ways[] = {NULL, multiply_with_openssl, x25519_find_accelerator()};
    blinding keys = keys_of(1, CURVE_X25519);
    curve_point good[IDS];
    blind_ids(&keys, good);
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(ways); i++) {
        const char *hex = cases[i / COUNT_OF(ways)].hex;
        curve_point points[IDS];
        curve_point out[IDS];
        memcpy(points, good, sizeof points);
        assert_int_equal(sodium_hex2bin(points[i].bytes, sizeof points[i].bytes, hex, strlen(hex),
                                        NULL, NULL, NULL),
                         0);
        keys.accelerator = ways[i % COUNT_OF(ways)];
        EXPECT(blind_again(&keys, points, out) == MUSTER_IO, "%s was taken",
               cases[i / COUNT_OF(ways)].name);
    }
}

static void a_sender_of_bare_hashes_is_refused(void **state)
{
    const blinding keys = keys_of(1, CURVE_X25519);
    curve_point points[IDS];
    curve_point out[IDS];
    for (size_t i = 0; i < IDS; i++) {
        memcpy(&points[i], blinding_digest(span_of(text_count(i).text)).bytes, sizeof *points);
        points[i].bytes[31] &= 0x7f;
    }
    assert_int_equal(blind_again(&keys, points, out), MUSTER_IO);
}

static void expect_bytes_of_libsodium(x25519_accelerator accelerator)
{
    blinding keys = keys_of(1, CURVE_X25519);
    curve_point plain[IDS];
    curve_point fast[IDS];
    blind_ids(&keys, plain);
    keys.accelerator = accelerator;
    blind_ids(&keys, fast);
    assert_memory_equal(plain, fast, sizeof plain);
}

static void an_accelerator_gets_every_point_and_changes_no_byte(void **state)
{
    lanes_multiplied = 0;
    expect_bytes_of_libsodium(multiply_with_openssl);
    assert_int_equal(lanes_multiplied, divide_up(IDS, X25519_LANES) * X25519_LANES);
}

static void crypto_mb_gives_the_bytes_of_libsodium(void **state)
{
    if (x25519_find_accelerator() == NULL) {
        skip(); /* It needs a build with MUSTER_CRYPTO_MB, and AVX-512 IFMA. */
    }
    expect_bytes_of_libsodium(x25519_find_accelerator());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_id_gets_the_same_point_whichever_party_blinds_first),
        cmocka_unit_test(a_sender_of_bare_hashes_is_refused),
        cmocka_unit_test(no_blinded_id_is_on_the_twist_though_many_a_bare_hash_is),
        cmocka_unit_test(what_is_not_the_encoding_of_a_point_of_large_order_is_refused),
        cmocka_unit_test(an_accelerator_gets_every_point_and_changes_no_byte),
        cmocka_unit_test(crypto_mb_gives_the_bytes_of_libsodium),
    };
    EXPECT_OK(pool_create(1, &threads, &last_error));
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    pool_free(threads);
    return failures;
}
