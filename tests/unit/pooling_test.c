/* Pooled cells: smooth numbers, vectors, lists and sequences, from a row's words to its values. */
#include "support.h"

#include "features/side_table.h"
#include "features/smooth.h"
#include "graph/slice.h"

#define ROWS ((size_t)40)
#define WIDTH ((size_t)3)
#define MOST_WORDS 24
#define LENGTH 3
#define ITEMS 6

static smooth_knots knots_of_squares(size_t count)
{
    double *values = zeroed(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = i < count / 5 ? 0 : (double)i * (double)i;
    }
    smooth_knots knots;
    smooth_choose_knots(values, count, &knots);
    free(values);
    return knots;
}

static void knots_cover_the_quartiles_the_frequent_values_and_the_tails(void **state)
{
    const smooth_knots knots = knots_of_squares(100000);
    assert_true(knots.values[0] == 0 && knots.values[1] == 25000.0f * 25000);
    assert_true(knots.values[knots.count - 1] == (float)(99951.0 * 99951));
    for (size_t i = 1; i < knots.count; i++) {
        assert_true(knots.values[i] > knots.values[i - 1] && knots.scores[i] > knots.scores[i - 1]);
    }
    assert_true(is_near(knots.scores[1], -0.674, 0.01));
    smooth_knots none;
    smooth_choose_knots((const double[]){0, 0, 1, 1}, 4, &none);
    assert_int_equal(none.count, 0);
}

static void a_number_is_shared_between_its_two_knots(void **state)
{
    const smooth_knots knots = knots_of_squares(1000);
    uint64_t keys[2][SMOOTH_MEMBERS];
    float weights[2][SMOOTH_MEMBERS];
    const double quarter_way = 0.75 * knots.values[1] + 0.25 * knots.values[2];
    smooth_members(smooth_encode(&knots, 4, quarter_way), 7, keys[0], weights[0]);
    smooth_members(smooth_encode(&knots, 5, knots.values[2]), 7, keys[1], weights[1]);
    assert_true(is_near(weights[0][1], 3 * weights[0][2], 1e-4) && weights[1][2] == 0);
    assert_true(keys[0][0] != keys[1][0] && keys[0][2] == keys[1][1] && keys[0][3] == keys[1][3]);
    assert_true(smooth_encode(&knots, 9, INFINITY) ==
                smooth_encode(&knots, 9, knots.values[knots.count - 1]));
    assert_true(smooth_encode(&knots, 0, -1e300) != SMOOTH_MISSING);
}

/* The table that the tests pull from. */
static float value_of(uint64_t key, size_t k)
{
    return random_centred(random_at(key, k));
}

static double weighted_sum(member_list *members, size_t k)
{
    double sum = 0;
    for (size_t i = 0; i < members->keys.count; i++) {
        sum += members->weights.at[i] * value_of(members->keys.at[i], k);
    }
    member_list_free(members);
    return sum;
}

/* Items 0 and 1 have one column in the side table. */
static const uint64_t ITEM_KEYS[ITEMS] = {10, 20, 30, 40, 50, 60};
static const uint64_t ITEM_WORDS[] = {(uint64_t)2 << 33, 777, (uint64_t)2 << 33, 888};
static const uint64_t ITEM_STARTS[] = {0, 2, 4};
static const side_table ITEM_TABLE = {.layout = {.singles = 1},
                                      .count = 2,
                                      .keys = ITEM_KEYS,
                                      .starts = ITEM_STARTS,
                                      .words = ITEM_WORDS};
static const numeric_field NUMERICS[] = {{.seed = 1}, {.seed = 2, .length = LENGTH}};
static const row_layout LAYOUT = {.singles = 1,
                                  .smooths = 1,
                                  .vectors = 1,
                                  .multis = 1,
                                  .sequences = 1,
                                  .vector_words = 2,
                                  .numerics = NUMERICS,
                                  .items = &ITEM_TABLE};
enum {
    SINGLE_AT = 1,
    SMOOTH_AT,
    VECTOR_AT,
    MULTI_AT = VECTOR_AT + 2,
    SEQUENCE_AT = MULTI_AT + 3
};

static void roll_row(dice *luck, const smooth_knots *knots, uint64_t *row)
{
    const float vector[4] = {roll_float(luck), roll_float(luck), roll_float(luck)};
    const size_t number = roll_below(luck, 12);
    row[SINGLE_AT] = ITEM_KEYS[roll_below(luck, ITEMS)];
    row[SMOOTH_AT] =
        number == 0 ? SMOOTH_MISSING : smooth_encode(knots, number, 7e4 * (double)number);
    memcpy(row + VECTOR_AT, vector, sizeof vector);
    row[MULTI_AT] = 2;
    row[MULTI_AT + 1] = 100 + roll_below(luck, 3);
    row[MULTI_AT + 2] = 200 + roll_below(luck, 3);
    row[SEQUENCE_AT] = 1 + roll_below(luck, 5);
    for (size_t i = 1; i <= row[SEQUENCE_AT]; i++) {
        row[SEQUENCE_AT + i] = ITEM_KEYS[roll_below(luck, ITEMS)];
    }
    row[0] = row_header(SEQUENCE_AT + 1 + row[SEQUENCE_AT], false, 1);
    assert_true(row_is_whole(row, MOST_WORDS, &LAYOUT));
}

