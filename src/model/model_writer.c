#include "model/model_writer.h"

#include "base/checksum.h"
#include "table/average.h"
#include "table/params.h"

#include <fcntl.h>

#define IDS_AT_ONCE ((size_t)4096)
#define SHARDS_PER_WRITEBACK 8
#define ENTRIES_AHEAD ((size_t)8) /* In order of key, entries lie all over their table. */
#define LINE_BYTES 64
#define COPIED_AT_ONCE ((size_t)128 << 10) /* Bytes of an extra tensor that is on disk. */
#define READ_BY_A_TASK ((size_t)256 << 10)
#define MOST_READING_TASKS ((size_t)6) /* With so many, hashing is what takes the time. */

static char *header_text(const graph *of, uint64_t ids, const tensor_list *extras, json_t *metadata)
{
    const int version = model_version_of(metadata);
    json_t *strings_only = json_pack("{ss ss ss}", "checksum", text_hex(0).text, "format",
                                     MODEL_FORMAT, "version", text_count((uint64_t)version).text);
    json_t *header = json_pack("{so}", "__metadata__", strings_only);
    int failures = json_object_update_new(
        header, version == MODEL_VERSION_DELTA ? model_describe_delta_tensors(of, ids, extras)
                                               : model_describe_tensors(of, ids, extras));
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        char *text = failures == 0 ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
        failures |= text == NULL || json_object_set_new(strings_only, key, json_string(text));
        free(text);
    }
    char *text = failures == 0 ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

static muster_status write_header(model_writer *self, span text, muster_error *error)
{
    const uint64_t padded = round_up(text.size, 8); /* Aligns the tensors. */
    if (padded > MODEL_MAX_HEADER) {
        return FAIL(error, MUSTER_INVALID, "the columns' names and bins exceed a model's header");
    }
    self->header_end = sizeof padded + padded;
    TRY(file_write(&self->file, &padded, sizeof padded, error));
    TRY(file_write(&self->file, text.data, text.size, error));
    return file_write(&self->file, "        ", padded - text.size, error);
}

static muster_status write_extra(const model_writer *self, const named_tensor *extra,
                                 uint64_t offset, muster_error *error)
{
    const uint64_t size = tensor_bytes(extra);
    if (extra->disk == NULL) {
        return file_write_at(&self->file, offset, extra->data, size, error);
    }
    char block[COPIED_AT_ONCE];
    for (uint64_t done = 0; done < size; done += sizeof block) {
        const size_t count = MIN(sizeof block, size - done);
        TRY(file_read_at(extra->disk, done, block, count, error));
        TRY(file_write_at(&self->file, offset + done, block, count, error));
    }
    return MUSTER_OK;
}

muster_status model_writer_open(model_writer *self, const char *name, const graph *of, uint64_t ids,
                                const tensor_list *extras, json_t *metadata, muster_error *error)
{
    const size_t extra_count = extras != NULL ? extras->count : 0;
    assert(extra_count == 0 || model_version_of(metadata) > MODEL_VERSION_IMPLIED_GRAPH);
    self->layout = model_layout_of(of, ids, extras);
    TRY(name != NULL ? file_create(&self->file, name, error) : MUSTER_OK);
    char *text = header_text(of, ids, extras, metadata);
    const muster_status status =
        text != NULL ? write_header(self, span_of(text), error) : FAIL_MEMORY(error);
    free(text);
    TRY(status);
    /* A hint. Threads take turns to write, and a turn is shorter if the blocks are there. */
    fallocate(self->file.descriptor, FALLOC_FL_KEEP_SIZE, 0,
              (off_t)(self->header_end + self->layout.size));
    for (size_t i = 0; i < extra_count; i++) {
        TRY(write_extra(self, &extras->at[i], self->header_end + self->layout.extra_starts[i],
                        error));
    }
    return MUSTER_OK;
}

static muster_status check_finite(const float *values, size_t count, muster_error *error)
{
    int is_finite = 1;
    for (size_t i = 0; i < count; i++) {
        is_finite &= fabsf(values[i]) < INFINITY;
    }
    return is_finite ? MUSTER_OK
                     : FAIL(error, MUSTER_INVALID,
                            "training diverged: a weight is not finite; lower --learning-rate");
}

static muster_status write_some_ids(const model_writer *self, const entry_rules *rules, double mass,
                                    uint64_t first, const entry *const *entries, size_t count,
                                    char *scratch, muster_error *error)
{
    const size_t *row_bytes = self->layout.row_bytes;
    const size_t entry_size = entry_bytes(rules);
    char *tensors[ID_TENSOR_COUNT];
    for (size_t t = 0; t < ID_TENSOR_COUNT; scratch += count * row_bytes[t++]) {
        tensors[t] = scratch;
    }
    for (size_t i = 0; i < count; i++) {
        const entry *from = entries[i];
        const char *later = (const char *)entries[MIN(i + ENTRIES_AHEAD, count - 1)];
        for (size_t at = 0; at < entry_size; at += LINE_BYTES) {
            __builtin_prefetch(later + at);
        }
        ((uint64_t *)tensors[ID_KEYS])[i] = from->key;
        float *weights = (float *)(tensors[ID_WEIGHTS] + i * row_bytes[ID_WEIGHTS]);
        if (mass > 0) {
            average_read(rules, from, mass, weights);
        } else {
            memcpy(weights, from->floats, row_bytes[ID_WEIGHTS]);
        }
        entry_summarise(rules, from,
                        (float *)(tensors[ID_ACCUMULATORS] + i * row_bytes[ID_ACCUMULATORS]));
        ((uint32_t *)tensors[ID_IDLE_RUNS])[i] = from->idle_runs;
    }
    TRY(check_finite((float *)tensors[ID_WEIGHTS],
                     (size_t)(tensors[ID_IDLE_RUNS] - tensors[ID_WEIGHTS]) / sizeof(float), error));
    for (size_t t = 0; t < ID_TENSOR_COUNT; t++) {
        const uint64_t offset = self->header_end + self->layout.starts[t] + first * row_bytes[t];
        TRY(file_write_at(&self->file, offset, tensors[t], count * row_bytes[t], error));
    }
    return MUSTER_OK;
}

