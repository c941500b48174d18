#include "table/table.h"

#include "base/text.h"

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

static size_t home_of(const table *self, uint64_t key)
{
    return (key << SHARD_BITS >> 32) * slot_count(self) >> 32;
}

static void link_entry(table *self, size_t shard, size_t number, uint64_t key)
{
    uint32_t *slots = slots_of(self, shard);
    size_t slot = home_of(self, key);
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

muster_status table_reserve(table *self, size_t capacity, muster_error *error)
{
    const size_t before = self->capacity;
    if (capacity <= before && before > 0) {
        return MUSTER_OK;
    }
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

/* The first entry from `key`'s home whose slot has its bits, and with `verifies` has the key. */
static inline entry *probe(const table *self, uint64_t key, bool verifies)
{
    const uint32_t *slots = slots_of(self, shard_of(key));
    for (size_t slot = home_of(self, key); slots[slot] != 0;
         slot = slot + 1 < slot_count(self) ? slot + 1 : 0) {
        if ((slots[slot] ^ (uint32_t)key) <= self->number_mask) {
            entry *found = table_entry(self, shard_of(key), (slots[slot] & self->number_mask) - 1);
            if (!verifies || found->key == key) {
                return found;
            }
        }
    }
    return NULL;
}

void table_find(const table *self, const uint64_t *keys, size_t count, entry **found)
{
    /* Each loop asks for the memory that the next one reads, so the misses overlap. */
    const table copy = {.shards = self->shards,
                        .stride = self->stride,
                        .capacity = self->capacity,
                        .number_mask = self->number_mask,
                        .slots = self->slots,
                        .entries = self->entries};
    const size_t weights_end = sizeof(entry) + self->rules.width * sizeof(float);
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(slots_of(&copy, shard_of(keys[i])) + home_of(&copy, keys[i]));
    }
    for (size_t i = 0; i < count; i++) {
        found[i] = probe(&copy, keys[i], false);
        if (found[i] != NULL) {
            __builtin_prefetch(found[i]);
            __builtin_prefetch((char *)found[i] + weights_end - 1);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (found[i] != NULL && found[i]->key != keys[i]) {
            found[i] = probe(&copy, keys[i], true);
        }
    }
}

entry *table_add(table *self, uint64_t key)
{
    const size_t shard = shard_of(key);
    const size_t number = self->counts[shard]++;
    assert(number < self->capacity);
    link_entry(self, shard, number, key);
    entry *added = table_entry(self, shard, number);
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
