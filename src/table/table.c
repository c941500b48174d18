#include "table/table.h"

#include "base/text.h"
#include "base/thread.h"
#include "table/average.h"
#include "table/snapshot.h"

#include <math.h>

#define SLOTS_PER_ENTRY 3
#define MAX_CAPACITY ((size_t)1 << 30)
#define SPARE_SHARE 0.05 /* Of the ids, for an estimate that is a little low. */
/* A table grows by a quarter, so five links for each added key would finish before it
 * grows again. */
#define LINKS_PER_KEY 6
#define LEAST_LINKS ((size_t)1024)
#define KEYS_AHEAD ((size_t)32)
#define KEYS_PULLED_AT_ONCE ((size_t)64)

/* The memory for one more entry in each shard. Beside the entries and their slots, there are three
 * bits of marks, and the old slots of the shard that is getting a new index. */
static uint64_t bytes_per_number(const entry_rules *rules, size_t shards)
{
    const size_t slots = SLOTS_PER_ENTRY * sizeof(uint32_t);
    return shards * (entry_bytes(rules) + slots) + divide_up(shards * 3, 8) + slots;
}

size_t table_capacity_for(uint64_t ids)
{
    /* It also allows for chance among the shards. */
    const double mean = (double)ids * (1 + SPARE_SHARE) / SHARD_COUNT;
    return (size_t)(mean + 5 * sqrt(mean)) + 64;
}

uint64_t table_bytes_for(const entry_rules *rules, uint64_t ids)
{
    return table_capacity_for(ids) * bytes_per_number(rules, SHARD_COUNT);
}

static size_t shard_count(const table *self)
{
    return self->shards.end - self->shards.begin;
}

/* The bytes from one of a shard's chunks to its next. */
static size_t chunk_distance(const table *self)
{
    return shard_count(self) * TABLE_CHUNK * self->stride;
}

/* The most entries that an index made for `capacity` may hold. It is then half full. */
static size_t index_limit(size_t capacity)
{
    return capacity + capacity / 2;
}

/* A shard's index in `slots`. */
static shard_index new_index_of(const table *self, size_t shard)
{
    const size_t slot_count = self->capacity * SLOTS_PER_ENTRY;
    return (shard_index){
        .slots = (uint32_t *)self->slots.at + (shard - self->shards.begin) * slot_count,
        .slot_count = slot_count,
        .number_mask = UINT32_MAX >> __builtin_clz((uint32_t)index_limit(self->capacity))};
}

static size_t home_of(uint64_t key, size_t slots)
{
    return (key << SHARD_BITS >> 32) * slots >> 32;
}

static size_t slot_after(shard_index in, size_t slot)
{
    return slot + 1 < in.slot_count ? slot + 1 : 0;
}

static uint32_t slot_value(shard_index in, uint64_t key, size_t number)
{
    return ((uint32_t)key & ~in.number_mask) | (uint32_t)(number + 1);
}

static void link_entry(shard_index in, size_t number, uint64_t key)
{
    size_t slot = home_of(key, in.slot_count);
    while (in.slots[slot] != 0) {
        slot = slot_after(in, slot);
    }
    in.slots[slot] = slot_value(in, key, number);
}

static void link_entries(const table *self, size_t shard, shard_index in, range numbers)
{
    for (size_t first = numbers.begin; first < numbers.end; first += TABLE_CHUNK) {
        const size_t count = MIN(TABLE_CHUNK, numbers.end - first);
        uint64_t keys[TABLE_CHUNK];
        for (size_t i = 0; i < count; i++) {
            keys[i] = table_entry(self, shard, first + i)->key;
            __builtin_prefetch(in.slots + home_of(keys[i], in.slot_count), 1);
        }
        for (size_t i = 0; i < count; i++) {
            link_entry(in, first + i, keys[i]);
        }
    }
}

static void clear_index(shard_index in)
{
    memset(in.slots, 0, in.slot_count * sizeof *in.slots);
}

/* Call this before a shard's entries change their numbers or keys. */
static void restart_new_index(table *self, size_t shard)
{
    if (shard == self->next_shard && self->next_linked > 0) {
        clear_index(new_index_of(self, shard));
        self->next_linked = 0;
    }
}

