#include "checkpoint/manifest.h"

#include "base/document.h"

#define VERSION 2
#define VERSION_WITHOUT_DELTAS 1 /* Release 0.1 reads this one. */

static document_format format_of(int version)
{
    return (document_format){.name = MANIFEST_FORMAT,
                             .title = "checkpoint",
                             .version = version,
                             .max_bytes = (size_t)128 << 20,
                             .is_compact = true};
}

uint64_t manifest_layer_bytes(const manifest *self, size_t layer)
{
    uint64_t bytes = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        bytes += manifest_layer(self, layer)[shard].size;
    }
    return bytes;
}

static json_t *record_to_json(const shard_record *at)
{
    return json_pack("{sI sI sI sI ss}", "file", (json_int_t)at->file, "offset",
                     (json_int_t)at->offset, "size", (json_int_t)at->size, "entries",
                     (json_int_t)at->entries, "checksum", text_hex(at->checksum).text);
}

static shard_record record_from_json(const json_t *at)
{
    return (shard_record){.file = json_count_at(at, "file"),
                          .offset = json_count_at(at, "offset"),
                          .size = json_count_at(at, "size"),
                          .entries = json_count_at(at, "entries"),
                          .checksum = json_hex_at(at, "checksum")};
}

/* NULL if memory runs out. */
static json_t *layer_to_json(const shard_record *records)
{
    json_auto_t *shards = json_array();
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        json_array_append_new(shards, record_to_json(&records[i]));
    }
    return json_array_size(shards) == SHARD_COUNT ? json_incref(shards) : NULL;
}

/* Reads the member "shards" of a base or a delta, and returns whether they were all there. */
static bool layer_from_json(const json_t *layer, shard_record *records)
{
    const json_t *shards = json_object_get(layer, "shards");
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        records[i] = record_from_json(json_array_get(shards, i));
    }
    return json_array_size(shards) == SHARD_COUNT;
}

muster_status manifest_write(const manifest *self, muster_error *error)
{
    json_auto_t *members =
        json_pack("{sI sI sI sO so}", "generation", (json_int_t)self->generation, "step",
                  (json_int_t)self->step, "best_step", (json_int_t)self->best_step, "state",
                  self->state, "shards", layer_to_json(self->shards));
    int failures = self->delta_count > 0 ? json_object_set_new(members, "deltas", json_array()) : 0;
    for (size_t i = 0; i < self->delta_count; i++) {
        failures |=
            json_array_append_new(json_object_get(members, "deltas"),
                                  json_pack("{sI so}", "step", (json_int_t)self->deltas[i].step,
                                            "shards", layer_to_json(self->deltas[i].shards)));
    }
    if (self->attachment.size > 0) {
        failures |= json_object_set_new(members, "attachment", record_to_json(&self->attachment));
    }
    if (failures != 0) {
        return FAIL_MEMORY(error);
    }
    const document_format format =
        format_of(self->delta_count > 0 ? VERSION : VERSION_WITHOUT_DELTAS);
    return document_save(&format, path_join(self->directory.text, MANIFEST_FILE_NAME).text,
                         json_incref(members), error);
}

muster_status manifest_read(manifest *self, const char *directory, muster_error *error)
{
    const path name = path_join(directory, MANIFEST_FILE_NAME);
    const document_format format = format_of(VERSION);
    manifest_free(self);
    self->directory = path_format("%s", directory);
    json_auto_t *root = NULL;
    TRY(document_load(&format, name.text, &root, error));
    const json_t *deltas = json_object_get(root, "deltas");
    self->delta_count = MIN(json_array_size(deltas), MANIFEST_MAX_DELTAS);
    bool is_whole =
        layer_from_json(root, self->shards) && self->delta_count == json_array_size(deltas);
    for (size_t i = 0; i < self->delta_count; i++) {
        self->deltas[i].step = json_count_at(json_array_get(deltas, i), "step");
        is_whole &= layer_from_json(json_array_get(deltas, i), self->deltas[i].shards);
    }
    if (!is_whole) {
        return FAIL(error, MUSTER_DAMAGED, "%s is not whole", name.text);
    }
    self->step = json_count_at(root, "step");
    self->best_step = (uint64_t)json_integer_value(json_object_get(root, "best_step"));
    self->generation = json_count_at(root, "generation");
    self->state = json_incref(json_object_get(root, "state"));
    self->attachment = record_from_json(json_object_get(root, "attachment"));
    return MUSTER_OK;
}

void manifest_free(manifest *self)
{
    json_decref(self->state);
    self->state = NULL;
}
