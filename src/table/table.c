#include "table/table.h"

#include "base/text.h"
#include "table/average.h"

#include <math.h>

#define SLOTS_PER_ENTRY 3
#define MAX_CAPACITY ((size_t)1 << 30)

static uint64_t bytes_per_entry(const entry_rules *rules)
{
    return entry_bytes(rules) + SLOTS_PER_ENTRY * sizeof(uint32_t);
}

size_t table_capacity_for(uint64_t ids)
{
    /* Allows for an estimate that is a little low, and for chance among the shards. */
    const double mean = (double)ids * 1.05 / SHARD_COUNT;
    return (size_t)(mean + 5 * sqrt(mean)) + 64;
}

uint64_t table_bytes_for(const entry_rules *rules, uint64_t ids)
{
    return table_capacity_for(ids) * SHARD_COUNT * bytes_per_entry(rules);
}

static size_t slot_count(const table *self)
{
    return self->capacity * SLOTS_PER_ENTRY;
}

static uint32_t *slots_of(const table *self, size_t shard)
{
    return (uint32_t *)self->slots.at + (shard - self->shards.begin) * slot_count(self);
}

static size_t home_of(uint64_t key, size_t slots)
{
    return (key << SHARD_BITS >> 32) * slots >> 32;
}

static void link_entry(table *self, size_t shard, size_t number, uint64_t key)
{
    uint32_t *slots = slots_of(self, shard);
    size_t slot = home_of(key, slot_count(self));
    while (slots[slot] != 0) {
        slot = slot + 1 < slot_count(self) ? slot + 1 : 0;
    }
    slots[slot] = ((uint32_t)key & ~self->number_mask) | (uint32_t)(number + 1);
}

void table_index(table *self, size_t shard)
{
    memset(slots_of(self, shard), 0, slot_count(self) * sizeof(uint32_t));
    for (size_t number = 0; number < self->counts[shard]; number++) {
        link_entry(self, shard, number, table_entry(self, shard, number)->key);
    }
}

static muster_status grow(table *self, size_t capacity, muster_error *error)
{
    const size_t before = self->capacity;
    const size_t shards = self->shards.end - self->shards.begin;
    const size_t allowed =
        MIN(MAX_CAPACITY, self->max_bytes / shards / bytes_per_entry(&self->rules));
    if (capacity > allowed) {
        return FAIL(error, MUSTER_NO_MEMORY,
                    "a table of about %s ids needs %s, but only %s is left for it; raise "
                    "--max-memory, or shrink it with --min-count, --dim or --ignore",
                    text_count(capacity * shards).text,
                    text_size(capacity * shards * bytes_per_entry(&self->rules)).text,
                    text_size(self->max_bytes).text);
    }
    capacity = MAX(MAX(capacity, 1), MIN(allowed, before + before / 4));
    self->stride = entry_bytes(&self->rules);
    TRY(pages_reserve(&self->entries, shards * capacity * self->stride, error));
    TRY(pages_reserve(&self->slots, shards * capacity * SLOTS_PER_ENTRY * sizeof(uint32_t), error));
    self->capacity = capacity;
    self->number_mask = UINT32_MAX >> __builtin_clz((uint32_t)capacity);
    /* Shards spread out in place, last first, so that growing needs no second copy. */
    for (size_t i = shards; before > 0 && i-- > 0;) {
        const size_t shard = self->shards.begin + i;
        memmove(table_entry(self, shard, 0), self->entries.at + i * before * self->stride,
                self->counts[shard] * self->stride);
        table_index(self, shard);
    }
    return MUSTER_OK;
}

muster_status table_reserve(table *self, size_t capacity, muster_error *error)
{
    if (capacity <= self->capacity && self->capacity > 0) {
        return MUSTER_OK;
    }
    const muster_status status = grow(self, capacity, error);
    return status == MUSTER_OK || self->rules.name == NULL
               ? status
               : FAIL(error, MUSTER_NO_MEMORY,
                      "the table \"%s\" has no memory for %s rows; give the run more --servers",
                      self->rules.name,
                      text_count(capacity * (self->shards.end - self->shards.begin)).text);
}

muster_status table_open(table *self, const entry_rules *rules, range shards, size_t capacity,
                         uint64_t max_bytes, muster_error *error)
{
    *self = (table){.rules = *rules, .shards = shards, .max_bytes = max_bytes};
    return table_reserve(self, capacity, error);
}

void table_touch(const table *self, size_t shard)
{
    const size_t size = self->capacity * self->stride;
    const size_t start = (shard - self->shards.begin) * size;
    const size_t first = MIN(round_up(start, PAGES_HUGE), self->entries.size);
    const size_t end = MIN(round_up(start + size, PAGES_HUGE), self->entries.size);
    pages_touch((pages){self->entries.at + first, end - first});
}

/* One shard's part of the table, in few enough words to stay in registers. */
typedef struct {
    const uint32_t *slots;
    size_t slot_count;
    char *entries;
    size_t stride;
    uint32_t number_mask;
} shard_view;