void table_index(table *self, size_t shard)
{
    restart_new_index(self, shard);
    clear_index(self->indexes[shard]);
    link_entries(self, shard, self->indexes[shard], (range){0, self->counts[shard]});
}

/* Links at most so many entries into the new indexes. A shard turns to its new one when that holds
 * all its entries, and the memory of its old one is given back. */
static void fill_new_indexes(table *self, size_t most_links)
{
    for (; self->next_shard < self->shards.end; self->next_shard++, self->next_linked = 0) {
        const size_t shard = self->next_shard;
        const size_t links = MIN(most_links, self->counts[shard] - self->next_linked);
        link_entries(self, shard, new_index_of(self, shard),
                     (range){self->next_linked, self->next_linked + links});
        self->next_linked += links;
        most_links -= links;
        if (self->next_linked < self->counts[shard]) {
            return;
        }
        const size_t old_slots = (shard + 1 - self->shards.begin) * self->indexes[shard].slot_count;
        pages_release_front(&self->old_slots, old_slots * sizeof(uint32_t));
        self->indexes[shard] = new_index_of(self, shard);
    }
    pages_free(&self->old_slots);
}

void table_continue_growth(table *self, size_t keys)
{
    if (self->next_shard < self->shards.end) {
        fill_new_indexes(self, MAX(LEAST_LINKS, LINKS_PER_KEY * keys));
    }
}

static muster_status lengthen_entries(table *self, size_t capacity, muster_error *error)
{
    LOCK_SCOPE(&self->moving);
    TRY(pages_reserve(&self->entries, divide_up(capacity, TABLE_CHUNK) * chunk_distance(self),
                      error));
    if (capacity < TABLE_CHUNK) { /* Most of each chunk is never touched. */
        pages_prefer_small(&self->entries);
    }
    return MUSTER_OK;
}

static muster_status grow(table *self, size_t capacity, muster_error *error)
{
    const size_t before = self->capacity;
    const size_t shards = shard_count(self);
    const uint64_t unit = bytes_per_number(&self->rules, shards);
    const size_t allowed = MIN(MAX_CAPACITY, self->max_bytes / unit);
    if (capacity > allowed) {
        return FAIL(error, MUSTER_NO_MEMORY,
                    "a table of about %s ids needs %s, but only %s is left for it; raise "
                    "--max-memory, or shrink it with --min-count, --dim or --ignore",
                    text_count(capacity * shards).text, text_size(capacity * unit).text,
                    text_size(self->max_bytes).text);
    }
    capacity = MAX(MAX(capacity, 1), MIN(allowed, before + before / 4));
    fill_new_indexes(self, SIZE_MAX);
    SCOPED(pages_free) pages slots = {0};
    TRY(pages_reserve(&slots, shards * capacity * SLOTS_PER_ENTRY * sizeof(uint32_t), error));
    TRY(lengthen_entries(self, capacity, error));
    self->old_slots = self->slots;
    self->slots = slots;
    slots = (pages){0};
    self->capacity = capacity;
    self->next_shard = self->shards.begin;
    const bool may_overflow = capacity > index_limit(before); /* The old indexes might. */
    fill_new_indexes(self, may_overflow ? SIZE_MAX : LEAST_LINKS);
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
                      self->rules.name, text_count(capacity * shard_count(self)).text);
}

muster_status table_open(table *self, const entry_rules *rules, range shards, size_t capacity,
                         uint64_t max_bytes, muster_error *error)
{
    *self = (table){.rules = *rules,
                    .shards = shards,
                    .max_bytes = max_bytes,
                    .stride = entry_bytes(rules),
                    .next_shard = shards.end,
                    .moving = PTHREAD_MUTEX_INITIALIZER};
    /* With these, table_number() divides any offset below 2^52 exactly. */
    self->per_chunk = UINT64_MAX / chunk_distance(self) + 1;
    self->per_entry = UINT64_MAX / self->stride + 1;
    return table_reserve(self, capacity, error);
}

void table_touch(const table *self, size_t part)
{
    const size_t expected = (size_t)((double)self->capacity / (1 + 2 * SPARE_SHARE));
    const size_t size = expected / TABLE_CHUNK * chunk_distance(self);
    const size_t first = MIN(round_up(size * part / SHARD_COUNT, PAGES_HUGE), size);
    const size_t end = MIN(round_up(size * (part + 1) / SHARD_COUNT, PAGES_HUGE), size);
    pages_touch((pages){self->entries.at + first, end - first});
}

