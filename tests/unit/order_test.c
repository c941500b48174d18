#include "support.h"

#include "base/bits.h"
#include "base/random.h"
#include "dataset/counts.h"
#include "dataset/row_reader.h"

#define ROWS ((uint64_t)530001) /* Several windows, the last block not full. */
#define SEED 5

#define WRITERS 3

/* The same rows three times. A row's first key is its number, and so is its last. Every third is
 * positive. */
typedef struct {
    dataset in_memory;
    dataset on_disk;
    dataset named;
    pool *threads;
    void *directory;
} fixture;

/* Writers take turns, each with up to `most_rows` at a time. */
static void fill(dataset *out, const fixture *in, const char *name, size_t most_rows)
{
    *out = (dataset){.layout = {.singles = 1, .multis = 1}, .threads = in->threads};
    EXPECT_OK(segments_create(&out->segments, WRITERS, in->directory, name, &last_error));
    dataset_writer writers[WRITERS] = {0};
    u64_array words = {0};
    for (uint64_t number = 0, turn = 0; number < ROWS; turn++) {
        words.count = 0;
        for (const uint64_t end = MIN(ROWS, number + 1 + random_at(1, turn) % most_rows);
             number < end; number++) {
            const size_t members = 1 + number % 3;
            uint64_t row[6] = {row_header(3 + members, members == 1, 1), number, members};
            row[2 + members] = number;
            EXPECT_OK(ARRAY_APPEND(&words, row, 3 + members, &last_error));
        }
        dataset_writer *writer = &writers[turn % WRITERS];
        EXPECT_OK(dataset_pack(out, &words, writer, &last_error));
        EXPECT_OK(dataset_place(out, writer, &last_error));
        EXPECT_OK(dataset_write(out, writer, &last_error));
    }
    free(words.at);
    EXPECT_OK(dataset_seal(out, &last_error));
    for (size_t i = 0; i < WRITERS; i++) {
        dataset_writer_free(&writers[i]);
    }
    EXPECT_OK(row_set_draw(out, 0.1, SEED, &last_error));
}

static int set_up(void **state)
{
    fixture *it = *state = zeroed(1, sizeof *it);
    assert_int_equal(scratch_make(&it->directory), 0);
    EXPECT_OK(pool_create(3, &it->threads, &last_error));
    fill(&it->in_memory, it, NULL, 2000);
    fill(&it->on_disk, it, NULL, 500);
    fill(&it->named, it, "train", 150);
    EXPECT_OK(dataset_spill(&it->on_disk, it->directory, &last_error));
    return 0;
}

