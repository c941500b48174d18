/* A model for scoring that shares memory with the one before it, so that a server takes an update
 * in the time and the memory of that update's delta.
 *
 * Its layers (model_layers.h) are not merged. Each stays as it was read and never changes, and a
 * pull or a history looks through them from the newest down. The next model reads only the files
 * that this one lacks. Training merges the files, and that bounds their number and size here too.
 */
#ifndef MUSTER_MODEL_SHARED_MODEL_H
#define MUSTER_MODEL_SHARED_MODEL_H

#include "model/model.h"

/* Starts as all zeros. Models that share layers are opened and closed by one thread. */
typedef struct {
    struct shared_layer *layers[MODEL_MAX_LAYERS]; /* The base first. NULL after the last. */
    json_t *metadata; /* The base's, with the newest delta's members. */
} shared_model;

/* Opens `name` as model_open_for() does for MODEL_SCORING. `before` may be NULL. `view` borrows
 * everything from `self`, must not move, and is not to be closed. If it has deltas, its ids can
 * only be pulled, and its store can only complete rows. Close `self` even after a failure. */
MUST_USE muster_status shared_model_open(shared_model *self, const char *name,
                                         const shared_model *before, model *view,
                                         muster_error *error);

/* Gets the memory for a next delta that is as large as the newest. Call it when there is time. */
void shared_model_make_room(shared_model *self);

void shared_model_close(shared_model *self);

#endif
