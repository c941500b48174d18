/* A table's entries as they were at one moment, which one thread reads while others step the table.
 *
 * Taking a snapshot copies nothing. The first time afterwards that an entry is about to change, it
 * is marked as changed and, if the reader wants it and has not reached it, its old bytes are
 * preserved. The reader copies entries from the table, and then writes what was preserved over
 * them. The same marks tell the next snapshot which entries differ from this one.
 *
 * The reader copies without a shard's lock, since a step would otherwise wait whenever the reader
 * lost its core with that lock held. So it may copy an entry that is half changed, but such an
 * entry has been preserved.
 *
 * A shard is read in parts, in order. Each part holds one block of preserved entries in memory and
 * spills the others (table/spill.h), so the memory that is needed does not depend on how much the
 * steps change. */
#ifndef MUSTER_TABLE_SNAPSHOT_H
#define MUSTER_TABLE_SNAPSHOT_H

#include "table/spill.h"
#include "table/table.h"

#include <stdatomic.h>

/* The preserved entries of one part. Each is a U32 number and then the entry. */
typedef struct {
    byte_array block;  /* Those that are in memory. */
    u64_array spilled; /* The number of each full block in the spill. */
} preserved_part;

typedef struct {
    size_t count;          /* The shard's entries at the snapshot. */
    pthread_mutex_t lock;  /* Guards the rest. */
    atomic_size_t reached; /* The reader needs no entry below this number any more. */
    uint64_t *selected;    /* A bit for each entry that the reader wants, or NULL for all. */
    preserved_part *parts; /* One for each part, or NULL until an entry is preserved. */
} shard_snapshot;

struct table_snapshot {
    table *table;
    spill *spill;                       /* NULL if the table stands still while it is read. */
    table_changes changes;              /* Between the table's last snapshot and this one. */
    size_t part_entries;                /* The entries in a part. A multiple of TABLE_CHUNK. */
    shard_snapshot shards[SHARD_COUNT]; /* Only the table's own are used. */
};

/* The most memory that reading a snapshot takes while a table of `table_bytes` is stepped. */
uint64_t snapshot_working_bytes(uint64_t table_bytes);

/* Takes a snapshot, while no thread uses the table. Its last one must have been freed. With no
 * spill, the table must not change until the reading is over, and different threads may read
 * different shards. `self` must not move. Free it even after a failure. */
MUST_USE muster_status snapshot_take(table_snapshot *self, table *of, spill *shared,
                                     muster_error *error);

/* How many of a shard's entries were changed or added since the table's last snapshot. */
size_t snapshot_count_changes(const table_snapshot *self, size_t shard);

/* Narrows a shard, before it is read, to those entries and the ones whose numbers are in `also`. */
MUST_USE muster_status snapshot_select_changes(table_snapshot *self, size_t shard,
                                               const u32_array *also, muster_error *error);

/* How many of a shard's entries are selected. They all are unless it has been narrowed. */
size_t snapshot_count_selected(const table_snapshot *self, size_t shard);

static inline size_t snapshot_part_count(const table_snapshot *self, size_t shard)
{
    return divide_up(self->shards[shard].count, self->part_entries);
}

/* Appends the numbers of a part's selected entries, each as a U32, in ascending order. */
MUST_USE muster_status snapshot_list(const table_snapshot *self, size_t shard, size_t part,
                                     byte_array *out, muster_error *error);

/* Appends those entries. A shard's parts are read once each, in order. */
MUST_USE muster_status snapshot_read(table_snapshot *self, size_t shard, size_t part,
                                     byte_array *out, muster_error *error);

/* The reader calls this when it is done or gives up, so that nothing more is preserved. */
void snapshot_end(table_snapshot *self);

/* Needs that no thread uses the table. Accepts a snapshot of all zeros. */
void snapshot_free(table_snapshot *self);

/* Call this before changing some entries of one shard. Some may be NULL. */
void snapshot_note_changes(table *rows, size_t shard, entry *const *entries, size_t count);

/* As snapshot_note_changes(), for the entries that table_find() has found for `keys`. */
void snapshot_note_any_changes(table *rows, const uint64_t *keys, entry *const *entries,
                               size_t count);

#endif
