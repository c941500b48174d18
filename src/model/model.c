#include "model/model.h"

#include "feature_store/stored.h"
#include "model/model_delta.h"
#include "model/model_writer.h"
#include "model/stored_catalogue.h"

#include <fcntl.h>

static muster_status pull(params *base, slice_tag tag, const key_list *list, float *values,
                          const float **dense, muster_error *error)
{
    const model *self = (model *)base;
    assert(!tag.trains);
    sorted_ids_pull(self->pulled, self->pulled_count, list->keys.at, list->keys.count, values);
    *dense = self->dense;
    return MUSTER_OK;
}

static muster_status name_outputs(model *self, muster_error *error)
{
    const size_t heads = schema_head_rules(&self->schema, self->heads);
    if (self->schema.is_retrieval) {
        /* Under this rule a prediction is its logit, which here is the two vectors' dot product. */
        self->heads[0] = (head_rule){.loss = LOSS_SQUARED, .deviation = 2};
        return strings_add(&self->outputs, span_of("score"), error);
    }
    for (size_t i = 0; i < heads; i++) {
        const char *kind = self->heads[i].loss == LOSS_LOGISTIC ? "probability" : "prediction";
        const path name = heads > 1 ? path_format("%s_%s", self->schema.heads.at[i].name, kind)
                                    : path_format("%s", kind);
        TRY(strings_add(&self->outputs, span_of(name.text), error));
    }
    return MUSTER_OK;
}

/* Lets a two-tower model's rows bring a history, unless one of its own columns has that name. */
static muster_status add_history_field(schema *layout, muster_error *error)
{
    if (schema_find(layout, SCHEMA_HISTORY) != NULL) {
        return MUSTER_OK;
    }
    const field history = {.name = SCHEMA_HISTORY, .kind = FIELD_SEQUENCE, .space = layout->item};
    TRY(schema_add(layout, &history, error));
    return schema_finish(layout, error);
}

/* Sets the members of `metadata` that the file has among `parts`, in the file's order. The first
 * `required` of them must be there. */
static muster_status read_parts(const model_reader *in, const char *const *parts, size_t count,
                                size_t required, json_t *metadata, muster_error *error)
{
    const strings known = {.items = (char **)parts, .count = count};
    json_auto_t *found = json_object();
    const char *key;
    json_t *text;
    json_object_foreach (in->stored, key, text) {
        if (strings_find(&known, key) < count) {
            json_object_set_new(found, key, model_reader_parse(in, key));
        }
    }
    for (size_t i = 0; i < required; i++) {
        if (json_object_get(found, parts[i]) == NULL) {
            return FAIL(error, MUSTER_DAMAGED, "its metadata has no %s", parts[i]);
        }
    }
    return json_object_update(metadata, found) == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status read_metadata(model *self, const model_reader *in, model_use use,
                                   muster_error *error)
{
    self->has_trees = in->version == MODEL_VERSION_FOREST;
    const char *const structure = self->has_trees                             ? MODEL_FOREST
                                  : in->version == MODEL_VERSION_STORED_GRAPH ? "graph"
                                                                              : "step";
    const char *const parts[] = {"schema",       "settings", "data",          "step",
                                 structure,      "party",    "feature_store", "last_pass_rows",
                                 MODEL_PROGRESS, MODEL_ID};
    self->metadata = json_object();
    TRY(read_parts(in, parts, COUNT_OF(parts), 5, self->metadata, error));
    TRY(schema_from_json(&self->schema, json_object_get(self->metadata, "schema"), error));
    const bool has_id = json_object_get(self->metadata, MODEL_ID) != NULL;
    self->checksum = has_id ? json_hex_at(self->metadata, MODEL_ID) : in->checksum;
    self->is_half = json_object_get(self->metadata, "party") != NULL;
    const bool is_retrieval = self->schema.is_retrieval;
    if (is_retrieval ? self->is_half : !self->is_half && self->schema.label == NULL) {
        return FAIL(error, MUSTER_DAMAGED, "its schema is malformed");
    }
    TRY(is_retrieval && use != MODEL_TRAINING ? add_history_field(&self->schema, error)
                                              : MUSTER_OK);
    self->catalogue_description = model_reader_parse(in, CATALOGUE_METADATA);
    return name_outputs(self, error);
}

/* `tensors` is NULL while their data has not been read. */
static muster_status load_store(model *self, const tensor_list *tensors, muster_error *error)
{
    feature_store_free(&self->store);
    TRY(feature_store_load(&self->store, &self->schema,
                           json_object_get(self->metadata, "feature_store"), tensors, error));
    self->layout = feature_store_layout(&self->store);
    return MUSTER_OK;
}

static bool graph_fits_schema(const model *self)
{
    const graph *stored = &self->graph;
    /* Without times a history may have more events than there are weights for positions. */
    const bool has_long_histories = self->schema.is_retrieval && self->schema.time == NULL;
    for (size_t i = 0; has_long_histories && i < stored->node_count; i++) {
        if (stored->nodes[i].op == OP_POSITIONS) {
            return false;
        }
    }
    /* The half without labels has the other half's graph, and no heads in its schema. */
    const size_t heads = self->schema.heads.count;
    return stored->sequences <= self->layout.sequences &&
           graph_has_towers(stored) == self->schema.is_retrieval &&
           (heads == 0 || graph_heads(stored) == heads);
}

/* Takes the metadata, the graph and the number of ids from a header that has just been read. */
static muster_status describe(model *self, const model_reader *in, model_use use,
                              muster_error *error)
{
    TRY(read_metadata(self, in, use, error));
    TRY(load_store(self, NULL, error));
    TRY(model_read_tensors(in->tensors, self->metadata, row_fields(&self->layout), &self->graph,
                           &self->ids, &self->extras, error));
    if (!graph_fits_schema(self)) {
        return FAIL(error, MUSTER_DAMAGED, "its graph does not fit its schema");
    }
    const model_layout layout = model_layout_of(&self->graph, self->ids, &self->extras);
    return model_reader_check_size(in, &layout, error);
}

static muster_status load_forest(model *self, muster_error *error)
{
    TRY(forest_load(&self->forest, &self->extras, self->learned.keys, self->learned.weights,
                    self->ids, error));
    const bool may_ask = self->is_half && self->schema.label != NULL;
    return may_ask || self->forest.questions == 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "its trees read features that it lacks");
}

