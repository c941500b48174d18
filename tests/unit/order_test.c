#include "support.h"

#include "dataset/order.h"

#define ROWS ((uint64_t)530001) /* Several windows, the last block not full. */
#define SEED 5

/* The same rows twice. A row's first key is its number, and so is its last. */
typedef struct {
    dataset in_memory;
    dataset on_disk;
    pool *threads;
    void *directory;
} fixture;

static void fill(dataset *out)
{
    *out = (dataset){.layout = {.singles = 1, .multis = 1},
                     .dictionary = zeroed(1, sizeof(dictionary))};
    packed small = {0};
    for (uint64_t number = 0; number < ROWS; number++) {
        const size_t members = 1 + number % 3;
        uint64_t row[6] = {row_header(3 + members, false, 1), number, members};
        row[2 + members] = number;
        const u64_array words = {row, 3 + members, COUNT_OF(row)};
        EXPECT_OK(packing_pack(out->dictionary, &words, &small, &last_error));
        EXPECT_OK(dataset_append(out, &words, &small, &last_error));
    }
    EXPECT_OK(dataset_seal(out, &last_error));
    packed_free(&small);
    EXPECT_OK(dataset_clear_marks(out, &last_error));
    for (uint64_t number = 0; number < ROWS; number += 4) {
        dataset_mark(out, number);
    }
}

static int set_up(void **state)
{
    fixture *it = *state = zeroed(1, sizeof *it);
    assert_int_equal(scratch_make(&it->directory), 0);
    fill(&it->in_memory);
    fill(&it->on_disk);
    EXPECT_OK(dataset_spill(&it->on_disk, it->directory, &last_error));
    EXPECT_OK(pool_create(3, &it->threads, &last_error));
    return 0;
}

static int tear_down(void **state)
{
    fixture *it = *state;
    dataset_free(&it->in_memory);
    dataset_free(&it->on_disk);
    pool_free(it->threads);
    scratch_remove(&it->directory);
    free(it);
    return 0;
}

typedef struct {
    uint64_t epoch;
    uint64_t position;
    size_t batch;
    size_t most_rows;
} walk;

/* The numbers of the rows that `how` meets. Frees `it`. */
static u64_array visit(order it, walk how)
{
    u64_array numbers = {0};
    EXPECT_OK(ARRAY_RESERVE(&numbers, how.most_rows + how.batch, &last_error));
    EXPECT_OK(order_seek(&it, how.epoch, how.position, &last_error));
    do {
        EXPECT_OK(order_next(&it, how.batch, &last_error));
        for (size_t i = 0; i < it.batch.count; i++) {
            const uint64_t *row = it.batch.at[i];
            EXPECT(row[row_words(row) - 1] == row[1], "a row is torn");
            numbers.at[numbers.count++] = row[1];
        }
    } while (it.batch.count == how.batch && numbers.count < how.most_rows);
    order_free(&it);
    return numbers;
}

static order training_order(const fixture *in, const dataset *data)
{
    return (order){.set = {.data = data, .end = ROWS, .seed = SEED, .drawn_fraction = 0.1},
                   .shuffles = true,
                   .threads = in->threads};
}

