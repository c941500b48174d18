/* Looks for the files that have arrived in a followed directory, and for those that came late. */
#ifndef MUSTER_FOLLOW_FINDER_H
#define MUSTER_FOLLOW_FINDER_H

#include "follow/cursor.h"
#include "follow/directory.h"

/* Starts as all zeros. */
typedef struct {
    listing waiting;   /* New files in order of name, or the first of them if there are many. */
    size_t next;       /* The first of those that has not been handed on. */
    uint64_t unlisted; /* The new files that had no room in `waiting`. */
    listing misplaced; /* Files that are FILE_LATE or FILE_CHANGED, the oldest first. */
    char *unmarked;    /* The first file that would be new if its folder had the marker, or NULL. */
    strings closed;    /* The folders that may hold new files, and may not be read. */
    uint64_t full_ns;  /* When the whole directory is next to be walked. */
    uint64_t pause_ms; /* How long to wait before looking again, if nothing is waiting. */
    /* When to look again even if some are, since others may have come between. */
    uint64_t stale_ms;
} finder;

/* Whether a folder that may not be read keeps the files after it waiting. One whose name has no
 * digit is taken to be no part of a series. */
static inline bool finder_waits_for(const char *closed_folder)
{
    return strpbrk(closed_folder, "0123456789") != NULL;
}

/* Replaces what it had found by what `decided` has yet to decide about. It is MUSTER_IO if there
 * are new files, and all of them have to wait for a folder. */
MUST_USE muster_status finder_look(finder *self, const followed_directory *directory,
                                   const cursor *decided, muster_error *error);

/* How many new files were found that have not been handed on. */
static inline uint64_t finder_backlog(const finder *self)
{
    return self->waiting.files.count - self->next + self->unlisted;
}

/* Forgets the files that it has found. It may look again afterwards. */
void finder_clear(finder *self);

#endif
