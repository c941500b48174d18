/* A table that grows, loses entries, and is read through a snapshot while it changes. */
#include "support.h"

#include "table/snapshot.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEYS ((size_t)60000)
#define SHARDS ((range){5, 8})

static const entry_rules RULES = {.width = 2, .accumulator = 1};

/* What a table should hold: each key's value, or 0 if it has no entry. */
typedef struct {
    table rows;
    uint32_t values[KEYS];
} checked_table;

/* The low bits give the number back. */
static uint64_t key_at(size_t number)
{
    const uint64_t shard = SHARDS.begin + number % (SHARDS.end - SHARDS.begin);
    return shard << (64 - SHARD_BITS) | random_at(7, number) >> (SHARD_BITS + 16) << 16 | number;
}

static checked_table *open_table(void)
{
    checked_table *self = zeroed(1, sizeof *self);
    EXPECT_OK(table_open(&self->rows, &RULES, SHARDS, 0, UINT64_MAX, &last_error));
    return self;
}

static void close_table(checked_table *self)
{
    table_free(&self->rows);
    free(self);
}

static void set(checked_table *self, size_t number, uint32_t value)
{
    const uint64_t key = key_at(number);
    EXPECT_OK(table_reserve(&self->rows, self->rows.counts[shard_of(key)] + 1, &last_error));
    entry *found = table_find_one(&self->rows, key);
    snapshot_note_changes(&self->rows, shard_of(key), &found, 1);
    (found != NULL ? found : table_add(&self->rows, key))->occurrences = value;
    self->values[number] = value;
}

static bool is_multiple(void *context, const entry *candidate)
{
    return (uint16_t)candidate->key % *(size_t *)context == 0;
}

static void remove_multiples(checked_table *self, size_t of)
{
    size_t removed = 0;
    for (size_t shard = SHARDS.begin; shard < SHARDS.end; shard++) {
        removed += table_remove_where(&self->rows, shard, is_multiple, &of);
    }
    for (size_t number = 0; number < KEYS; number += of) {
        removed -= self->values[number] != 0;
        self->values[number] = 0;
    }
    assert_int_equal(removed, 0);
}

static void expect_values(const checked_table *self)
{
    size_t count = 0;
    for (size_t number = 0; number < KEYS; number++) {
        const entry *found = table_find_one(&self->rows, key_at(number));
        EXPECT((found != NULL ? found->occurrences : 0) == self->values[number], "key %zu", number);
        count += found != NULL;
    }
    assert_int_equal(table_count(&self->rows), count);
}

static bool is_growing(const table *rows)
{
    return rows->next_shard < rows->shards.end;
}

static void growing_spreads_its_work_over_the_steps_that_follow(void **state)
{
    checked_table *it = open_table();
    size_t longest = 0; /* Steps that one growth took. */
    for (size_t number = 0, steps = 0; number < KEYS; number++) {
        const size_t capacity = it->rows.capacity;
        const bool was_growing = is_growing(&it->rows);
        set(it, number, (uint32_t)number + 1);
        EXPECT(capacity < 2000 || it->rows.capacity == capacity || !was_growing,
               "the growth from %zu had to finish the one before", capacity);
        if (number % 100 == 99) {
            table_continue_growth(&it->rows, 100);
            steps = is_growing(&it->rows) ? steps + 1 : 0;
            longest = MAX(longest, steps);
            if (steps == 20) {
                expect_values(it);
            }
        }
    }
    assert_true(longest > 40);
    expect_values(it);
    close_table(it);
}

static void every_entry_knows_its_number(void **state)
{
    checked_table *it = open_table();
    for (size_t number = 0; number < KEYS; number++) {
        set(it, number, 1);
    }
    for (size_t shard = SHARDS.begin; shard < SHARDS.end; shard++) {
        for (size_t i = 0; i < it->rows.counts[shard]; i++) {
            assert_int_equal(
                table_number(table_numbering_of(&it->rows), table_entry(&it->rows, shard, i)), i);
        }
    }
    assert_true(table_number(table_numbering_of(&it->rows), NULL) > UINT32_MAX);
    close_table(it);
}

static void removing_leaves_the_others_findable_even_while_it_grows(void **state)
{
    checked_table *it = open_table();
    dice luck = {.seed = 3};
    size_t while_growing = 0;
    for (uint32_t round = 1; round <= 30; round++) {
        for (size_t i = 0; i < 3000; i++) {
            set(it, roll_below(&luck, KEYS), round);
        }
        table_continue_growth(&it->rows, roll_below(&luck, 2000));
        while_growing += is_growing(&it->rows) && it->rows.next_linked > 0;
        remove_multiples(it, round == 30 ? 1 : 11 + roll_below(&luck, 40));
        table_continue_growth(&it->rows, roll_below(&luck, 2000));
        expect_values(it);
    }
    assert_true(while_growing > 0);
    close_table(it);
}

static void a_table_of_fresh_keys_stops_growing_if_old_ones_are_removed(void **state)
{
    checked_table *it = open_table();
    for (size_t first = 0; first < KEYS; first += 3000) {
        for (size_t number = first; number < first + 3000; number++) {
            set(it, number, 1);
        }
        remove_multiples(it, 1);
    }
    assert_true(it->rows.capacity <= 1250);
    close_table(it);
}

static void append_shard(const table *rows, size_t shard, byte_array *out)
{
    for (size_t i = 0; i < rows->counts[shard]; i++) {
        EXPECT_OK(ARRAY_APPEND(out, (const char *)table_entry(rows, shard, i), rows->stride,
                               &last_error));
    }
}

