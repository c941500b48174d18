/* Lets a scan's threads copy their chunks out of a plain file at the same time.
 *
 * Only the reader knows where a chunk begins, since a newline may be inside quotes. But while rows
 * are short it moves through the file by a fixed stride, so a thread can guess its chunk before its
 * turn: from the last newline before one stride's end to the end of the next. The reader takes that
 * text if it begins at the right byte, and otherwise reads its own. */
#ifndef MUSTER_INPUT_READ_AHEAD_H
#define MUSTER_INPUT_READ_AHEAD_H

#include "input/reader.h"

/* Shared by a scan's threads. */
typedef struct {
    pthread_mutex_t lock; /* Guards the other fields. */
    reader_stride stride; /* The latest. Its descriptor is a duplicate, or -1. */
    uint64_t ticket;      /* The number of the chunk that begins at that stride. */
} read_ahead;

#define READ_AHEAD_START                                                                           \
    ((read_ahead){.lock = PTHREAD_MUTEX_INITIALIZER, .stride = {.descriptor = -1}})

/* Says where `from` stands before it cuts chunk number `ticket`. */
void read_ahead_update(read_ahead *self, const reader *from, uint64_t ticket);

/* Puts a guess at chunk number `ticket` in `out`, if it can. A failure is left to the reader. */
void read_ahead_guess(read_ahead *self, uint64_t ticket, reader_chunk *out);

void read_ahead_close(read_ahead *self);

#endif
