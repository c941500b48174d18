/* The rows that two towers learn from (retrieval/batches.h), and their holdout. */
#include "support.h"

#include "graph/slice_softmax.h"
#include "retrieval/batches.h"
#include "retrieval/cases.h"

#define USERS ((size_t)30)
#define ITEMS ((size_t)90)
#define MOST_LOGGED (USERS * ITEMS)
#define NO_USER SIZE_MAX
#define SLICE ((size_t)24)
#define BATCH (3 * SLICE)

/* A log in which a user's or an item's key is its number. User u has the 2 + 2u items from u on,
 * and with times each two of them share a time. An event's weight is 1 + its user's number. */
typedef struct {
    schema columns;
    feature_store store;
    interactions log;
    pool *threads;
    uint64_t keys[ITEMS];
    uint64_t starts[USERS + 1];
    user_event events[MOST_LOGGED];
    uint32_t items[MOST_LOGGED];
    float weights[MOST_LOGGED];
    uint8_t parts[MOST_LOGGED];
    unsigned row_counts[MOST_LOGGED]; /* How many rows each event has had. */
    size_t first_rows; /* The rows that had no history, and so no weight to name their user. */
} small_log;

static small_log *small_log_create(bool has_times)
{
    small_log *self = zeroed(1, sizeof *self);
    size_t count = 0;
    for (size_t user = 0; user < USERS; user++) {
        const size_t own = 2 + 2 * user;
        for (size_t i = 0; i < own; i++, count++) {
            self->items[count] = (uint32_t)(user + i);
            self->events[count] =
                (user_event){.time = has_times ? (int64_t)(i / 2) : 0, .item = user + i};
            self->weights[count] = (float)(1 + user);
            self->parts[count] = EVENT_NEW;
        }
        self->starts[user + 1] = count;
    }
    for (size_t i = 0; i < ITEMS; i++) {
        self->keys[i] = i;
    }
    self->columns.time = has_times ? "time" : NULL;
    self->store = (feature_store){.main = &self->columns,
                                  .layout = {.sequences = 1, .has_towers = true},
                                  .events = {.user_count = USERS,
                                             .users = self->keys,
                                             .starts = self->starts,
                                             .events = self->events},
                                  .names[SIDE_ITEMS] = {.count = ITEMS, .keys = self->keys}};
    self->log = (interactions){.store = &self->store,
                               .items = self->items,
                               .weights = self->weights,
                               .parts = self->parts,
                               .counts[EVENT_NEW] = count};
    EXPECT_OK(pool_create(2, &self->threads, &last_error));
    EXPECT_OK(cases_hold_out(&self->log, NULL, 0.5, 1, &last_error));
    return self;
}

static void small_log_free(small_log **self)
{
    pool_free((*self)->threads);
    free((*self)->log.cases.at);
    free(*self);
}

static tower_batches batches_of(const small_log *of, event_part learned)
{
    return (tower_batches){.settings = {.log = &of->log,
                                        .learned = learned,
                                        .seed = 3,
                                        .slice_rows = SLICE,
                                        .threads = of->threads}};
}

/* The parts of a row. */
typedef struct {
    size_t user; /* NO_USER if the row has no weight. */
    uint64_t item;
    const uint64_t *history;
    size_t history_count;
    softmax_target target;
    const uint64_t *mask; /* NULL if the row shares that of the one before. */
} read_row;

static read_row row_read(const uint64_t *row)
{
    const uint64_t *after = row + 2 + row[1];
    read_row out = {.user = (size_t)row_weight(row) - 1,
                    .item = after[-1],
                    .history = row + 2,
                    .history_count = row[1] - 1,
                    .mask = after + 1 < row + row_words(row) ? after + 1 : NULL};
    memcpy(&out.target, after, sizeof out.target);
    return out;
}

/* The event in which the user had an item, or SIZE_MAX. */
static size_t event_of(const small_log *self, size_t user, uint64_t item)
{
    return item >= user && item < 3 * user + 2 ? self->starts[user] + item - user : SIZE_MAX;
}

