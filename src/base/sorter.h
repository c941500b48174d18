/* Records in order of a 128-bit key that is evenly spread, as a hash is. What does not fit in
 * memory goes to a scratch file, in partitions that are sorted one at a time. */
#ifndef MUSTER_BASE_SORTER_H
#define MUSTER_BASE_SORTER_H

#include "base/file.h"
#include "base/sort.h"

#define SORTER_PARTITIONS 1024

typedef struct {
    uint64_t high;
    uint64_t low;
} wide_key;

static inline int wide_key_compare(wide_key one, wide_key other)
{
    if (one.high != other.high) {
        return one.high < other.high ? -1 : 1;
    }
    return (one.low > other.low) - (one.low < other.low);
}

typedef struct {
    wide_key key;
    uint64_t size;
    char bytes[]; /* Aligned to 8. */
} sorted_record;

typedef struct {
    byte_array held;    /* The records that are still in memory. */
    pair_array spilled; /* The offset and size of each piece in the file. */
} sorter_partition;

/* All records are added before any is read. */
typedef struct {
    const char *directory; /* For the scratch file. */
    uint64_t max_bytes;

    sorter_partition *partitions;
    uint64_t held_bytes;
    file scratch;
    uint64_t scratch_bytes;

    size_t next_partition;
    byte_array loaded;                  /* The current partition, if it had to be read back. */
    const char *base;                   /* The current partition's records. */
    pair_array order;                   /* Their offsets from `base`, in order of key. */
    size_t next_record;                 /* An index in `order`. */
    ARRAY(const sorted_record *) group; /* What sorter_next() found. */
} sorter;

static inline sorter sorter_make(const char *directory, uint64_t max_bytes)
{
    return (sorter){.directory = directory, .max_bytes = max_bytes};
}

MUST_USE muster_status sorter_add(sorter *self, wide_key key, span bytes, muster_error *error);

/* Goes back to the first record. */
void sorter_rewind(sorter *self);

/* Sets `group` to all the records with the next key, in the order in which they were added, or to
 * none at the end. They last until the next call. */
MUST_USE muster_status sorter_next(sorter *self, muster_error *error);

void sorter_free(sorter *self);

#endif
