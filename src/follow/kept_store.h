/* The feature store of a followed run, whose files cannot be read again.
 *
 * Each file adds a layer (kept_layer.h) with its new events, the users who expire with it, and any
 * side table that has changed. That layer is `pending` until the file has been learned, so the
 * others are at all times the store of the run's model. The layers are merged by the rule of
 * checkpoint/merging.h, which bounds their number and their size, in memory and on the disk.
 *
 * Each `store` below is that of the run's rows. It borrows its tables and events from here. */
#ifndef MUSTER_FOLLOW_KEPT_STORE_H
#define MUSTER_FOLLOW_KEPT_STORE_H

#include "follow/kept_layer.h"

/* Starts as all zeros, and must not move. It stays so in a run whose store is empty. */
typedef struct {
    kept_layer layers[STORE_MAX_LAYERS]; /* Of the files that have been learned, the base first. */
    size_t count;                        /* Of those layers. */
    kept_layer pending;                  /* Has `files` once its file has been read. */
    json_t *recalled;      /* The description of the layer that the disk has for that file. */
    uint64_t expired_file; /* No user is left whose last event is from this file or earlier. */
} kept_store;

/* Fills `store`, which is all zeros, as it was after file `number`. `description` is that of the
 * run's identity, or NULL. Free both even after a failure. */
MUST_USE muster_status kept_store_load(kept_store *self, feature_store *store, const schema *main,
                                       const json_t *description, const char *run, uint64_t number,
                                       muster_error *error);

/* Replaces a side table, from the next file on. It takes the rows of `table`. */
void kept_store_replace_table(kept_store *self, feature_store *store, side_role role,
                              side_data *table);

/* For a file that an earlier process has taken: replaces the side tables that it replaced then. */
MUST_USE muster_status kept_store_recall_tables(kept_store *self, feature_store *store,
                                                const char *run, uint64_t number,
                                                muster_error *error);

/* Completes the pending layer, once file `number` has been read and `store` has its new events. It
 * takes those, and drops the users who have had none in the last `expire_after` files. */
MUST_USE muster_status kept_store_add(kept_store *self, feature_store *store, uint32_t number,
                                      uint64_t expire_after, muster_error *error);

/* Makes the pending layer, that of file `number`, durable. */
MUST_USE muster_status kept_store_save(const kept_store *self, const feature_store *store,
                                       const claim *owner, uint64_t number, muster_error *error);

/* Call it once `files` files have been learned. If the pending layer is of the last of them, it
 * joins the others. Returns false if the layers are then not those of so many files. */
bool kept_store_advance(kept_store *self, feature_store *store, uint64_t files);

/* Merges layers if that is due, and removes from the disk those that only stores more than `keep`
 * files older need. */
MUST_USE muster_status kept_store_compact(kept_store *self, feature_store *store,
                                          const claim *owner, uint64_t keep, muster_error *error);

/* The description of the store without the pending layer, or NULL. It is borrowed. */
static inline json_t *kept_store_description(const kept_store *self)
{
    return self->count > 0 ? self->layers[self->count - 1].description : NULL;
}

/* The bytes of that store as one layer. */
uint64_t kept_store_bytes(const kept_store *self);

void kept_store_free(kept_store *self);

#endif
