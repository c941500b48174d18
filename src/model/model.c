#include "model/model.h"

#include "base/checksum.h"
#include "base/machine.h"
#include "feature_store/stored.h"
#include "model/stored_catalogue.h"
#include "model/temporary_directory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#define CACHE_LINE 64
#define KEYS_AHEAD 8
#define BLOCK_BYTES ((size_t)128 << 10) /* Small enough to be hashed while still in the cache. */

/* One pass over a model file. The checksum is of the very bytes that are kept, so a file that is
 * overwritten meanwhile gives the old model, the new one or an error. */
typedef struct {
    XXH3_state_t checksum;
    file from;
    const char *bytes; /* The whole file, in place of `from`, or NULL. */
    uint64_t size;     /* Of the file, when it was opened. */
    uint64_t offset;   /* Of the next byte to read. */
} model_reader;

static uint64_t prefix_of(const model *self, uint64_t key)
{
    return key >> (64 - self->prefix_bits);
}

uint64_t model_seek(const model *self, uint64_t key)
{
    uint64_t number = self->prefix_starts[prefix_of(self, key)];
    while (number < self->ids && self->keys[number] < key) {
        number++;
    }
    return number;
}

static muster_status pull(params *base, slice_tag tag, const key_list *list, float *values,
                          const float **dense, muster_error *error)
{
    const model *self = (model *)base;
    const size_t width = 1 + self->graph.dim;
    const uint64_t *keys = list->keys.at;
    assert(!tag.trains);
    for (size_t i = 0; i < list->keys.count; i++, values += width) {
        const uint64_t ahead =
            self->prefix_starts[prefix_of(self, keys[MIN(i + KEYS_AHEAD, list->keys.count - 1)])];
        __builtin_prefetch(self->keys + ahead);
        __builtin_prefetch(self->weights + ahead * width);
        const uint64_t number = model_seek(self, keys[i]);
        if (number < self->ids && self->keys[number] == keys[i]) {
            memcpy(values, self->weights + number * width, width * sizeof *values);
        } else {
            memset(values, 0, width * sizeof *values);
        }
    }
    *dense = self->dense;
    return MUSTER_OK;
}

