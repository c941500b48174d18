/* The entries of some shards, found by key. Keys must be well mixed, as hashes are.
 *
 * A shard's entries lie side by side in order of arrival, so saving one is a single write and the
 * frequent ids, which arrive first, share cache lines. Any number of threads may read while none
 * writes; different threads may write different shards. */
#ifndef MUSTER_TABLE_TABLE_H
#define MUSTER_TABLE_TABLE_H

#include "base/pages.h"
#include "table/entry.h"
#include "table/params.h"

typedef struct {
    entry_rules rules;
    range shards;
    uint64_t max_bytes;
    size_t stride;        /* Bytes in each entry. */
    size_t capacity;      /* Entries that each shard has room for. */
    uint32_t number_mask; /* The bits of a slot that hold an entry's number. */
    pages slots; /* An index for each shard. A slot is 0, or 1 + a number under bits of its key. */
    pages entries;              /* [shards][capacity] */
    size_t counts[SHARD_COUNT]; /* Of entries. */
} table;

/* The memory that all shards take when made ready for about `ids` ids. */
uint64_t table_bytes_for(const entry_rules *rules, uint64_t ids);
/* Room in each shard for its part of about `ids` ids. */
size_t table_capacity_for(uint64_t ids);

/* Makes an empty table with room for `capacity` entries in each shard, which may grow to
 * `max_bytes`. Free it even after a failure. */
MUST_USE muster_status table_open(table *self, const entry_rules *rules, range shards,
                                  size_t capacity, uint64_t max_bytes, muster_error *error);

/* Makes room for `capacity` entries in each shard. Entries may move. */
MUST_USE muster_status table_reserve(table *self, size_t capacity, muster_error *error);

/* Has the system supply the memory of a shard's entries now, instead of as they are added. */
void table_touch(const table *self, size_t shard);

static inline entry *table_entry(const table *self, size_t shard, size_t number)
{
    return (entry *)(self->entries.at +
                     ((shard - self->shards.begin) * self->capacity + number) * self->stride);
}

#define TABLE_FIND_AT_ONCE ((size_t)128)

/* For up to TABLE_FIND_AT_ONCE keys of one shard, sets found[i] to the entry of keys[i], or NULL.
 */
void table_find(const table *self, size_t shard, const uint64_t *keys, size_t count, entry **found);

/* As table_find(), for keys of any of its shards. It is quickest if they are grouped by shard. */
void table_find_any(const table *self, const uint64_t *keys, size_t count, entry **found);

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

/* Fills values[keys][width] for the keys of this table's shards, and found[keys] unless it is NULL.
 */
void table_pull(const table *self, const cpu_kernel *kernel, const key_list *list, pull_view view,
                float *values, entry **found);

/* Asks for the memory that table_add() will need for this key. */
void table_prefetch(const table *self, uint64_t key);

/* Adds a new entry for a key that has none. Its shard must have room. */
entry *table_add(table *self, uint64_t key);

/* Makes a shard's entries findable after they, and its count, were written in place. */
void table_index(table *self, size_t shard);

/* The entries in all its shards. */
uint64_t table_count(const table *self);
void table_free(table *self);

#endif
