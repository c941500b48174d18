#include "training_data/split_encoder.h"

#include "lake/loader.h"
#include "net/key.h"
#include "splits/split.h"
#include "training_data/shown_rows.h"

#include <sys/stat.h>
#include <unistd.h>

static muster_status write_index(const dataset *rows, const load_tally *tally, const file *out,
                                 muster_error *error)
{
    Wire__SplitSummary summary = WIRE__SPLIT_SUMMARY__INIT;
    summary.pieces = wire_data(rows->pieces.at, rows->pieces.count * sizeof *rows->pieces.at);
    summary.tally = wire_data(tally, sizeof *tally);
    SCOPED(byte_array_free) byte_array bytes = {0};
    TRY(message_pack(&bytes, &summary.base, error));
    return file_write(out, bytes.at, bytes.count, error);
}

static muster_status write_split(const split_encoding *self, const input *part,
                                 const char *directory, muster_error *error)
{
    SCOPED(dataset_free) dataset rows = {0};
    SCOPED(file_close) file summary = {0};
    TRY(file_create(&summary, path_join(directory, SPLIT_SUMMARY).text, error));
    if (self->plan.keeps_times) {
        TRY(file_create(&rows.times.disk, path_join(directory, SPLIT_TIMES).text, error));
    }
    SCOPED(row_recorder_free)
    row_recorder recorder = {.layout = self->store->main,
                             .wanted = self->shown_rows,
                             .wanted_count = self->shown_count,
                             .out = &summary};
    AUTO_FREE load_tally *tally = NULL;
    TRY(ALLOCATE(&tally, 1, error));
    const dataset_plan plan = {.scope = self->plan.scope,
                               .keeps_times = self->plan.keeps_times,
                               .expected_rows = self->plan.expected_rows,
                               .directory = directory,
                               .name = self->plan.name,
                               .part = &self->part,
                               .tally = tally,
                               .observe = row_recorder_observe,
                               .observer = &recorder};
    TRY(dataset_load(&rows, part, self->store, &plan, error));
    TRY(write_index(&rows, tally, &summary, error));
    TRY(file_close_written(&summary, error));
    return file_close_written(&rows.times.disk, error);
}

muster_status split_encode(void *encoding, size_t number, const input *part, muster_error *error)
{
    const split_encoding *self = encoding;
    *self->made = text_format("split-%s", random_name().text);
    const path directory = path_join(self->scratch, self->made->text);
    /* Its parents must not be made, since that would bring back a claim that has been evicted. */
    if (mkdir(directory.text, 0777) != 0) {
        return FAIL_SYSTEM(error, "create the directory", directory.text);
    }
    return write_split(self, part, directory.text, error);
}

/* The coordinator's side of a task. */

/* Targets get their scales once all rows are read. Encoding needs none, but a schema's
 * JSON does. */
static char *schema_text(const schema *of)
{
    schema_head heads[MAX_HEADS];
    schema scaled = *of;
    scaled.heads.at = heads;
    for (size_t i = 0; i < of->heads.count; i++) {
        heads[i] = of->heads.at[i];
        heads[i].rule.deviation = 1;
    }
    json_auto_t *described = schema_to_json(&scaled);
    return json_dumps(described, JSON_COMPACT);
}

muster_status split_task_write_common(const split_encoding *any, const input *whole,
                                      byte_array *out, muster_error *error)
{
    AUTO_FREE char *text = schema_text(any->store->main);
    AUTO_FREE ProtobufCBinaryData *folders = wire_strings(&whole->shared_folders);
    Wire__SplitEncoding message = WIRE__SPLIT_ENCODING__INIT;
    message.schema = text;
    message.scope = any->plan.scope;
    message.keeps_times = any->plan.keeps_times;
    message.name = (char *)any->plan.name;
    message.id = any->part.id;
    message.dictionary = wire_data(any->part.dictionary, sizeof *any->part.dictionary);
    message.n_shared_folders = whole->shared_folders.count;
    message.shared_folders = folders;
    return text != NULL && folders != NULL ? message_pack(out, &message.base, error)
                                           : FAIL_MEMORY(error);
}

/* Appends a Split that has only that file. A reader merges such messages into one. */
static muster_status append_file(const input *part, size_t index, byte_array *out,
                                 muster_error *error)
{
    const input_file *listed = &part->files.at[index];
    path name = path_format("%s", part->paths.items[index]);
    if (name.text[0] != '/' && !lake_is_url(name.text)) {
        AUTO_FREE char *here = getcwd(NULL, 0);
        name = path_join(here != NULL ? here : ".", part->paths.items[index]);
    }
    AUTO_FREE ProtobufCBinaryData *names = wire_strings(&listed->folders.names);
    AUTO_FREE ProtobufCBinaryData *values = wire_strings(&listed->folders.values);
    Wire__SplitFile sent = {.base = PROTOBUF_C_MESSAGE_INIT(&wire__split_file__descriptor),
                            .path = wire_data(name.text, strlen(name.text)),
                            .size = listed->size,
                            .modified_ns = listed->modified_ns,
                            .version = listed->version,
                            .is_block = listed->is_block,
                            .n_folder_names = listed->folders.names.count,
                            .folder_names = names,
                            .n_folder_values = listed->folders.values.count,
                            .folder_values = values,
                            .counted_folders = (uint32_t)listed->folders.counted};
    Wire__Split message = WIRE__SPLIT__INIT;
    message.n_files = 1;
    message.files = &(Wire__SplitFile *){&sent};
    SCOPED(byte_array_free) byte_array bytes = {0};
    TRY(names != NULL && values != NULL ? message_pack(&bytes, &message.base, error)
                                        : FAIL_MEMORY(error));
    return ARRAY_APPEND(out, bytes.at, bytes.count, error);
}

