/* Numbering distinct keys, and arranging rows by those numbers. */
#include "support.h"

#include "graph/slice.h"

static bool is_numbered_in_order(const distinct *by, const uint64_t *keys, const uint32_t *numbers,
                                 size_t count)
{
    size_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (keys[first] != keys[i]) {
            first++;
        }
        const size_t want = first == i ? seen++ : numbers[first];
        if (numbers[i] != want || by->keys.at[want] != keys[i]) {
            return false;
        }
    }
    return by->keys.count == seen;
}

static void keys_are_numbered_in_order_of_first_appearance(void **state)
{
    static const struct {
        const char *claim;
        size_t count;
        uint64_t mask; /* Of the bits that vary. */
        uint64_t fixed;
    } rows[] = {
        {"many keys that all differ", 3000, UINT64_MAX, 0},
        {"no keys", 0, 0, 0},
        {"zero is a key", 9, 0, 0},
        {"all ones is a key", 9, 0, UINT64_MAX},
        {"frequent repeats", 1000, 0x3f, 0},
        {"keys that all want the last slot", 500, UINT64_C(0xff) << 56, UINT32_MAX},
    };
    distinct it = {0};
    dice luck = {.seed = 1};
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        const size_t count = rows[r].count;
        uint64_t *keys = zeroed(count, sizeof *keys);
        uint32_t *numbers = zeroed(count, sizeof *numbers);
        for (size_t i = 0; i < count; i++) {
            keys[i] = (roll(&luck) & rows[r].mask) | rows[r].fixed;
        }
        EXPECT_OK(distinct_reset(&it, count, &last_error));
        distinct_add(&it, keys, count / 3, numbers);
        distinct_add(&it, keys + count / 3, count - count / 3, numbers + count / 3);
        EXPECT(is_numbered_in_order(&it, keys, numbers, count), "%s", rows[r].claim);
        EXPECT_OK(distinct_reset_columns(&it, count, count, &last_error));
        distinct_add_column(&it, keys, count, numbers);
        EXPECT(is_numbered_in_order(&it, keys, numbers, count), "%s, in a column", rows[r].claim);
        free(keys);
        free(numbers);
    }
    EXPECT_FAILURE(distinct_reset(&it, SIZE_MAX, &last_error), MUSTER_INVALID, "--batch");
    distinct_free(&it);
}

static void a_long_column_is_numbered_a_run_at_a_time(void **state)
{
    const size_t repeated = 100;
    const size_t count = DISTINCT_RUN_ROWS + 3 * repeated;
    uint64_t *keys = zeroed(count, sizeof *keys);
    uint32_t *numbers = zeroed(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        keys[i] = random_at(1, i < DISTINCT_RUN_ROWS ? i : i % repeated);
    }
    distinct it = {0};
    EXPECT_OK(distinct_reset_columns(&it, count, count, &last_error));
    distinct_add_column(&it, keys, count, numbers);
    assert_int_equal(it.keys.count, DISTINCT_RUN_ROWS + repeated);
    for (size_t i = 0; i < count; i++) {
        EXPECT(it.keys.at[numbers[i]] == keys[i], "row %zu", i);
    }
    distinct_free(&it);
    free(keys);
    free(numbers);
}

#define MOST_ROWS 300
#define MOST_WORDS 32

static void roll_row(dice *luck, row_layout layout, uint64_t *row)
{
    uint64_t *word = row + 1;
    for (size_t field = 0; field < layout.singles + layout.multis; field++) {
        size_t members = 1;
        if (field >= layout.singles) {
            *word++ = members = 1 + roll_below(luck, 5);
        }
        while (members-- > 0) {
            *word++ = random_at(MIN(field, layout.singles), roll_below(luck, 90));
        }
    }
    row[0] = row_header((size_t)(word - row), roll(luck) & 1, 2);
}

/* Writes row `index` as it must have been. */
static void rebuild_row(const slice *from, const key_list *list, row_layout layout, size_t index,
                        uint64_t *word)
{
    const size_t fields = layout.singles + layout.multis;
    word++;
    for (size_t field = 0; field < fields; field++) {
        const size_t feature = from->refs.at[field * from->stride + index];
        assert_in_range(feature, from->feature_starts.at[field],
                        from->feature_starts.at[field + 1] - 1);
        const size_t value = from->places.at[feature];
        assert_int_equal(value < from->key_count, field < layout.singles);
        if (field < layout.singles) {
            *word++ = list->keys.at[value];
            continue;
        }
        const size_t cell = value - from->key_count;
        const size_t begin = cell > 0 ? from->pool_ends.at[cell - 1] : 0;
        *word++ = from->pool_ends.at[cell] - begin;
        for (size_t at = begin; at < from->pool_ends.at[cell]; at++) {
            *word++ = list->keys.at[from->members.at[at]];
        }
    }
}

static void check_each_key_once_in_its_shard(const key_list *list)
{
    assert_true(list->starts[0] == 0 && list->starts[SHARD_COUNT] == list->keys.count);
    for (size_t at = 0; at < list->keys.count; at++) {
        const size_t shard = shard_of(list->keys.at[at]);
        assert_true(at >= list->starts[shard] && at < list->starts[shard + 1]);
        for (size_t before = list->starts[shard]; before < at; before++) {
            assert_true(list->keys.at[before] != list->keys.at[at]);
        }
    }
}

static void a_slice_holds_its_rows_with_each_key_once(void **state)
{
    static const struct {
        row_layout layout;
        size_t count;
    } cases[] = {{{.singles = 1}, 1},
                 {{.singles = 9, .multis = 3}, MOST_ROWS},
                 {{.singles = 17}, 70},
                 {{.multis = 2}, 5},
                 {{.singles = 2, .multis = 1}, 0}};
    static uint64_t words[MOST_ROWS][MOST_WORDS];
    const uint64_t *rows[MOST_ROWS];
    slice it = {0};
    key_list list = {0};
    dice luck = {.seed = 2};
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        const row_layout layout = cases[c].layout;
        for (size_t i = 0; i < cases[c].count; i++) {
            roll_row(&luck, layout, words[i]);
            rows[i] = words[i];
        }
        EXPECT_OK(slice_build(&it, &layout, (dropout_draws){0}, rows, cases[c].count, &list,
                              &last_error));
        check_each_key_once_in_its_shard(&list);
        assert_int_equal(slice_value_count(&it), list.keys.count + cases[c].count * layout.multis);
        for (size_t i = 0; i < cases[c].count; i++) {
            uint64_t rebuilt[MOST_WORDS] = {words[i][0]};
            rebuild_row(&it, &list, layout, i, rebuilt);
            EXPECT(same_bytes(rebuilt, words[i], row_words(words[i]) * sizeof *rebuilt),
                   "case %zu, row %zu", c, i);
        }
    }
    free(list.keys.at);
    slice_free(&it);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_are_numbered_in_order_of_first_appearance),
        cmocka_unit_test(a_long_column_is_numbered_a_run_at_a_time),
        cmocka_unit_test(a_slice_holds_its_rows_with_each_key_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