static void the_two_sides_of_a_split_visit_each_row_once(void **state)
{
    const fixture *in = *state;
    const dataset *data = &in->in_memory;
    const struct {
        const char *claim;
        row_set sides[2]; /* The first is shuffled, and the second is not. */
        double second_share;
    } rows[] = {
        {"a draw",
         {{.data = data, .end = ROWS, .seed = SEED, .drawn_fraction = 0.1},
          {.data = data, .end = ROWS, .seed = SEED, .drawn_fraction = 0.1, .takes_drawn = true}},
         0.1},
        {"a cut",
         {{.data = data, .end = 106001, .seed = SEED},
          {.data = data, .begin = 106001, .end = ROWS, .seed = SEED}},
         0.8},
        {"marks",
         {{.data = data, .end = ROWS, .seed = SEED, .draws_marked = true},
          {.data = data, .end = ROWS, .draws_marked = true, .takes_drawn = true}},
         0.25},
    };
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        uint8_t *visits = zeroed(ROWS, 1);
        for (size_t side = 0; side < 2; side++) {
            const order it = {
                .set = rows[r].sides[side], .shuffles = side == 0, .threads = in->threads};
            const u64_array seen = visit(it, (walk){2, 0, 1000, ROWS});
            size_t ascents = 0;
            for (size_t i = 0; i < seen.count; i++) {
                visits[seen.at[i]]++;
                ascents += i == 0 || seen.at[i] > seen.at[i - 1];
            }
            const double share = side == 1 ? rows[r].second_share : 1 - rows[r].second_share;
            EXPECT(seen.count == row_set_count(&it.set) &&
                       is_near((double)seen.count / ROWS, share, 0.005) &&
                       is_near((double)ascents / (double)seen.count, it.shuffles ? 0.5 : 1,
                               it.shuffles ? 0.01 : 0),
                   "%s, side %zu", rows[r].claim, side);
            free(seen.at);
        }
        for (size_t number = 0; number < ROWS; number++) {
            EXPECT(visits[number] == 1, "%s: row %zu", rows[r].claim, number);
        }
        free(visits);
    }
}

static void expect_next_marked(void *context, uint64_t number, const uint64_t *row)
{
    uint64_t *next = context;
    EXPECT(number == *next && row[1] == number && row[row_words(row) - 1] == number, "row %zu",
           (size_t)*next);
    *next += 4;
}

static void a_visitor_gets_the_whole_rows_of_a_set(void **state)
{
    const fixture *in = *state;
    const row_set marked = {
        .data = &in->on_disk, .end = ROWS, .draws_marked = true, .takes_drawn = true};
    uint64_t next = 0;
    EXPECT_OK(row_set_visit(&marked, expect_next_marked, &next, &last_error));
    assert_int_equal(next, round_up(ROWS, 4));
}

static void each_epoch_starts_with_other_rows_from_all_over(void **state)
{
    const fixture *in = *state;
    const u64_array first = visit(training_order(in, &in->in_memory), (walk){0, 0, 1000, 1000});
    const u64_array second = visit(training_order(in, &in->in_memory), (walk){1, 0, 1000, 1000});
    size_t by_tenth[10] = {0};
    size_t repeats = 0;
    for (size_t i = 0; i < 1000; i++) {
        by_tenth[first.at[i] * 10 / ROWS]++;
        repeats += first.at[i] == second.at[i];
    }
    assert_in_range(repeats, 0, 2);
    for (size_t i = 0; i < COUNT_OF(by_tenth); i++) {
        assert_in_range(by_tenth[i], 60, 140);
    }
    free(first.at);
    free(second.at);
}

static void seeks_batches_and_the_disk_do_not_change_the_order(void **state)
{
    const fixture *in = *state;
    order stepping = training_order(in, &in->in_memory);
    const u64_array want = visit(stepping, (walk){3, 0, 1000, ROWS});
    EXPECT_OK(order_seek(&stepping, 3, 1, &last_error));
    const uint64_t edge = stepping.window.count;
    order_free(&stepping);
    assert_true(2 * edge < want.count);

    const walk walks[] = {
        {3, 0, 4099, ROWS},    {3, 7, ROWS, ROWS},         {3, edge - 1, 3, 9},
        {3, edge, 3, 9},       {3, 2 * edge + 5000, 3, 9}, {3, want.count - 2, 3, 9},
        {3, want.count, 3, 9},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(walks); i++) {
        const walk how = walks[i / 2];
        const u64_array got =
            visit(training_order(in, i % 2 == 0 ? &in->in_memory : &in->on_disk), how);
        EXPECT(got.count == MIN(how.most_rows, want.count - how.position) &&
                   same_bytes(got.at, want.at + how.position, got.count * sizeof *got.at),
               "walk %zu, %s", i / 2, i % 2 == 0 ? "in memory" : "on disk");
        free(got.at);
    }
    free(want.at);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_two_sides_of_a_split_visit_each_row_once),
        cmocka_unit_test(a_visitor_gets_the_whole_rows_of_a_set),
        cmocka_unit_test(each_epoch_starts_with_other_rows_from_all_over),
        cmocka_unit_test(seeks_batches_and_the_disk_do_not_change_the_order),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