static muster_status read_content(model *self, model_reader *in, model_use use, muster_error *error)
{
    /* A fault in the header is reported last, since damage is the likelier cause of it. */
    const muster_status described = describe(self, in, use, error);
    const bool keeps_tensors = described == MUSTER_OK && use != MODEL_INSPECTING;
    const tensor_places places = {.ids = &self->learned,
                                  .dense = &self->dense,
                                  .extras = &self->extras,
                                  .extra_memory = &self->extra_tensors};
    TRY(keeps_tensors ? model_reader_take_tensors(in, &self->graph, self->ids, use, places, error)
                      : MUSTER_OK);
    TRY(model_reader_finish(in, error));
    if (!keeps_tensors) {
        return described;
    }
    TRY(load_store(self, &self->extras, error));
    TRY(self->has_trees ? load_forest(self, error) : MUSTER_OK);
    if (self->schema.is_retrieval && use == MODEL_SCORING) {
        self->catalogue = (catalogue){.count = self->store.names[SIDE_ITEMS].count,
                                      .dim = graph_tower_width(&self->graph)};
        TRY(catalogue_load(&self->catalogue, self->catalogue_description, &self->extras, error));
    }
    return sorted_ids_index(&self->learned, error);
}

muster_status model_read_whole(model *self, model_reader *in, model_use use, muster_error *error)
{
    *self = (model){.params = {.pull = pull},
                    .name = in->from.name,
                    .layers = {.count = 1, .checksums = {in->checksum}, .bytes = {in->size}},
                    .pulled = {&self->learned},
                    .pulled_count = 1};
    const muster_status status = in->version == MODEL_VERSION_DELTA
                                     ? FAIL(error, MUSTER_DAMAGED, "it is only a delta")
                                     : read_content(self, in, use, error);
    return model_reader_explain(in, status, error);
}

muster_status model_describe_update(model *self, model_layers *files, muster_error *error)
{
    static const char *const parts[] = {"step", MODEL_ID, MODEL_PROGRESS, "feature_store"};
    const model_reader *top = model_layers_top(files);
    /* Trees and catalogues are made from the ids, and a delta would leave them behind. A half's
     * extra tensors are not only those of its store. */
    const muster_status status =
        self->has_trees || self->schema.is_retrieval || self->is_half
            ? FAIL(error, MUSTER_DAMAGED, "it is a delta, which a model of its kind cannot have")
            : read_parts(top, parts, COUNT_OF(parts), 2, self->metadata, error);
    TRY(model_reader_explain(top, status, error));
    json_auto_t *ids = model_reader_parse(top, "ids");
    self->ids = (uint64_t)json_integer_value(ids);
    self->checksum = json_hex_at(self->metadata, MODEL_ID);
    self->name = files->name;
    self->layers = files->list;
    return MUSTER_OK;
}

/* Makes `layer` the model's ids and store. `layer` gets the earlier ones. */
static void swap_content(model *self, model_delta *layer)
{
    const sorted_ids ids = self->learned;
    self->learned = layer->ids;
    layer->ids = ids;
    feature_store_swap_layer(&self->store, &layer->store);
}

