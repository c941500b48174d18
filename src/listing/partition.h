/* The columns that a file gets from folders named as Hive names them, such as country=fr. */
#ifndef MUSTER_LISTING_PARTITION_H
#define MUSTER_LISTING_PARTITION_H

#include "base/text.h"

/* Starts as all zeros. */
typedef struct {
    strings names;  /* As cell_add_name() spells them, from the outermost folder in. */
    strings values; /* For each name, its value without escapes. "" is a missing value. */
    /* The first so many are the folders that count. After them come all those of the path, which
     * give only a column whose absence would be an error. */
    size_t counted;
} partition;

/* Whether a folder's name has the form key=value. */
bool partition_is_folder(span name);

/* Where the folders that count begin in a path that the user named. They are the unbroken run of
 * partition folders at its end, so a project that is kept under /runs/seed=3/ gets no column. */
size_t partition_start(const char *operand, bool is_directory);

/* Reads the partition folders in the path of a file. Those from offset `start` on count. */
MUST_USE muster_status partition_read(partition *self, const char *name, size_t start,
                                      muster_error *error);

/* Whether the value of the column `name`, which the folders give, is missing or fits 32 bits. */
bool partition_holds_integer(const partition *self, const char *name);

/* Takes the leading zeros from such a value. */
void partition_respell_integer(partition *self, const char *name);

void partition_free(partition *self);

#endif
