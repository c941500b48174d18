/* Computes rows with a model file's weights, all of which a GPU holds. No bit of a row's output
 * depends on the other rows of a call. */
#ifndef MUSTER_GPU_GPU_SCORER_H
#define MUSTER_GPU_GPU_SCORER_H

#include "base/job_events.h"
#include "graph/compute.h"
#include "model/model.h"

/* Any number of threads may use one, and they take turns. */
typedef struct gpu_scorer gpu_scorer;

/* Everything is borrowed. */
typedef struct {
    const model *model;       /* It has two towers, and no deltas. */
    const compute_plan *plan; /* Has the model's graph and layout. */
    size_t device;            /* The GPU's number. */
    job_events *events;       /* Is told if the weights must stay on the host. */
} gpu_scorer_settings;

/* If *out is set, free it even after a failure. */
MUST_USE muster_status gpu_scorer_create(const gpu_scorer_settings *settings, gpu_scorer **out,
                                         muster_error *error);

/* Fills outputs[rows->count][graph_output_width()]. It is a tower_runner, whose context is the
 * scorer. */
MUST_USE muster_status gpu_scorer_run(void *context, const row_list *rows, float *outputs,
                                      muster_error *error);

/* Accepts NULL. */
void gpu_scorer_free(gpu_scorer *self);

#endif
