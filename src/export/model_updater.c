#include "export/model_updater.h"

#include "base/checksum.h"
#include "checkpoint/merging.h"
#include "checkpoint/run_directory.h"
#include "feature_store/stored.h"
#include "model/model.h"
#include "model/model_writer.h"

#include <unistd.h>

/* While a whole model is written, the events of its store beyond so many bytes wait on disk. */
#define MERGED_EVENTS_MEMORY_BYTES ((uint64_t)16 << 20)

static_assert(MODEL_MAX_LAYERS == MANIFEST_MAX_DELTAS + 2, "a delta is added before it is merged");

/* One call of model_updater_apply(). */
typedef struct {
    model_updater *state;
    const model_update *request;
    const claim *owner;         /* The request's. */
    const model_origin *origin; /* The request's. */
    json_t *changing;           /* The metadata that differs from one update to the next. Owned. */
    path draft;                 /* Where each file is written. */
    model_writer writer;        /* Of a delta. */
    uint64_t firsts[SHARD_COUNT + 1]; /* Where each shard's ids begin in it. */
} updating;

static void updating_free(updating *self)
{
    model_writer_close(&self->writer);
    json_decref(self->changing);
    path_remove(self->draft.text); /* On a full disk, give the space back. */
}

/* --- Committing --- */

muster_status model_updater_prune(const claim *owner, const layer_list *kept, muster_error *error)
{
    const path directory = path_join(owner->run.text, MODEL_LAYERS_DIRECTORY);
    if (!path_is_directory(directory.text)) {
        return MUSTER_OK;
    }
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(directory.text, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        const uint64_t checksum = strtoull(names.items[i], NULL, 16);
        bool stays = !model_layer_is_name(names.items[i]); /* It is the user's. */
        for (size_t layer = 0; kept != NULL && layer < kept->count; layer++) {
            stays |= kept->checksums[layer] == checksum;
        }
        TRY(stays ? MUSTER_OK : claim_remove(owner, model_layer_name(checksum).text, error));
    }
    if (kept == NULL) {
        rmdir(directory.text); /* It stays if it holds a user's file. */
    }
    return MUSTER_OK;
}

/* Gives the newest layer, which is the file `name`, its name among the layers. On a file system
 * without hard links the model takes no deltas, and every update is whole. */
static muster_status keep_as_layer(updating *self, const char *name, muster_error *error)
{
    model_updater *state = self->state;
    const path second = claim_draft(self->owner, "layer");
    state->takes_deltas = link(name, second.text) == 0;
    if (!state->takes_deltas) {
        return MUSTER_OK;
    }
    TRY(directory_make(path_join(self->owner->run.text, MODEL_LAYERS_DIRECTORY).text, error));
    const path layer = model_layer_name(state->layers.checksums[state->layers.count - 1]);
    return claim_commit(self->owner, second.text, layer.text, error);
}

/* Makes the draft the run's model, and its layer number `layer`. */
static muster_status commit(updating *self, size_t layer, written_model written, bool goes_on,
                            muster_error *error)
{
    model_updater *state = self->state;
    state->layers.count = layer + 1;
    state->layers.checksums[layer] = written.checksum;
    state->layers.bytes[layer] = written.bytes;
    state->written_bytes += written.bytes;
    state->takes_deltas = false;
    TRY(run_directory_check_file(self->owner->run.text, MODEL_FILE_NAME, error));
    TRY(goes_on ? keep_as_layer(self, self->draft.text, error) : MUSTER_OK);
    return claim_commit(self->owner, self->draft.text, MODEL_FILE_NAME, error);
}

/* --- Writing --- */

static uint64_t whole_bytes(const updating *self)
{
    return model_layout_of(self->origin->graph, self->state->ids, NULL).size +
           self->request->store_bytes;
}

/* Appends the tensors of the store's newest layer, if it has any. */
static muster_status list_newest_layer(const updating *self, tensor_list *out, muster_error *error)
{
    const feature_store *features = self->request->store;
    const size_t count = features->layers.count;
    return count > 0 ? store_layer_tensors(features->layers.at[count - 1], features->has_history,
                                           out, error)
                     : MUSTER_OK;
}

