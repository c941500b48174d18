/* What a followed run has decided about files. It is kept in RUN/follow.json.
 *
 * Files are taken in order of name, so one name says how far the run has come. To tell a late file
 * from one that it has seen, it also remembers a fixed number of the latest decisions. Of the files
 * before those it keeps only the highest name and the latest time of modification.
 *
 * Names are paths below the followed directory, in the order of listing_compare(). */
#ifndef MUSTER_FOLLOW_CURSOR_H
#define MUSTER_FOLLOW_CURSOR_H

#include "checkpoint/claim.h"
#include "listing/listing.h"

#define CURSOR_FILE_NAME "follow.json"
#define CURSOR_MOST_DECISIONS 256
/* Beside those, it remembers up to so many files that were set aside and whose names come after the
 * last that was taken. To forget one of them makes every file with an earlier name late. */
#define CURSOR_MOST_AHEAD 4096

typedef struct {
    listed_file file; /* As it was when it was decided. The name is owned. */
    char *set_aside;  /* Why it is not learned, or NULL if it was taken. */
} decision;

/* Starts as all zeros, and owns its strings. A name is NULL until there is such a file. */
typedef struct {
    char *taken;             /* The last file that was taken. */
    char *consumed;          /* The last file that is in a checkpoint and in the model. */
    uint64_t consumed_files; /* How many are. */
    uint64_t set_aside;      /* How many files have been set aside. */
    uint64_t reading_flags;  /* A hash of the flags under which the files were read. */
    ARRAY(decision) recent;  /* In order of name. */
    char *forgotten;         /* The highest name that has left `recent`. */
    int64_t forgotten_ns;    /* The latest time of modification of a file that has left it. */
} cursor;

/* What a file is to a cursor. */
typedef enum {
    FILE_NEW,     /* It may be taken. So may one that was set aside and then replaced in time. */
    FILE_KNOWN,   /* It has been decided. */
    FILE_LATE,    /* It has not, and a file with a later name has been taken. */
    FILE_CHANGED, /* It has another size than when it was decided, and its turn is over. */
} file_standing;

file_standing cursor_classify(const cursor *self, const listed_file *listed);

/* No file up to this name can be taken any more. It may be NULL. */
const char *cursor_frontier(const cursor *self);

/* The decision about `name`, or NULL if none is remembered. */
const decision *cursor_find(const cursor *self, const char *name);

/* The first file after `name` that was taken, or NULL. `name` is NULL for the very first. */
const decision *cursor_taken_after(const cursor *self, const char *name);

/* Takes a file, or sets it aside if `reason` is not NULL. That replaces any earlier decision about
 * it. Only memory changes. */
MUST_USE muster_status cursor_decide(cursor *self, const listed_file *listed, const char *reason,
                                     muster_error *error);

/* Records that the first `files` that were taken are consumed, of which `name` is the last. A
 * cursor that has not come so far takes every file up to that name as known. */
MUST_USE muster_status cursor_consume(cursor *self, const char *name, uint64_t files,
                                      muster_error *error);

/* Makes the files new again that were set aside and are not late yet. */
void cursor_reconsider(cursor *self);

/* It is durable on return. */
MUST_USE muster_status cursor_save(const cursor *self, const claim *owner, muster_error *error);

/* Fills `self`, which is all zeros. A file that is absent or not whole is MUSTER_DAMAGED. Free
 * `self` even after a failure. */
MUST_USE muster_status cursor_load(cursor *self, const char *run, muster_error *error);

/* Leaves it all zeros. */
void cursor_free(cursor *self);

#endif
