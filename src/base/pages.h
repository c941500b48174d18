/* Large zeroed regions on huge pages, for data that is read at random. */
#ifndef MUSTER_BASE_PAGES_H
#define MUSTER_BASE_PAGES_H

#include "base/error.h"

#define PAGES_HUGE ((size_t)2 << 20)

/* Starts as all zeros. */
typedef struct {
    char *at;
    size_t size;
} pages;

/* Grows the region to at least `size` bytes without copying. It may move. New bytes are zero. */
MUST_USE muster_status pages_reserve(pages *region, size_t size, muster_error *error);

/* For a region that is only read in long runs, which gains nothing from huge pages. */
void pages_prefer_small(const pages *region);

/* A hint to back part of a region with memory now. It changes no byte, so it is harmless even if
 * the region has since moved or been freed. */
void pages_touch(pages part);

/* Gives the system back the whole huge pages among a region's first `size` bytes. They are zero
 * afterwards. */
void pages_release_front(const pages *region, size_t size);

void pages_free(pages *region);

#endif
