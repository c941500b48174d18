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
    size_t touched;
    file disk; /* Holds the bytes if it is open. */
} spool;

MUST_USE muster_status spool_append(spool *self, const void *data, size_t size,
                                    muster_error *error);

/* Moves the bytes, and all that follow, out of memory. */
MUST_USE muster_status spool_spill(spool *self, const char *directory, muster_error *error);

/* Points *out at the bytes, which may be in `scratch`. One more word after them may be read. */
MUST_USE muster_status spool_read(const spool *self, uint64_t offset, size_t size,
                                  byte_array *scratch, const void **out, muster_error *error);

/* Memory that appends will soon need, for pages_touch(), or none. Each part is given once. */
pages spool_upcoming(spool *self);

void spool_free(spool *self);

#endif
