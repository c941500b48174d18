#include "feature_store/id_names.h"

#define FIRST_SLOTS ((size_t)1024)
#define MOST_IDS ((size_t)INT32_MAX) /* Items are numbered in 32 bits. */

bool id_names_are_whole(const id_names *self, uint64_t text_bytes)
{
    for (size_t i = 0; i < self->count; i++) {
        if ((i > 0 && self->keys[i] <= self->keys[i - 1]) ||
            self->starts[i + 1] < self->starts[i] || self->starts[i + 1] > text_bytes ||
            text_valid_prefix(id_names_at(self, i)) < id_names_at(self, i).size) {
            return false;
        }
    }
    return self->starts[0] == 0 && self->starts[self->count] == text_bytes;
}

void id_names_free(id_names *self)
{
    free(self->own_keys.at);
    free(self->own_starts.at);
    free(self->own_text.at);
    *self = (id_names){0};
}

/* The slot that has `key`, or the empty one where it belongs. */
static uint32_t *find_slot(const id_collector *self, uint64_t key)
{
    const size_t mask = self->slots.count - 1;
    size_t slot = key & mask;
    while (self->slots.at[slot] != 0 && self->ids.at[self->slots.at[slot] - 1].key != key) {
        slot = (slot + 1) & mask;
    }
    return &self->slots.at[slot];
}

static muster_status double_slots(id_collector *self, muster_error *error)
{
    const size_t count = MAX(FIRST_SLOTS, 2 * self->slots.count);
    TRY(ARRAY_RESERVE(&self->slots, count, error));
    memset(self->slots.at, 0, count * sizeof *self->slots.at);
    self->slots.count = count;
    for (size_t i = 0; i < self->ids.count; i++) {
        *find_slot(self, self->ids.at[i].key) = (uint32_t)(i + 1);
    }
    return MUSTER_OK;
}

muster_status id_collector_add(id_collector *self, uint64_t key, span name, muster_error *error)
{
    TRY(2 * self->ids.count >= self->slots.count ? double_slots(self, error) : MUSTER_OK);
    uint32_t *slot = find_slot(self, key);
    if (*slot != 0) {
        return MUSTER_OK;
    }
    if (self->ids.count == MOST_IDS) {
        return FAIL(error, MUSTER_INVALID, "two-tower takes at most %s users, and as many items",
                    text_count(MOST_IDS).text);
    }
    const sort_pair added = {.key = key, .value = self->ids.count};
    const uint64_t end = self->text.count + name.size;
    TRY(ARRAY_APPEND(&self->text, name.data, name.size, error));
    TRY(ARRAY_APPEND(&self->ends, &end, 1, error));
    TRY(ARRAY_APPEND(&self->ids, &added, 1, error));
    *slot = (uint32_t)self->ids.count;
    return MUSTER_OK;
}

muster_status id_collector_add_all(id_collector *self, const id_names *from, muster_error *error)
{
    for (size_t i = 0; i < from->count; i++) {
        TRY(id_collector_add(self, from->keys[i], id_names_at(from, i), error));
    }
    return MUSTER_OK;
}

muster_status id_collector_finish(id_collector *self, id_names *out, muster_error *error)
{
    const size_t count = self->ids.count;
    TRY(sort_pairs(self->ids.at, count, error));
    TRY(ARRAY_RESERVE(&out->own_keys, count, error));
    TRY(ARRAY_RESERVE(&out->own_starts, count + 1, error));
    TRY(ARRAY_RESERVE(&out->own_text, self->text.count, error));
    out->own_starts.at[0] = 0;
    for (size_t i = 0; i < count; i++) {
        const sort_pair id = self->ids.at[i];
        const uint64_t start = id.value > 0 ? self->ends.at[id.value - 1] : 0;
        TRY(ARRAY_APPEND(&out->own_text, self->text.at + start, self->ends.at[id.value] - start,
                         error));
        out->own_keys.at[i] = id.key;
        out->own_starts.at[i + 1] = out->own_text.count;
    }
    out->count = out->own_keys.count = count;
    out->own_starts.count = count + 1;
    out->keys = out->own_keys.at;
    out->starts = out->own_starts.at;
    out->text = out->own_text.at;
    return MUSTER_OK;
}

void id_collector_free(id_collector *self)
{
    free(self->ids.at);
    free(self->ends.at);
    free(self->text.at);
    free(self->slots.at);
    *self = (id_collector){0};
}
