#include "trees/tree_state.h"

#include "base/checksum.h"
#include "checkpoint/records.h"

/* The arrays of a state, in the order of their shards. */
#define EACH_ARRAY(state, DO)                                                                      \
    DO(0, &(state)->forest.binning.keys);                                                          \
    DO(1, &(state)->forest.binning.codes);                                                         \
    DO(2, &(state)->forest.binning.features);                                                      \
    DO(3, &(state)->forest.sizes);                                                                 \
    DO(4, &(state)->forest.nodes);                                                                 \
    DO(5, &(state)->forest.values);                                                                \
    DO(6, &(state)->information)

static muster_status read_record(const manifest *from, size_t shard, void *out, size_t size,
                                 muster_error *error)
{
    SCOPED(record_reader_close) record_reader reader = {0};
    TRY(record_reader_open(&reader, from, 0, shard, error));
    TRY(record_reader_take(&reader, out, size, error));
    return record_reader_finish(&reader, error);
}

muster_status tree_state_load(tree_state *self, const manifest *from, muster_error *error)
{
    TRY(records_check_sizes(from, error)); /* Before they are allocated for. */
#define READ(shard, array)                                                                         \
    (array)->count = from->shards[shard].size / sizeof *(array)->at;                               \
    TRY(ARRAY_RESERVE(array, (array)->count, error));                                              \
    TRY(read_record(from, shard, (array)->at, (array)->count * sizeof *(array)->at, error))
    EACH_ARRAY(self, READ);
#undef READ
    muster_status status = binning_index(&self->forest.binning, error);
    status = status == MUSTER_OK ? forest_index(&self->forest, error) : status;
    return status == MUSTER_DAMAGED
               ? FAIL(error, status, "cannot use %s: %s", from->directory.text, error->text)
               : status;
}

void tree_state_free(tree_state *self)
{
    forest_free(&self->forest);
    free(self->information.at);
    *self = (tree_state){0};
}

static muster_status write_snapshot(void *context, const layer_job *job, shard_record *records,
                                    muster_error *error)
{
    const tree_snapshot *self = context;
    memcpy(records, self->records, sizeof self->records);
    return file_save(records_base_file(job->directory, 0).text,
                     (span){self->bytes.at, self->bytes.count}, error);
}

muster_status tree_snapshot_take(tree_snapshot *self, const tree_state *of, snapshot_source *out,
                                 muster_error *error)
{
    span parts[SHARD_COUNT] = {{0}};
#define LIST(shard, array)                                                                         \
    parts[shard] = (span){(const char *)(array)->at, (array)->count * sizeof *(array)->at}
    EACH_ARRAY(of, LIST);
#undef LIST
    self->bytes.count = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        const span part = parts[shard].size > 0 ? parts[shard] : span_of("");
        self->records[shard] = (shard_record){
            .offset = self->bytes.count, .size = part.size, .checksum = checksum_of(&part, 1)};
        TRY(ARRAY_APPEND(&self->bytes, part.data, part.size, error));
    }
    *out = (snapshot_source){
        .sizes = {.parent_step = MANIFEST_NO_STEP, .base_bytes = self->bytes.count},
        .write = write_snapshot,
        .context = self};
    return MUSTER_OK;
}
