#include "base/pages.h"

#include "base/array.h"
#include "base/text.h"

#include <sys/mman.h>

#define SMALL_GRAIN ((size_t)64 << 10)

/* Only an aligned range gets huge pages, so map more than needed and trim both ends. */
static char *map_aligned(size_t size)
{
    char *wide =
        mmap(NULL, size + PAGES_HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED) {
        return NULL;
    }
    const size_t lead = round_up((uintptr_t)wide, PAGES_HUGE) - (uintptr_t)wide;
    if (lead > 0) {
        munmap(wide, lead);
    }
    munmap(wide + lead + size, PAGES_HUGE - lead);
    return wide + lead;
}

muster_status pages_reserve(pages *region, size_t size, muster_error *error)
{
    if (size <= region->size) {
        return MUSTER_OK;
    }
    size = round_up(size, size < PAGES_HUGE ? SMALL_GRAIN : PAGES_HUGE);
    char *at = map_aligned(size);
    if (at != NULL && region->at != NULL &&
        mremap(region->at, region->size, size, MREMAP_MAYMOVE | MREMAP_FIXED, at) == MAP_FAILED) {
        munmap(at, size);
        at = NULL;
    }
    if (at == NULL) {
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory: the system refused %s",
                    text_size(size).text);
    }
    madvise(at, size, MADV_HUGEPAGE); /* Advice: without it the region is only slower. */
    *region = (pages){.at = at, .size = size};
    return MUSTER_OK;
}

void pages_prefer_small(const pages *region)
{
    madvise(region->at, region->size, MADV_NOHUGEPAGE);
}

void pages_touch(pages part)
{
    if (part.size > 0) {
        madvise(part.at, part.size, MADV_POPULATE_WRITE);
    }
}

void pages_release_front(const pages *region, size_t size)
{
    assert(size <= region->size);
    if (size >= PAGES_HUGE) {
        madvise(region->at, size - size % PAGES_HUGE, MADV_DONTNEED);
    }
}

void pages_free(pages *region)
{
    if (region->at != NULL) {
        munmap(region->at, region->size);
    }
    *region = (pages){0};
}
