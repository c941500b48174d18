/* The files that one model consists of, which are its layers.
 *
 * Most models are one file. While a run is followed, its model.safetensors may instead be a delta:
 * what has changed since the layers under it (model_delta.h). It names those layers by their
 * checksums. They are a whole model, the base, and earlier deltas, and lie in
 * MODEL_LAYERS_DIRECTORY beside it. So one rename commits an update, and a copy of that one file
 * is refused and cannot be taken for a model. */
#ifndef MUSTER_MODEL_MODEL_LAYERS_H
#define MUSTER_MODEL_MODEL_LAYERS_H

#include "model/model_reader.h"

/* Says which files a model was read from: the base first, and its own file last. */
typedef struct {
    size_t count;                         /* At least 1. */
    uint64_t checksums[MODEL_MAX_LAYERS]; /* Of each file. */
    uint64_t bytes[MODEL_MAX_LAYERS];     /* The size of each file. */
} layer_list;

/* The size of all the files together. */
uint64_t layer_list_bytes(const layer_list *self);

/* The name of the layer that has this checksum, from the directory of the model's own file. */
path model_layer_name(uint64_t checksum);

/* Whether model_layer_name() gives such a name, but for its directory. */
bool model_layer_is_name(const char *name);

/* Every layer of one model, open, with its header read. Starts as all zeros. */
typedef struct {
    path name;                            /* Of the model's own file. */
    layer_list list;                      /* What `files` are. */
    model_reader files[MODEL_MAX_LAYERS]; /* In the order of `list`. */
} model_layers;

/* `name` is a run directory or a model file. The layers are of one model even while training
 * replaces it, and can be read after it has removed them. Close `self` even after a failure. */
MUST_USE muster_status model_layers_open(model_layers *self, const char *name, muster_error *error);

/* The model's own file, whose metadata is the model's. */
static inline model_reader *model_layers_top(model_layers *self)
{
    return &self->files[self->list.count - 1];
}

void model_layers_close(model_layers *self);

/* What a delta's metadata has beside `changing`, the members in which the model differs from its
 * base. It rests on the first `count` of `under`, and the model has `ids` ids with it. NULL if
 * memory runs out. */
json_t *model_delta_metadata(json_t *changing, const layer_list *under, size_t count, uint64_t ids);

#endif