/* Appends the tensors of the whole store, which may borrow from `merged`. */
static muster_status list_whole_store(const updating *self, store_layer *merged, tensor_list *out,
                                      muster_error *error)
{
    const feature_store *features = self->request->store;
    if (features->layers.count <= 1) {
        return list_newest_layer(self, out, error);
    }
    const event_storage storage = {.memory_bytes = MERGED_EVENTS_MEMORY_BYTES,
                                   .directory = self->owner->directory.text};
    TRY(store_layers_merge(&features->layers, false, storage, merged, error));
    return store_layer_tensors(merged, features->has_history, out, error);
}

static muster_status write_whole(updating *self, bool goes_on, muster_error *error)
{
    SCOPED(store_layer_free) store_layer merged = {0};
    SCOPED(tensor_list_free) tensor_list extras = {0};
    TRY(list_whole_store(self, &merged, &extras, error));
    model_origin origin = *self->origin;
    origin.extras = &extras;
    json_auto_t *metadata = json_copy(self->request->identity);
    TRY(json_object_update(metadata, self->changing) == 0 ? MUSTER_OK : FAIL_MEMORY(error));
    const whole_model_request request = {.origin = &origin,
                                         .name = self->draft.text,
                                         .metadata = metadata,
                                         .expire_after = UINT64_MAX,
                                         .is_followed = true};
    written_model written;
    TRY(whole_model_write(&request, &written, error));
    return commit(self, 0, written, goes_on && whole_bytes(self) >= MERGING_LEAST_BYTES, error);
}

/* Starts a delta of `count` ids, which is to be layer number `layer`. */
static muster_status begin_delta(updating *self, size_t layer, uint64_t count,
                                 const tensor_list *extras, muster_error *error)
{
    model_updater *state = self->state;
    json_auto_t *metadata = model_delta_metadata(self->changing, &state->layers, layer, state->ids);
    TRY(metadata != NULL ? MUSTER_OK : FAIL_MEMORY(error));
    model_writer *writer = &self->writer;
    const bool has_room = state->room.is_open;
    *writer = (model_writer){.file = state->room, .threads = self->origin->threads};
    self->draft = has_room ? state->room.name : self->draft;
    state->room = (file){0};
    TRY(model_writer_open(writer, has_room ? NULL : self->draft.text, self->origin->graph, count,
                          extras, metadata, error));
    const uint64_t size = writer->header_end + writer->layout.size;
    return !has_room || ftruncate(writer->file.descriptor, (off_t)size) == 0
               ? MUSTER_OK
               : FAIL_SYSTEM(error, "write", self->draft.text);
}

static muster_status end_delta(updating *self, size_t layer, muster_error *error)
{
    const f32_array *dense = &self->state->changes.dense;
    model_writer *writer = &self->writer;
    TRY(model_writer_dense(writer, 0, dense->at, dense->count, error));
    TRY(model_writer_finish(writer, error));
    const written_model written = {.checksum = writer->checksum,
                                   .bytes = writer->header_end + writer->layout.size};
    return commit(self, layer, written, true, error);
}

static muster_status write_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    const updating *self = context;
    const shard_changes *found = &self->state->changes.shards[shard];
    TRY(model_writer_ids(&self->writer, &self->origin->plan->rules, 0, self->firsts[shard],
                         found->changed.at, found->changed.count, error));
    model_writer_end_shard(&self->writer, shard);
    return MUSTER_OK;
}

static muster_status add_delta(updating *self, const tensor_list *extras, muster_error *error)
{
    const size_t layer = self->state->layers.count;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        self->firsts[shard + 1] =
            self->firsts[shard] + self->state->changes.shards[shard].changed.count;
    }
    TRY(begin_delta(self, layer, self->firsts[SHARD_COUNT], extras, error));
    TRY(pool_run_or_loop(self->origin->threads, SHARD_COUNT, write_shard, self, error));
    self->state->delta_bytes = self->writer.layout.size;
    return end_delta(self, layer, error);
}

