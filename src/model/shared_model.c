#include "model/shared_model.h"

#include "model/model_delta.h"

typedef struct shared_layer {
    size_t users;      /* The models that have it. */
    uint64_t checksum; /* Of its file. */
    model *base;       /* NULL if it is a delta. */
    model_delta delta; /* Of a base, only `store` is set, and borrows from it. */
    pages room;        /* Of a base: memory for the ids of the next delta on it. */
} shared_layer;

/* Gives `self` the first layers of `before`, as far as they are those of `wanted`, and returns how
 * many. The model's own file is always read, so that damage to it is found. */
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
        TRY(model_read_whole(layer->base, in, MODEL_SCORING, error));
        layer->delta.store = feature_store_as_layer(&layer->base->store);
        return MUSTER_OK;
    }
    const model *base = self->layers[0]->base;
    layer->delta.ids.tensors = self->layers[0]->room;
    self->layers[0]->room = (pages){0};
    return model_delta_read(&layer->delta, in, &base->graph, &base->store, MODEL_SCORING, error);
}

/* Has a copy of the base read through all `count` layers. */
static void add_deltas(const shared_model *self, size_t count, model *view)
{
    store_layers stores = {.at = {&self->layers[0]->delta.store}, .count = count};
    for (size_t i = 1; i < count; i++) {
        const model_delta *delta = &self->layers[i]->delta;
        view->pulled[view->pulled_count++] = &delta->ids;
        view->dense = delta->dense;
        stores.at[i] = &delta->store;
    }
    view->learned = (sorted_ids){0};
    view->store.events = (event_log){0};
    feature_store_use_layers(&view->store, &stores);
    view->layout = feature_store_layout(&view->store);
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
    add_deltas(self, files.list.count, view);
    view->metadata = self->metadata = json_copy(view->metadata);
    return model_describe_update(view, &files, error);
}

void shared_model_make_room(shared_model *self)
{
    size_t size = 0;
    for (size_t i = 1; i < MODEL_MAX_LAYERS && self->layers[i] != NULL; i++) {
        size = MIN(self->layers[i]->delta.ids.tensors.size, MODEL_DELTA_MOST_ROOM);
    }
    pages *room = &self->layers[0]->room;
    if (size >= PAGES_HUGE && pages_reserve(room, size, &(muster_error){{0}}) == MUSTER_OK) {
        pages_touch(*room);
    }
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
        } else {
            model_delta_free(&layer->delta);
        }
        pages_free(&layer->room);
        free(layer->base);
        free(layer);
    }
    json_decref(self->metadata);
    *self = (shared_model){0};
}
