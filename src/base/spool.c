#include "base/spool.h"

#define SLACK sizeof(uint64_t)
#define AHEAD_BYTES (2 * PAGES_HUGE)
/* Asking for so many bytes of pages at once costs less than their faults. */
#define TOUCHED_BYTES ((size_t)128 << 10)

static muster_status make_room(spool *self, size_t size, muster_error *error)
{
    const size_t used = self->size;
    const size_t needed = used + size + SLACK;
    if (needed > self->memory.size) {
        TRY(pages_reserve(&self->memory, needed + MIN(used, 2 * AHEAD_BYTES) + used / 8, error));
        pages_prefer_small(&self->memory);
    }
    if (needed > self->touched) {
        const size_t end = MIN(round_up(needed, TOUCHED_BYTES), self->memory.size);
        pages_touch((pages){self->memory.at + self->touched, end - self->touched});
        self->touched = end;
    }
    return MUSTER_OK;
}

muster_status spool_append(spool *self, const void *data, size_t size, muster_error *error)
{
    TRY(self->disk.is_open ? file_write(&self->disk, data, size, error)
                           : make_room(self, size, error));
    if (!self->disk.is_open && data != self->memory.at + self->size) {
        memcpy(self->memory.at + self->size, data, size);
    }
    self->size += size;
    return MUSTER_OK;
}

muster_status spool_draft(spool *self, size_t size, byte_array *scratch, char **out,
                          muster_error *error)
{
    TRY(self->disk.is_open ? ARRAY_RESERVE(scratch, size, error) : make_room(self, size, error));
    *out = self->disk.is_open ? scratch->at : self->memory.at + self->size;
    return MUSTER_OK;
}

muster_status spool_spill(spool *self, const char *directory, muster_error *error)
{
    if (self->disk.is_open) {
        return MUSTER_OK;
    }
    TRY(file_scratch(&self->disk, directory, error));
    TRY(file_write(&self->disk, self->memory.at, self->size, error));
    pages_free(&self->memory);
    self->touched = 0;
    return MUSTER_OK;
}

muster_status spool_read(const spool *self, uint64_t offset, size_t size, byte_array *scratch,
                         const void **out, muster_error *error)
{
    if (!self->disk.is_open) {
        *out = self->memory.at + offset;
        return MUSTER_OK;
    }
    TRY(ARRAY_RESERVE(scratch, size + SLACK, error));
    memset(scratch->at + size, 0, SLACK);
    *out = scratch->at;
    return file_read_at(&self->disk, offset, scratch->at, size, error);
}

void spool_free(spool *self)
{
    pages_free(&self->memory);
    file_close(&self->disk);
}