/* Sets `out` to the deltas from number `first` on, as one. */
static muster_status read_deltas(const updating *self, size_t first, model_delta *out,
                                 muster_error *error)
{
    const layer_list *layers = &self->state->layers;
    const graph *network = self->origin->graph;
    SCOPED(model_delta_list_free) model_delta_list deltas = {.count = layers->count - first};
    for (size_t i = 0; i < deltas.count; i++) {
        SCOPED(model_reader_close) model_reader in = {0};
        const path name = model_layer_name(layers->checksums[first + i]);
        TRY(model_reader_open(&in, path_join(self->owner->run.text, name.text).text, error));
        TRY(model_delta_read(&deltas.at[i], &in, network, self->request->store, MODEL_TRAINING,
                             error));
    }
    return model_delta_list_merge(&deltas, network, true, out, error);
}

/* Replaces the deltas from number `first` on by one. */
static muster_status merge_deltas(updating *self, size_t first, muster_error *error)
{
    SCOPED(model_delta_free) model_delta merged = {0};
    if (read_deltas(self, first, &merged, error) != MUSTER_OK) {
        return write_whole(self, true, error); /* That needs no damaged or missing delta. */
    }
    TRY(store_layer_tensors(&merged.store, self->request->store->has_history, &merged.extras,
                            error));
    TRY(begin_delta(self, first, merged.ids.count, &merged.extras, error));
    TRY(model_writer_id_tensors(&self->writer, merged.ids.tensors.at, error));
    return end_delta(self, first, error);
}

/* --- Deciding --- */

/* Whether the layers are still there. A user may have removed some, and no delta mends that. */
static bool has_layers(const updating *self)
{
    const layer_list *layers = &self->state->layers;
    bool has_all = self->state->takes_deltas;
    for (size_t layer = 0; has_all && layer < layers->count; layer++) {
        const path name = model_layer_name(layers->checksums[layer]);
        has_all = path_exists(path_join(self->owner->run.text, name.text).text);
    }
    return has_all;
}

/* Adds a delta if that is worth it, and decides which layers must be written anew. */
static muster_status write_changes(updating *self, muster_error *error)
{
    model_updater *state = self->state;
    const layer_list *layers = &state->layers;
    const uint64_t count = model_changes_count(&state->changes);
    const bool is_behind = state->must_rewrite; /* The layers may lack an earlier update. */
    state->must_rewrite = true;
    state->first_stale = 0;
    if (is_behind || count == UINT64_MAX || layers->count == MODEL_MAX_LAYERS ||
        !has_layers(self)) {
        return MUSTER_OK;
    }
    SCOPED(tensor_list_free) tensor_list extras = {0};
    TRY(list_newest_layer(self, &extras, error));
    const snapshot_sizes sizes = {.base_bytes = whole_bytes(self),
                                  .delta_bytes =
                                      model_layout_of(self->origin->graph, count, &extras).size};
    state->first_stale = merging_choose_among(layers->bytes, layers->count, sizes);
    state->must_rewrite = state->first_stale < layers->count;
    /* A delta that is about to be merged still reaches servers sooner, if it is small. */
    return state->first_stale > 0 || sizes.delta_bytes < sizes.base_bytes / 8
               ? add_delta(self, &extras, error)
               : MUSTER_OK;
}

/* Goes on from the layers of the run's model, if that is sound and has the content wanted. */
static muster_status adopt(updating *self, bool goes_on, muster_error *error)
{
    SCOPED(model_close) model existing = {0};
    muster_error ignored;
    if (model_open_for(&existing, self->owner->run.text, MODEL_INSPECTING, &ignored) != MUSTER_OK ||
        existing.checksum != self->state->id) {
        return MUSTER_OK;
    }
    const layer_list *layers = &existing.layers;
    self->state->layers = *layers;
    const path layer = model_layer_name(layers->checksums[layers->count - 1]);
    self->state->takes_deltas =
        path_is_same(existing.name.text, path_join(self->owner->run.text, layer.text).text);
    return goes_on && !self->state->takes_deltas && whole_bytes(self) >= MERGING_LEAST_BYTES
               ? keep_as_layer(self, existing.name.text, error)
               : MUSTER_OK;
}