/* The history is the user's own, and gives away neither the future, the holdout nor a target. */
static void check_history(const small_log *self, const read_row *group, size_t count)
{
    const int64_t now = self->events[event_of(self, group->user, group->item)].time;
    for (size_t i = 0; i < group->history_count; i++) {
        const size_t event = event_of(self, group->user, group->history[i]);
        assert_true(event != SIZE_MAX && self->parts[event] == EVENT_NEW);
        assert_true(self->events[event].time <= now);
        assert_true(i == 0 || group->history[i] + 1 >= group->history[i - 1] || now == 0);
        for (size_t row = 0; row < count; row++) {
            assert_true(group->history[i] != group[row].item);
        }
    }
    size_t others = 0; /* That the history must have. */
    for (size_t i = self->starts[group->user]; i < self->starts[group->user + 1]; i++) {
        others += self->parts[i] == EVENT_NEW &&
                  (self->columns.time == NULL || self->events[i].time < now);
    }
    assert_true(group->history_count >=
                (self->columns.time != NULL ? MIN(others, SEQUENCE_MAX_EVENTS) : others - count));
}

/* What the user had before is masked, and what the user did not have until later is not. */
static void check_mask(const small_log *self, const read_row *first, const read_row *slice,
                       size_t count)
{
    const int64_t now = self->events[event_of(self, first->user, first->item)].time;
    for (const read_row *other = slice; other < slice + count; other++) {
        const size_t event = event_of(self, first->user, other->item);
        const bool is_masked = first->mask[0] >> other->target.candidate & 1;
        assert_true((other->item == first->item) ==
                    (other->target.candidate == first->target.candidate));
        if (event == SIZE_MAX || self->parts[event] != EVENT_NEW ||
            self->events[event].time > now) {
            assert_false(is_masked);
        } else if (self->events[event].time < now || self->columns.time == NULL ||
                   other->item == first->item) {
            assert_true(is_masked);
        }
    }
}

/* Gives the count of the slice's users. */
static size_t check_slice(const small_log *self, const uint64_t *const *rows, size_t count)
{
    read_row slice[SLICE];
    for (size_t i = 0; i < count; i++) {
        slice[i] = row_read(rows[i]);
    }
    size_t users = 0;
    for (size_t first = 0, end = 1; first < count; first = end++, users++) {
        for (; end < count && slice[end].mask == NULL; end++) {
            assert_true(slice[end].user == slice[first].user || slice[end].user == NO_USER);
            assert_int_equal(slice[end].history_count, 0);
        }
        EXPECT(slice[first].mask != NULL, "row %zu of a slice has no user", first);
        if (slice[first].user != NO_USER) {
            check_history(self, &slice[first], self->columns.time != NULL ? 1 : end - first);
            check_mask(self, &slice[first], slice, count);
        }
    }
    return users;
}

static void count_rows(small_log *self, const row_list *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        const read_row row = row_read(batch->at[i]);
        self->first_rows += row.user == NO_USER;
        if (row.user != NO_USER) {
            self->row_counts[event_of(self, row.user, row.item)]++;
        }
    }
}

static void an_epoch_has_each_event_once_with_a_history_that_gives_nothing_away(void **state)
{
    for (int has_times = 0; has_times < 2; has_times++) {
        SCOPED(small_log_free) small_log *it = small_log_create(has_times);
        SCOPED(tower_batches_free) tower_batches made = batches_of(it, EVENT_NEW);
        size_t users = 0;
        EXPECT_OK(tower_batches_seek(&made, 1, 0, &last_error));
        do {
            EXPECT_OK(tower_batches_next(&made, BATCH, &last_error));
            for (size_t first = 0; first < made.batch.count; first += SLICE) {
                users +=
                    check_slice(it, made.batch.at + first, MIN(SLICE, made.batch.count - first));
            }
            count_rows(it, &made.batch);
        } while (made.batch.count > 0);
        size_t rows = it->first_rows;
        for (size_t i = 0; i < interactions_count(&it->log); i++) {
            assert_in_range(it->row_counts[i], 0, it->parts[i] == EVENT_NEW);
            rows += it->row_counts[i];
        }
        assert_int_equal(rows, it->log.counts[EVENT_NEW]);
        assert_in_range(it->first_rows, has_times ? USERS : 0, has_times ? USERS : 1);
        assert_true(has_times ? users >= rows - USERS : users < rows / 3);
    }
}

