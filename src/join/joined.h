/* A joined directory: blocks of rows, and _join.json, which is committed last and lists them.
 * Readers of tables pass over names that begin with an underscore. */
#ifndef MUSTER_JOIN_JOINED_H
#define MUSTER_JOIN_JOINED_H

#include "cell/rules.h"
#include "checkpoint/claim.h"

#define JOINED_FORMAT "muster-join"

/* The directory of a join in progress, which join/directory.h describes. */
#define JOINED_WORK "_work"

/* The last column of a join with --keep-unjoined, which is 1 or 0. The manifest's entry for a block
 * of unjoined rows has false under the same name. */
#define JOINED_MARK "is_joined"

typedef enum {
    CHECK_MANIFEST,
    CHECK_BLOCKS, /* Also checks every block against the manifest. */
} joined_check;

/* Sets *out to the directory's manifest, or NULL if it has none. Fails as document_load() does. */
MUST_USE muster_status joined_read(const char *directory, joined_check check, json_t **out,
                                   muster_error *error);

/* Counts the directory's entries that are named as blocks. */
MUST_USE muster_status joined_count_blocks(const char *directory, size_t *count,
                                           muster_error *error);

/* The rules under which a join reads its input, from its manifest or its record of work. */
rules_version joined_rules(const json_t *manifest);

/* Whether the join was made with --keep-unjoined, even if every row was joined. */
bool joined_keeps_unjoined(const json_t *manifest);

/* How many of the blocks have joined rows or negatives. Any others follow them. */
size_t joined_shared_blocks(const json_t *manifest);

/* Saves the manifest beside the blocks in `drafts`, and gives them the permissions of the manifest
 * and the first block that they will replace. */
MUST_USE muster_status joined_prepare(const claim *owner, const char *drafts, json_t *manifest,
                                      muster_error *error);

/* Moves the blocks from `drafts` into place, and then the manifest. */
MUST_USE muster_status joined_commit(const claim *owner, const char *drafts, size_t blocks,
                                     muster_error *error);

/* Removes the manifest, and then every block. */
MUST_USE muster_status joined_clear(const claim *owner, muster_error *error);

#endif