static muster_status hash_json(const json_t *value, uint64_t seed, uint64_t *out,
                               muster_error *error)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    TRY(text != NULL ? MUSTER_OK : FAIL_MEMORY(error));
    *out = XXH3_64bits_withSeed(text, strlen(text), seed);
    return MUSTER_OK;
}

/* Sets the state's ID, which covers the parameters and all the metadata, and `changing`. */
static muster_status name_content(updating *self, muster_error *error)
{
    model_updater *state = self->state;
    self->changing =
        json_pack("{sI sO* sO*}", "step", (json_int_t)state->changes.step, MODEL_PROGRESS,
                  self->request->progress, "feature_store", self->request->store_description);
    TRY(hash_json(self->request->identity, 0, &state->identity_hash, error));
    TRY(hash_json(self->changing, state->identity_hash ^ model_changes_hash(&state->changes),
                  &state->id, error));
    return json_object_set_new(self->changing, MODEL_ID, json_string(text_hex(state->id).text)) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

static muster_status apply(model_updater *state, const model_update *request, muster_error *error)
{
    SCOPED(updating_free)
    updating self = {.state = state,
                     .owner = request->owner,
                     .origin = request->origin,
                     .request = request,
                     .draft = claim_draft(request->owner, MODEL_FILE_NAME)};
    const uint64_t old_id = state->id;
    const uint64_t old_identity = state->identity_hash;
    const bool is_first = state->layers.count == 0;
    const store *held = request->origin->held;
    if (held != NULL && !model_changes_can_read(&state->changes, held)) {
        return MUSTER_OK;
    }
    state->written_bytes = state->changes.is_ahead ? state->written_bytes : 0;
    TRY(model_changes_advance(&state->changes, request->origin, error));
    state->ids = model_changes_ids(&state->changes);
    TRY(name_content(&self, error));
    TRY(is_first ? adopt(&self, !request->is_whole, error) : MUSTER_OK);
    const bool is_current = is_first ? state->layers.count > 0 : state->id == old_id;
    if (request->is_whole) {
        const bool is_done = is_current && state->layers.count == 1 && !state->must_rewrite;
        TRY(is_done ? MUSTER_OK : write_whole(&self, false, error));
        state->must_rewrite = false;
        state->takes_deltas = false;
    } else if (!is_current) {
        state->takes_deltas &= state->identity_hash == old_identity;
        TRY(write_changes(&self, error));
    }
    if (held != NULL) {
        return MUSTER_OK;
    }
    if (state->must_rewrite) {
        state->must_rewrite = false;
        TRY(state->first_stale > 0 ? merge_deltas(&self, state->first_stale, error)
                                   : write_whole(&self, true, error));
    }
    const bool keeps_layers = state->takes_deltas || state->layers.count > 1;
    return model_updater_prune(request->owner, keeps_layers ? &state->layers : NULL, error);
}

muster_status model_updater_apply(model_updater *self, const model_update *request,
                                  muster_error *error)
{
    const muster_status status = apply(self, request, error);
    if (status != MUSTER_OK) {
        model_updater_free(self); /* The next call finds out anew what the run has. */
    }
    return claim_explain(request->owner, status, error);
}

void model_updater_make_room(model_updater *self, const claim *owner)
{
    const uint64_t size = MIN(self->delta_bytes, MODEL_DELTA_MOST_ROOM);
    uint64_t checksum;
    muster_error ignored; /* The delta can do without. */
    if (size < PAGES_HUGE || self->room.is_open) {
        return;
    }
    /* Reading a hole fills the cache with zeros, and leaves nothing for the disk to write. */
    if (file_create(&self->room, claim_draft(owner, "delta").text, &ignored) != MUSTER_OK ||
        ftruncate(self->room.descriptor, (off_t)size) != 0 ||
        checksum_of_file(&self->room, 0, size, &checksum, &ignored) != MUSTER_OK) {
        file_close(&self->room);
    }
}

void model_updater_free(model_updater *self)
{
    file_close(&self->room);
    model_changes_free(&self->changes);
    *self = (model_updater){0};
}
