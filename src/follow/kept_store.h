/* The feature store of a followed run, whose files cannot be read again.
 *
 * RUN/feature-store/N is the store as it was after file number N. Side tables do not change, so
 * without histories there is only that of the first file. */
#ifndef MUSTER_FOLLOW_KEPT_STORE_H
#define MUSTER_FOLLOW_KEPT_STORE_H

#include "checkpoint/claim.h"
#include "feature_store/stored.h"

#define KEPT_STORE_DIRECTORY "feature-store"

/* What a run has beside the store itself. Starts as all zeros. */
typedef struct {
    tensor_list tensors;  /* What a store that was loaded borrows from. */
    u32_array last_files; /* For each user of the log, the last file that had an event of theirs. */
} kept_store;

/* Call it once the log of `store` has gained the events of file `number`, and was `earlier`
 * before. It keeps each user's latest events, and drops the users who had none in the last
 * `expire_after` files. */
MUST_USE muster_status kept_store_trim(kept_store *self, feature_store *store,
                                       const event_log *earlier, uint32_t number,
                                       uint64_t expire_after, muster_error *error);

/* Makes `store` durable as that of file `number`, if that has changed it. Removes the stores
 * that are more than `keep` files older. */
MUST_USE muster_status kept_store_save(const kept_store *self, const feature_store *store,
                                       const claim *owner, uint64_t number, uint64_t keep,
                                       muster_error *error);

/* Fills `store`, which is all zeros, with that of file `number`. `description` is that of the
 * run's identity, or NULL. Free both even after a failure, and `store` first. */
MUST_USE muster_status kept_store_load(kept_store *self, feature_store *store, const schema *main,
                                       const json_t *description, const char *run, uint64_t number,
                                       muster_error *error);

void kept_store_free(kept_store *self);

#endif
