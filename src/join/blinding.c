#include "join/blinding.h"

#include <sodium.h>

#define POINTS_PER_TASK ((size_t)32)
#define CONTEXT "musterjn"
#define DOMAIN "muster join 1"

/* What crypto_kdf_derive_from_key() is asked for. */
enum {
    SUBKEY_RISTRETTO255 = 1,
    SUBKEY_HASH = 2,
    SUBKEY_X25519 = 3,
    SUBKEY_PLACE = 4
};

typedef struct {
    const blinding *keys;
    blinding_batch batch;
} blinding_job;

muster_status blinding_derive(const secret_key *secret, join_curve curve, blinding *out,
                              muster_error *error)
{
    const bool is_x25519 = curve == CURVE_X25519;
    *out = (blinding){.curve = curve, .accelerator = is_x25519 ? x25519_find_accelerator() : NULL};
    uint8_t wide[crypto_core_ristretto255_NONREDUCEDSCALARBYTES];
    if (sodium_init() < 0 ||
        crypto_kdf_derive_from_key(wide, sizeof wide,
                                   is_x25519 ? SUBKEY_X25519 : SUBKEY_RISTRETTO255, CONTEXT,
                                   secret->bytes) != 0 ||
        crypto_kdf_derive_from_key(out->place_key, sizeof out->place_key, SUBKEY_PLACE, CONTEXT,
                                   secret->bytes) != 0 ||
        crypto_kdf_derive_from_key(out->hash_key, sizeof out->hash_key, SUBKEY_HASH, CONTEXT,
                                   secret->bytes) != 0) {
        return FAIL(error, MUSTER_IO, "libsodium cannot start");
    }
    if (is_x25519) { /* It takes any 32 bytes, and makes them a multiple of the cofactor. */
        memcpy(out->exponent, wide, sizeof out->exponent);
    } else {
        crypto_core_ristretto255_scalar_reduce(out->exponent, wide);
    }
    sodium_memzero(wide, sizeof wide);
    return MUSTER_OK;
}

wide_key blinding_keyed_hash(const blinding *self, span text)
{
    wide_key hash;
    crypto_generichash((uint8_t *)&hash, sizeof hash, (const uint8_t *)text.data, text.size,
                       self->hash_key, sizeof self->hash_key);
    return hash;
}

/* The list is shuffled on one thread, and SipHash is the cheaper hash. A join that release
 * 0.1 began must keep its order. */
wide_key blinding_place(const blinding *self, span id, const id_digest *digest)
{
    if (self->curve != CURVE_X25519) {
        return blinding_keyed_hash(self, id);
    }
    wide_key place;
    crypto_shorthash_siphashx24((uint8_t *)&place, digest->bytes, sizeof digest->bytes,
                                self->place_key);
    return place;
}

id_digest blinding_digest(span id)
{
    id_digest out;
    crypto_hash_sha512_state state;
    crypto_hash_sha512_init(&state);
    crypto_hash_sha512_update(&state, (const uint8_t *)DOMAIN, sizeof DOMAIN);
    crypto_hash_sha512_update(&state, (const uint8_t *)id.data, id.size);
    crypto_hash_sha512_final(&state, out.bytes);
    return out;
}

static bool blind_on_x25519(const blinding *keys, blinding_batch part)
{
    curve_point ours[POINTS_PER_TASK];
    if (part.is_ours) {
        x25519_from_digests(part.inputs, part.count, ours);
    } else if (!x25519_are_acceptable(part.inputs, part.count)) {
        return false;
    }
    return x25519_multiply(keys->accelerator, keys->exponent, part.is_ours ? ours : part.inputs,
                           part.count, part.out);
}

static bool blind_on_ristretto255(const blinding *keys, blinding_batch part)
{
    for (size_t i = 0; i < part.count; i++) {
        const uint8_t *input = (const uint8_t *)blinding_input(&part, i).data;
        curve_point ours;
        if (part.is_ours) {
            crypto_core_ristretto255_from_hash(ours.bytes, input);
        }
        if (crypto_scalarmult_ristretto255(part.out[i].bytes, keys->exponent,
                                           part.is_ours ? ours.bytes : input) != 0) {
            return false;
        }
    }
    return true;
}

static muster_status blind_part(void *context, size_t task, size_t thread, muster_error *error)
{
    const blinding_job *job = context;
    const size_t first = task * POINTS_PER_TASK;
    const blinding_batch part = {.is_ours = job->batch.is_ours,
                                 .inputs = blinding_input(&job->batch, first).data,
                                 .count = MIN(POINTS_PER_TASK, job->batch.count - first),
                                 .out = job->batch.out + first};
    const bool is_done = job->keys->curve == CURVE_X25519 ? blind_on_x25519(job->keys, part)
                                                          : blind_on_ristretto255(job->keys, part);
    return is_done ? MUSTER_OK
                   : FAIL(error, MUSTER_IO,
                          "the other party sent something that is not a point of the group");
}

muster_status blinding_apply(const blinding *self, blinding_batch batch, pool *threads,
                             muster_error *error)
{
    return pool_run(threads, divide_up(batch.count, POINTS_PER_TASK), blind_part,
                    &(blinding_job){.keys = self, .batch = batch}, error);
}

wide_key blinding_shorten(const curve_point *point)
{
    wide_key out;
    /* The first and the last byte of an encoding may each have a fixed bit. */
    memcpy(&out, point->bytes + 1, sizeof out);
    return out;
}
