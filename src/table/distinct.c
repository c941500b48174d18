#include "table/distinct.h"

#include <string.h>

#define MAX_KEYS ((size_t)1 << 30)
/* While it fits in the first cache, a sparser table saves mispredicted branches. */
#define MOST_SPARSE_KEYS ((size_t)900)
#define COLUMN_SLOTS_PER_KEY 16
#define MOST_COLUMN_SLOTS (2 * DISTINCT_RUN_ROWS)

static muster_status reserve_keys(distinct *self, size_t limit, muster_error *error)
{
    if (limit > MAX_KEYS) {
        return FAIL(error, MUSTER_INVALID, "a step has over 2^30 keys; lower --batch");
    }
    self->keys.count = 0;
    return ARRAY_RESERVE(&self->keys, limit + 1, error);
}

static size_t slot_count_for(size_t least)
{
    size_t slots = 16;
    while (slots < least) {
        slots *= 2;
    }
    return slots;
}

muster_status distinct_reset(distinct *self, size_t limit, muster_error *error)
{
    TRY(reserve_keys(self, limit, error));
    const size_t slots = slot_count_for(limit <= MOST_SPARSE_KEYS ? 4 * limit : limit + limit / 2);
    TRY(ARRAY_RESERVE(&self->slots, slots, error));
    self->slots.count = slots;
    memset(self->slots.at, 0xff, slots * sizeof *self->slots.at);
    return MUSTER_OK;
}

/* Whether a key is new cannot be predicted, so nothing branches on it: the key is written where it
 * would go if it were, and an empty slot reads as pointing there. */
void distinct_add(distinct *self, const uint64_t *keys, size_t count, uint32_t *numbers)
{
    uint32_t *const slots = self->slots.at;
    uint64_t *const seen = self->keys.at;
    const size_t mask = self->slots.count - 1;
    size_t next = self->keys.count;
    for (size_t i = 0; i < count; i++) {
        const uint64_t key = keys[i];
        seen[next] = key;
        size_t slot = key & mask;
        size_t number = MIN(slots[slot], next);
        while (__builtin_expect(seen[number] != key, 0)) {
            slot = (slot + 1) & mask;
            number = MIN(slots[slot], next);
        }
        numbers[i] = slots[slot] = (uint32_t)number;
        next += number >= next;
    }
    self->keys.count = next;
}

muster_status distinct_reset_columns(distinct *self, size_t rows, size_t limit, muster_error *error)
{
    const size_t run = MIN(rows, DISTINCT_RUN_ROWS);
    const size_t slots = slot_count_for(MIN(COLUMN_SLOTS_PER_KEY * run, MOST_COLUMN_SLOTS));
    TRY(reserve_keys(self, limit, error));
    TRY(ARRAY_RESERVE(&self->first_rows, slots, error));
    self->first_rows.count = slots;
    return ARRAY_RESERVE(&self->rivals, run, error);
}

/* The first row with the key of row `row`, whose slot leads to row `first` with another key. */
static size_t find_among_rivals(distinct *self, const uint64_t *keys, size_t first, size_t row)
{
    while (keys[first] != keys[row]) {
        uint16_t *rival = &self->rivals.at[first];
        first = *rival = *rival != 0 ? *rival : (uint16_t)row;
    }
    return first;
}

/* Goes up the column and leaves each row's number in its key's slot, so that the first row of each
 * key stays. Coming down again, each row finds that first row. No slot is read that has not just
 * been written, so the table needs no clearing, and can be sparse enough that few keys collide. */
static void add_run(distinct *self, const uint64_t *keys, size_t count, uint32_t *numbers)
{
    uint16_t *const first_rows = self->first_rows.at;
    const size_t mask = self->first_rows.count - 1;
    memset(self->rivals.at, 0, count * sizeof *self->rivals.at);
#pragma GCC unroll 8
    for (size_t i = count; i > 0; i--) {
        first_rows[keys[i - 1] & mask] = (uint16_t)(i - 1);
    }
    uint64_t *const seen = self->keys.at;
    size_t next = self->keys.count;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        const uint64_t key = keys[i];
        size_t first = first_rows[key & mask];
        if (__builtin_expect(keys[first] != key, 0)) {
            first = find_among_rivals(self, keys, first, i);
        }
        /* As in distinct_add(), the key is first taken to be new. */
        seen[next] = key;
        numbers[i] = (uint32_t)next;
        numbers[i] = numbers[first];
        next += first >= i;
    }
    self->keys.count = next;
}

void distinct_add_column(distinct *self, const uint64_t *keys, size_t count, uint32_t *numbers)
{
    for (size_t at = 0; at < count; at += DISTINCT_RUN_ROWS) {
        add_run(self, keys + at, MIN(DISTINCT_RUN_ROWS, count - at), numbers + at);
    }
}

void distinct_free(distinct *self)
{
    free(self->keys.at);
    free(self->slots.at);
    free(self->first_rows.at);
    free(self->rivals.at);
    *self = (distinct){0};
}
