#include "model/model.h"

#include "base/checksum.h"

#include <fcntl.h>
#include <sys/mman.h>

#define CACHE_LINE 64
#define KEYS_AHEAD 8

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
    const size_t width = 1 + self->shape.dim;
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

static muster_status read_metadata(model *self, const json_t *stored, muster_error *error)
{
    static const char *const parts[] = {"schema", "settings", "data", "step"};
    self->metadata = json_object();
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        json_t *part = json_loads(json_text_at(stored, parts[i]), JSON_DECODE_ANY, NULL);
        if (json_object_set_new(self->metadata, parts[i], part) != 0) {
            return FAIL(error, MUSTER_DAMAGED, "its metadata has no %s", parts[i]);
        }
    }
    TRY(schema_from_json(&self->schema, json_object_get(self->metadata, "schema"), error));
    json_t *party = json_loads(json_text_at(stored, "party"), 0, NULL);
    self->is_half = json_object_set_new(self->metadata, "party", party) == 0;
    if (!self->is_half && (self->schema.label == NULL || self->schema.fields.count == 0)) {
        return FAIL(error, MUSTER_DAMAGED, "its schema is malformed");
    }
    self->shape.layout = (row_layout){self->schema.fields.count - self->schema.multi_count,
                                      self->schema.multi_count};
    return MUSTER_OK;
}

static muster_status read_content(model *self, const file *from, json_t *header, size_t header_end,
                                  muster_error *error)
{
    const json_t *stored = json_object_get(header, "__metadata__");
    TRY(checksum_of_file(from, MODEL_CHECKED_FROM, self->mapping_size - MODEL_CHECKED_FROM,
                         &self->checksum, error));
    if (self->checksum != json_hex_at(stored, "checksum")) {
        return FAIL(error, MUSTER_DAMAGED, "it does not match its checksum");
    }
    TRY(read_metadata(self, stored, error));
    json_object_del(header, "__metadata__");
    if (!model_read_tensors(header, &self->shape, &self->ids) || header_end % 8 != 0 ||
        header_end + model_layout_of(&self->shape, self->ids).size != self->mapping_size) {
        return FAIL(error, MUSTER_DAMAGED, "its tensors do not fit its schema and size");
    }
    const model_layout layout = model_layout_of(&self->shape, self->ids);
    const char *data = (char *)self->mapping + header_end;
    self->keys = (const uint64_t *)(data + layout.starts[ID_KEYS]);
    self->weights = (const float *)(data + layout.starts[ID_WEIGHTS]);
    self->accumulators = (const float *)(data + layout.starts[ID_ACCUMULATORS]);
    self->idle_runs = (const uint32_t *)(data + layout.starts[ID_IDLE_RUNS]);
    const size_t dense_bytes = shape_dense_count(&self->shape) * sizeof(float);
    self->dense = aligned_alloc(CACHE_LINE, round_up(dense_bytes, CACHE_LINE));
    if (self->dense == NULL) {
        return FAIL_MEMORY(error);
    }
    memcpy(self->dense, data + layout.dense_start, dense_bytes);
    return index_keys(self, error);
}

static muster_status check_format(const model *self, const json_t *header, muster_error *error)
{
    const json_t *stored = json_object_get(header, "__metadata__");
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

static muster_status read_file(model *self, const file *from, muster_error *error)
{
    uint64_t size;
    TRY(file_size(from, &size, error));
    if (size <= MODEL_CHECKED_FROM) {
        return check_format(self, NULL, error);
    }
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, from->descriptor, 0);
    if (mapping == MAP_FAILED) {
        return FAIL_SYSTEM(error, "map", self->name.text);
    }
    self->mapping = mapping;
    self->mapping_size = size;
    const uint64_t header_size = *(const uint64_t *)mapping;
    json_t *header = header_size <= MIN(size - 8, MODEL_MAX_HEADER)
                         ? json_loadb((char *)mapping + 8, header_size, 0, NULL)
                         : NULL;
    muster_status status = check_format(self, header, error);
    if (status == MUSTER_OK) {
        status = read_content(self, from, header, 8 + header_size, error);
    }
    json_decref(header);
    return status;
}

muster_status model_open(model *self, const char *name, muster_error *error)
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
    file from;
    if (file_open(&from, self->name.text, O_RDONLY | O_NONBLOCK, error) != MUSTER_OK) {
        return MUSTER_INVALID;
    }
    const muster_status status = read_file(self, &from, error);
    file_close(&from);
    return status == MUSTER_DAMAGED
               ? FAIL(error, status, "cannot use %s as a model: %s", self->name.text, error->text)
               : status;
}

void model_close(model *self)
{
    if (self->mapping != NULL) {
        munmap(self->mapping, self->mapping_size);
    }
    json_decref(self->metadata);
    schema_free(&self->schema);
    free(self->prefix_starts);
    free(self->dense);
    *self = (model){0};
}
