/* The directory that is followed, on a disk or in S3. A failure to reach it is MUSTER_IO.
 *
 * Unlike listing_read(), a walk can begin at a name. It then enters no folder and examines no file
 * that lies before that, so its cost does not grow with what has been learned. */
#ifndef MUSTER_FOLLOW_DIRECTORY_H
#define MUSTER_FOLLOW_DIRECTORY_H

#include "base/file.h"
#include "lake/module.h"
#include "listing/listing.h"

typedef struct {
    path root;               /* It ends in a slash. Files are named by their paths below it. */
    const char *marker;      /* Borrowed: the name that a folder must hold to count, or NULL. */
    const char *output;      /* Borrowed: the run's directory, which is passed over. */
    const lake_module *lake; /* NULL unless it is in S3. */
} followed_directory;

/* Refuses a glob or a file. */
MUST_USE muster_status followed_directory_open(followed_directory *self, const char *name,
                                               const char *marker, const char *output,
                                               muster_error *error);

/* Fails unless the directory can be reached. */
MUST_USE muster_status followed_directory_check(const followed_directory *self,
                                                muster_error *error);

/* The whole path or URL of a file. */
static inline path followed_directory_path(const followed_directory *self, const char *name)
{
    return path_format("%s%s", self->root.text, name);
}

/* Is told of what a walk finds. */
typedef struct {
    /* Gets each table. `counts` is false while its folder has no marker. */
    muster_status (*table)(void *context, const listed_file *listed, bool counts,
                           muster_error *error);
    /* Gets each folder below the root that the process has no permission to read. */
    muster_status (*closed_folder)(void *context, const char *name, muster_error *error);
    void *context; /* The first argument of both. */
} walk_visitor;

/* Visits the tables whose names are after `after`, or all if that is NULL, in no fixed order.
 * A symbolic link to something that it visits anyway is passed over. */
MUST_USE muster_status followed_directory_walk(const followed_directory *self, const char *after,
                                               walk_visitor visitor, muster_error *error);

/* Brings a listed file's size and time up to date, if it still *exists. */
MUST_USE muster_status followed_directory_examine(const followed_directory *self,
                                                  listed_file *listed, bool *exists,
                                                  muster_error *error);

#endif
