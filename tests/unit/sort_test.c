#include "support.h"

#include "base/sort.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_sort_is_stable_whichever_bytes_vary)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