muster_status split_task_write(const split_encoding *encoding, const input *part, byte_array *out,
                               muster_error *error)
{
    const Wire__Split message = {.base = PROTOBUF_C_MESSAGE_INIT(&wire__split__descriptor),
                                 .number = encoding->part.segment,
                                 .offset = part->begin.offset,
                                 .end_offset = part->end_offset,
                                 .first_row = part->begin.row,
                                 .first_line = part->begin.line,
                                 .rows = encoding->plan.expected_rows,
                                 .n_shown_rows = encoding->shown_count,
                                 .shown_rows = (uint64_t *)encoding->shown_rows};
    TRY(message_pack(out, &message.base, error));
    for (size_t i = 0; i < part->paths.count; i++) {
        TRY(append_file(part, i, out, error));
    }
    return MUSTER_OK;
}

/* A worker's side of a task. */

/* What a worker makes of a task. Starts as all zeros. */
typedef struct {
    Wire__SplitEncoding *common;
    Wire__Split *own;
    schema layout;
    feature_store store;
    input part;
} received_split;

static void received_split_free(received_split *self)
{
    input_close(&self->part);
    feature_store_free(&self->store);
    schema_free(&self->layout);
    wire__split__free_unpacked(self->own, NULL);
    wire__split_encoding__free_unpacked(self->common, NULL);
}

/* This host may have another file under the same name. An object is checked as it is opened. */
static muster_status check_file(const char *name, const Wire__SplitFile *listed,
                                muster_error *error)
{
    struct stat info;
    if (lake_is_url(name)) {
        return MUSTER_OK;
    }
    path_refresh(name);
    if (stat(name, &info) != 0) {
        return FAIL_SYSTEM(error, "find", name);
    }
    const int64_t modified_ns = info.st_mtim.tv_sec * 1000000000 + info.st_mtim.tv_nsec;
    return (uint64_t)info.st_size == listed->size && modified_ns == listed->modified_ns
               ? MUSTER_OK
               : FAIL(error, MUSTER_IO, "its %s has another size or time than the coordinator saw",
                      name);
}

static muster_status add_file(input *self, const Wire__SplitFile *sent, muster_error *error)
{
    const size_t count = MIN(sent->n_folder_names, sent->n_folder_values);
    const input_file added = {.copy = -1,
                              .folders = {.counted = MIN(sent->counted_folders, count)},
                              .is_block = sent->is_block,
                              .size = sent->size,
                              .modified_ns = sent->modified_ns,
                              .version = sent->version};
    TRY(ARRAY_APPEND(&self->files, &added, 1, error));
    partition *folders = &self->files.at[self->files.count - 1].folders;
    TRY(wire_take_strings(sent->folder_names, count, &folders->names, error));
    TRY(wire_take_strings(sent->folder_values, count, &folders->values, error));
    TRY(strings_add(&self->paths, wire_span(sent->path), error));
    return check_file(self->paths.items[self->paths.count - 1], sent, error);
}

static muster_status receive(received_split *self, const task *given, input_settings reading,
                             muster_error *error)
{
    const Wire__SplitEncoding *common = self->common =
        wire__split_encoding__unpack(NULL, given->common.size, (const uint8_t *)given->common.data);
    const Wire__Split *own = self->own =
        wire__split__unpack(NULL, given->own.size, (const uint8_t *)given->own.data);
    if (common == NULL || own == NULL || common->dictionary.len != sizeof(dictionary) ||
        own->number >= SEGMENTS_MAX || own->n_files == 0) {
        return FAIL(error, MUSTER_IO, "the task is malformed");
    }
    json_auto_t *described = json_loads(common->schema, 0, NULL);
    TRY(schema_from_json(&self->layout, described, error));
    TRY(feature_store_prepare(&self->store, &self->layout, error));
    schema_direct_input(&self->layout, &reading);
    self->part =
        (input){.settings = reading,
                .begin = {.offset = own->offset, .row = own->first_row, .line = own->first_line},
                .end_offset = own->end_offset};
    for (size_t i = 0; i < own->n_files; i++) {
        TRY(add_file(&self->part, own->files[i], error));
    }
    return wire_take_strings(common->shared_folders, common->n_shared_folders,
                             &self->part.shared_folders, error);
}

muster_status split_task_run(const task *given, input_settings reading, byte_array *out,
                             muster_error *error)
{
    SCOPED(received_split_free) received_split self = {0};
    reading.events = given->events;
    TRY(receive(&self, given, reading, error));
    short_text made;
    split_encoding encoding = {.store = &self.store,
                               .plan = {.scope = (encode_scope)self.common->scope,
                                        .keeps_times = self.common->keeps_times,
                                        .expected_rows = self.own->rows,
                                        .name = self.common->name},
                               .part = {.dictionary = (dictionary *)self.common->dictionary.data,
                                        .id = self.common->id,
                                        .segment = self.own->number},
                               .shown_rows = self.own->shown_rows,
                               .shown_count = self.own->n_shown_rows,
                               .scratch = given->scratch,
                               .made = &made};
    TRY(split_read(self.part, self.own->number, split_encode, &encoding, error));
    return ARRAY_APPEND(out, made.text, strlen(made.text), error);
}
