/* Blocks that threads put aside for one reader, without waiting for the disk.
 *
 * The newest are in a ring in memory. A thread of the spill's own moves older ones to a scratch
 * file, so a caller waits only if the disk stalls for long enough to fill the ring. The ring, the
 * thread and the file are each made when they are first needed. */
#ifndef MUSTER_TABLE_SPILL_H
#define MUSTER_TABLE_SPILL_H

#include "base/background.h"
#include "base/file.h"
#include "base/pages.h"

#define SPILL_BLOCK_BYTES ((size_t)16 << 10)

typedef struct {
    path directory;         /* Where to make the file. */
    size_t ring_blocks;     /* How many the ring holds. */
    file file;              /* It has no name. Block n is at n x SPILL_BLOCK_BYTES. */
    background mover;       /* Moves blocks from the ring to the file. */
    pthread_mutex_t lock;   /* Guards the rest. */
    pthread_cond_t changed; /* Is signalled for the mover, and for callers that wait for room. */
    pages ring;             /* Block n is in place n modulo `ring_blocks`, until it is moved. */
    uint64_t count;         /* Of the blocks that have been put. */
    uint64_t moved;         /* The blocks below this number are in the file. */
    bool should_end;        /* Tells the mover to. */
    muster_status status;   /* The first failure, which every later call gives too. */
    muster_error error;     /* The message of that failure. */
} spill;

/* The memory that a spill takes at most, for a table of `table_bytes`. */
uint64_t spill_ring_bytes(uint64_t table_bytes);

/* `self` must not move. */
void spill_init(spill *self, const char *directory, uint64_t table_bytes);

/* Copies SPILL_BLOCK_BYTES, and gives their number. Any threads may call it at once. */
MUST_USE muster_status spill_put(spill *self, const void *block, uint64_t *number,
                                 muster_error *error);

/* Copies a block back. */
MUST_USE muster_status spill_get(spill *self, uint64_t number, void *block, muster_error *error);

/* Records that a caller has lost something that the reader will want. */
void spill_fail(spill *self, muster_status status, const muster_error *why);

/* Gives the first failure, if there has been one. */
MUST_USE muster_status spill_check(spill *self, muster_error *error);

/* Frees the ring and the file, once nobody puts blocks. It may be called again. */
void spill_close(spill *self);

#endif
