#include "table/distinct.h"

#include <string.h>

#define MAX_KEYS ((size_t)1 << 30)

muster_status distinct_reset(distinct *self, size_t limit, muster_error *error)
{
    if (limit > MAX_KEYS) {
        return FAIL(error, MUSTER_INVALID, "a step has over 2^30 keys; lower --batch");
    }
    size_t slots = 64;
    while (slots < limit + limit / 2) {
        slots *= 2;
    }
    TRY(ARRAY_RESERVE(&self->slots, slots, error));
    TRY(ARRAY_RESERVE(&self->keys, limit + 1, error));
    memset(self->slots.at, 0xff, slots * sizeof *self->slots.at);
    self->slots.count = slots;
    self->keys.count = 0;
    return MUSTER_OK;
}

void distinct_add(distinct *self, const uint64_t *keys, size_t count, uint32_t *numbers)
{
    uint32_t *const slots = self->slots.at;
    uint64_t *const seen = self->keys.at;
    const size_t mask = self->slots.count - 1;
    size_t next = self->keys.count;
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i++) {
        /* Whether a key is new cannot be predicted, so nothing branches on it: the key is written
         * where it would go if it were, and an empty slot reads as pointing there. */
        const uint64_t key = keys[i];
        seen[next] = key;
        size_t slot = key & mask;
        size_t number = MIN(slots[slot], next);
        while (__builtin_expect(seen[number] != key, 0)) {
            slot = (slot + 1) & mask;
            number = MIN(slots[slot], next);
        }
        slots[slot] = numbers[i] = (uint32_t)number;
        next += number == next;
    }
    self->keys.count = next;
}

void distinct_free(distinct *self)
{
    free(self->keys.at);
    free(self->slots.at);
    *self = (distinct){0};
}
