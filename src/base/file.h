/* Files and directories. Every error names its path.
 *
 * All that must survive a crash is written the same way: under a draft name, file_finish(), then
 * file_commit() to its real name. A reader sees the old version or the new, never a mixture. */
#ifndef MUSTER_BASE_FILE_H
#define MUSTER_BASE_FILE_H

#include "base/array.h"
#include "base/text.h"

#include <jansson.h>
#include <limits.h>

/* A path returned by value. One that was too long stays too long, and fails where it is used. */
typedef struct {
    char text[PATH_MAX + 1];
} path;

/* Starts as all zeros, which is closed. */
typedef struct {
    bool is_open;
    int descriptor;
    path name;
} file;

PRINTF_LIKE(1) path path_format(const char *format, ...);
path path_join(const char *directory, const char *name);
/* False only if `name` is known to be absent. After an error such as EACCES or EIO it is true, so
 * that the caller goes on to open the file, and reports that error. */
bool path_exists(const char *name);
/* Call this before using a name that another host may have made, removed or given to another file.
 * NFS otherwise answers from what it saw up to a minute ago, for each part of the path. */
void path_refresh(const char *name);
bool path_is_directory(const char *name);
bool path_is_same(const char *one, const char *other);

/* `flags` are those of open(2). */
MUST_USE muster_status file_open(file *out, const char *name, int flags, muster_error *error);
/* Creates or empties `name`, for reading and writing. */
MUST_USE muster_status file_create(file *out, const char *name, muster_error *error);
/* A file in `directory` that has no name, so that no crash can leave it behind. */
MUST_USE muster_status file_scratch(file *out, const char *directory, muster_error *error);

MUST_USE muster_status file_size(const file *self, uint64_t *size, muster_error *error);
/* Reads exactly `size` bytes. A file that ends too soon is MUSTER_DAMAGED. */
MUST_USE muster_status file_read_at(const file *self, uint64_t offset, void *data, size_t size,
                                    muster_error *error);
/* Writes all `size` bytes at `offset`. */
MUST_USE muster_status file_write_at(const file *self, uint64_t offset, const void *data,
                                     size_t size, muster_error *error);
/* Writes all `size` bytes at the file's position. */
MUST_USE muster_status file_write(const file *self, const void *data, size_t size,
                                  muster_error *error);

/* A hint that these bytes are final, so that the disk works while the rest is written. */
void file_start_writeback(const file *self, uint64_t offset, uint64_t size);

MUST_USE muster_status file_sync(const file *self, muster_error *error);

/* Syncs and closes. A full disk may show only here. */
MUST_USE muster_status file_finish(file *self, muster_error *error);

/* Closes without syncing, and checks that. NFS sends a file's bytes to its server when the file is
 * closed, and reports a failure only then. Accepts a closed file. */
MUST_USE muster_status file_close_written(file *self, muster_error *error);

/* Closes without syncing. Accepts a closed file. */
void file_close(file *self);

/* Renames a finished file or a synced directory, and makes the new name durable. */
MUST_USE muster_status file_commit(const char *draft, const char *name, muster_error *error);
/* Creates, writes and finishes `name`. */
MUST_USE muster_status file_save(const char *name, span content, muster_error *error);
/* Replaces `out` with the content of `name`. More than `limit` bytes is MUSTER_DAMAGED. */
MUST_USE muster_status file_load(const char *name, size_t limit, byte_array *out,
                                 muster_error *error);

/* Creates `name` and its parents, durably. Any number of processes may do so at once. */
MUST_USE muster_status directory_make(const char *name, muster_error *error);
MUST_USE muster_status directory_sync(const char *name, muster_error *error);
/* Appends the names in a directory, in byte order. One that does not exist is empty. */
MUST_USE muster_status directory_list(const char *name, strings *out, muster_error *error);
/* Removes a file or a whole tree, as far as it can. Follows no links. */
void path_remove(const char *name);

#endif
