/* The files of a checkpoint, and the records in them that its manifest lists. Nothing here knows
 * what a record holds. */
#ifndef MUSTER_CHECKPOINT_RECORDS_H
#define MUSTER_CHECKPOINT_RECORDS_H

#include "base/hash.h"
#include "base/pool.h"
#include "checkpoint/manifest.h"

/* A file of the base. Its number is that of its first shard, or SHARD_COUNT for the attachment. */
path records_base_file(const char *directory, uint64_t number);

/* A file of the delta that was written at `step`. Its number is that of its first shard. */
path records_delta_file(const char *directory, uint64_t step, uint64_t number);

/* Whether either of those gives files this name, which has no directory. */
bool records_is_file_name(const char *name);

/* Reads one record from its start to its end. It starts as all zeros. */
typedef struct {
    XXH3_state_t hash; /* Of the bytes so far. */
    file in;
    uint64_t offset;   /* Of the next byte, in the file. */
    uint64_t left;     /* The bytes that have not been read. */
    uint64_t checksum; /* What the manifest says that the hash comes to. */
} record_reader;

/* Opens a shard's record in one layer. A missing file is MUSTER_DAMAGED. Close the reader even
 * after a failure. */
MUST_USE muster_status record_reader_open(record_reader *self, const manifest *from, size_t layer,
                                          size_t shard, muster_error *error);

/* Reads the next `size` bytes. A record with fewer is MUSTER_DAMAGED. */
MUST_USE muster_status record_reader_take(record_reader *self, void *into, size_t size,
                                          muster_error *error);

/* Reads past the next `size` bytes. */
MUST_USE muster_status record_reader_skip(record_reader *self, uint64_t size, muster_error *error);

/* Reads past the rest, and is MUSTER_DAMAGED unless the record matches its checksum. */
MUST_USE muster_status record_reader_finish(record_reader *self, muster_error *error);

void record_reader_close(record_reader *self);

/* Reads a shard's record in one layer, and is MUSTER_DAMAGED unless it matches its checksum. */
MUST_USE muster_status records_verify_one(const manifest *from, size_t layer, size_t shard,
                                          muster_error *error);

/* Does that for every record, with the attachment. `threads` may be NULL. */
MUST_USE muster_status records_verify(const manifest *from, pool *threads, muster_error *error);

/* Replaces `out` with the attachment, once it matches its checksum. */
MUST_USE muster_status records_read_attachment(const manifest *from, byte_array *out,
                                               muster_error *error);

/* Fails unless each file that `draft` names is there, with the size that its records add up to. */
MUST_USE muster_status records_check_sizes(const manifest *draft, muster_error *error);

/* Waits until the files of the newest layer are on the disk. */
MUST_USE muster_status records_sync_newest_layer(const manifest *of, muster_error *error);

/* Gives each file of `draft`'s layers, which lies in `from`, a hard link in draft->directory. */
MUST_USE muster_status records_link(const manifest *draft, const char *from, muster_error *error);

#endif