/* The first entry from `slot` on whose slot has the key's bits, and with `verifies` has the key. */
static inline entry *probe(shard_view in, size_t slot, uint64_t key, bool verifies)
{
    for (; in.slots[slot] != 0; slot = slot + 1 < in.slot_count ? slot + 1 : 0) {
        const uint32_t differing = in.slots[slot] ^ ((uint32_t)key & ~in.number_mask);
        if (__builtin_expect(differing <= in.number_mask, 1)) {
            entry *found = (entry *)(in.entries + (differing - 1) * in.stride);
            if (!verifies || found->key == key) {
                return found;
            }
        }
    }
    return NULL;
}

void table_find(const table *self, size_t shard, const uint64_t *keys, size_t count, entry **found)
{
    assert(count <= TABLE_FIND_AT_ONCE);
    const shard_view in = {.slots = slots_of(self, shard),
                           .slot_count = slot_count(self),
                           .entries = (char *)table_entry(self, shard, 0),
                           .stride = self->stride,
                           .number_mask = self->number_mask};
    const size_t last_weight = sizeof(entry) + (self->rules.width - 1) * sizeof(float);
    /* Each loop asks for the memory that the next one reads, so the misses overlap. */
    size_t homes[TABLE_FIND_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        homes[i] = home_of(keys[i], in.slot_count);
        __builtin_prefetch(in.slots + homes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        found[i] = probe(in, homes[i], keys[i], false);
        if (found[i] != NULL) {
            __builtin_prefetch(found[i]);
            __builtin_prefetch((char *)found[i] + last_weight);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (found[i] != NULL && __builtin_expect(found[i]->key != keys[i], 0)) {
            found[i] = probe(in, homes[i], keys[i], true);
        }
    }
}

void table_find_any(const table *self, const uint64_t *keys, size_t count, entry **found)
{
    for (size_t at = 0, end = 0; at < count; at = end) {
        const size_t shard = shard_of(keys[at]);
        while (end < count && shard_of(keys[end]) == shard) {
            end++;
        }
        table_find(self, shard, keys + at, end - at, found + at);
    }
}

entry *table_find_one(const table *self, uint64_t key)
{
    entry *found;
    table_find(self, shard_of(key), &key, 1, &found);
    return found;
}

size_t table_list_absent(entry *const *found, size_t count, uint32_t *absent)
{
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        absent[listed] = (uint32_t)i;
        listed += found[i] == NULL;
    }
    return listed;
}

static void copy_weights(const table *self, const cpu_kernel *kernel, pull_view view,
                         const uint64_t *keys, entry *const *found, size_t count, float *values)
{
    static const float zeros[1 + KERNEL_MAX_DIM];
    const entry_rules *rules = &self->rules;
    const float *rows[TABLE_FIND_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        rows[i] = found[i] != NULL ? found[i]->floats : zeros;
    }
    kernel->copy_rows(values, rows, count, rules->width);
    for (size_t i = 0; view.mass > 0 && i < count; i++) {
        if (found[i] != NULL) {
            average_read(rules, found[i], view.mass, values + i * rules->width);
        }
    }
    if (!view.starts || (rules->width == 1 && !rules->is_all_embedding)) {
        return; /* A linear weight starts at zero. */
    }
    uint32_t absent[TABLE_FIND_AT_ONCE];
    const size_t absent_count = table_list_absent(found, count, absent);
    for (size_t i = 0; i < absent_count; i++) {
        entry_first_weights(rules, keys[absent[i]], values + absent[i] * rules->width);
    }
}

void table_pull(const table *self, const cpu_kernel *kernel, const key_list *list, pull_view view,
                float *values, entry **found)
{
    const size_t end = list->starts[self->shards.end];
    for (size_t at = list->starts[self->shards.begin]; at < end; at += TABLE_FIND_AT_ONCE) {
        const uint64_t *keys = list->keys.at + at;
        const size_t count = MIN(TABLE_FIND_AT_ONCE, end - at);
        entry *scratch[TABLE_FIND_AT_ONCE];
        entry **some = found != NULL ? found + at : scratch;
        for (size_t i = 0; i < count;) {
            const size_t shard = shard_of(keys[i]);
            const size_t in_shard = MIN(count, list->starts[shard + 1] - at) - i;
            table_find(self, shard, keys + i, in_shard, some + i);
            i += in_shard;
        }
        copy_weights(self, kernel, view, keys, some, count, values + at * self->rules.width);
    }
}

void table_prefetch(const table *self, uint64_t key)
{
    __builtin_prefetch(slots_of(self, shard_of(key)) + home_of(key, slot_count(self)), 1);
}

entry *table_add(table *self, uint64_t key)
{
    const size_t shard = shard_of(key);
    const size_t number = self->counts[shard]++;
    assert(number < self->capacity);
    link_entry(self, shard, number, key);
    entry *added = table_entry(self, shard, number);
    for (size_t at = 0; at < self->stride; at += 64) { /* For an entry that is added soon after. */
        __builtin_prefetch((char *)added + 4 * self->stride + at, 1);
    }
    entry_start(&self->rules, key, added);
    return added;
}

uint64_t table_count(const table *self)
{
    uint64_t count = 0;
    for (size_t shard = self->shards.begin; shard < self->shards.end; shard++) {
        count += self->counts[shard];
    }
    return count;
}

void table_free(table *self)
{
    pages_free(&self->slots);
    pages_free(&self->entries);
}
