#include "training_data/split_load.h"

#include "training_data/shown_rows.h"
#include "training_data/split_encoder.h"

#include <fcntl.h>

/* Each segment is an open file in every process that reads rows. */
#define MOST_SPLITS 256
#define SPLITS_PER_READER 8 /* So that a slow one does not keep the others waiting for long. */
#define LEARNED_SHARE 16    /* The dictionary is learned from at most one row in so many. */
#define COPIED_BYTES ((size_t)1 << 20)

muster_status split_plan_choose(split_plan *self, const input *from, const feature_store *store,
                                const dataset_plan *plan, const split_workers *workers,
                                muster_error *error)
{
    /* A split's rows must know their numbers, and need nothing but their cells. */
    bool is_divisible = from->marks != NULL && from->marks->count > 1 &&
                        !from->settings.skip_bad_rows && feature_store_is_empty(store) &&
                        plan->editor.context == NULL;
    for (size_t i = 0; is_divisible && i < from->files.count; i++) {
        is_divisible = from->files.at[i].copy < 0 && input_table(from, i) == NULL;
    }
    if (!is_divisible) {
        return MUSTER_OK;
    }
    size_t readers = 0;
    TRY(workers->count != NULL ? workers->count(workers->context, &readers, error) : MUSTER_OK);
    self->workers = readers > 0 ? workers : NULL;
    readers = readers > 0 ? readers : split_count_lanes(from);
    if (self->workers != NULL || readers > 1) {
        TRY(split_choose(from, plan->expected_rows, MIN(MOST_SPLITS, SPLITS_PER_READER * readers),
                         &self->splits, error));
    }
    self->splits.count = self->splits.count > 1 ? self->splits.count : 0;
    return MUSTER_OK;
}

/* A load in progress. */
typedef struct {
    dataset *out;
    const input *from;
    const feature_store *store;
    const dataset_plan *plan;
    const split_list *splits;
    const u64_array *shown_rows;
    const char *scratch;
    short_text made[MOST_SPLITS]; /* The name of each split's directory, or "" until it has one. */
    uint64_t rows_done;           /* Of the splits that workers have encoded. */
    load_tally tally;             /* Of the rows that have been added. */
    encoder encoder;              /* Says which columns a shown row has. */
} loading;

/* Encodes the first rows and drops them again, to learn which keys are frequent. */
static muster_status learn_dictionary(void *context, size_t number, const input *all,
                                      muster_error *error)
{
    loading *self = context;
    const dataset_plan *plan = self->plan;
    const dataset_plan first = {
        .scope = plan->scope,
        .most_rows = MIN(DATASET_LEARNING_ROWS, divide_up(plan->expected_rows, LEARNED_SHARE)),
        .memory_bytes = plan->memory_bytes,
        .directory = self->scratch,
        .tally = &self->tally};
    SCOPED(dataset_free) dataset rows = {0};
    TRY(dataset_load(&rows, all, self->store, &first, error));
    memcpy(self->out->segments.dictionary, rows.segments.dictionary, sizeof(dictionary));
    return MUSTER_OK;
}

static split_encoding encoding_of(loading *self, size_t number)
{
    const input_split *which = &self->splits->at[number];
    const u64_array *shown = self->shown_rows;
    size_t first = 0;
    size_t end = 0;
    for (; end < shown->count && shown->at[end] < which->end.row; end++) {
        first += shown->at[end] < which->begin.row;
    }
    split_encoding out = {.store = self->store,
                          .plan = *self->plan,
                          .part = {.dictionary = self->out->segments.dictionary,
                                   .id = self->out->segments.label.id,
                                   .segment = (uint32_t)number},
                          .shown_rows = shown->at + first,
                          .shown_count = end - first,
                          .scratch = self->scratch,
                          .made = &self->made[number]};
    out.plan.expected_rows = which->end.row - which->begin.row;
    return out;
}

static muster_status encode_in_lane(void *context, size_t number, const input *part,
                                    muster_error *error)
{
    split_encoding encoding = encoding_of(context, number);
    return split_encode(&encoding, number, part, error);
}

static muster_status take_result(void *context, size_t number, span name, muster_error *error)
{
    loading *self = context;
    const short_text made = text_excerpt(name);
    if (strncmp(made.text, "split-", strlen("split-")) != 0 || strchr(made.text, '/') != NULL) {
        return FAIL(error, MUSTER_IO, "a worker's result is malformed");
    }
    self->made[number] = made;
    self->rows_done += self->splits->at[number].end.row - self->splits->at[number].begin.row;
    job_events_progress(self->from->settings.events, "reading", self->rows_done,
                        self->plan->expected_rows);
    return MUSTER_OK;
}

