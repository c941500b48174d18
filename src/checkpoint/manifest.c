#include "checkpoint/manifest.h"

#include "base/checksum.h"

#define FILE_NAME "manifest.json"
#define FORMAT "muster-checkpoint"
#define VERSION 1
#define MAX_BYTES ((size_t)128 << 20)

/* The file opens with the checksum's 16 digits, which cover every byte after them. */
#define CHECKSUM_AT (sizeof "{\"checksum\":\"" - 1)
#define CHECKED_FROM (CHECKSUM_AT + 16)

static uint64_t checksum_of_text(span text)
{
    return checksum_of(&(span){text.data + CHECKED_FROM, text.size - CHECKED_FROM}, 1);
}

static json_t *record_to_json(const shard_record *at)
{
    return json_pack("{sI sI sI sI ss}", "file", (json_int_t)at->file, "offset",
                     (json_int_t)at->offset, "size", (json_int_t)at->size, "entries",
                     (json_int_t)at->entries, "checksum", text_hex(at->checksum).text);
}

static shard_record record_from_json(const json_t *at)
{
    return (shard_record){json_count_at(at, "file"), json_count_at(at, "offset"),
                          json_count_at(at, "size"), json_count_at(at, "entries"),
                          json_hex_at(at, "checksum")};
}

muster_status manifest_write(const manifest *self, muster_error *error)
{
    json_t *shards = json_array();
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        json_array_append_new(shards, record_to_json(&self->shards[i]));
    }
    bool is_whole = json_array_size(shards) == SHARD_COUNT;
    json_t *root = json_pack("{ss ss si sI sI sI sO so}", "checksum", text_hex(0).text, "format",
                             FORMAT, "version", VERSION, "generation", (json_int_t)self->generation,
                             "step", (json_int_t)self->step, "best_step",
                             (json_int_t)self->best_step, "state", self->state, "shards", shards);
    if (self->attachment.size > 0) {
        is_whole &= json_object_set_new(root, "attachment", record_to_json(&self->attachment)) == 0;
    }
    char *text = is_whole ? json_dumps(root, JSON_COMPACT) : NULL;
    json_decref(root);
    if (text == NULL) {
        return FAIL_MEMORY(error);
    }
    memcpy(text + CHECKSUM_AT, text_hex(checksum_of_text(span_of(text))).text, 16);
    const muster_status status =
        file_save(path_join(self->directory.text, FILE_NAME).text, span_of(text), error);
    free(text);
    return status;
}

static muster_status parse(manifest *self, const char *name, span text, const json_t *root,
                           muster_error *error)
{
    const json_t *shards = json_object_get(root, "shards");
    const bool is_ours = strcmp(json_text_at(root, "format"), FORMAT) == 0;
    if (is_ours && json_count_at(root, "version") > VERSION) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has checkpoint format %s, and this Muster reads up to %d; upgrade Muster",
                    name, text_count(json_count_at(root, "version")).text, VERSION);
    }
    if (!is_ours || text.size < CHECKED_FROM || json_array_size(shards) != SHARD_COUNT ||
        memcmp(text.data + CHECKSUM_AT, text_hex(checksum_of_text(text)).text, 16) != 0) {
        return FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", name);
    }
    self->step = json_count_at(root, "step");
    self->best_step = (uint64_t)json_integer_value(json_object_get(root, "best_step"));
    self->generation = json_count_at(root, "generation");
    self->state = json_incref(json_object_get(root, "state"));
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        self->shards[i] = record_from_json(json_array_get(shards, i));
    }
    self->attachment = record_from_json(json_object_get(root, "attachment"));
    return MUSTER_OK;
}

muster_status manifest_read(manifest *self, const char *directory, muster_error *error)
{
    const path name = path_join(directory, FILE_NAME);
    manifest_free(self);
    self->directory = path_format("%s", directory);
    if (!path_exists(name.text)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is missing", name.text);
    }
    byte_array text = {0};
    muster_status status = file_load(name.text, MAX_BYTES, &text, error);
    if (status == MUSTER_OK) {
        json_t *root = json_loadb(text.at, text.count, 0, NULL);
        status = parse(self, name.text, (span){text.at, text.count}, root, error);
        json_decref(root);
    }
    free(text.at);
    return status;
}

void manifest_free(manifest *self)
{
    json_decref(self->state);
    self->state = NULL;
}