static int tear_down(void **state)
{
    fixture *it = *state;
    dataset_free(&it->in_memory);
    dataset_free(&it->on_disk);
    dataset_free(&it->named);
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

static order training_order(const fixture *in, const dataset *data, size_t run_rows)
{
    return (order){.set = {.data = data, .end = ROWS, .seed = SEED, .choice = ROWS_UNMARKED},
                   .shuffles = true,
                   .run_rows = run_rows,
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
        size_t run_rows;
    } rows[] = {
        {"a draw",
         {{.data = data, .end = ROWS, .seed = SEED, .choice = ROWS_UNMARKED},
          {.data = data, .end = ROWS, .seed = SEED, .choice = ROWS_MARKED}},
         0.1,
         1},
        {"a cut",
         {{.data = data, .end = 106001, .seed = SEED},
          {.data = data, .begin = 106001, .end = ROWS, .seed = SEED}},
         0.8,
         1},
        {"a draw in runs",
         {{.data = data, .end = ROWS, .seed = SEED, .choice = ROWS_UNMARKED},
          {.data = data, .end = ROWS, .choice = ROWS_MARKED}},
         0.1,
         32},
    };
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        uint8_t *visits = zeroed(ROWS, 1);
        for (size_t side = 0; side < 2; side++) {
            const order it = {.set = rows[r].sides[side],
                              .shuffles = side == 0,
                              .run_rows = rows[r].run_rows,
                              .threads = in->threads};
            const u64_array seen = visit(it, (walk){2, 0, 1000, ROWS});
            size_t ascents = 0;
            size_t positives = 0;
            for (size_t i = 0; i < seen.count; i++) {
                visits[seen.at[i]]++;
                positives += seen.at[i] % 3 == 0;
                ascents += i == 0 || seen.at[i] > seen.at[i - 1];
            }
            const double share = side == 1 ? rows[r].second_share : 1 - rows[r].second_share;
            const double ascending = !it.shuffles ? 1 : it.run_rows > 1 ? 0.98 : 0.5;
            EXPECT(seen.count == row_set_count(&it.set) &&
                       positives == row_set_count_positive(&it.set) &&
                       is_near((double)seen.count / ROWS, share, 0.005) &&
                       is_near((double)ascents / (double)seen.count, ascending,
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

static void expect_next(void *context, uint64_t number, const uint64_t *row)
{
    u64_array *expected = context;
    EXPECT(expected->count-- > 0 && number == *expected->at++ && row[1] == number &&
               row[row_words(row) - 1] == number,
           "row %zu", (size_t)number);
}

static void a_visitor_gets_the_whole_rows_of_a_set(void **state)
{
    const fixture *in = *state;
    const row_set marked = {.data = &in->on_disk, .end = ROWS, .choice = ROWS_MARKED};
    const u64_array all = visit(order_create(marked, false, in->threads), (walk){0, 0, 999, ROWS});
    u64_array left = all;
    EXPECT_OK(row_set_visit(&marked, expect_next, &left, &last_error));
    assert_int_equal(left.count, 0);
    free(all.at);
}

static void each_epoch_starts_with_other_rows_from_all_over(void **state)
{
    const fixture *in = *state;
    const size_t batch = ORDER_LEAST_BATCH_OF_RUNS;
    const size_t lengths[] = {1, order_run_rows(batch)};
    for (size_t r = 0; r < COUNT_OF(lengths); r++) {
        const order it = training_order(in, &in->in_memory, lengths[r]);
        const u64_array first = visit(it, (walk){0, 0, batch, batch});
        const u64_array second = visit(it, (walk){1, 0, batch, batch});
        size_t by_tenth[10] = {0};
        size_t repeats = 0;
        for (size_t i = 0; i < batch; i++) {
            by_tenth[first.at[i] * 10 / ROWS]++;
            repeats += first.at[i] == second.at[i];
        }
        assert_in_range(repeats, 0, 2);
        for (size_t i = 0; i < COUNT_OF(by_tenth); i++) {
            assert_in_range(by_tenth[i], 700, 940);
        }
        free(first.at);
        free(second.at);
    }
}

static void seeks_batches_and_segments_do_not_change_the_order(void **state)
{
    const fixture *in = *state;
    const dataset *const copies[] = {&in->in_memory, &in->on_disk, &in->named};
    for (size_t run_rows = 1; run_rows <= 32; run_rows *= 32) {
        order stepping = training_order(in, &in->in_memory, run_rows);
        const u64_array want = visit(stepping, (walk){3, 0, 1000, ROWS});
        EXPECT_OK(order_seek(&stepping, 3, 1, &last_error));
        uint64_t edge = 0; /* The rows of the first window. */
        for (size_t i = 0; i < stepping.blocks.count * ORDER_BLOCK_WORDS; i++) {
            edge += bits_count(
                stepping.blocks.at[i / ORDER_BLOCK_WORDS].included[i % ORDER_BLOCK_WORDS]);
        }
        order_free(&stepping);
        assert_true(2 * edge < want.count);

        const walk walks[] = {
            {3, 0, 4099, ROWS},    {3, 7, ROWS, ROWS},         {3, edge - 1, 3, 9},
            {3, edge, 3, 9},       {3, 2 * edge + 5000, 3, 9}, {3, want.count - 2, 3, 9},
            {3, want.count, 3, 9},
        };
        for (size_t i = 0; i < COUNT_OF(copies) * COUNT_OF(walks); i++) {
            const walk how = walks[i / COUNT_OF(copies)];
            const u64_array got =
                visit(training_order(in, copies[i % COUNT_OF(copies)], run_rows), how);
            EXPECT(got.count == MIN(how.most_rows, want.count - how.position) &&
                       same_bytes(got.at, want.at + how.position, got.count * sizeof *got.at),
                   "runs of %zu, walk %zu, copy %zu", run_rows, i / COUNT_OF(copies),
                   i % COUNT_OF(copies));
            free(got.at);
        }
        free(want.at);
    }
}

/* A worker's slices mostly ascend, but it may take over earlier ones, or any of another epoch. */
static void a_reader_gives_the_rows_at_any_positions_in_any_order(void **state)
{
    const fixture *in = *state;
    const size_t slice = 300;
    for (size_t run_rows = 0; run_rows <= 32; run_rows = MAX(1, 32 * run_rows)) {
        order whole = training_order(in, &in->named, run_rows);
        whole.shuffles = run_rows > 0;
        const u64_array epochs[] = {visit(whole, (walk){0, 0, 1000, ROWS}),
                                    visit(whole, (walk){1, 0, 1000, ROWS})};
        const uint64_t total = epochs[0].count;
        SCOPED(row_reader_free) row_reader slices = row_reader_create(whole);
        u64_array words = {0};
        for (uint64_t turn = 0, position = 0; turn < 400; turn++) {
            const uint64_t draw = random_at(SEED, turn);
            const uint64_t near = position + total - 3 * slice + draw % (8 * slice);
            position = turn % 100 == 50 ? total - 1 : (turn % 10 == 0 ? draw : near) % total;
            const u64_array *want = &epochs[turn / 150 % 2];
            words.count = 0;
            EXPECT_OK(
                row_reader_read(&slices, turn / 150 % 2, position, slice, &words, &last_error));
            size_t rows = 0;
            for (size_t at = 0; at < words.count; at += row_words(words.at + at), rows++) {
                const uint64_t *row = words.at + at;
                EXPECT(row[1] == want->at[position + rows] && row[row_words(row) - 1] == row[1],
                       "runs of %zu, turn %zu, row %zu", run_rows, (size_t)turn, rows);
            }
            assert_int_equal(rows, MIN(slice, total - position));
        }
        free(words.at);
        free(epochs[0].at);
        free(epochs[1].at);
    }
}

static void a_count_is_divided_as_its_events_would_be(void **state)
{
    const uint64_t counts[] = {1, 7, 65, 1025, 1000000000000};
    const double draws = 4000;
    for (size_t i = 0; i < 2 * COUNT_OF(counts); i++) {
        const double fraction = i % 2 == 0 ? 0.1 : 0.75;
        const uint64_t events = counts[i / 2];
        const double count = (double)events;
        double sum = 0;
        double squares = 0;
        for (uint64_t row = 0; row < (uint64_t)draws; row++) {
            const uint64_t held = counts_held_out(events, fraction, SEED, row);
            assert_true(held <= events);
            const double score =
                ((double)held - count * fraction) / sqrt(count * fraction * (1 - fraction));
            sum += score;
            squares += score * score;
        }
        EXPECT(fabs(sum / draws) < 0.06 && fabs(squares / draws - 1) < 0.15, "%g of %g", fraction,
               count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_two_sides_of_a_split_visit_each_row_once),
        cmocka_unit_test(a_count_is_divided_as_its_events_would_be),
        cmocka_unit_test(a_visitor_gets_the_whole_rows_of_a_set),
        cmocka_unit_test(each_epoch_starts_with_other_rows_from_all_over),
        cmocka_unit_test(seeks_batches_and_segments_do_not_change_the_order),
        cmocka_unit_test(a_reader_gives_the_rows_at_any_positions_in_any_order),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
