#include "input/read_ahead.h"

#include <fcntl.h>
#include <unistd.h>

#define USUAL_ROW_BYTES ((size_t)1024) /* A newline is first looked for within so many. */

static int duplicate(int descriptor)
{
    return descriptor >= 0 ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
}

void read_ahead_update(read_ahead *self, const reader *from, uint64_t ticket)
{
    reader_stride next = reader_next_stride(from);
    LOCK_SCOPE(&self->lock);
    if (next.descriptor >= 0 && self->stride.descriptor >= 0 && next.file == self->stride.file) {
        next.descriptor = self->stride.descriptor;
    } else {
        read_ahead_close(self);
        next.descriptor = duplicate(next.descriptor);
    }
    self->stride = next;
    self->ticket = ticket;
}

/* The stride of chunk number `ticket`, with a descriptor that stays open when the reader
 * moves on. */
static reader_stride predict(read_ahead *self, uint64_t ticket)
{
    LOCK_SCOPE(&self->lock);
    reader_stride out = self->stride;
    out.offset += (ticket - self->ticket) * READER_STRIDE_BYTES;
    out.descriptor = duplicate(out.descriptor);
    return out;
}

static bool read_exactly(const reader_stride *from, uint64_t offset, size_t size, char *out)
{
    return pread(from->descriptor, out, size, (off_t)offset) == (ssize_t)size;
}

/* Where the line begins that the stride begins in, if that is within `size` bytes, and
 * otherwise 0. */
static uint64_t find_line(const reader_stride *at, size_t size, char *scratch)
{
    const char *newline = read_exactly(at, at->offset - size, size, scratch)
                              ? memrchr(scratch, at->newline, size)
                              : NULL;
    return newline != NULL ? at->offset - size + (size_t)(newline + 1 - scratch) : 0;
}

void read_ahead_guess(read_ahead *self, uint64_t ticket, reader_chunk *out)
{
    out->guess = (reader_guess){0};
    if (ARRAY_RESERVE(&out->text, READER_CHUNK_BYTES, &(muster_error){{0}}) != MUSTER_OK) {
        return;
    }
    const reader_stride at = predict(self, ticket);
    if (at.descriptor < 0) {
        return;
    }
    uint64_t start = find_line(&at, USUAL_ROW_BYTES, out->text.at);
    start = start > 0 ? start : find_line(&at, READER_SHORT_ROW_BYTES, out->text.at);
    const size_t size = at.offset + READER_STRIDE_BYTES - start;
    if (start > 0 && read_exactly(&at, start, size, out->text.at)) {
        out->guess = (reader_guess){.file = at.file, .offset = start, .size = size};
    }
    close(at.descriptor);
}

void read_ahead_close(read_ahead *self)
{
    if (self->stride.descriptor >= 0) {
        close(self->stride.descriptor);
    }
    self->stride.descriptor = -1;
}
