#include "encrypted/logarithms.h"

#include "base/sort.h"

#define COMPRESSED_BYTES 33

/* A point and its negative have one x. *sign is 1 for the one with an even y, and otherwise -1. */
static muster_status key_of(elgamal *curve, const EC_POINT *point, uint64_t *key, int32_t *sign,
                            muster_error *error)
{
    uint8_t bytes[COMPRESSED_BYTES];
    TRY(elgamal_check(EC_POINT_point2oct(curve->curve, point, POINT_CONVERSION_COMPRESSED, bytes,
                                         sizeof bytes, curve->numbers) == sizeof bytes,
                      error));
    memcpy(key, bytes + 1, sizeof *key);
    *sign = bytes[0] % 2 == 0 ? 1 : -1;
    return MUSTER_OK;
}

muster_status logarithm_table_build(logarithm_table *self, elgamal *curve, size_t reach,
                                    muster_error *error)
{
    const EC_GROUP *on = curve->curve;
    AUTO_FREE sort_pair *pairs = NULL;
    self->reach = reach;
    TRY(ALLOCATE(&pairs, reach, error));
    TRY(ALLOCATE(&self->keys, reach, error));
    TRY(ALLOCATE(&self->multiples, reach, error));
    TRY(point_array_add(&self->steps, curve, 2, error));
    EC_POINT *down = self->steps.at[0];
    EC_POINT *up = self->steps.at[1];
    for (size_t i = 0; i < reach; i++) {
        int32_t sign;
        TRY(elgamal_check(EC_POINT_add(on, up, up, EC_GROUP_get0_generator(on), curve->numbers),
                          error));
        TRY(key_of(curve, up, &pairs[i].key, &sign, error));
        pairs[i].value = (uint64_t)(sign * (int64_t)(i + 1));
    }
    TRY(sort_pairs(pairs, reach, error));
    for (size_t i = 0; i < reach; i++) {
        self->keys[i] = pairs[i].key;
        self->multiples[i] = (int32_t)pairs[i].value;
    }
    return elgamal_check(EC_POINT_dbl(on, up, up, curve->numbers) && EC_POINT_copy(down, up) &&
                             EC_POINT_invert(on, down, curve->numbers),
                         error);
}

/* Sets *is_found, and *out if the table has the point. */
static muster_status look_up(const logarithm_table *self, elgamal *curve, const EC_POINT *point,
                             bool *is_found, int64_t *out, muster_error *error)
{
    *out = 0;
    *is_found = EC_POINT_is_at_infinity(curve->curve, point);
    if (*is_found) {
        return MUSTER_OK;
    }
    uint64_t key;
    int32_t sign;
    TRY(key_of(curve, point, &key, &sign, error));
    const size_t place = sorted_find(self->keys, self->reach, key);
    *is_found = place < self->reach;
    *out = *is_found ? sign * self->multiples[place] : 0;
    return MUSTER_OK;
}

muster_status logarithm_find(const logarithm_table *self, elgamal *curve, EC_POINT *point,
                             int64_t least, int64_t most, int64_t *out, muster_error *error)
{
    const int64_t reach = (int64_t)self->reach;
    /* The first is moved down, to find a positive m. The second is moved up. */
    EC_POINT *moved[] = {point, curve->points[0]};
    const int64_t limits[] = {most, -least};
    TRY(elgamal_check(EC_POINT_copy(moved[1], point), error));
    for (int64_t distance = 0; distance - reach <= MAX(most, -least); distance += 2 * reach) {
        for (size_t way = 0; way < 2; way++) {
            bool is_found = false;
            if (distance - reach > limits[way]) {
                continue;
            }
            TRY(look_up(self, curve, moved[way], &is_found, out, error));
            *out += way == 0 ? distance : -distance;
            if (is_found && least <= *out && *out <= most) {
                return MUSTER_OK;
            }
            TRY(elgamal_check(EC_POINT_add(curve->curve, moved[way], moved[way],
                                           self->steps.at[way], curve->numbers),
                              error));
        }
    }
    return FAIL(error, MUSTER_INVALID, "the other party sent a sum that no rows add up to");
}

void logarithm_table_free(logarithm_table *self)
{
    free(self->keys);
    free(self->multiples);
    point_array_free(&self->steps);
    *self = (logarithm_table){0};
}
