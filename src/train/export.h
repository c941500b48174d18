/* Makes the run's model from a checkpoint, at its end. */
#ifndef MUSTER_TRAIN_EXPORT_H
#define MUSTER_TRAIN_EXPORT_H

#include "export/whole_model.h"
#include "train/train.h"

/* Everything is borrowed. */
typedef struct {
    const train_settings *settings;
    const claim *owner;
    const training_plan *plan;
    const training_data *data;    /* Its rows are not read. */
    json_t *party;                /* The member of the metadata that marks a half, or NULL. */
    const named_tensor *fallback; /* Goes into the file if `find_weights` has given it rows. */
    uint64_t step;                /* The best step, or the last if there was no validation. */
    /* Called only if the model has to be written. Sets `from` or `held` of `out` to its weights. */
    muster_status (*find_weights)(void *context, model_origin *out, muster_error *error);
    /* As in a whole_model_request. It is not called for trees. */
    muster_status (*while_syncing)(void *context, muster_error *error);
    void *context; /* The first argument of those two. */
} export_request;

/* Sets *ids to the number in the model. A sound model of that very step is left as it is, and
 * old_model.h says when another one is refused. */
MUST_USE muster_status export_model(const export_request *request, uint64_t *ids,
                                    muster_error *error);

#endif