static muster_status index_keys(model *self, muster_error *error)
{
    self->prefix_bits = 63 - (unsigned)__builtin_clzll(self->ids / 2 | 2);
    const size_t prefixes = (size_t)1 << self->prefix_bits;
    TRY(ALLOCATE(&self->prefix_starts, prefixes + 1, error));
    for (uint64_t i = 0; i < self->ids; i++) {
        if (i > 0 && self->keys[i] <= self->keys[i - 1]) {
            return FAIL(error, MUSTER_DAMAGED, "its keys are out of order");
        }
        self->prefix_starts[prefix_of(self, self->keys[i]) + 1]++;
    }
    for (size_t prefix = 0; prefix < prefixes; prefix++) {
        self->prefix_starts[prefix + 1] += self->prefix_starts[prefix];
    }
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

static muster_status read_metadata(model *self, const json_t *stored, model_use use,
                                   muster_error *error)
{
    const long version = strtol(json_text_at(stored, "version"), NULL, 10);
    self->has_trees = version > MODEL_VERSION_STORED_GRAPH;
    const char *const parts[] = {"schema", "settings", "data", "step",
                                 self->has_trees ? MODEL_FOREST : "graph"};
    self->metadata = json_object();
    for (size_t i = 0; i < COUNT_OF(parts) - (version <= MODEL_VERSION_IMPLIED_GRAPH); i++) {
        json_t *part = json_loads(json_text_at(stored, parts[i]), JSON_DECODE_ANY, NULL);
        if (json_object_set_new(self->metadata, parts[i], part) != 0) {
            return FAIL(error, MUSTER_DAMAGED, "its metadata has no %s", parts[i]);
        }
    }
    TRY(schema_from_json(&self->schema, json_object_get(self->metadata, "schema"), error));
    static const char *const optional_parts[] = {"party", "feature_store", "last_pass_rows"};
    for (size_t i = 0; i < COUNT_OF(optional_parts); i++) {
        json_object_set_new(
            self->metadata, optional_parts[i],
            json_loads(json_text_at(stored, optional_parts[i]), JSON_DECODE_ANY, NULL));
    }
    self->is_half = json_object_get(self->metadata, "party") != NULL;
    const bool is_retrieval = self->schema.is_retrieval;
    const bool lacks_columns = self->schema.label == NULL || self->schema.fields.count == 0;
    if (is_retrieval ? self->is_half : !self->is_half && lacks_columns) {
        return FAIL(error, MUSTER_DAMAGED, "its schema is malformed");
    }
    TRY(is_retrieval && use != MODEL_TRAINING ? add_history_field(&self->schema, error)
                                              : MUSTER_OK);
    self->catalogue_description = json_loads(json_text_at(stored, CATALOGUE_METADATA), 0, NULL);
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

static muster_status read_at(const model_reader *in, uint64_t offset, void *out, size_t size,
                             muster_error *error)
{
    if (in->bytes == NULL) {
        return file_read_at(&in->from, offset, out, size, error);
    }
    assert(offset + size <= in->size); /* The header's sizes have been checked against it. */
    memcpy(out, in->bytes + offset, size);
    return MUSTER_OK;
}

/* Reads and hashes the next `size` bytes, into `out` unless that is NULL. */
static muster_status read_next(model_reader *in, char *out, uint64_t size, muster_error *error)
{
    char passed[BLOCK_BYTES];
    for (uint64_t done = 0; done < size; done += BLOCK_BYTES) {
        const size_t count = MIN(BLOCK_BYTES, size - done);
        char *block = out != NULL ? out + done : passed;
        TRY(read_at(in, in->offset, block, count, error));
        XXH3_64bits_update(&in->checksum, block, count);
        in->offset += count;
    }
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
static muster_status describe(model *self, const model_reader *in, json_t *contents, model_use use,
                              muster_error *error)
{
    TRY(read_metadata(self, json_object_get(contents, "__metadata__"), use, error));
    TRY(load_store(self, NULL, error));
    json_object_del(contents, "__metadata__");
    TRY(model_read_tensors(contents, self->metadata, row_fields(&self->layout), &self->graph,
                           &self->ids, &self->extras, error));
    if (!graph_fits_schema(self)) {
        return FAIL(error, MUSTER_DAMAGED, "its graph does not fit its schema");
    }
    self->file_bytes = in->size;
    if (in->offset % 8 != 0 ||
        in->offset + model_layout_of(&self->graph, self->ids, &self->extras).size != in->size) {
        return FAIL(error, MUSTER_DAMAGED, "its tensors do not fit its size");
    }
    return MUSTER_OK;
}

/* Gives `out` `size` bytes that live in `scratch`, and that the system may therefore page out. */
static muster_status map_scratch(const file *scratch, size_t size, pages *out, muster_error *error)
{
    /* Without the space, a write to the mapping would end the process. */
    errno = posix_fallocate(scratch->descriptor, 0, (off_t)size);
    void *at = errno == 0
                   ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, scratch->descriptor, 0)
                   : MAP_FAILED;
    if (at == MAP_FAILED) {
        return FAIL_SYSTEM(error, "make room in", scratch->name.text);
    }
    *out = (pages){.at = at, .size = size};
    return MUSTER_OK;
}

/* A model that several servers trained may be larger than the memory of the machine that opens it.
 * Such a model is copied to a file that has no name, which nobody else can change. */
static muster_status reserve_tensors(const model *self, size_t size, pages *out,
                                     muster_error *error)
{
    if (size <= machine_memory() / 2 && pages_reserve(out, size, error) == MUSTER_OK) {
        return MUSTER_OK;
    }
    file scratch;
    muster_status status = file_scratch(&scratch, temporary_directory(), error);
    if (status == MUSTER_OK) {
        status = map_scratch(&scratch, size, out, error);
    }
    file_close(&scratch);
    return status == MUSTER_OK
               ? MUSTER_OK
               : FAIL(error, status,
                      "%s is too large for memory, so set TMPDIR to a directory with %s free: %s",
                      self->name.text, text_size(size).text, error->text);
}

/* Gives each extra tensor its place in memory, on a cache line. */
static muster_status reserve_extras(model *self, muster_error *error)
{
    size_t size = CACHE_LINE;
    for (size_t i = 0; i < self->extras.count; i++) {
        size += round_up(tensor_bytes(&self->extras.at[i]), CACHE_LINE);
    }
    TRY(self->extras.count > 0 ? reserve_tensors(self, size, &self->extra_tensors, error)
                               : MUSTER_OK);
    const char *next = self->extra_tensors.at;
    for (size_t i = 0; i < self->extras.count; i++) {
        self->extras.at[i].data = next;
        next += round_up(tensor_bytes(&self->extras.at[i]), CACHE_LINE);
    }
    return MUSTER_OK;
}

/* Reads the extra tensors whose elements have `element_bytes`, which come next in the file. */
static muster_status read_extras(model *self, model_reader *in, size_t element_bytes,
                                 muster_error *error)
{
    for (size_t i = 0; i < self->extras.count; i++) {
        const named_tensor *extra = &self->extras.at[i];
        if (tensor_type_bytes(extra->type) == element_bytes) {
            TRY(read_next(in, (char *)extra->data, tensor_bytes(extra), error));
        }
    }
    return MUSTER_OK;
}

/* Reads the tensors of the ids and the dense weights, and keeps those that `use` needs. */
static muster_status read_weights(model *self, model_reader *in, model_use use, muster_error *error)
{
    const model_layout layout = model_layout_of(&self->graph, self->ids, NULL);
    const uint64_t kept =
        use == MODEL_TRAINING ? layout.dense_start : layout.starts[ID_ACCUMULATORS];
    TRY(reserve_tensors(self, MAX(kept, 1), &self->id_tensors, error));
    const size_t dense_bytes = layout.dense_end - layout.dense_start;
    self->dense = aligned_alloc(CACHE_LINE, round_up(dense_bytes, CACHE_LINE));
    if (self->dense == NULL) {
        return FAIL_MEMORY(error);
    }
    char *data = self->id_tensors.at;
    self->keys = (const uint64_t *)(data + layout.starts[ID_KEYS]);
    self->weights = (const float *)(data + layout.starts[ID_WEIGHTS]);
    if (use == MODEL_TRAINING) {
        self->accumulators = (const float *)(data + layout.starts[ID_ACCUMULATORS]);
        self->idle_runs = (const uint32_t *)(data + layout.starts[ID_IDLE_RUNS]);
    }
    TRY(read_next(in, data, kept, error));
    TRY(read_next(in, NULL, layout.dense_start - kept, error));
    return read_next(in, (char *)self->dense, dense_bytes, error);
}

/* Reads all that follows the header, in the order of model_layout. */
static muster_status read_tensors(model *self, model_reader *in, model_use use, muster_error *error)
{
    TRY(reserve_extras(self, error));
    TRY(read_extras(self, in, 8, error));
    TRY(read_weights(self, in, use, error));
    TRY(read_extras(self, in, 4, error));
    return read_extras(self, in, 1, error);
}

static muster_status load_forest(model *self, muster_error *error)
{
    TRY(forest_load(&self->forest, &self->extras, self->keys, self->weights, self->ids, error));
    const bool may_ask = self->is_half && self->schema.label != NULL;
    return may_ask || self->forest.questions == 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "its trees read features that it lacks");
}

static muster_status read_content(model *self, model_reader *in, json_t *contents, model_use use,
                                  muster_error *error)
{
    const uint64_t stored = json_hex_at(json_object_get(contents, "__metadata__"), "checksum");
    /* A fault in the header is reported last, since damage is the likelier cause of it. */
    const muster_status described = describe(self, in, contents, use, error);
    const bool keeps_tensors = described == MUSTER_OK && use != MODEL_INSPECTING;
    TRY(keeps_tensors ? read_tensors(self, in, use, error)
                      : read_next(in, NULL, in->size - in->offset, error));
    self->checksum = checksum_of_stream(&in->checksum);
    if (self->checksum != stored) {
        return FAIL(error, MUSTER_DAMAGED, "it does not match its checksum");
    }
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
    return index_keys(self, error);
}

static muster_status check_format(const model *self, const json_t *contents, muster_error *error)
{
    const json_t *stored = json_object_get(contents, "__metadata__");
    if (strcmp(json_text_at(stored, "format"), MODEL_FORMAT) != 0) {
        return FAIL(error, MUSTER_DAMAGED, "it is cut short, or is not a Muster model");
    }
    if (strtol(json_text_at(stored, "version"), NULL, 10) > MODEL_VERSION) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has model format %s, and this Muster reads up to %d; upgrade Muster",
                    self->name.text, json_text_at(stored, "version"), MODEL_VERSION);
    }
    return MUSTER_OK;
}

