#include "support.h"

#include "base/sort.h"
#include "model/pair_sorter.h"

static int by_key_then_value(const void *one, const void *other)
{
    const sort_pair *a = one;
    const sort_pair *b = other;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->value > b->value) - (a->value < b->value);
}

static void the_sort_is_stable_whichever_bytes_vary(void **state)
{
    static const size_t counts[] = {0, 1, 2, 255, 257, 5000};
    static const uint64_t masks[] = {0,         1, 0xff00, 0x030003, UINT64_C(1) << 63 | 0x0101,
                                     UINT64_MAX};
    dice luck = {.seed = 1};
    for (size_t c = 0; c < COUNT_OF(counts) * COUNT_OF(masks); c++) {
        const size_t count = counts[c / COUNT_OF(masks)];
        const uint64_t mask = masks[c % COUNT_OF(masks)];
        sort_pair *got = zeroed(count, sizeof *got);
        sort_pair *want = zeroed(count, sizeof *want);
        for (size_t i = 0; i < count; i++) {
            got[i] = want[i] = (sort_pair){roll(&luck) | ~mask, i};
        }
        EXPECT_OK(sort_pairs(got, count, &last_error));
        qsort(want, count, sizeof *want, by_key_then_value);
        EXPECT(same_bytes(got, want, count * sizeof *got), "%zu keys under %s", count,
               text_hex(mask).text);
        free(got);
        free(want);
    }
}

static void a_sorter_on_threads_gives_every_pair_in_order(void **state)
{
    static const struct {
        uint64_t key_mask;
        uint64_t value_mask;
        size_t max_pairs;
    } cases[] = {{0, UINT64_MAX, 50000}, {3, 0x0f00, 50000}, {0, 0, 50000}, {UINT64_MAX, 1, 20000}};
    const size_t count = 45001;
    dice luck = {.seed = 1};
    pool *threads;
    EXPECT_OK(pool_create(3, &threads, &last_error));
    sort_pair *want = zeroed(count, sizeof *want);
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        pair_sorter sorter = {
            .max_pairs = cases[c].max_pairs, .directory = *state, .threads = threads};
        for (size_t i = 0; i < count; i++) {
            want[i].key = roll(&luck) & cases[c].key_mask;
            want[i].value = roll(&luck) & cases[c].value_mask;
            EXPECT_OK(pair_sorter_add(&sorter, want[i], &last_error));
        }
        qsort(want, count, sizeof *want, by_key_then_value);
        EXPECT_OK(pair_sorter_sort(&sorter, &last_error));
        for (size_t i = 0; i <= count; i++) {
            sort_pair got;
            bool has_pair;
            EXPECT_OK(pair_sorter_next(&sorter, &got, &has_pair, &last_error));
            EXPECT(has_pair ? i < count && same_bytes(&got, &want[i], sizeof got) : i == count,
                   "case %zu, pair %zu", c, i);
        }
        pair_sorter_free(&sorter);
    }
    free(want);
    pool_free(threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sort_is_stable_whichever_bytes_vary),
        TEST_IN_DIRECTORY(a_sorter_on_threads_gives_every_pair_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
