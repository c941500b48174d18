/* The entries of some shards, found by key. Keys must be well mixed, as hashes are.
 *
 * A shard numbers its entries in order of arrival, so the frequent ids, which arrive first, share
 * cache lines. All shards lie in one mapping, taking turns in chunks, so that even a small table is
 * on huge pages. Growing lengthens the mapping, and copies no entry. The larger index that it needs
 * is filled over the following steps, one shard after another, while the old one goes on serving.
 *
 * Any number of threads may read while none writes; different threads may write different shards.
 * Whoever changes an entry first calls snapshot_note_changes(). */
#ifndef MUSTER_TABLE_TABLE_H
#define MUSTER_TABLE_TABLE_H

#include "base/pages.h"
#include "table/entry.h"
#include "table/params.h"

#include <pthread.h>

#define TABLE_CHUNK ((size_t)64) /* Entries of one shard that lie side by side. */

typedef struct table_snapshot table_snapshot; /* See table/snapshot.h. */

typedef ARRAY(entry *) entry_list;

/* Finds one shard's entries by key, with linear probing. */
typedef struct {
    uint32_t *slots; /* A slot is 0, or 1 + an entry's number under some bits of its key. */
    size_t slot_count;
    uint32_t number_mask; /* The bits of a slot that hold the number. */
} shard_index;

/* Which entries differ from what they were at some moment. With all zeros, every one does. */
typedef struct {
    size_t counts[SHARD_COUNT]; /* Of entries at that moment. Any with a higher number is new. */
    uint64_t *marks;            /* [shards][words]: a bit for each older one that has changed. */
    size_t words;               /* Of marks in each shard. */
} table_changes;

typedef struct {
    entry_rules rules;
    range shards;
    uint64_t max_bytes;
    size_t stride;      /* Bytes in each entry. */
    size_t capacity;    /* Entries that each shard has room for. */
    pages entries;      /* [capacity / TABLE_CHUNK][shards][TABLE_CHUNK] */
    uint64_t per_chunk; /* 2^64 over the bytes in a chunk of every shard, rounded up. */
    uint64_t per_entry; /* 2^64 over `stride`, rounded up. */

    char before_counts[64];     /* Keeps what every thread reads off the lines that some write. */
    size_t counts[SHARD_COUNT]; /* Of entries. */
    char after_counts[64];      /* As `before_counts`. */

    shard_index indexes[SHARD_COUNT]; /* Each is in `slots` or in `old_slots`. */
    pages slots;                      /* An index for each shard, sized for `capacity`. */
    pages old_slots;                  /* Those from before the last growth, while any is in use. */
    size_t next_shard;                /* The first shard that still uses its old index. */
    size_t next_linked;               /* How many of its entries its new index holds so far. */

    table_changes changes;    /* Since the last snapshot. */
    table_snapshot *snapshot; /* The last one, if it may be read while the table changes. */
    pthread_mutex_t moving;   /* Keeps that snapshot's reader out while `entries` moves. */
} table;

/* The memory that all shards take when made ready for about `ids` ids. */
uint64_t table_bytes_for(const entry_rules *rules, uint64_t ids);
/* Room in each shard for its part of about `ids` ids. */
size_t table_capacity_for(uint64_t ids);

/* Makes an empty table with room for `capacity` entries in each shard, which may grow to
 * `max_bytes`. Free it even after a failure. */
MUST_USE muster_status table_open(table *self, const entry_rules *rules, range shards,
                                  size_t capacity, uint64_t max_bytes, muster_error *error);

/* Makes room for `capacity` entries in each shard. If `entries.at` changes, pointers to entries are
 * no longer valid. */
MUST_USE muster_status table_reserve(table *self, size_t capacity, muster_error *error);

/* Does as much of the work that growing has left as befits a step with `keys` keys. It must be the
 * only use of the table. If it is never called, the next growth does that work. */
void table_continue_growth(table *self, size_t keys);

