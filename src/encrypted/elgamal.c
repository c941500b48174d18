#include "encrypted/elgamal.h"

#include <openssl/err.h>
#include <openssl/obj_mac.h>

muster_status elgamal_check(bool has_succeeded, muster_error *error)
{
    if (has_succeeded) {
        return MUSTER_OK;
    }
    const char *reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    return FAIL(error, MUSTER_IO, "OpenSSL failed to compute on the curve P-256: %s",
                reason != NULL ? reason : "it gave no reason");
}

static muster_status open_team(elgamal_team *self, size_t threads, muster_error *error)
{
    TRY(ALLOCATE(&self->at, threads, error));
    self->count = threads;
    for (elgamal *one = self->at; one < self->at + threads; one++) {
        *one = (elgamal){.curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1),
                         .numbers = BN_CTX_new(),
                         .random = BN_new(),
                         .scalar = BN_new(),
                         .message = BN_new()};
        TRY(elgamal_check(one->curve && one->numbers && one->random && one->scalar && one->message,
                          error));
        for (size_t i = 0; i < 2; i++) {
            TRY(elgamal_check((one->points[i] = EC_POINT_new(one->curve)) != NULL, error));
        }
    }
    return MUSTER_OK;
}

static bool draw_scalar(const elgamal *self, BIGNUM *out)
{
    return BN_priv_rand_range(out, EC_GROUP_get0_order(self->curve));
}

static bool write_point(elgamal *self, const EC_POINT *point, uint8_t out[POINT_BYTES])
{
    return EC_POINT_point2oct(self->curve, point, POINT_CONVERSION_UNCOMPRESSED, out, POINT_BYTES,
                              self->numbers) == POINT_BYTES;
}

/* Writes `scalar` times the generator. */
static bool write_multiple(elgamal *self, const BIGNUM *scalar, uint8_t out[POINT_BYTES])
{
    return EC_POINT_mul(self->curve, self->points[0], scalar, NULL, NULL, self->numbers) &&
           write_point(self, self->points[0], out);
}

muster_status elgamal_read_point(elgamal *self, const uint8_t bytes[POINT_BYTES], EC_POINT *out,
                                 muster_error *error)
{
    /* OpenSSL checks that the coordinates are in the field and satisfy the curve's equation. */
    if (bytes[0] == POINT_CONVERSION_UNCOMPRESSED &&
        EC_POINT_oct2point(self->curve, out, bytes, POINT_BYTES, self->numbers)) {
        return MUSTER_OK;
    }
    ERR_clear_error();
    return FAIL(error, MUSTER_INVALID, "the other party sent a point that is not on the curve");
}

muster_status elgamal_team_generate(elgamal_team *self, size_t threads, public_key *out,
                                    muster_error *error)
{
    TRY(open_team(self, threads, error));
    elgamal *first = self->at;
    for (size_t i = 0; i < 2; i++) {
        TRY(elgamal_check(draw_scalar(first, first->random) &&
                              write_multiple(first, first->random, out->points[i]),
                          error));
        for (elgamal *one = first; one < first + threads; one++) {
            TRY(elgamal_check((one->secrets[i] = BN_dup(first->random)) != NULL, error));
            BN_set_flags(one->secrets[i], BN_FLG_CONSTTIME);
        }
    }
    return MUSTER_OK;
}

muster_status elgamal_team_adopt(elgamal_team *self, size_t threads, const public_key *key,
                                 muster_error *error)
{
    TRY(open_team(self, threads, error));
    for (elgamal *one = self->at; one < self->at + threads; one++) {
        for (size_t i = 0; i < 2; i++) {
            TRY(elgamal_check((one->publics[i] = EC_POINT_new(one->curve)) != NULL, error));
            TRY(elgamal_read_point(one, key->points[i], one->publics[i], error));
        }
    }
    return MUSTER_OK;
}

