#include "model/model_delta.h"

#include "feature_store/stored.h"

static_assert(MODEL_MAX_LAYERS == STORE_MAX_LAYERS, "each file of a model is a layer of its store");

static muster_status read_delta(model_delta *self, model_reader *in, const graph *of,
                                const feature_store *store, model_use use, muster_error *error)
{
    const tensor_places places = {.ids = &self->ids,
                                  .dense = &self->dense,
                                  .extras = &self->extras,
                                  .extra_memory = &self->extra_memory};
    uint64_t count;
    TRY(model_read_delta_tensors(in->tensors, of, &count, &self->extras, error));
    const model_layout layout = model_layout_of(of, count, &self->extras);
    TRY(model_reader_check_size(in, &layout, error));
    if (use == MODEL_INSPECTING) {
        return model_reader_finish(in, error);
    }
    TRY(model_reader_take_tensors(in, of, count, use, places, error));
    TRY(model_reader_finish(in, error));
    /* A delta that has no such tensors leaves the store as it is. */
    TRY(self->extras.count > 0 ? store_layer_load(&self->store, store, &self->extras, error)
                               : MUSTER_OK);
    return sorted_ids_index(&self->ids, error);
}

muster_status model_delta_read(model_delta *self, model_reader *in, const graph *of,
                               const feature_store *store, model_use use, muster_error *error)
{
    return model_reader_explain(in, read_delta(self, in, of, store, use, error), error);
}

void model_delta_free(model_delta *self)
{
    sorted_ids_free(&self->ids);
    free(self->dense);
    store_layer_free(&self->store);
    tensor_list_free(&self->extras);
    pages_free(&self->extra_memory);
    *self = (model_delta){0};
}

muster_status model_delta_list_merge(const model_delta_list *self, const graph *of, bool is_delta,
                                     model_delta *out, muster_error *error)
{
    sorted_ids ids[MODEL_MAX_LAYERS];
    store_layers stores = {.count = self->count};
    for (size_t i = 0; i < self->count; i++) {
        ids[i] = self->at[i].ids;
        stores.at[i] = &self->at[i].store;
    }
    TRY(sorted_ids_merge(ids, self->count, of, is_delta, &out->ids, error));
    return store_layers_merge(&stores, is_delta, EVENTS_IN_MEMORY, &out->store, error);
}

void model_delta_list_free(model_delta_list *self)
{
    for (size_t i = 0; i < MODEL_MAX_LAYERS; i++) {
        model_delta_free(&self->at[i]);
    }
}
