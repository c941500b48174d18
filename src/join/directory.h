/* What a directory holds, as a join and its readers need to know it. A join deletes and replaces
 * only what a join made, so a file that merely has one of its names must be told apart.
 *
 * The directory _work in it exists from the end of the handshake until both parties have committed.
 * It holds a record of the join in progress, and a private join's journal. */
#ifndef MUSTER_JOIN_DIRECTORY_H
#define MUSTER_JOIN_DIRECTORY_H

#include "join/joined.h"

typedef struct {
    bool was_claimed;  /* A Muster process has taken the directory at some time. */
    bool has_manifest; /* It has a _join.json that a join wrote, which may be damaged. */
    bool has_metrics;  /* It has a _metrics.jsonl that a join wrote. */
    size_t blocks;     /* How many files are named as blocks. */
    bool has_work;     /* It has a _work that a join made. */
    path foreign_work; /* The path of something under _work that no join made, or "". */
} join_directory;

/* Refuses a directory in which a join would delete or replace something that no join made, or would
 * begin among other files, which would later be read as part of it. Sets *found. */
MUST_USE muster_status join_directory_check_writable(const char *directory, join_directory *found,
                                                     bool is_fresh, muster_error *error);

/* Refuses a directory whose join has not finished, or has lost its manifest. Sets *found. */
MUST_USE muster_status join_directory_check_readable(const char *directory, join_directory *found,
                                                     muster_error *error);

/* Whether `name`, a name in a joined directory, is of a file that a join writes beside
 * its blocks. */
bool join_directory_is_side_file(const char *name);

/* The record of a join in progress. */
typedef struct {
    rules_version rules; /* Those under which the join reads its input. */
    bool replaces;       /* The manifest and blocks in the directory are still an earlier join's. */
} join_work;

/* Reads the record from a _work that is a join's. Release 0.1 wrote none. */
MUST_USE muster_status join_work_read(const char *directory, join_work *out, muster_error *error);

/* Writes the record, and makes _work if need be. */
MUST_USE muster_status join_work_write(const claim *owner, join_work record, muster_error *error);

/* Deletes the secret, and then the rest. Files that a user has put there stay. */
MUST_USE muster_status join_work_end(const claim *owner, muster_error *error);

#endif
