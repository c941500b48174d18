#include "support.h"

#include "base/sorter.h"

#define RECORDS ((size_t)30000)
#define KEYS 9000

/* Keys come in threes that share all but their last bits, which the first sort does not see. */
static wide_key key_of(uint64_t record)
{
    const uint64_t key = random_below(random_at(1, record), KEYS);
    return (wide_key){random_at(2, key / 3) ^ (key % 3 == 0), random_at(3, key)};
}

/* A record holds its number, and then a few bytes more. */
static span bytes_of(uint64_t record, uint64_t words[3])
{
    words[0] = record;
    words[1] = words[2] = random_at(4, record);
    return (span){(const char *)words, 8 + record % 17};
}

static void expect_all_in_order(sorter *self)
{
    size_t seen = 0;
    wide_key last = {0, 0};
    for (;;) {
        EXPECT_OK(sorter_next(self, &last_error));
        if (self->group.count == 0) {
            break;
        }
        assert_true(wide_key_compare(last, self->group.at[0]->key) < 0);
        last = self->group.at[0]->key;
        for (uint64_t i = 0, least = 0; i < self->group.count; i++, seen++) {
            const sorted_record *record = self->group.at[i];
            const uint64_t number = *(const uint64_t *)record->bytes;
            uint64_t words[3];
            const span wanted = bytes_of(number, words);
            assert_true(number >= least && wide_key_compare(key_of(number), last) == 0);
            assert_int_equal(record->size, wanted.size);
            assert_true(same_bytes(record->bytes, wanted.data, wanted.size));
            least = number + 1;
        }
    }
    assert_int_equal(seen, RECORDS);
}

/* Returns the bytes that went to disk. */
static uint64_t sort_twice(const char *directory, uint64_t max_bytes)
{
    sorter self = sorter_make(directory, max_bytes);
    for (uint64_t record = 0; record < RECORDS; record++) {
        uint64_t words[3];
        EXPECT_OK(sorter_add(&self, key_of(record), bytes_of(record, words), &last_error));
        assert_true(self.held_bytes <= max_bytes);
    }
    EXPECT_OK(sorter_next(&self, &last_error));
    for (int pass = 0; pass < 2; pass++) {
        sorter_rewind(&self);
        expect_all_in_order(&self);
    }
    const uint64_t spilled = self.scratch_bytes;
    sorter_free(&self);
    return spilled;
}

static void records_that_fit_are_grouped_in_order_without_the_disk(void **state)
{
    assert_int_equal(sort_twice(*state, 64 << 20), 0);
}

static void records_that_spill_are_grouped_in_the_same_order(void **state)
{
    assert_true(sort_twice(*state, 256 << 10) > RECORDS * sizeof(sorted_record));
}

static void an_empty_sorter_has_no_groups(void **state)
{
    sorter self = sorter_make(*state, 1 << 20);
    EXPECT_OK(sorter_next(&self, &last_error));
    assert_int_equal(self.group.count, 0);
    sorter_free(&self);
}

static void one_key_with_more_than_fits_is_an_error(void **state)
{
    sorter self = sorter_make(*state, 64 << 10);
    for (size_t i = 0; i < RECORDS; i++) {
        EXPECT_OK(sorter_add(&self, (wide_key){7, 7}, span_of("row"), &last_error));
    }
    EXPECT_FAILURE(sorter_next(&self, &last_error), MUSTER_NO_MEMORY, "--max-memory");
    sorter_free(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(records_that_fit_are_grouped_in_order_without_the_disk),
        TEST_IN_DIRECTORY(records_that_spill_are_grouped_in_the_same_order),
        TEST_IN_DIRECTORY(an_empty_sorter_has_no_groups),
        TEST_IN_DIRECTORY(one_key_with_more_than_fits_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
