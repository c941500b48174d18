/* The names of the files in a joined directory, by which readers know a join among their input. */
#ifndef MUSTER_LISTING_JOIN_FILES_H
#define MUSTER_LISTING_JOIN_FILES_H

#include "base/file.h"

#define JOIN_MANIFEST_NAME "_join.json"

/* The name of block number `index`, such as block-000007.csv.zst. */
short_text join_block_name(size_t index);

/* Whether join_block_name() gives `name` for some number. If so, sets *index to that number. */
bool join_block_index(const char *name, size_t *index);

/* Sets *directory to that of the file at the path `name`, and says whether it has a manifest. */
bool join_is_beside(const char *name, path *directory);

/* Where a block is. */
typedef struct {
    path directory; /* The joined directory. It may have lost its manifest. */
    size_t index;   /* The block's number in that directory. */
} join_block_place;

/* Whether the file at the path `name` is named as a block, or is a link to one. If so,
 * sets *out. */
bool join_block_find(const char *name, join_block_place *out);

/* Whether the file at the path `name` is a block beside a manifest. Such a file is always UTF-8 CSV
 * with commas, RFC 4180 quotes, decimal points and a header row, whatever the flags say. */
bool join_block_is(const char *name);

#endif
