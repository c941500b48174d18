/* One delta of a model in memory: what has changed since the layers under it (model_layers.h). */
#ifndef MUSTER_MODEL_MODEL_DELTA_H
#define MUSTER_MODEL_MODEL_DELTA_H

#include "feature_store/feature_store.h"
#include "model/model_layers.h"

/* Fresh pages, of memory or of the file cache, take longer to get than to fill. So the trainer and
 * the server each get them for the next delta while they wait for it, up to so many bytes. */
#define MODEL_DELTA_MOST_ROOM ((size_t)64 << 20)

/* Starts as all zeros. */
typedef struct {
    sorted_ids ids;     /* Those that are new, different or gone. */
    float *dense;       /* All the dense weights. */
    store_layer store;  /* What the feature store has gained and lost. */
    tensor_list extras; /* The tensors that `store` borrows from, if it was read from a file. */
    pages extra_memory; /* Holds their data. */
} model_delta;

/* Reads and checks a delta of a model that has this graph and this prepared store. Under
 * MODEL_INSPECTING it keeps nothing. Free `self` even after a failure. */
MUST_USE muster_status model_delta_read(model_delta *self, model_reader *in, const graph *of,
                                        const feature_store *store, model_use use,
                                        muster_error *error);

void model_delta_free(model_delta *self);

/* Consecutive layers of one model, the oldest first. Starts as all zeros. */
typedef struct {
    model_delta at[MODEL_MAX_LAYERS];
    size_t count;
} model_delta_list;

/* Gives `out`, which is all zeros, the ids and the store of all the layers together, and no dense
 * weights. The first layer may stand for a base; `out` then is no delta, and lists nothing that is
 * gone. The others were read for MODEL_TRAINING. Afterwards the list can only be freed. */
MUST_USE muster_status model_delta_list_merge(const model_delta_list *self, const graph *of,
                                              bool is_delta, model_delta *out, muster_error *error);

void model_delta_list_free(model_delta_list *self);

#endif
