/* What a party may keep from one private join for the next: its secret, and every product that it
 * computed with it. A product that is found here is not computed again, and the same bytes cross
 * the link either way, so the other party needs no set of its own. If it has one, its points come
 * again too, and only new ids cost any multiplication. docs/privacy.md says what that reveals.
 *
 * The file is a header and then records, in order of a keyed hash of what was multiplied. It is
 * replaced whole, and the secret is in it, so no product can outlive its secret. */
#ifndef MUSTER_JOIN_BLINDED_SET_H
#define MUSTER_JOIN_BLINDED_SET_H

#include "base/job_events.h"
#include "join/blinding.h"

/* Starts as all zeros, but for `next`. */
typedef struct {
    file file;               /* The set as it was when it was opened. */
    secret_key secret;       /* From which the exponent is derived. */
    unsigned prefix_bits;    /* How many top bits of a record's key make its prefix. */
    u64_array prefix_starts; /* The first record with each prefix, and then the count of records. */
    sorter next;             /* The products of this join. The owner makes it. */
    uint64_t reused;         /* How many products were found, and not computed. */
} blinded_set;

/* Refuses a `name` that is some other file, cannot be written, or is in `joined`, the directory of
 * the join. It is quick, and changes nothing. */
MUST_USE muster_status blinded_set_check(const char *name, const char *joined, muster_error *error);

/* Reads and checks the file. One that is absent or empty becomes a set with a new secret, and so
 * does a damaged set, with a warning. Close `self` even after a failure. */
MUST_USE muster_status blinded_set_open(blinded_set *self, const char *name, job_events *events,
                                        muster_error *error);

/* Does what blinding_apply() does, for `keys` that were derived from the set's secret. */
MUST_USE muster_status blinded_set_apply(blinded_set *self, const blinding *keys,
                                         blinding_batch batch, pool *threads, muster_error *error);

/* Replaces the file by the products of this join. With `keeps_old`, those that it had stay too: a
 * match that was resumed has not seen which of them are still in use. */
MUST_USE muster_status blinded_set_save(blinded_set *self, bool keeps_old, muster_error *error);

/* Also wipes the secret from memory. */
void blinded_set_close(blinded_set *self);

#endif
