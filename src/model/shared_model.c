#include "model/shared_model.h"

typedef struct shared_layer {
    size_t users;      /* The models that have it. */
    uint64_t checksum; /* Of its file. */
    model *base;       /* NULL if it is a delta. */
    sorted_ids delta;
} shared_layer;

/* Gives `self` the first layers of `before`, as far as they are those of `wanted`, and returns how
 * many. The model's own file is always read, since it has the dense weights. */
static size_t share(shared_model *self, const shared_model *before, const layer_list *wanted)
{
    size_t count = 0;
    while (before != NULL && count + 1 < wanted->count && before->layers[count] != NULL &&
           before->layers[count]->checksum == wanted->checksums[count]) {
        self->layers[count] = before->layers[count];
        self->layers[count++]->users++;
    }
    return count;
}

static muster_status read_layer(shared_model *self, model_layers *files, size_t number,
                                muster_error *error)
{
    TRY(ALLOCATE(&self->layers[number], 1, error));
    shared_layer *layer = self->layers[number];
    *layer = (shared_layer){.users = 1, .checksum = files->list.checksums[number]};
    model_reader *in = &files->files[number];
    if (number == 0) {
        TRY(ALLOCATE(&layer->base, 1, error));
        return model_read_whole(layer->base, in, MODEL_SCORING, error);
    }
    return model_delta_read(in, &self->layers[0]->base->graph, false, &layer->delta,
                            in == model_layers_top(files) ? &self->dense : NULL, error);
}

muster_status shared_model_open(shared_model *self, const char *name, const shared_model *before,
                                model *view, muster_error *error)
{
    SCOPED(model_layers_close) model_layers files = {0};
    TRY(model_layers_open(&files, name, error));
    for (size_t i = share(self, before, &files.list); i < files.list.count; i++) {
        TRY(read_layer(self, &files, i, error));
    }
    *view = *self->layers[0]->base;
    if (files.list.count == 1) {
        return MUSTER_OK;
    }
    for (size_t i = 1; i < files.list.count; i++) {
        view->pulled[view->pulled_count++] = &self->layers[i]->delta;
    }
    view->learned = (sorted_ids){0};
    view->dense = self->dense;
    view->metadata = self->metadata = json_copy(view->metadata);
    return model_describe_update(view, &files, error);
}

void shared_model_close(shared_model *self)
{
    for (size_t i = 0; i < MODEL_MAX_LAYERS && self->layers[i] != NULL; i++) {
        shared_layer *layer = self->layers[i];
        if (--layer->users > 0) {
            continue;
        }
        if (layer->base != NULL) {
            model_close(layer->base);
        }
        free(layer->base);
        sorted_ids_free(&layer->delta);
        free(layer);
    }
    free(self->dense);
    json_decref(self->metadata);
    *self = (shared_model){0};
}
