/* The encryption of gradients, and their sums. */
#include "support.h"

#include "encrypted/encrypted_histogram.h"
#include "encrypted/logarithms.h"

#define REACH 16
#define ROWS 300
#define THREADS 7 /* More than the tasks of two groups, so that they share cells. */

static elgamal_team holder;
static elgamal_team partner;
static logarithm_table table;

static muster_status decrypt(const ciphertext *sum, int64_t most, gradient_sum *out)
{
    SCOPED(point_array_free) point_array plain = {0};
    TRY(point_array_add(&plain, holder.at, 1, &last_error));
    TRY(elgamal_decrypt(holder.at, sum, 0, plain.at[0], &last_error));
    TRY(logarithm_find(&table, holder.at, plain.at[0], -most, most, &out->gradient, &last_error));
    TRY(elgamal_decrypt(holder.at, sum, 1, plain.at[0], &last_error));
    return logarithm_find(&table, holder.at, plain.at[0], 0, most, &out->hessian, &last_error);
}

static ciphertext encrypt(int32_t gradient, int32_t hessian)
{
    ciphertext out;
    EXPECT_OK(elgamal_encrypt(holder.at, (row_gradient){gradient, hessian}, &out, &last_error));
    return out;
}

static void every_number_within_the_bounds_comes_back_and_no_other(void **state)
{
    const int32_t most = 4 * REACH + 3;
    gradient_sum found;
    for (int32_t value = -most; value <= most; value++) {
        const ciphertext sent = encrypt(value, abs(value));
        EXPECT_OK(decrypt(&sent, most, &found));
        EXPECT(found.gradient == value && found.hessian == abs(value), "%d changed", value);
    }
    const ciphertext beyond[] = {encrypt(most + 1, 0), encrypt(-most - 1, 0), encrypt(0, -1)};
    for (size_t i = 0; i < COUNT_OF(beyond); i++) {
        EXPECT_FAILURE(decrypt(&beyond[i], most, &found), MUSTER_INVALID, "no rows add up to");
    }
}

static void equal_numbers_share_no_point(void **state)
{
    const ciphertext both[] = {encrypt(5, 5), encrypt(5, 5)};
    const uint8_t *points = (const uint8_t *)both;
    for (size_t i = 0; i < sizeof both; i += POINT_BYTES) {
        for (size_t k = 0; k < i; k += POINT_BYTES) {
            EXPECT(!same_bytes(points + i, points + k, POINT_BYTES), "a point came twice");
        }
    }
}

static void what_is_not_a_point_on_the_curve_is_refused(void **state)
{
    const ciphertext good = encrypt(1, 1);
    for (size_t part = 0; part < CIPHERTEXT_POINTS; part++) {
        ciphertext bad[] = {good, good, good, good};
        bad[0].points[part][POINT_BYTES - 1] ^= 1;
        memset(bad[1].points[part], 0, POINT_BYTES); /* It opens as the point at infinity does. */
        memset(bad[2].points[part] + 1, 0xff, POINT_BYTES - 1);
        bad[3].points[part][0] = (uint8_t)(6 + good.points[part][POINT_BYTES - 1] % 2); /* Hybrid */
        for (size_t i = 0; i < COUNT_OF(bad); i++) {
            EXPECT_FAILURE(decrypt(&bad[i], 9, &(gradient_sum){0}), MUSTER_INVALID,
                           "not on the curve");
        }
    }
    SCOPED(elgamal_team_free) elgamal_team misled = {0};
    EXPECT_FAILURE(elgamal_team_adopt(&misled, 1, &(public_key){.points = {{4}, {4}}}, &last_error),
                   MUSTER_INVALID, "not on the curve");
}

static void the_partners_sums_are_those_of_each_bin_and_are_new_each_time(void **state)
{
    /* The first two features share a group. The last bin of each has no row. */
    tree_feature described[] = {{.bins = 3}, {.bins = 5}, {.bins = 9}};
    const feature_list features = {.at = described, .count = COUNT_OF(described)};
    enum {
        BINS = 3 + 5 + 9
    };
    static uint8_t bins[ROWS][COUNT_OF(described)];
    static ciphertext sent[ROWS];
    uint32_t chosen[ROWS];
    size_t count = 0;
    gradient_sum wanted[BINS] = {{0}};
    dice random = {.seed = 1};
    for (uint32_t row = 0; row < ROWS; row++) {
        const gradient_sum plain = {(int64_t)roll_below(&random, 21) - 10, row % 4};
        sent[row] = encrypt((int32_t)plain.gradient, (int32_t)plain.hessian);
        for (size_t i = 0, first = 0; i < features.count; first += described[i++].bins) {
            bins[row][i] = (uint8_t)roll_below(&random, described[i].bins - 1);
            gradient_sum *sum = &wanted[first + bins[row][i]];
            *sum = row % 3 > 0 ? sum_add(*sum, plain) : *sum;
        }
        chosen[count] = row;
        count += row % 3 > 0;
    }
    pool *threads;
    EXPECT_OK(pool_create(THREADS, &threads, &last_error));
    SCOPED(encrypted_histogram_free)
    encrypted_histogram sums = {.features = &features,
                                .rows = {.at = bins[0], .count = ROWS, .stride = sizeof bins[0]},
                                .team = &partner,
                                .threads = threads};
    EXPECT_OK(encrypted_histogram_open(&sums, &last_error));
    ciphertext taken[2][BINS];
    for (size_t round = 0; round < COUNT_OF(taken); round++) {
        EXPECT_OK(encrypted_histogram_add(&sums, sent, chosen, count, &last_error));
        EXPECT_OK(encrypted_histogram_take(&sums, taken[round], &last_error));
        for (size_t bin = 0; bin < BINS; bin++) {
            gradient_sum found;
            EXPECT_OK(decrypt(&taken[round][bin], (int64_t)10 * ROWS, &found));
            EXPECT(same_bytes(&found, &wanted[bin], sizeof found), "bin %zu is wrong", bin);
        }
    }
    for (size_t bin = 0; bin < BINS; bin++) {
        EXPECT(!same_bytes(&taken[0][bin], &taken[1][bin], POINT_BYTES), "bin %zu repeats", bin);
    }
    sent[chosen[count - 1]].points[2][40] ^= 1;
    EXPECT_FAILURE(encrypted_histogram_add(&sums, sent, chosen, count, &last_error), MUSTER_INVALID,
                   "not on the curve");
    pool_free(threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_number_within_the_bounds_comes_back_and_no_other),
        cmocka_unit_test(equal_numbers_share_no_point),
        cmocka_unit_test(what_is_not_a_point_on_the_curve_is_refused),
        cmocka_unit_test(the_partners_sums_are_those_of_each_bin_and_are_new_each_time),
    };
    public_key key;
    EXPECT_OK(elgamal_team_generate(&holder, 1, &key, &last_error));
    EXPECT_OK(elgamal_team_adopt(&partner, THREADS, &key, &last_error));
    EXPECT_OK(logarithm_table_build(&table, holder.at, REACH, &last_error));
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    logarithm_table_free(&table);
    elgamal_team_free(&holder);
    elgamal_team_free(&partner);
    return failures;
}