static muster_status encode_on_workers(loading *self, const split_workers *workers,
                                       muster_error *error)
{
    SCOPED(byte_array_free) byte_array common = {0};
    SCOPED(task_list_free) task_list own = {0};
    for (size_t i = 0; i < self->splits->count; i++) {
        const split_encoding encoding = encoding_of(self, i);
        const input part = split_view(self->from, &self->splits->at[i]);
        TRY(i == 0 ? split_task_write_common(&encoding, self->from, &common, error) : MUSTER_OK);
        TRY(ARRAY_APPEND(&own, &(byte_array){0}, 1, error));
        TRY(split_task_write(&encoding, &part, &own.at[i], error));
    }
    const task_batch batch = {.kind = SPLIT_TASK,
                              .common = {common.at, common.count},
                              .own = &own,
                              .scratch = self->scratch,
                              .take = take_result,
                              .context = self};
    return workers->run(workers->context, &batch, error);
}

static void summary_free(Wire__SplitSummary **self)
{
    wire__split_summary__free_unpacked(*self, NULL);
}

static muster_status read_summary(const loading *self, const char *directory,
                                  Wire__SplitSummary **out, muster_error *error)
{
    const path name = path_join(directory, SPLIT_SUMMARY);
    SCOPED(byte_array_free) byte_array bytes = {0};
    path_refresh(name.text);
    TRY(file_load(name.text, self->from->settings.memory_bytes / 3, &bytes, error));
    *out = wire__split_summary__unpack(NULL, bytes.count, (const uint8_t *)bytes.at);
    return *out != NULL && (*out)->tally.len == sizeof(load_tally)
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s is malformed", name.text);
}

static muster_status add_times(loading *self, const char *directory, uint64_t rows,
                               muster_error *error)
{
    SCOPED(file_close) file times = {0};
    SCOPED(byte_array_free) byte_array block = {0};
    TRY(file_open(&times, path_join(directory, SPLIT_TIMES).text, O_RDONLY, error));
    TRY(ARRAY_RESERVE(&block, COPIED_BYTES, error));
    TRY(spool_spill(&self->out->times, self->plan->directory, error));
    for (uint64_t at = 0; at < rows * sizeof(int64_t); at += block.count) {
        block.count = MIN(COPIED_BYTES, rows * sizeof(int64_t) - at);
        TRY(file_read_at(&times, at, block.at, block.count, error));
        TRY(spool_append(&self->out->times, block.at, block.count, error));
    }
    return MUSTER_OK;
}

/* Adds a split's rows to the dataset. One that no worker took is encoded here first. */
static muster_status add_split(loading *self, size_t number, muster_error *error)
{
    const input_split *which = &self->splits->at[number];
    const input part = split_view(self->from, which);
    if (self->made[number].text[0] == '\0') {
        TRY(split_read(part, number, encode_in_lane, self, error));
    }
    const path directory = path_join(self->scratch, self->made[number].text);
    SCOPED(summary_free) Wire__SplitSummary *summary = NULL;
    TRY(read_summary(self, directory.text, &summary, error));
    TRY(load_tally_add(&self->tally, (const load_tally *)summary->tally.data, error));
    TRY(shown_rows_replay(summary, &part, &self->encoder, self->plan, error));
    TRY(ARRAY_APPEND(&self->out->pieces, (const piece_entry *)summary->pieces.data,
                     summary->pieces.len / sizeof(piece_entry), error));
    if (self->plan->keeps_times) {
        TRY(add_times(self, directory.text, which->end.row - which->begin.row, error));
    }
    return segments_take(&self->out->segments, directory.text, error);
}

static muster_status load(loading *self, const split_workers *workers, muster_error *error)
{
    dataset *out = self->out;
    const dataset_plan *plan = self->plan;
    out->layout = feature_store_completed_layout(self->store);
    out->threads = self->from->settings.threads;
    TRY(segments_create(&out->segments, self->splits->count, plan->directory, plan->name, error));
    TRY(encoder_open(&self->encoder, self->store->main, dataset_encoding(plan), error));
    input all = *self->from;
    all.marks = NULL;
    TRY(split_read(all, 0, learn_dictionary, self, error));
    TRY(workers != NULL ? encode_on_workers(self, workers, error)
                        : split_read_in_lanes(self->from, self->splits, "reading", encode_in_lane,
                                              self, error));
    for (size_t i = 0; i < self->splits->count; i++) {
        TRY(add_split(self, i, error));
    }
    out->distinct_keys = load_tally_estimate_keys(&self->tally);
    return dataset_seal_parts(out, plan->expected_rows, self->from->settings.events, error);
}

muster_status split_load(dataset *self, const input *from, const feature_store *store,
                         const dataset_plan *plan, const split_plan *divided,
                         const u64_array *shown_rows, const claim *owner, muster_error *error)
{
    SCOPED(task_scratch_remove) path scratch = {""};
    TRY(task_scratch_make(owner, &scratch, error));
    AUTO_FREE loading *work = NULL;
    TRY(ALLOCATE(&work, 1, error));
    *work = (loading){.out = self,
                      .from = from,
                      .store = store,
                      .plan = plan,
                      .splits = &divided->splits,
                      .shown_rows = shown_rows,
                      .scratch = scratch.text};
    const muster_status status = load(work, divided->workers, error);
    encoder_close(&work->encoder);
    if (status != MUSTER_OK) {
        segments_remove(&self->segments);
    }
    return status;
}