/* Replaces the content of the base by that of `layers`, whose first is yet to be filled. */
static muster_status merge_layers(model *self, model_delta_list *layers, muster_error *error)
{
    swap_content(self, &layers->at[0]);
    layers->at[0].extra_memory = self->extra_tensors;
    self->extra_tensors = (pages){0};
    layers->at[0].dense = self->dense;
    self->dense = layers->at[layers->count - 1].dense;
    layers->at[layers->count - 1].dense = NULL;
    SCOPED(model_delta_free) model_delta merged = {0};
    TRY(model_delta_list_merge(layers, &self->graph, false, &merged, error));
    swap_content(self, &merged);
    self->extras.count = 0;
    TRY(feature_store_tensors(&self->store, &self->extras, error));
    return self->learned.count == self->ids
               ? sorted_ids_index(&self->learned, error)
               : FAIL(error, MUSTER_DAMAGED, "it does not fit the files that it rests on");
}

static muster_status apply_deltas(model *self, model_layers *files, model_use use,
                                  muster_error *error)
{
    TRY(model_describe_update(self, files, error));
    SCOPED(model_delta_list_free) model_delta_list layers = {.count = files->list.count};
    for (size_t i = 1; i < layers.count; i++) {
        TRY(model_delta_read(&layers.at[i], &files->files[i], &self->graph, &self->store,
                             use == MODEL_INSPECTING ? use : MODEL_TRAINING, error));
    }
    return use == MODEL_INSPECTING
               ? MUSTER_OK
               : model_reader_explain(model_layers_top(files), merge_layers(self, &layers, error),
                                      error);
}

muster_status model_open_for(model *self, const char *name, model_use use, muster_error *error)
{
    *self = (model){0};
    SCOPED(model_layers_close) model_layers files = {0};
    TRY(model_layers_open(&files, name, error));
    TRY(model_read_whole(self, &files.files[0], use, error));
    return files.list.count > 1 ? apply_deltas(self, &files, use, error) : MUSTER_OK;
}

muster_status model_open_bytes(model *self, span bytes, const char *name, muster_error *error)
{
    *self = (model){0};
    SCOPED(model_reader_close) model_reader in = {0};
    TRY(model_reader_open_bytes(&in, bytes, name, error));
    return model_read_whole(self, &in, MODEL_SCORING, error);
}

muster_status model_write_whole(const model *self, const file *out, muster_error *error)
{
    json_auto_t *metadata = json_copy(self->metadata);
    if (metadata == NULL ||
        (self->catalogue_description != NULL &&
         json_object_set(metadata, CATALOGUE_METADATA, self->catalogue_description) != 0)) {
        return FAIL_MEMORY(error);
    }
    SCOPED(model_writer_close) model_writer writer = {.file = *out};
    writer.file.descriptor = fcntl(out->descriptor, F_DUPFD_CLOEXEC, 0);
    writer.file.is_open = writer.file.descriptor >= 0;
    TRY(writer.file.is_open ? MUSTER_OK : FAIL_SYSTEM(error, "write", out->name.text));
    TRY(model_writer_open(&writer, NULL, &self->graph, self->ids, &self->extras, metadata, error));
    TRY(model_writer_id_tensors(&writer, self->learned.tensors.at, error));
    TRY(model_writer_dense(&writer, 0, self->dense, self->graph.dense_count, error));
    return model_writer_finish(&writer, error);
}

/* A two-tower model also knows the ids that it only has names for, such as its users. Trees
 * that have left out rare values cannot tell those from new ones. */
static bool has_key(const void *known, uint64_t key)
{
    const id_names *names = ((const model *)known)->store.names;
    return model_has(known, key) || !binning_is_complete(&((const model *)known)->forest.binning) ||
           id_names_find(&names[SIDE_USERS], key) < names[SIDE_USERS].count ||
           id_names_find(&names[SIDE_ITEMS], key) < names[SIDE_ITEMS].count;
}

drift_baseline model_drift_baseline(drift_purpose purpose, const schema *trained,
                                    const model *known)
{
    return (drift_baseline){
        .purpose = purpose, .trained = trained, .model = known, .has_key = has_key};
}

void model_drop_tensors(model *self)
{
    feature_store_drop_tensors(&self->store);
    forest_free(&self->forest);
    sorted_ids_free(&self->learned);
    pages_free(&self->extra_tensors);
    for (size_t i = 0; i < self->extras.count; i++) {
        self->extras.at[i].data = NULL;
    }
    free(self->dense);
    self->dense = NULL;
    self->catalogue = (catalogue){0};
}

void model_close(model *self)
{
    model_drop_tensors(self);
    feature_store_free(&self->store);
    strings_free(&self->outputs);
    free(self->extras.at);
    json_decref(self->metadata);
    json_decref(self->catalogue_description);
    schema_free(&self->schema);
    *self = (model){0};
}
