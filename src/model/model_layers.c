#include "model/model_layers.h"

#include <libgen.h>

#define MOST_ATTEMPTS 10 /* To open a model that keeps being replaced. */

uint64_t layer_list_bytes(const layer_list *self)
{
    uint64_t total = 0;
    for (size_t i = 0; i < self->count; i++) {
        total += self->bytes[i];
    }
    return total;
}

path model_layer_name(uint64_t checksum)
{
    return path_format(MODEL_LAYERS_DIRECTORY "/%s.safetensors", text_hex(checksum).text);
}

bool model_layer_is_name(const char *name)
{
    return strcmp(path_join(MODEL_LAYERS_DIRECTORY, name).text,
                  model_layer_name(strtoull(name, NULL, 16)).text) == 0;
}

/* The directory that holds MODEL_LAYERS_DIRECTORY: the file's, or that of the file it links to. */
static path directory_of(const char *name)
{
    path copy = path_format("%s", name);
    const path own = path_format("%s", dirname(copy.text));
    if (path_exists(path_join(own.text, MODEL_LAYERS_DIRECTORY).text) ||
        realpath(name, copy.text) == NULL) {
        return own;
    }
    return path_format("%s", dirname(copy.text));
}

static muster_status open_layer(model_layers *self, size_t layer, const char *directory,
                                uint64_t checksum, muster_error *error)
{
    const path name = path_join(directory, model_layer_name(checksum).text);
    model_reader *in = &self->files[layer];
    path_refresh(name.text);
    if (!path_exists(name.text)) {
        return FAIL(error, MUSTER_INVALID,
                    "%s holds only the latest changes to a model, and the rest, %s, is missing; to "
                    "copy the model of a run that follows files, use `muster export RUN "
                    "--safetensors FILE`",
                    self->name.text, name.text);
    }
    TRY(model_reader_open(in, name.text, error));
    if (in->checksum != checksum || (in->version == MODEL_VERSION_DELTA) != (layer > 0)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is not the file that %s rests on", name.text,
                    self->name.text);
    }
    return MUSTER_OK;
}

/* Sets *checksum to that of the model's own file, once its header has been read. */
static muster_status open_once(model_layers *self, uint64_t *checksum, muster_error *error)
{
    SCOPED(model_reader_close) model_reader top = {0};
    TRY(model_reader_open(&top, self->name.text, error));
    *checksum = top.checksum;
    const bool is_delta = top.version == MODEL_VERSION_DELTA;
    json_auto_t *under = is_delta ? model_reader_parse(&top, MODEL_LAYERS) : NULL;
    const size_t count = json_array_size(under);
    if (is_delta && (count == 0 || count >= MODEL_MAX_LAYERS)) {
        return model_reader_explain(
            &top, FAIL(error, MUSTER_DAMAGED, "its list of layers is malformed"), error);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(open_layer(self, i, directory_of(self->name.text).text,
                       json_hex_at(json_array_get(under, i), "checksum"), error));
    }
    self->files[count] = top;
    top = (model_reader){0};
    self->list.count = count + 1;
    for (size_t i = 0; i <= count; i++) {
        self->list.checksums[i] = self->files[i].checksum;
        self->list.bytes[i] = self->files[i].size;
    }
    return MUSTER_OK;
}

muster_status model_layers_open(model_layers *self, const char *name, muster_error *error)
{
    const bool is_run = path_is_directory(name);
    self->name = is_run ? path_join(name, MODEL_FILE_NAME) : path_format("%s", name);
    if (is_run && !path_exists(self->name.text)) {
        return FAIL(error, MUSTER_INVALID,
                    "%s holds no " MODEL_FILE_NAME "; if its training was stopped, run the same "
                    "train command again to finish it",
                    name);
    }
    /* Training removes a layer only after it has replaced the file that names it. */
    uint64_t checksum = 0;
    for (int attempt = 1;; attempt++) {
        const uint64_t before = checksum;
        const muster_status status = open_once(self, &checksum, error);
        if (status == MUSTER_OK || checksum == before || attempt == MOST_ATTEMPTS) {
            return status;
        }
        model_layers_close(self);
    }
}

void model_layers_close(model_layers *self)
{
    for (size_t i = 0; i < MODEL_MAX_LAYERS; i++) {
        model_reader_close(&self->files[i]);
    }
}

json_t *model_delta_metadata(json_t *changing, const layer_list *under, size_t count, uint64_t ids)
{
    json_auto_t *layers = json_array();
    json_auto_t *metadata = json_copy(changing);
    int failures = json_object_set(metadata, MODEL_LAYERS, layers);
    failures |= json_object_set_new(metadata, "ids", json_integer((json_int_t)ids));
    for (size_t i = 0; i < count; i++) {
        failures |= json_array_append_new(
            layers, json_pack("{ss}", "checksum", text_hex(under->checksums[i]).text));
    }
    return failures == 0 ? json_incref(metadata) : NULL;
}
