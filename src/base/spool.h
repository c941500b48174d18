/* Bytes that are appended and then read at will, in memory or in a scratch file.
 *
 * The file has no name and dies with the process. */
#ifndef MUSTER_BASE_SPOOL_H
#define MUSTER_BASE_SPOOL_H

#include "base/file.h"
#include "base/pages.h"

/* Starts as all zeros. */
typedef struct {
    uint64_t size;
    pages memory;
    size_t touched; /* How much of `memory` has been given pages. */
    file disk;      /* Holds the bytes if it is open. */
} spool;

MUST_USE muster_status spool_append(spool *self, const void *data, size_t size,
                                    muster_error *error);

/* Points *out at room for the next `size` bytes, which may be in `scratch`. Fill it and pass it to
 * spool_append(), which then saves a copy. */
MUST_USE muster_status spool_draft(spool *self, size_t size, byte_array *scratch, char **out,
                                   muster_error *error);

/* Moves the bytes, and all that follow, out of memory. */
MUST_USE muster_status spool_spill(spool *self, const char *directory, muster_error *error);

/* Points *out at the bytes, which may be in `scratch`. One more word after them may be read. */
MUST_USE muster_status spool_read(const spool *self, uint64_t offset, size_t size,
                                  byte_array *scratch, const void **out, muster_error *error);

void spool_free(spool *self);

#endif
