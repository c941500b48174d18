/* A joined directory: blocks of rows, and _join.json, which is committed last and lists them.
 * Readers of tables pass over names that begin with an underscore. */
#ifndef MUSTER_PARTY_JOINED_H
#define MUSTER_PARTY_JOINED_H

#include "checkpoint/claim.h"

/* Holds the private join's secret. It is there from when the parties agree on the terms until both
 * have committed. */
#define JOINED_WORK "_work"

/* Sets *out to the directory's manifest, or to NULL if it has none. Checks every block against it.
 * A later format is MUSTER_INVALID. */
MUST_USE muster_status joined_read(const char *directory, json_t **out, muster_error *error);

/* Refuses to begin a join among other files, which would later be read as part of it. */
MUST_USE muster_status joined_check_place(const char *directory, muster_error *error);

/* Moves the blocks that the manifest lists from `drafts` into place, and then the manifest. */
MUST_USE muster_status joined_commit(const claim *owner, const char *drafts, json_t *manifest,
                                     muster_error *error);

/* Removes the manifest, and then every block. */
MUST_USE muster_status joined_clear(const claim *owner, muster_error *error);

/* Deletes the secret, and then JOINED_WORK. */
MUST_USE muster_status joined_end_work(const claim *owner, muster_error *error);

#endif
