/* Reads the files of --users and --items again when they have changed, so that new users and items
 * get their columns. As under --init-from, a file's rows are added to those that are kept, and
 * replace the rows of the same ids. */
#ifndef MUSTER_FOLLOW_SIDE_WATCH_H
#define MUSTER_FOLLOW_SIDE_WATCH_H

#include "follow/kept_store.h"
#include "training_data/training_data.h"

/* Starts as all zeros. */
typedef struct {
    /* For each table, a hash of the names, sizes and times of its files when it was last read. */
    uint64_t versions[SIDE_COUNT];
    uint64_t memory_bytes; /* What a table may take while it is read. The caller sets it. */
} side_watch;

/* Has `kept` replace each table whose files now give other rows. Files that are gone change
 * nothing, and neither do bad ones, which get a warning. MUSTER_IO means that it should be tried
 * again. */
MUST_USE muster_status side_watch_refresh(side_watch *self, const data_settings *reading,
                                          kept_store *kept, feature_store *features,
                                          muster_error *error);

#endif
