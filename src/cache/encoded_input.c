#include "cache/encoded_input.h"

#include "cache/tensor_files.h"
#include "feature_store/stored.h"

#include <stdio.h>

#define TIMELINE "timeline"
#define ENTRY_WORDS (sizeof(piece_entry) / sizeof(uint64_t))

static_assert(sizeof(piece_entry) == 3 * sizeof(uint64_t), "it is stored as it lies in memory");

static named_tensor dataset_tensor(const dataset *of, const char *suffix, named_tensor shape)
{
    snprintf(shape.name, sizeof shape.name, "%s.%s", of->segments.label.name, suffix);
    return shape;
}

static muster_status save_dataset(const dataset *self, tensor_list *tensors, json_t *manifest,
                                  muster_error *error)
{
    const named_tensor added[] = {
        dataset_tensor(self, "pieces",
                       (named_tensor){.rows = self->pieces.count,
                                      .columns = ENTRY_WORDS,
                                      .data = self->pieces.at}),
        dataset_tensor(self, "labels",
                       (named_tensor){.rows = self->labels.count, .data = self->labels.at}),
        dataset_tensor(
            self, "times",
            (named_tensor){.rows = self->times.size / sizeof(int64_t), .disk = &self->times.disk}),
    };
    TRY(ARRAY_APPEND(tensors, added, COUNT_OF(added) - (self->times.size == 0), error));
    const segments_label *label = &self->segments.label;
    json_t *facts =
        json_pack("{ss ss sI sI ss sI sb}", "id", text_hex(label->id).text, "stamp",
                  text_hex(segments_stamp(&self->segments)).text, "segments",
                  (json_int_t)label->count, "skipped_rows", (json_int_t)self->skipped_rows,
                  "fingerprint", text_hex(self->fingerprint).text, "distinct_keys",
                  (json_int_t)self->distinct_keys, "has_label_sections", self->has_label_sections);
    return json_object_set_new(manifest, label->name, facts) == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

static void free_list(tensor_list *borrowing)
{
    free(borrowing->at);
}

muster_status encoded_input_save(const encoded_input *self, const char *directory, json_t *manifest,
                                 muster_error *error)
{
    SCOPED(free_list) tensor_list tensors = {0};
    const named_tensor times = {
        .name = TIMELINE, .rows = self->times->count, .data = self->times->at};
    TRY(times.rows > 0 ? ARRAY_APPEND(&tensors, &times, 1, error) : MUSTER_OK);
    TRY(save_dataset(self->rows, &tensors, manifest, error));
    TRY(self->valid_rows->rows > 0 ? save_dataset(self->valid_rows, &tensors, manifest, error)
                                   : MUSTER_OK);
    TRY(feature_store_tensors(self->store, &tensors, error));
    json_t *store;
    TRY(feature_store_describe(self->store, &store, error));
    json_t *added = json_pack("{so so* s[]}", "schema", schema_to_json(self->schema),
                              "feature_store", store, "arrays");
    return json_object_update_new(manifest, added) == 0
               ? tensor_files_save(directory, &tensors, json_object_get(manifest, "arrays"), error)
               : FAIL_MEMORY(error);
}

/* Takes the data of a tensor of words out of the list, for an array to own. NULL if there
 * is none. */
static void *take_words(tensor_list *from, const char *name, uint64_t columns, size_t *count)
{
    named_tensor *found = (named_tensor *)tensor_list_find(from, name, TENSOR_U64, columns);
    void *data = found != NULL ? (void *)found->data : NULL;
    *count = data != NULL ? found->rows : 0;
    if (data != NULL) {
        *found = (named_tensor){0};
    }
    return data;
}

static void take_times(tensor_list *from, dataset *out)
{
    const named_tensor wanted = dataset_tensor(out, "times", (named_tensor){0});
    const named_tensor *found = tensor_list_find(from, wanted.name, TENSOR_U64, 0);
    if (found != NULL && found->disk != NULL) {
        out->times = (spool){.size = tensor_bytes(found), .disk = *found->disk};
        ((file *)found->disk)->is_open = false;
    }
}

static muster_status open_dataset(dataset *out, const char *directory, const char *name,
                                  const json_t *facts, tensor_list *tensors, muster_error *error)
{
    segments_label label = {.id = json_hex_at(facts, "id"),
                            .count = MIN(json_count_at(facts, "segments"), SEGMENTS_MAX)};
    snprintf(label.name, sizeof label.name, "%s", name);
    TRY(segments_open(&out->segments, directory, &label, error));
    out->skipped_rows = json_count_at(facts, "skipped_rows");
    out->fingerprint = json_hex_at(facts, "fingerprint");
    out->distinct_keys = json_count_at(facts, "distinct_keys");
    out->has_label_sections = json_is_true(json_object_get(facts, "has_label_sections"));
    out->pieces.at = take_words(tensors, dataset_tensor(out, "pieces", (named_tensor){0}).name,
                                ENTRY_WORDS, &out->pieces.count);
    out->labels.at = take_words(tensors, dataset_tensor(out, "labels", (named_tensor){0}).name, 0,
                                &out->labels.count);
    take_times(tensors, out);
    return dataset_restore(out, error);
}

muster_status encoded_input_load(const encoded_input *self, const char *directory,
                                 const json_t *manifest, pool *threads, const job_events *events,
                                 tensor_list *tensors, muster_error *error)
{
    TRY(tensor_files_load(directory, json_object_get(manifest, "arrays"), tensors, error));
    TRY(schema_from_json(self->schema, json_object_get(manifest, "schema"), error));
    TRY(feature_store_load(self->store, self->schema, json_object_get(manifest, "feature_store"),
                           tensors, error));
    self->times->at = take_words(tensors, TIMELINE, 0, &self->times->count);
    dataset *const datasets[] = {self->rows, self->valid_rows};
    static const char *const names[] = {ENCODED_TRAIN, ENCODED_VALID};
    for (size_t i = 0; i < COUNT_OF(datasets); i++) {
        const json_t *facts = json_object_get(manifest, names[i]);
        if (i == 0 || facts != NULL) {
            datasets[i]->layout = feature_store_completed_layout(self->store);
            datasets[i]->threads = threads;
            TRY(open_dataset(datasets[i], directory, names[i], facts, tensors, error));
            const bool is_untouched =
                segments_stamp(&datasets[i]->segments) == json_hex_at(facts, "stamp");
            TRY(is_untouched ? MUSTER_OK : dataset_verify(datasets[i], events, error));
        }
    }
    const uint64_t timed_rows = self->schema->time != NULL ? self->rows->rows : 0;
    return self->rows->times.size == timed_rows * sizeof(int64_t)
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s lacks the times of its rows", directory);
}

void encoded_input_free(const encoded_input *self)
{
    dataset_free(self->rows);
    dataset_free(self->valid_rows);
    free(self->times->at);
    *self->times = (timeline){0};
    feature_store_free(self->store);
    schema_free(self->schema);
    *self->schema = (schema){0};
}
