/* A recipe is one version of the defaults of training. A run stores its recipe's number, so that it
 * resumes with the same defaults under a later release.
 *
 *   1  the defaults of release 0.1. lr has no others.
 *   2  for models with layers: smooth numbers, rates that follow the width, averaged weights, two
 *      validations in an epoch, and a last pass over the held-out rows.
 *      For fm, on many rows only: centred gradients, and the larger steps that those allow.
 *
 * Each function takes the flags that have been `chosen` so far, which include the model and the
 * recipe, and sets only those that are still unset. No default may depend on threads, memory or the
 * time. */
#ifndef MUSTER_OPTIONS_RECIPE_H
#define MUSTER_OPTIONS_RECIPE_H

#include "options/options.h"
#include "train/train.h"

#define RECIPE_LATEST 2

/* Recipe 1 is not stored, since release 0.1 had no such setting. */
static inline uint64_t recipe_version(const options *chosen)
{
    return option_or(chosen->recipe, 1);
}

/* Whether the run has what recipe 2 gives the models with layers or towers. */
bool recipe_is_deep(const options *chosen);

/* Whether the run centres its gradients (graph/compute.h). Its batch must have been chosen. */
bool recipe_centres(const options *chosen);

/* Sets the defaults that are known before the input is read. The caller then unsets those that the
 * model has no use for. */
MUST_USE muster_status recipe_fill_model(options *chosen, muster_error *error);

/* What a recipe decides that no flag sets. */
typedef struct {
    bool has_field_scales; /* As in a graph. */
    float field_scales[GRAPH_MAX_SCALED_FIELDS];
    float history_dropout; /* As in a compute_plan. */
    size_t sharpness;      /* As in model_sizes. */
} recipe_extras;

/* Sets the defaults that depend on the data: the rates, the average, the batch and the slice. */
MUST_USE muster_status recipe_fill_steps(options *chosen, const training_data *data,
                                         recipe_extras *extras, muster_error *error);

/* The part of recipe_fill_steps() that sets the batch and the slice, for so many rows. */
MUST_USE muster_status recipe_fill_step_sizes(options *chosen, uint64_t rows, muster_error *error);

/* When the run validates, and when it ends. Release 0.1 set no limit on the epochs. */
schedule recipe_schedule(const options *chosen, const training_data *data, const plan *steps,
                         bool is_as_release_0_1);

/* Whether a run with no --time learns its held-out rows once training has stopped. */
bool recipe_has_last_pass(const options *chosen);

#endif
