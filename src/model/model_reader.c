#include "model/model_reader.h"

#include "base/checksum.h"
#include "model/tensor_memory.h"

#include <fcntl.h>

#define CACHE_LINE 64
#define BLOCK_BYTES ((size_t)128 << 10) /* Small enough to be hashed while still in the cache. */

static muster_status read_at(const model_reader *self, uint64_t offset, void *out, size_t size,
                             muster_error *error)
{
    if (self->bytes == NULL) {
        return file_read_at(&self->from, offset, out, size, error);
    }
    assert(offset + size <= self->size); /* The header's sizes have been checked against it. */
    memcpy(out, self->bytes + offset, size);
    return MUSTER_OK;
}

/* Sets `tensors` to the file's whole JSON header, or leaves it NULL if the file has none. */
static muster_status read_header(model_reader *self, muster_error *error)
{
    if (self->size <= MODEL_CHECKED_FROM) {
        return MUSTER_OK;
    }
    uint64_t size;
    TRY(read_at(self, 0, &size, sizeof size, error));
    const size_t unchecked = MODEL_CHECKED_FROM - sizeof size;
    if (size < unchecked || size > MIN(self->size - sizeof size, MODEL_MAX_HEADER)) {
        return MUSTER_OK;
    }
    AUTO_FREE char *text = NULL;
    TRY(ALLOCATE(&text, size, error));
    TRY(read_at(self, sizeof size, text, size, error));
    XXH3_64bits_reset(&self->hash);
    XXH3_64bits_update(&self->hash, text + unchecked, size - unchecked);
    self->offset = sizeof size + size;
    self->tensors = json_loadb(text, size, 0, NULL);
    return MUSTER_OK;
}

static muster_status begin(model_reader *self, muster_error *error)
{
    TRY(read_header(self, error));
    self->stored = json_incref(json_object_get(self->tensors, "__metadata__"));
    json_object_del(self->tensors, "__metadata__");
    if (strcmp(json_text_at(self->stored, "format"), MODEL_FORMAT) != 0) {
        return FAIL(error, MUSTER_DAMAGED, "it is cut short, or is not a Muster model");
    }
    self->checksum = json_hex_at(self->stored, "checksum");
    self->version = strtol(json_text_at(self->stored, "version"), NULL, 10);
    if (self->version > MODEL_VERSION_DELTA) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has model format %s, and this Muster reads up to %d; upgrade Muster",
                    self->from.name.text, json_text_at(self->stored, "version"),
                    MODEL_VERSION_DELTA);
    }
    return MUSTER_OK;
}

muster_status model_reader_open(model_reader *self, const char *name, muster_error *error)
{
    if (file_open(&self->from, name, O_RDONLY | O_NONBLOCK, error) != MUSTER_OK) {
        return MUSTER_INVALID;
    }
    TRY(file_size(&self->from, &self->size, error));
    return model_reader_explain(self, begin(self, error), error);
}

muster_status model_reader_open_bytes(model_reader *self, span bytes, const char *name,
                                      muster_error *error)
{
    self->from.name = path_format("%s", name);
    self->bytes = bytes.data;
    self->size = bytes.size;
    return model_reader_explain(self, begin(self, error), error);
}

json_t *model_reader_parse(const model_reader *self, const char *key)
{
    return json_loads(json_text_at(self->stored, key), JSON_DECODE_ANY, NULL);
}

muster_status model_reader_check_size(const model_reader *self, const model_layout *layout,
                                      muster_error *error)
{
    return self->offset % 8 == 0 && self->offset + layout->size == self->size
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "its tensors do not fit its size");
}

/* Reads the next `size` bytes, into `out` unless that is NULL. */
static muster_status take(model_reader *self, void *out, uint64_t size, muster_error *error)
{
    char passed[BLOCK_BYTES];
    for (uint64_t done = 0; done < size; done += BLOCK_BYTES) {
        const size_t count = MIN(BLOCK_BYTES, size - done);
        char *block = out != NULL ? (char *)out + done : passed;
        TRY(read_at(self, self->offset, block, count, error));
        XXH3_64bits_update(&self->hash, block, count);
        self->offset += count;
    }
    return MUSTER_OK;
}

static muster_status take_ids(model_reader *self, const graph *of, uint64_t count, bool keeps_state,
                              sorted_ids *out, muster_error *error)
{
    uint64_t kept;
    TRY(sorted_ids_reserve(out, of, count, keeps_state, &kept, error));
    TRY(take(self, out->tensors.at, kept, error));
    return take(self, NULL, model_layout_of(of, count, NULL).dense_start - kept, error);
}

static muster_status take_dense(model_reader *self, const graph *of, float **out,
                                muster_error *error)
{
    const size_t bytes = of->dense_count * sizeof **out;
    *out = aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
    return *out != NULL ? take(self, *out, bytes, error) : FAIL_MEMORY(error);
}

/* Gives each extra tensor its place in `memory`, on a cache line. */
static muster_status place_extras(tensor_list *extras, pages *memory, muster_error *error)
{
    size_t size = CACHE_LINE;
    for (size_t i = 0; i < extras->count; i++) {
        size += round_up(tensor_bytes(&extras->at[i]), CACHE_LINE);
    }
    TRY(extras->count > 0 ? tensor_memory_reserve(size, memory, error) : MUSTER_OK);
    const char *next = memory->at;
    for (size_t i = 0; i < extras->count; i++) {
        extras->at[i].data = next;
        next += round_up(tensor_bytes(&extras->at[i]), CACHE_LINE);
    }
    return MUSTER_OK;
}

/* Reads the extra tensors whose elements have `element_bytes`, which come next in the file. */
static muster_status take_extras(model_reader *self, const tensor_list *extras,
                                 size_t element_bytes, muster_error *error)
{
    for (size_t i = 0; i < extras->count; i++) {
        const named_tensor *extra = &extras->at[i];
        if (tensor_type_bytes(extra->type) == element_bytes) {
            TRY(take(self, (char *)extra->data, tensor_bytes(extra), error));
        }
    }
    return MUSTER_OK;
}

muster_status model_reader_take_tensors(model_reader *self, const graph *of, uint64_t count,
                                        model_use use, tensor_places out, muster_error *error)
{
    TRY(place_extras(out.extras, out.extra_memory, error));
    TRY(take_extras(self, out.extras, 8, error)); /* This is the order of model_layout. */
    TRY(take_ids(self, of, count, use == MODEL_TRAINING, out.ids, error));
    TRY(take_dense(self, of, out.dense, error));
    TRY(take_extras(self, out.extras, 4, error));
    return take_extras(self, out.extras, 1, error);
}

muster_status model_reader_finish(model_reader *self, muster_error *error)
{
    TRY(take(self, NULL, self->size - self->offset, error));
    return checksum_of_stream(&self->hash) == self->checksum
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "it does not match its checksum");
}

muster_status model_reader_explain(const model_reader *self, muster_status status,
                                   muster_error *error)
{
    const char *name = self->from.name.text;
    if (status != MUSTER_DAMAGED) {
        return status;
    }
    return self->bytes != NULL
               ? FAIL(error, status, "cannot use the model inside %s: %s", name, error->text)
               : FAIL(error, status,
                      "cannot use %s as a model: %s (if it is being copied, wait for the copy to "
                      "end)",
                      name, error->text);
}

void model_reader_close(model_reader *self)
{
    file_close(&self->from);
    json_decref(self->stored);
    json_decref(self->tensors);
    *self = (model_reader){0};
}
