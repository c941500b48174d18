/* Keeps a followed run's model up to date with its checkpoints, at a cost in proportion to what
 * has changed.
 *
 * An update is a delta on the model's layers (model/model_layers.h). It is committed first, so that
 * servers get it soon. Then the layers are merged by the rule of checkpoint/merging.h, which bounds
 * their number and size: the newest deltas into one, or everything into a whole model.
 *
 * A run in one process makes the delta from its table, and saves its checkpoint afterwards. After a
 * crash between the two, learning the file again gives the model that is already there.
 *
 * Each file is linked into the directory of layers, and then renamed to model.safetensors. Layers
 * that it does not rest on are removed afterwards. So a crash leaves the old model or the new one.
 * How a model is divided into layers depends on crashes. Its ID and its whole file do not. */
#ifndef MUSTER_EXPORT_MODEL_UPDATER_H
#define MUSTER_EXPORT_MODEL_UPDATER_H

#include "checkpoint/claim.h"
#include "export/changes.h"
#include "model/model_delta.h"

/* Starts as all zeros, in each process that trains the run. */
typedef struct {
    model_changes changes; /* As of the last update. */
    layer_list layers;     /* The model's files. Its count is 0 until they are known. */
    bool takes_deltas;     /* They are all in the directory of layers. */
    bool must_rewrite;  /* The last update has yet to replace the layers from `first_stale` on. */
    size_t first_stale; /* If that is 0, it writes a whole model. */
    uint64_t identity_hash; /* Of the identity that their base has. */
    uint64_t id;            /* Names the model's content. */
    uint64_t ids;           /* How many the model has. */
    uint64_t written_bytes; /* By the last update. */
    uint64_t delta_bytes;   /* Of the last delta that was added. */
    file room;              /* The draft that model_updater_make_room() has made, if it is open. */
} model_updater;

/* Everything is borrowed. */
typedef struct {
    const claim *owner;
    const model_origin *origin; /* It has no average and no `extras`. */
    json_t *identity;           /* The metadata that stays. If it changes, so does the base. */
    json_t *progress;           /* The metadata's MODEL_PROGRESS, or NULL. */
    /* Its `layers` are the model's. If they have changed since the last update, their newest holds
     * that change and nothing else. */
    const feature_store *store;
    json_t *store_description; /* For the metadata, or NULL if the store is empty. */
    uint64_t store_bytes;      /* What the store's tensors take in a whole model. */
    bool is_whole;             /* Leave one model file, and no layers. */
} model_update;

/* Makes the run's model that of the origin's checkpoint, unless it is that already. It may be
 * called again after a failure.
 *
 * The origin may instead hold a store that has yet to be saved. It then adds a delta if it can, and
 * leaves the rest to a second call, with that store's checkpoint. */
MUST_USE muster_status model_updater_apply(model_updater *self, const model_update *request,
                                           muster_error *error);

/* Gets the file cache's pages for a next delta that is as large as the last. Call it when there is
 * time. */
void model_updater_make_room(model_updater *self, const claim *owner);

/* Removes the run's layers that are not among `kept`, which may be NULL. */
MUST_USE muster_status model_updater_prune(const claim *owner, const layer_list *kept,
                                           muster_error *error);

void model_updater_free(model_updater *self);

#endif
