/* The files that one operand stands for: a file, a directory or a glob, on a disk or in S3. */
#ifndef MUSTER_LISTING_LISTING_H
#define MUSTER_LISTING_LISTING_H

#include "base/file.h"
#include "base/job_events.h"
#include "cell/rules.h"

/* One file of a listing. */
typedef struct {
    char *name;          /* A path or an s3:// URL. */
    uint64_t size;       /* In bytes. */
    int64_t modified_ns; /* Since 1970. */
    bool is_named;       /* By the operand or its glob, and not just found in a directory. */
} listed_file;

/* Set the first three fields, and leave the others zero. */
typedef struct listing {
    rules_version rules; /* They decide which folders are passed over. */
    const char *output;  /* A directory that is not read as a part of one above it, or NULL. */
    job_events *events;  /* Told of the files that are left out. */

    ARRAY(listed_file) files; /* In the order in which they are read. */
    size_t folders_at;        /* Where in their names the partition folders begin that count. */
    muster_error why_empty;   /* If a directory or a glob gives no file, the message for that. */
} listing;

/* Lists `operand`. It is an error if a file or a directory of that name does not exist, but not if
 * a directory or a glob gives nothing, since files may yet arrive. */
MUST_USE muster_status listing_read(listing *self, const char *operand, muster_error *error);
void listing_free(listing *self);

/* Refuses a URL of another scheme than s3, such as Spark's s3a. */
MUST_USE muster_status listing_check_scheme(const char *operand, muster_error *error);

/* Whether `operand` is a glob: it has a wildcard, and is not the name of a file as it stands. */
bool listing_is_glob(const char *operand);

/* Whether a file's name ends as those of Parquet, ORC or Arrow IPC do. */
bool listing_is_columnar_name(const char *name);

/* Whether a file in a directory is named like a table, be it of text or columnar. */
bool listing_is_table_name(const char *name);

/* Compares paths as strcmp() does, but in the order of a walk that sorts each directory's entries:
 * a slash comes before any other byte. */
int listing_compare(const char *one, const char *other);

/* Sets *out to the path of `name` below the folder `root`, with every symbolic link resolved. A
 * folder's ends in a slash, and it is "" for `root` or a folder above that. Returns false if `name`
 * leads anywhere else. */
bool listing_resolve(const char *root, const char *name, bool is_folder, path *out);

/* Whether an entry of a directory is left out of the input. Hidden files, markers like _SUCCESS
 * or x_$folder$, and lost+found are, but a partition folder like _day=1 is not. */
bool listing_passes_over(const char *entry, bool is_directory, rules_version rules);

#endif
