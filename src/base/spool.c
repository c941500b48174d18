#include "base/spool.h"

#define SLACK sizeof(uint64_t)
#define AHEAD_BYTES (2 * PAGES_HUGE)

muster_status spool_append(spool *self, const void *data, size_t size, muster_error *error)
{
    const size_t used = self->size;
    self->size += size;
    if (self->disk.is_open) {
        return file_write(&self->disk, data, size, error);
    }
    if (self->size + SLACK + MIN(used, AHEAD_BYTES) > self->memory.size) {
        TRY(pages_reserve(&self->memory, self->size + SLACK + MIN(used, 2 * AHEAD_BYTES) + used / 8,
                          error));
        pages_prefer_small(&self->memory);
    }
    memcpy(self->memory.at + used, data, size);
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

pages spool_upcoming(spool *self)
{
    self->touched = MAX(self->touched, round_up(self->size, PAGES_HUGE));
    if (self->touched >= self->size + AHEAD_BYTES ||
        self->touched + PAGES_HUGE > self->memory.size) {
        return (pages){0};
    }
    self->touched += PAGES_HUGE;
    return (pages){self->memory.at + self->touched - PAGES_HUGE, PAGES_HUGE};
}

void spool_free(spool *self)
{
    pages_free(&self->memory);
    file_close(&self->disk);
}