static void a_snapshot_keeps_its_entries_through_changes_removals_and_growth(void **state)
{
    checked_table *it = open_table();
    for (size_t number = 0; number < KEYS * 2 / 3; number++) {
        set(it, number, 1);
    }
    byte_array want = {0};
    byte_array got = {0};
    for (size_t shard = SHARDS.begin; shard < SHARDS.end; shard++) {
        append_shard(&it->rows, shard, &want);
    }
    spill aside;
    spill_init(&aside, *state, 0);
    table_snapshot taken;
    EXPECT_OK(snapshot_take(&taken, &it->rows, &aside, &last_error));
    const size_t capacity = it->rows.capacity;
    dice luck = {.seed = 1};
    for (size_t shard = SHARDS.begin; shard < SHARDS.end; shard++) {
        assert_true(snapshot_part_count(&taken, shard) > 1);
        for (size_t part = 0; part < snapshot_part_count(&taken, shard); part++) {
            remove_multiples(it, 20 + roll_below(&luck, 50));
            for (size_t i = 0; i < KEYS / 3; i++) {
                set(it, roll_below(&luck, KEYS), 2 + (uint32_t)i);
            }
            EXPECT_OK(snapshot_read(&taken, shard, part, &got, &last_error));
        }
    }
    assert_true(aside.count > aside.ring_blocks && it->rows.capacity > capacity);
    assert_int_equal(got.count, want.count);
    assert_true(same_bytes(got.at, want.at, want.count));
    expect_values(it);
    snapshot_free(&taken);
    spill_close(&aside);
    free(want.at);
    free(got.at);
    close_table(it);
}

/* A reader that stops in the middle of its copying, at a page that it may not yet write. */
static struct {
    char *page;
    size_t page_size;
    sem_t has_stopped;
    sem_t may_go_on;
} stall;

static void stop_reader(int number)
{
    sem_post(&stall.has_stopped);
    sem_wait(&stall.may_go_on);
}

static muster_status change_all_beside_reader(void *context, muster_error *error)
{
    sem_wait(&stall.has_stopped);
    for (size_t number = 0; number < KEYS / 10; number++) {
        set(context, number, 2);
    }
    mprotect(stall.page, stall.page_size, PROT_READ | PROT_WRITE);
    sem_post(&stall.may_go_on);
    return MUSTER_OK;
}

/* It hangs if the reader holds a lock that a change needs. */
static void changes_do_not_wait_for_a_reader_that_has_lost_its_core(void **state)
{
    checked_table *it = open_table();
    EXPECT_OK(table_reserve(&it->rows, KEYS, &last_error));
    for (size_t number = 0; number < KEYS / 10; number++) {
        set(it, number, 1);
    }
    SCOPED(byte_array_free) byte_array want = {0};
    append_shard(&it->rows, SHARDS.begin, &want);
    spill aside;
    spill_init(&aside, *state, 0);
    table_snapshot taken;
    EXPECT_OK(snapshot_take(&taken, &it->rows, &aside, &last_error));

    SCOPED(pages_free) pages room = {0};
    EXPECT_OK(pages_reserve(&room, want.count, &last_error));
    stall.page_size = (size_t)sysconf(_SC_PAGESIZE);
    stall.page = room.at + want.count / 2 / stall.page_size * stall.page_size;
    sem_init(&stall.has_stopped, 0, 0);
    sem_init(&stall.may_go_on, 0, 0);
    mprotect(stall.page, stall.page_size, PROT_NONE);
    struct sigaction before;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stop_reader}, &before);
    background changer = {0};
    EXPECT_OK(background_start(&changer, change_all_beside_reader, it, &last_error));
    byte_array got = {.at = room.at, .capacity = room.size};
    EXPECT_OK(snapshot_read(&taken, SHARDS.begin, 0, &got, &last_error));
    sigaction(SIGSEGV, &before, NULL);
    EXPECT_OK(background_finish(&changer, &last_error));

    assert_true(got.count == want.count && same_bytes(got.at, want.at, want.count));
    expect_values(it);
    snapshot_free(&taken);
    spill_close(&aside);
    close_table(it);
}

static void a_failure_to_spill_spoils_the_snapshot_and_not_the_table(void **state)
{
    checked_table *it = open_table();
    spill aside;
    spill_init(&aside, path_join(*state, "absent").text, 0);
    table_snapshot taken;
    for (uint32_t value = 1; value <= 2; value++) {
        for (size_t number = 0; number < KEYS; number++) {
            set(it, number, value);
        }
        if (value == 1) {
            EXPECT_OK(snapshot_take(&taken, &it->rows, &aside, &last_error));
        }
    }
    byte_array got = {0};
    EXPECT_FAILURE(snapshot_read(&taken, SHARDS.begin, 0, &got, &last_error), MUSTER_IO, "absent");
    snapshot_free(&taken);
    spill_close(&aside);
    expect_values(it);

    EXPECT_OK(snapshot_take(&taken, &it->rows, NULL, &last_error));
    assert_int_equal(snapshot_count_changes(&taken, SHARDS.begin), KEYS / 3);
    snapshot_free(&taken);
    free(got.at);
    close_table(it);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(growing_spreads_its_work_over_the_steps_that_follow),
        cmocka_unit_test(every_entry_knows_its_number),
        cmocka_unit_test(removing_leaves_the_others_findable_even_while_it_grows),
        cmocka_unit_test(a_table_of_fresh_keys_stops_growing_if_old_ones_are_removed),
        TEST_IN_DIRECTORY(a_snapshot_keeps_its_entries_through_changes_removals_and_growth),
        TEST_IN_DIRECTORY(changes_do_not_wait_for_a_reader_that_has_lost_its_core),
        TEST_IN_DIRECTORY(a_failure_to_spill_spoils_the_snapshot_and_not_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