/* Sets *contents to the file's JSON header, or leaves it NULL if the file has none. */
static muster_status read_header(model_reader *in, json_t **contents, muster_error *error)
{
    TRY(in->bytes == NULL ? file_size(&in->from, &in->size, error) : MUSTER_OK);
    if (in->size <= MODEL_CHECKED_FROM) {
        return MUSTER_OK;
    }
    uint64_t size;
    TRY(read_at(in, 0, &size, sizeof size, error));
    const size_t unchecked = MODEL_CHECKED_FROM - sizeof size;
    if (size < unchecked || size > MIN(in->size - sizeof size, MODEL_MAX_HEADER)) {
        return MUSTER_OK;
    }
    AUTO_FREE char *text = NULL;
    TRY(ALLOCATE(&text, size, error));
    TRY(read_at(in, sizeof size, text, size, error));
    XXH3_64bits_reset(&in->checksum);
    XXH3_64bits_update(&in->checksum, text + unchecked, size - unchecked);
    in->offset = sizeof size + size;
    *contents = json_loadb(text, size, 0, NULL);
    return MUSTER_OK;
}

static muster_status read_file(model *self, model_reader *in, model_use use, muster_error *error)
{
    json_auto_t *contents = NULL;
    TRY(read_header(in, &contents, error));
    TRY(check_format(self, contents, error));
    return read_content(self, in, contents, use, error);
}