/* Has the system supply a 64th of the memory that the expected entries will take, now and not as
 * they are added. `part` is below SHARD_COUNT. */
void table_touch(const table *self, size_t part);

static inline entry *table_entry(const table *self, size_t shard, size_t number)
{
    const size_t chunk = number / TABLE_CHUNK * (self->shards.end - self->shards.begin) +
                         (shard - self->shards.begin);
    return (entry *)(self->entries.at +
                     (chunk * TABLE_CHUNK + number % TABLE_CHUNK) * self->stride);
}

/* What table_number() needs, in few enough words to stay in registers. */
typedef struct {
    uintptr_t first;    /* The address of the table's entries. */
    uint64_t per_chunk; /* As in the table. */
    uint64_t per_entry; /* As in the table. */
} table_numbering;

static inline table_numbering table_numbering_of(const table *self)
{
    return (table_numbering){.first = (uintptr_t)self->entries.at,
                             .per_chunk = self->per_chunk,
                             .per_entry = self->per_entry};
}

/* The number of an entry within its shard. For NULL it is one that no entry has. */
static inline size_t table_number(table_numbering in, const entry *of)
{
    const __uint128_t offset = (uintptr_t)of - in.first;
    return (size_t)(offset * in.per_chunk >> 64) * TABLE_CHUNK +
           (size_t)(offset * in.per_entry >> 64) % TABLE_CHUNK;
}

#define TABLE_FIND_AT_ONCE ((size_t)128)

/* Sets found[i] to the entry of keys[i], or NULL. Up to TABLE_FIND_AT_ONCE keys stay in the cache
 * meanwhile. */
void table_find(const table *self, const uint64_t *keys, size_t count, entry **found);

/* The entry of one key, or NULL. It is slower than table_find() is for each of many. */
entry *table_find_one(const table *self, uint64_t key);

/* Lists the places in `found` that are NULL, and returns how many. Which keys are new cannot be
 * predicted, so they are listed without a branch and then handled together. */
size_t table_list_absent(entry *const *found, size_t count, uint32_t *absent);

/* Which of an entry's values a pull gives. */
typedef struct {
    bool starts; /* A key with no entry gets its first weights, and not zeros. */
    double mass; /* If not 0, an entry gives its average at this mass, and not its weights. */
} pull_view;

/* Fills values[keys][width] for the keys of this table's shards, and found[keys] unless it
 * is NULL. */
void table_pull(const table *self, const cpu_kernel *kernel, const key_list *list, pull_view view,
                float *values, entry **found);

/* As table_pull(), for `count` keys that all belong to this table's shards. */
void table_pull_keys(const table *self, const cpu_kernel *kernel, const uint64_t *keys,
                     size_t count, pull_view view, float *values, entry **found);

/* Asks for the memory that table_add() will need for this key. */
void table_prefetch(const table *self, uint64_t key);

/* Adds a new entry for a key that has none. Its shard must have room. */
entry *table_add(table *self, uint64_t key);

/* Says whether an entry is to be removed. */
typedef bool (*entry_filter)(void *context, const entry *candidate);

/* Removes a shard's entries that `is_removed` picks, and returns how many. The shard's last entry
 * takes the number of each, so the outcome depends only on the entries and their order. */
size_t table_remove_where(table *self, size_t shard, entry_filter is_removed, void *context);

/* Makes a shard's entries findable after they, and its count, were written in place. */
void table_index(table *self, size_t shard);

/* From now on, counts changes from the entries as they stand. Gives *before the changes so far, and
 * the caller frees their marks. */
MUST_USE muster_status table_restart_changes(table *self, table_changes *before,
                                             muster_error *error);

/* The entries in all its shards. */
uint64_t table_count(const table *self);
/* Frees the 12 bytes an entry that find it by key. The entries can still be read by number, and
 * saved. */
void table_drop_index(table *self);

void table_free(table *self);

#endif