static void a_seek_gives_the_rows_that_an_unbroken_epoch_has_there(void **state)
{
    for (int has_times = 0; has_times < 2; has_times++) {
        SCOPED(small_log_free) small_log *it = small_log_create(has_times);
        SCOPED(tower_batches_free) tower_batches unbroken = batches_of(it, EVENT_NEW);
        SCOPED(tower_batches_free) tower_batches resumed = batches_of(it, EVENT_NEW);
        EXPECT_OK(tower_batches_seek(&unbroken, 2, 0, &last_error));
        for (size_t done = 0; done < it->log.counts[EVENT_NEW]; done += BATCH) {
            EXPECT_OK(tower_batches_seek(&resumed, done, 0, &last_error));
            EXPECT_OK(tower_batches_seek(&resumed, 2, done, &last_error));
            EXPECT_OK(tower_batches_next(&unbroken, BATCH, &last_error));
            EXPECT_OK(tower_batches_next(&resumed, BATCH, &last_error));
            assert_int_equal(resumed.batch.count, unbroken.batch.count);
            for (size_t i = 0; i < unbroken.batch.count; i++) {
                const uint64_t *row = unbroken.batch.at[i];
                assert_memory_equal(resumed.batch.at[i], row, row_words(row) * sizeof *row);
            }
        }
    }
}

static void the_last_pass_has_the_held_out_events_among_replayed_ones(void **state)
{
    SCOPED(small_log_free) small_log *it = small_log_create(true);
    SCOPED(tower_batches_free) tower_batches made = batches_of(it, EVENT_HELD_OUT);
    EXPECT_OK(tower_batches_seek(&made, 0, 0, &last_error));
    EXPECT_OK(tower_batches_next(&made, MOST_LOGGED, &last_error));
    assert_int_equal(made.batch.count, tower_batches_epoch_rows(&it->log, EVENT_HELD_OUT));
    assert_true(made.batch.count > 2 * it->log.counts[EVENT_HELD_OUT]);
    count_rows(it, &made.batch);
    for (size_t i = 0; i < interactions_count(&it->log); i++) {
        assert_in_range(it->row_counts[i], it->parts[i] == EVENT_HELD_OUT && it->events[i].time > 0,
                        1);
    }
}

static void the_holdout_takes_a_latest_event_and_never_an_items_only_one(void **state)
{
    SCOPED(small_log_free) small_log *it = small_log_create(true);
    assert_int_equal(it->log.cases.count, USERS / 2);
    assert_int_equal(it->log.counts[EVENT_HELD_OUT], USERS / 2);
    EXPECT_OK(cases_hold_out(&it->log, NULL, 1, 2, &last_error));
    bool is_learned[ITEMS] = {0};
    for (size_t i = 0; i < interactions_count(&it->log); i++) {
        is_learned[it->items[i]] |= it->parts[i] == EVENT_NEW;
    }
    for (size_t i = 0; i < it->log.cases.count; i++) {
        const ranking_case asked = it->log.cases.at[i];
        assert_true(is_learned[asked.item]);
        assert_true(i >= USERS / 2 || asked.item >= 3 * asked.user);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epoch_has_each_event_once_with_a_history_that_gives_nothing_away),
        cmocka_unit_test(a_seek_gives_the_rows_that_an_unbroken_epoch_has_there),
        cmocka_unit_test(the_last_pass_has_the_held_out_events_among_replayed_ones),
        cmocka_unit_test(the_holdout_takes_a_latest_event_and_never_an_items_only_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
