/* A feature store that changes from file to file, as layers that never change: a base, and deltas
 * that hold only what is new. A followed run and a server of its model both read it in this form.
 *
 * A user's events are the latest KEPT_EVENTS of those that the layers add, not counting the layers
 * under one that removes the user. A side table is that of the newest layer that has one. So
 * merging the newest layers into one changes nothing that is read. */
#ifndef MUSTER_FEATURE_STORE_STORE_LAYERS_H
#define MUSTER_FEATURE_STORE_STORE_LAYERS_H

#include "feature_store/event_log.h"
#include "feature_store/side_data.h"

/* A base, the deltas that training lets stand, and one that it is about to merge with them. */
#define STORE_MAX_LAYERS 18

/* Starts as all zeros, which changes nothing. */
typedef struct {
    event_log events;        /* The events that it adds. */
    const uint64_t *removed; /* The users who lose their events of the layers below. Ascending. */
    size_t removed_count;    /* How many they are. */
    u64_array own_removed;   /* What `removed` points at, unless it borrows from a file. */
    side_data sides[SIDE_COUNT]; /* Each has no schema, and has rows only if it replaces a table. */
} store_layer;

/* Whether the layer replaces this side table. */
static inline bool store_layer_has_table(const store_layer *self, side_role role)
{
    return self->sides[role].table.starts != NULL;
}

/* Leaves it all zeros. */
void store_layer_free(store_layer *self);

typedef struct {
    const store_layer *at[STORE_MAX_LAYERS]; /* Borrowed. The oldest is first. */
    size_t count;                            /* May be 0. */
} store_layers;

/* Writes the latest `most` of a user's events that are strictly before `time`, oldest first, and
 * returns their count. */
size_t store_layers_before(const store_layers *self, uint64_t user, int64_t time, size_t most,
                           user_event *out);

/* How many events a user has. */
size_t store_layers_count(const store_layers *self, uint64_t user);

/* The table of the newest layer that has one, or NULL. */
const side_table *store_layers_table(const store_layers *self, side_role role);

/* Makes `out`, which is all zeros, one layer that can take the place of all of them. It lists the
 * users that they remove only if it `is_delta`. Free `out` even after a failure. */
MUST_USE muster_status store_layers_merge(const store_layers *self, bool is_delta,
                                          event_storage storage, store_layer *out,
                                          muster_error *error);

/* Drops from `events`, which is in memory, each event that the layers have already. */
MUST_USE muster_status store_layers_drop_known(const store_layers *self, event_log *events,
                                               muster_error *error);

#endif
