/* Gives a followed run its next file: waits for one, has it read, and sets aside those that are bad
 * or late. A decision is saved in the cursor before anything is done or said about it.
 *
 * A file is bad only if its bytes can be read, and reading its rows fails twice in the same way.
 * Any other failure to read is tried again, for as long as it takes. */
#ifndef MUSTER_FOLLOW_FILE_SOURCE_H
#define MUSTER_FOLLOW_FILE_SOURCE_H

#include "coordinator/coordinator.h"
#include "follow/finder.h"

/* Reads the one file of `found`, which has its whole path. MUSTER_INVALID and MUSTER_DAMAGED blame
 * the file, and MUSTER_IO the system. After a failure nothing may have changed. */
typedef muster_status (*file_reader)(void *context, const listing *found, muster_error *error);

/* The caller sets the fields up to `defers_saving`, and the rest starts as all zeros. */
typedef struct {
    coordinator *host;  /* Borrowed. It has the claim, and is told of the waiting. */
    job_events *events; /* Borrowed. */
    followed_directory directory;
    cursor cursor;
    bool defers_saving; /* The cursor in the run's directory is another run's, and must stay. */

    finder finder;
    listed_file file;         /* The one that was read last, below the directory. Owns its name. */
    json_t *untold;           /* The events of files that were set aside since the last save. */
    strings closed_folders;   /* Those that may not be read, and have had their warning. */
    uint64_t flags;           /* As given to file_source_begin(). */
    bool doubts_flags;        /* No file has been read under them, and nothing is saved. */
    size_t doubtful_files;    /* How many have been bad meanwhile. */
    muster_error first_fault; /* That of the first of those. */
    muster_error last_fault;  /* Of the last attempt to read, or empty if that succeeded. */
    uint64_t retries;         /* The failures in a row. */
    bool has_checked_format;  /* It has looked for the log of a table format, such as Delta Lake. */
    bool has_waited;          /* It has said that it waits for files. */
} file_source;

/* `flags` is a hash of those that say how files are read. They are in doubt if the cursor has
 * others, or if it has taken a file and the run `has_learned` none. If all the files that are there
 * then prove bad, the flags are the likelier cause, so file_source_next() fails and decides
 * nothing. */
void file_source_begin(file_source *self, uint64_t flags, bool has_learned);

/* Waits until `read` has succeeded for a file, and sets `file`. That is the next one that the
 * cursor has taken after the one named `learned`, if there is any, and otherwise a new one. */
MUST_USE muster_status file_source_next(file_source *self, const char *learned, file_reader read,
                                        void *context, muster_error *error);

/* Takes that file for good. */
MUST_USE muster_status file_source_take(file_source *self, muster_error *error);

/* As cursor_consume(), and saves the cursor if that has changed it. */
MUST_USE muster_status file_source_consume(file_source *self, const char *name, uint64_t files,
                                           muster_error *error);

void file_source_free(file_source *self);

#endif