static inline void prefetch_home(const table *self, uint64_t key)
{
    const shard_index *in = &self->indexes[shard_of(key)];
    __builtin_prefetch(in->slots + home_of(key, in->slot_count));
}

/* The first entry whose slot has the key's bits, and with `verifies` has the key. */
static inline entry *probe(const table *self, uint64_t key, bool verifies)
{
    const shard_index in = self->indexes[shard_of(key)];
    for (size_t slot = home_of(key, in.slot_count); in.slots[slot] != 0;
         slot = slot_after(in, slot)) {
        const uint32_t differing = in.slots[slot] ^ ((uint32_t)key & ~in.number_mask);
        if (__builtin_expect(differing <= in.number_mask, 1)) {
            entry *found = table_entry(self, shard_of(key), differing - 1);
            if (!verifies || found->key == key) {
                return found;
            }
        }
    }
    return NULL;
}

/* Finding keys has three stages. Each asks for the memory that the next one reads, so the misses
 * overlap. The first is for the first KEYS_AHEAD keys, and the second does it for the rest. */
static void begin_finding(const table *self, const uint64_t *keys, size_t count)
{
    for (size_t i = 0; i < MIN(count, KEYS_AHEAD); i++) {
        prefetch_home(self, keys[i]);
    }
}

/* Finds the likely entries of the first `count` of `all` keys. */
static void guess_entries(const table *restrict self, const uint64_t *keys, size_t count,
                          size_t all, entry **restrict found)
{
    const size_t last_weight = sizeof(entry) + (self->rules.width - 1) * sizeof(float);
    for (size_t i = 0; i < count; i++) {
        if (i + KEYS_AHEAD < all) {
            prefetch_home(self, keys[i + KEYS_AHEAD]);
        }
        found[i] = probe(self, keys[i], false);
        if (found[i] != NULL) {
            __builtin_prefetch(found[i]);
            __builtin_prefetch((char *)found[i] + last_weight / 2);
            __builtin_prefetch((char *)found[i] + last_weight);
        }
    }
}

static void verify_entries(const table *self, const uint64_t *keys, size_t count, entry **found)
{
    for (size_t i = 0; i < count; i++) {
        /* Which keys have no entry cannot be predicted, so those are compared with themselves. */
        uint64_t held;
        memcpy(&held, found[i] != NULL ? (const void *)found[i] : &keys[i], sizeof held);
        if (__builtin_expect(held != keys[i], 0)) {
            found[i] = probe(self, keys[i], true);
        }
    }
}

void table_find(const table *self, const uint64_t *keys, size_t count, entry **found)
{
    begin_finding(self, keys, count);
    guess_entries(self, keys, count, count, found);
    verify_entries(self, keys, count, found);
}

