/* Large zeroed regions on huge pages, for data that is read at random. */
#ifndef MUSTER_BASE_PAGES_H
#define MUSTER_BASE_PAGES_H

#include "base/error.h"

/* Starts as all zeros. */
typedef struct {
    char *at;
    size_t size;
} pages;

/* Grows the region to at least `size` bytes without copying. It may move. New bytes are zero. */
MUST_USE muster_status pages_reserve(pages *region, size_t size, muster_error *error);
void pages_free(pages *region);

#endif