muster_status model_writer_ids(const model_writer *self, const entry_rules *rules, double mass,
                               uint64_t first, const entry *const *entries, size_t count,
                               muster_error *error)
{
    AUTO_FREE char *scratch = NULL;
    TRY(ALLOCATE(&scratch, IDS_AT_ONCE * entry_bytes(rules), error));
    for (size_t at = 0; at < count; at += IDS_AT_ONCE) {
        TRY(write_some_ids(self, rules, mass, first + at, entries + at,
                           MIN(IDS_AT_ONCE, count - at), scratch, error));
    }
    return MUSTER_OK;
}

void model_writer_end_shard(const model_writer *self, size_t shard)
{
    /* The disk is what takes longest, so it is also started after the first 1, 2 and 4 shards. */
    if ((shard + 1) % SHARDS_PER_WRITEBACK == 0 || (shard & (shard + 1)) == 0) {
        file_start_writeback(&self->file, self->header_end, self->layout.size);
    }
}

muster_status model_writer_id_tensors(const model_writer *self, const void *tensors,
                                      muster_error *error)
{
    const uint64_t start = self->layout.starts[ID_KEYS];
    return file_write_at(&self->file, self->header_end + start, tensors,
                         self->layout.dense_start - start, error);
}

muster_status model_writer_codes(const model_writer *self, const binning *ids, muster_error *error)
{
    const uint64_t *starts = self->layout.starts;
    AUTO_FREE char *tensors = NULL;
    TRY(ALLOCATE(&tensors, self->layout.dense_start - starts[ID_KEYS], error));
    memcpy(tensors, ids->keys.at, ids->keys.count * sizeof *ids->keys.at);
    memcpy(tensors + starts[ID_WEIGHTS] - starts[ID_KEYS], ids->codes.at,
           ids->codes.count * sizeof *ids->codes.at);
    return model_writer_id_tensors(self, tensors, error);
}

muster_status model_writer_dense(const model_writer *self, size_t first, const float *weights,
                                 size_t count, muster_error *error)
{
    TRY(check_finite(weights, count, error));
    return file_write_at(&self->file,
                         self->header_end + self->layout.dense_start + first * sizeof *weights,
                         weights, count * sizeof *weights, error);
}

/* The checksum has to take the file in order, and that order is known only once every shard has
 * been written. Reading it back costs more than hashing, so one task hashes a round of it while the
 * others read the next. */
typedef struct {
    XXH3_state_t hash;
    const file *from;
    range reading;   /* The bytes of the file that this round reads. */
    char *read_into; /* Where to. */
    span hashing;    /* What the round before has read. */
} checksum_round;

static muster_status hash_or_read(void *context, size_t task, size_t thread, muster_error *error)
{
    checksum_round *round = context;
    if (task == 0) {
        XXH3_64bits_update(&round->hash, round->hashing.data, round->hashing.size);
        return MUSTER_OK;
    }
    const size_t at = (task - 1) * READ_BY_A_TASK;
    const size_t size = MIN(READ_BY_A_TASK, round->reading.end - round->reading.begin - at);
    return file_read_at(round->from, round->reading.begin + at, round->read_into + at, size, error);
}

static muster_status checksum_on_threads(const model_writer *self, range bytes, uint64_t *out,
                                         muster_error *error)
{
    const size_t threads = self->threads != NULL ? pool_threads(self->threads) : 1;
    const size_t round_bytes = MIN(threads, MOST_READING_TASKS) * READ_BY_A_TASK;
    SCOPED(byte_array_free) byte_array buffers = {0};
    TRY(ARRAY_RESERVE(&buffers, 2 * round_bytes, error));
    checksum_round round = {
        .from = &self->file, .reading.end = bytes.begin, .hashing.data = buffers.at};
    XXH3_64bits_reset(&round.hash);
    for (size_t i = 0; round.reading.end < bytes.end || round.hashing.size > 0; i++) {
        const size_t size = MIN(round_bytes, bytes.end - round.reading.end);
        round.reading = (range){round.reading.end, round.reading.end + size};
        round.read_into = buffers.at + i % 2 * round_bytes;
        TRY(pool_run_or_loop(self->threads, 1 + divide_up(size, READ_BY_A_TASK), hash_or_read,
                             &round, error));
        round.hashing = (span){round.read_into, size};
    }
    *out = checksum_of_stream(&round.hash);
    return MUSTER_OK;
}

muster_status model_writer_seal(model_writer *self, muster_error *error)
{
    const range checked = {MODEL_CHECKED_FROM, self->header_end + self->layout.size};
    file_start_writeback(&self->file, 0, checked.end); /* The disk works meanwhile. */
    TRY(checksum_on_threads(self, checked, &self->checksum, error));
    return file_write_at(&self->file, MODEL_CHECKSUM_AT, text_hex(self->checksum).text, 16, error);
}

muster_status model_writer_finish(model_writer *self, muster_error *error)
{
    TRY(model_writer_seal(self, error));
    return file_finish(&self->file, error);
}