entry *table_find_one(const table *self, uint64_t key)
{
    entry *found;
    table_find(self, &key, 1, &found);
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
    rows[0] = zeros; /* With no keys, gcc would warn that nothing is set. */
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

void table_pull_keys(const table *self, const cpu_kernel *kernel, const uint64_t *keys,
                     size_t count, pull_view view, float *values, entry **found)
{
    entry *scratch[2][KEYS_PULLED_AT_ONCE];
    begin_finding(self, keys, count);
    /* The weights of some keys are copied while the entries of the next are on their way. */
    for (size_t at = 0, guessed = 0; at < count;) {
        const size_t next = at + guessed;
        const size_t next_count = MIN(KEYS_PULLED_AT_ONCE, count - next);
        guess_entries(self, keys + next, next_count, count - next,
                      found != NULL ? found + next : scratch[next / KEYS_PULLED_AT_ONCE % 2]);
        entry **some = found != NULL ? found + at : scratch[at / KEYS_PULLED_AT_ONCE % 2];
        verify_entries(self, keys + at, guessed, some);
        copy_weights(self, kernel, view, keys + at, some, guessed, values + at * self->rules.width);
        at = next;
        guessed = next_count;
    }
}

void table_pull(const table *self, const cpu_kernel *kernel, const key_list *list, pull_view view,
                float *values, entry **found)
{
    const size_t first = list->starts[self->shards.begin];
    const size_t count = list->starts[self->shards.end] - first;
    if (count > 0) {
        table_pull_keys(self, kernel, list->keys.at + first, count, view,
                        values + first * self->rules.width, found != NULL ? found + first : NULL);
    }
}

void table_prefetch(const table *self, uint64_t key)
{
    const shard_index *in = &self->indexes[shard_of(key)];
    __builtin_prefetch(in->slots + home_of(key, in->slot_count), 1);
}

entry *table_add(table *self, uint64_t key)
{
    const size_t shard = shard_of(key);
    const size_t number = self->counts[shard]++;
    assert(number < self->capacity);
    link_entry(self->indexes[shard], number, key);
    const char *soon = (const char *)table_entry(self, shard, MIN(number + 4, self->capacity - 1));
    for (size_t at = 0; at < self->stride; at += 64) {
        __builtin_prefetch(soon + at, 1);
    }
    entry *added = table_entry(self, shard, number);
    entry_start(&self->rules, key, added);
    return added;
}

/* The slot that leads to an entry. */
static size_t slot_of(shard_index in, uint64_t key, size_t number)
{
    size_t slot = home_of(key, in.slot_count);
    while (in.slots[slot] != slot_value(in, key, number)) {
        assert(in.slots[slot] != 0);
        slot = slot_after(in, slot);
    }
    return slot;
}

/* Empties a slot, and moves back each later one that a search could no longer reach. */
static void unlink_slot(const table *self, size_t shard, size_t empty)
{
    const shard_index in = self->indexes[shard];
    for (size_t slot = slot_after(in, empty); in.slots[slot] != 0; slot = slot_after(in, slot)) {
        const entry *later = table_entry(self, shard, (in.slots[slot] & in.number_mask) - 1);
        const size_t home = home_of(later->key, in.slot_count);
        const bool is_reachable =
            empty < slot ? empty < home && home <= slot : empty < home || home <= slot;
        if (!is_reachable) {
            in.slots[empty] = in.slots[slot];
            empty = slot;
        }
    }
    in.slots[empty] = 0;
}

static void remove_entry(table *self, size_t shard, size_t number)
{
    const shard_index in = self->indexes[shard];
    const size_t last_number = self->counts[shard] - 1;
    entry *removed = table_entry(self, shard, number);
    entry *last = table_entry(self, shard, last_number);
    /* The last one changes too, since the next entry that is added takes its place. */
    snapshot_note_changes(self, shard, (entry *[]){removed, last}, 2);
    restart_new_index(self, shard);
    unlink_slot(self, shard, slot_of(in, removed->key, number));
    if (number != last_number) {
        in.slots[slot_of(in, last->key, last_number)] = slot_value(in, last->key, number);
        memcpy(removed, last, self->stride);
    }
    self->counts[shard]--;
}

size_t table_remove_where(table *self, size_t shard, entry_filter is_removed, void *context)
{
    const size_t before = self->counts[shard];
    /* Going down, the entry that fills a gap has been looked at already. */
    for (size_t number = before; number-- > 0;) {
        if (is_removed(context, table_entry(self, shard, number))) {
            remove_entry(self, shard, number);
        }
    }
    return before - self->counts[shard];
}

muster_status table_restart_changes(table *self, table_changes *before, muster_error *error)
{
    table_changes none = {0};
    for (size_t shard = self->shards.begin; shard < self->shards.end; shard++) {
        none.counts[shard] = self->counts[shard];
        /* The first new entry has a bit too. Whole cache lines keep the shards' threads apart. */
        none.words = MAX(none.words, round_up(self->counts[shard] / 64 + 1, 8));
    }
    TRY(ALLOCATE(&none.marks, shard_count(self) * none.words, error));
    *before = self->changes;
    self->changes = none;
    return MUSTER_OK;
}

uint64_t table_count(const table *self)
{
    uint64_t count = 0;
    for (size_t shard = self->shards.begin; shard < self->shards.end; shard++) {
        count += self->counts[shard];
    }
    return count;
}

void table_drop_index(table *self)
{
    pages_free(&self->slots);
    pages_free(&self->old_slots);
}

void table_free(table *self)
{
    free(self->changes.marks);
    self->changes = (table_changes){0};
    table_drop_index(self);
    pages_free(&self->entries);
}