static double item_value(uint64_t key, size_t k)
{
    return value_of(key, k) + (key == 10 ? value_of(777, k) : key == 20 ? value_of(888, k) : 0);
}

static double expected_value(const uint64_t *row, size_t field, size_t k)
{
    member_list members = {0};
    const size_t events = row[SEQUENCE_AT] - 1;
    double history = 0;
    switch (field) {
    case 0:
        return value_of(row[SINGLE_AT], k);
    case 1:
    case 2:
        EXPECT_OK(
            members_add_numeric(&members, &NUMERICS[field - 1], row + 1 + field, 1, &last_error));
        return weighted_sum(&members, k);
    case 3:
        return (value_of(row[MULTI_AT + 1], k) + value_of(row[MULTI_AT + 2], k)) / M_SQRT2;
    case 4:
        for (size_t i = 1; i <= events; i++) {
            history += item_value(row[SEQUENCE_AT + i], k) / (double)events;
        }
        return history;
    default:
        return events > 0 ? 0.25 * item_value(row[SEQUENCE_AT + events], k) : 0;
    }
}

static void check_values(const slice *it, const uint64_t *const *rows, const float *values)
{
    const slice_sequence *sequence = &it->sequences[0];
    for (size_t i = 0; i < ROWS * WIDTH; i++) {
        const size_t row = i / WIDTH;
        const size_t k = i % WIDTH;
        for (size_t field = 0; field < row_fields(&LAYOUT); field++) {
            const size_t value = it->places.at[it->refs.at[field * it->stride + row]];
            EXPECT(is_near(values[value * WIDTH + k], expected_value(rows[row], field, k), 1e-5),
                   "row %zu, field %zu", row, field);
        }
        const size_t events = sequence->starts.at[row + 1] - sequence->starts.at[row];
        assert_int_equal(events, rows[row][SEQUENCE_AT] - 1);
        for (size_t at = 0; at <= events; at++) {
            const size_t value = at < events ? sequence->events.at[sequence->starts.at[row] + at]
                                             : sequence->own_items.at[row];
            assert_true(is_near(values[value * WIDTH + k],
                                item_value(rows[row][SEQUENCE_AT + 1 + at], k), 1e-5));
        }
    }
}

/* Pooling is linear. So with any gradients for the features and the items, the sum of gradient
 * times value is the same over those as over the keys after unpooling. */
static void check_gradients(const slice *it, const cpu_kernel *kernel, const float *values,
                            dice *luck)
{
    float *found = roll_floats(luck, slice_value_count(it) * WIDTH);
    double before = 0;
    double after = 0;
    for (size_t i = 0; i < it->places.count * WIDTH; i++) {
        const size_t at = it->places.at[i / WIDTH] * WIDTH + i % WIDTH;
        before += found[at] * values[at];
    }
    for (size_t at = it->items.begin * WIDTH; at < it->items.end * WIDTH; at++) {
        before += found[at] * values[at];
    }
    slice_unpool(it, kernel, found, WIDTH);
    for (size_t at = 0; at < it->key_count * WIDTH; at++) {
        after += found[at] * values[at];
    }
    assert_true(is_near(after, before, 1e-4));
    free(found);
}

static void every_kind_of_cell_is_pooled_and_unpooled(void **state)
{
    static uint64_t words[ROWS][MOST_WORDS];
    const uint64_t *rows[ROWS];
    const smooth_knots knots = knots_of_squares(1000);
    dice luck = {.seed = 3};
    for (size_t i = 0; i < ROWS; i++) {
        roll_row(&luck, &knots, words[i]);
        rows[i] = words[i];
    }
    const cpu_kernel *kernel;
    slice it = {0};
    key_list list = {0};
    EXPECT_OK(kernel_choose(NULL, &kernel, &last_error));
    EXPECT_OK(slice_build(&it, &LAYOUT, (dropout_draws){0}, rows, ROWS, &list, &last_error));
    float *values = zeroed(slice_value_count(&it) * WIDTH, sizeof *values);
    for (size_t i = 0; i < list.keys.count * WIDTH; i++) {
        values[i] = value_of(list.keys.at[i / WIDTH], i % WIDTH);
    }
    slice_pool(&it, kernel, values, WIDTH);
    check_values(&it, rows, values);
    check_gradients(&it, kernel, values, &luck);
    free(values);
    free(list.keys.at);
    slice_free(&it);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(knots_cover_the_quartiles_the_frequent_values_and_the_tails),
        cmocka_unit_test(a_number_is_shared_between_its_two_knots),
        cmocka_unit_test(every_kind_of_cell_is_pooled_and_unpooled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