muster_status model_open_for(model *self, const char *name, model_use use, muster_error *error)
{
    const bool is_run = path_is_directory(name);
    *self = (model){.params = {.pull = pull},
                    .name = is_run ? path_join(name, MODEL_FILE_NAME) : path_format("%s", name)};
    if (is_run && !path_exists(self->name.text)) {
        return FAIL(error, MUSTER_INVALID,
                    "%s holds no " MODEL_FILE_NAME "; if its training was stopped, run the same "
                    "train command again to finish it",
                    name);
    }
    model_reader in = {0};
    if (file_open(&in.from, self->name.text, O_RDONLY | O_NONBLOCK, error) != MUSTER_OK) {
        return MUSTER_INVALID;
    }
    const muster_status status = read_file(self, &in, use, error);
    file_close(&in.from);
    return status == MUSTER_DAMAGED
               ? FAIL(error, status,
                      "cannot use %s as a model: %s (if it is being copied, wait for the copy to "
                      "end)",
                      self->name.text, error->text)
               : status;
}

muster_status model_open_bytes(model *self, span bytes, const char *name, muster_error *error)
{
    *self = (model){.params = {.pull = pull}, .name = path_format("%s", name)};
    model_reader in = {.bytes = bytes.data, .size = bytes.size};
    const muster_status status = read_file(self, &in, MODEL_SCORING, error);
    return status == MUSTER_DAMAGED
               ? FAIL(error, status, "cannot use the model inside %s: %s", name, error->text)
               : status;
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
    pages_free(&self->id_tensors);
    pages_free(&self->extra_tensors);
    for (size_t i = 0; i < self->extras.count; i++) {
        self->extras.at[i].data = NULL;
    }
    free(self->prefix_starts);
    free(self->dense);
    self->prefix_starts = NULL;
    self->dense = NULL;
    self->keys = NULL;
    self->weights = self->accumulators = NULL;
    self->idle_runs = NULL;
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