void elgamal_team_free(elgamal_team *self)
{
    for (elgamal *one = self->at; one != NULL && one < self->at + self->count; one++) {
        for (size_t i = 0; i < 2; i++) {
            BN_clear_free(one->secrets[i]);
            EC_POINT_free(one->publics[i]);
            EC_POINT_clear_free(one->points[i]);
        }
        BN_clear_free(one->random);
        BN_clear_free(one->scalar);
        BN_clear_free(one->message);
        BN_CTX_free(one->numbers);
        EC_GROUP_free(one->curve);
    }
    free(self->at);
    *self = (elgamal_team){0};
}

/* The holder of x computes mG + r(xG) as (m + rx)G. OpenSSL multiplies the generator from a table,
 * five times as fast as any other point. */
muster_status elgamal_encrypt(elgamal *self, row_gradient plain, ciphertext *out,
                              muster_error *error)
{
    const BIGNUM *order = EC_GROUP_get0_order(self->curve);
    const int32_t messages[] = {plain.gradient, plain.hessian};
    /* A gradient's sign is its label, so it must not choose what is computed. Each message is made
     * positive by adding 2^32, which is then taken from the scalar. */
    const BN_ULONG shift = (BN_ULONG)1 << 32;
    bool is_done =
        draw_scalar(self, self->random) && write_multiple(self, self->random, out->points[0]);
    for (size_t i = 0; is_done && i < 2; i++) {
        is_done = BN_mul(self->scalar, self->random, self->secrets[i], self->numbers) &&
                  BN_add_word(self->scalar, shift + (BN_ULONG)(int64_t)messages[i]) &&
                  BN_sub_word(self->scalar, shift) &&
                  BN_nnmod(self->message, self->scalar, order, self->numbers) &&
                  write_multiple(self, self->message, out->points[1 + i]);
    }
    return elgamal_check(is_done, error);
}

muster_status elgamal_rerandomise(elgamal *self, EC_POINT *const sum[CIPHERTEXT_POINTS],
                                  ciphertext *out, muster_error *error)
{
    EC_POINT *mask = self->points[0];
    bool is_done = draw_scalar(self, self->random);
    for (size_t i = 0; is_done && i < CIPHERTEXT_POINTS; i++) {
        is_done = (i == 0 ? EC_POINT_mul(self->curve, mask, self->random, NULL, NULL, self->numbers)
                          : EC_POINT_mul(self->curve, mask, NULL, self->publics[i - 1],
                                         self->random, self->numbers)) &&
                  EC_POINT_add(self->curve, mask, mask, sum[i], self->numbers) &&
                  write_point(self, mask, out->points[i]);
    }
    return elgamal_check(is_done, error);
}

muster_status elgamal_decrypt(elgamal *self, const ciphertext *from, size_t part, EC_POINT *out,
                              muster_error *error)
{
    EC_POINT *first = self->points[0];
    EC_POINT *mask = self->points[1];
    TRY(elgamal_read_point(self, from->points[0], first, error));
    TRY(elgamal_read_point(self, from->points[1 + part], out, error));
    return elgamal_check(
        EC_POINT_mul(self->curve, mask, NULL, first, self->secrets[part], self->numbers) &&
            EC_POINT_invert(self->curve, mask, self->numbers) &&
            EC_POINT_add(self->curve, out, out, mask, self->numbers),
        error);
}

muster_status point_array_add(point_array *self, const elgamal *on, size_t count,
                              muster_error *error)
{
    TRY(ARRAY_RESERVE(self, self->count + count, error));
    for (size_t i = 0; i < count; i++) {
        EC_POINT *added = self->at[self->count++] = EC_POINT_new(on->curve);
        TRY(elgamal_check(added != NULL && EC_POINT_set_to_infinity(on->curve, added), error));
    }
    return MUSTER_OK;
}

void point_array_free(point_array *self)
{
    for (size_t i = 0; i < self->count; i++) {
        EC_POINT_free(self->at[i]);
    }
    free(self->at);
    *self = (point_array){0};
}
