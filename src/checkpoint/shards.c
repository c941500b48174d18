#include "checkpoint/shards.h"

#include "base/checksum.h"

#include <fcntl.h>
#include <inttypes.h>

#define DENSE_PARTS 4 /* The last is empty if the store keeps no average. */
#define NAMED_TABLE_PARTS 3

static_assert(sizeof(size_t) == sizeof(uint64_t), "counts are stored as they lie in a table");

/* What the threads that write a store share. */
typedef struct {
    const store *store;
    file out;
    bool starts_writeback; /* Starts the disk on each shard, which may block. */
    shard_record *records;
    span *parts; /* [the store's shards][part_count]: where each shard lies in memory. */
    size_t part_count;
} writer;

/* What the threads that read a checkpoint share. */
typedef struct {
    const manifest *from;
    store *store;
    bool indexes; /* Makes the entries findable by key. */
} reader;

path shards_file_name(const char *directory, uint64_t number)
{
    return path_format("%s/shards-%02" PRIu64 ".bin", directory, number);
}

bool shards_is_file_name(const char *name)
{
    const uint64_t number = strtoull(name + strcspn(name, "0123456789"), NULL, 10);
    return number <= SHARD_COUNT &&
           strcmp(shards_file_name(".", number).text, path_join(".", name).text) == 0;
}

static size_t part_count(const store *in)
{
    return in->tables.count * (store_has_model(in) ? 1 : NAMED_TABLE_PARTS) + DENSE_PARTS;
}

/* Fills `parts` with where a shard lies in memory, and returns its size and count of entries. */
static shard_record find_parts(const store *in, size_t shard, span *parts)
{
    shard_record record = {0};
    span *next = parts;
    for (size_t i = 0; i < in->tables.count; i++) {
        const table *rows = &in->tables.at[i]->rows;
        if (!store_has_model(in)) {
            *next++ = (span){(char *)&in->tables.at[i]->spec, sizeof(table_spec)};
            *next++ = (span){(const char *)&rows->counts[shard], sizeof(uint64_t)};
        }
        *next++ = (span){(char *)table_entry(rows, shard, 0), rows->counts[shard] * rows->stride};
        record.entries += rows->counts[shard];
    }
    const range dense = shard_dense_range((range){shard, shard + 1}, in->plan.dense_count);
    const float *const vectors[DENSE_PARTS] = {in->weights, in->means, in->squares, in->averages};
    for (size_t i = 0; i < DENSE_PARTS; i++) {
        *next++ = vectors[i] == NULL
                      ? span_of("")
                      : (span){(const char *)(vectors[i] + (dense.begin - in->dense.begin)),
                               (dense.end - dense.begin) * sizeof(float)};
    }
    for (; parts < next; parts++) {
        record.size += parts->size;
    }
    return record;
}

static muster_status for_each(pool *threads, size_t count, pool_task task, void *work,
                              muster_error *error)
{
    for (size_t i = 0; threads == NULL && i < count; i++) {
        TRY(task(work, i, 0, error));
    }
    return threads != NULL ? pool_run(threads, count, task, work, error) : MUSTER_OK;
}

static muster_status save_shard(void *context, size_t task, size_t thread, muster_error *error)
{
    const writer *work = context;
    const span *parts = work->parts + task * work->part_count;
    shard_record *record = &work->records[work->store->shards.begin + task];
    record->checksum = checksum_of(parts, work->part_count);
    for (uint64_t i = 0, offset = record->offset; i < work->part_count; offset += parts[i++].size) {
        TRY(file_write_at(&work->out, offset, parts[i].data, parts[i].size, error));
    }
    if (work->starts_writeback) {
        file_start_writeback(&work->out, record->offset, record->size);
    }
    return MUSTER_OK;
}

muster_status shards_write(store *from, const char *directory, pool *threads, shard_record *records,
                           file *unsynced, muster_error *error)
{
    const range shards = from->shards;
    writer work = {.store = from,
                   .starts_writeback = unsynced == NULL,
                   .records = records,
                   .part_count = part_count(from)};
    TRY(ALLOCATE(&work.parts, (shards.end - shards.begin) * work.part_count, error));
    uint64_t offset = 0;
    for (size_t shard = shards.begin; shard < shards.end; offset += records[shard++].size) {
        records[shard] =
            find_parts(from, shard, work.parts + (shard - shards.begin) * work.part_count);
        records[shard].file = shards.begin;
        records[shard].offset = offset;
    }
    muster_status status =
        file_create(&work.out, shards_file_name(directory, shards.begin).text, error);
    if (status == MUSTER_OK) {
        status = for_each(threads, shards.end - shards.begin, save_shard, &work, error);
    }
    free(work.parts);
    if (status == MUSTER_OK && unsynced != NULL) {
        *unsynced = work.out;
        return MUSTER_OK;
    }
    if (status == MUSTER_OK) {
        status = file_finish(&work.out, error);
    }
    file_close(&work.out);
    return status;
}

static muster_status open_shard(const manifest *from, const shard_record *record, file *out,
                                muster_error *error)
{
    const path name = shards_file_name(from->directory.text, record->file);
    const muster_status status = file_open(out, name.text, O_RDONLY, error);
    return status != MUSTER_OK && !path_exists(name.text) ? MUSTER_DAMAGED : status;
}

static muster_status check(const file *in, const shard_record *record, uint64_t checksum,
                           muster_error *error)
{
    return checksum == record->checksum
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", in->name.text);
}

/* The manifest and the plan give the size of each of a model's parts, so they are read in place. */
static muster_status read_parts(const file *in, const shard_record *record, store *to, size_t shard,
                                muster_error *error)
{
    span parts[1 + DENSE_PARTS];
    assert(part_count(to) == COUNT_OF(parts));
    store_table(to)->counts[shard] = record->entries;
    if (find_parts(to, shard, parts).size != record->size) {
        return FAIL(error, MUSTER_DAMAGED, "%s is for a model of another size", in->name.text);
    }
    for (uint64_t i = 0, offset = record->offset; i < COUNT_OF(parts); offset += parts[i++].size) {
        TRY(file_read_at(in, offset, (char *)parts[i].data, parts[i].size, error));
    }
    return check(in, record, checksum_of(parts, COUNT_OF(parts)), error);
}

static muster_status load_model_shard(void *context, size_t task, size_t thread,
                                      muster_error *error)
{
    const reader *work = context;
    const size_t shard = work->store->shards.begin + task;
    file in;
    TRY(open_shard(work->from, &work->from->shards[shard], &in, error));
    const muster_status status =
        read_parts(&in, &work->from->shards[shard], work->store, shard, error);
    file_close(&in);
    if (status == MUSTER_OK && work->indexes) {
        table_index(store_table(work->store), shard);
    }
    return status;
}

/* A program's shard says which tables it holds, so it is checked whole before any is made. */
static muster_status load_program_shard(store *to, const manifest *from, size_t shard,
                                        byte_array *bytes, muster_error *error)
{
    struct {
        table_spec spec;
        uint64_t count;
    } header;
    TRY(shards_read(from, &from->shards[shard], bytes, error));
    size_t at = 0;
    while (bytes->count - at >= sizeof header) {
        named_table *into;
        memcpy(&header, bytes->at + at, sizeof header);
        at += sizeof header;
        TRY(store_define(to, &header.spec, &into, error));
        table *rows = &into->rows;
        if (header.count > (bytes->count - at) / rows->stride) {
            at -= sizeof header;
            break;
        }
        TRY(table_reserve(rows, header.count, error));
        memcpy(table_entry(rows, shard, 0), bytes->at + at, header.count * rows->stride);
        at += header.count * rows->stride;
        rows->counts[shard] = header.count;
        table_index(rows, shard);
    }
    return at == bytes->count ? MUSTER_OK
                              : FAIL(error, MUSTER_DAMAGED, "%s holds a table that is cut short",
                                     from->directory.text);
}

muster_status shards_load(store *to, const manifest *from, bool indexes, pool *threads,
                          muster_error *error)
{
    const range shards = to->shards;
    to->step = from->step;
    if (!store_has_model(to)) {
        byte_array bytes = {0};
        muster_status status = MUSTER_OK;
        for (size_t shard = shards.begin; status == MUSTER_OK && shard < shards.end; shard++) {
            status = load_program_shard(to, from, shard, &bytes, error);
        }
        free(bytes.at);
        return status;
    }
    size_t capacity = 0;
    for (size_t shard = shards.begin; shard < shards.end; shard++) {
        capacity = MAX(capacity, from->shards[shard].entries);
    }
    TRY(table_reserve(store_table(to), capacity, error));
    reader work = {.from = from, .store = to, .indexes = indexes};
    return for_each(threads, shards.end - shards.begin, load_model_shard, &work, error);
}

static muster_status verify_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    const reader *work = context;
    const shard_record *record =
        shard < SHARD_COUNT ? &work->from->shards[shard] : &work->from->attachment;
    file in;
    uint64_t checksum;
    TRY(open_shard(work->from, record, &in, error));
    const muster_status status =
        checksum_of_file(&in, record->offset, record->size, &checksum, error);
    file_close(&in);
    return status == MUSTER_OK ? check(&in, record, checksum, error) : status;
}

muster_status shards_verify(const manifest *from, pool *threads, muster_error *error)
{
    return for_each(threads, SHARD_COUNT + (from->attachment.size > 0), verify_shard,
                    &(reader){.from = from}, error);
}

/* Opens the file, since NFS tells the size that another host gave it only then. */
static muster_status check_size(const manifest *draft, uint64_t number, uint64_t expected,
                                muster_error *error)
{
    file in;
    uint64_t size;
    TRY(file_open(&in, shards_file_name(draft->directory.text, number).text, O_RDONLY, error));
    const muster_status status = file_size(&in, &size, error);
    file_close(&in);
    TRY(status);
    return size == expected ? MUSTER_OK
                            : FAIL(error, MUSTER_IO, "%s has %s bytes, and %s were written to it",
                                   in.name.text, text_count(size).text, text_count(expected).text);
}

muster_status shards_check_sizes(const manifest *draft, muster_error *error)
{
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        const shard_record *record = &draft->shards[shard];
        if (shard + 1 == SHARD_COUNT || draft->shards[shard + 1].file != record->file) {
            TRY(check_size(draft, record->file, record->offset + record->size, error));
        }
    }
    const shard_record *last = &draft->attachment;
    return last->size > 0 ? check_size(draft, last->file, last->offset + last->size, error)
                          : MUSTER_OK;
}

muster_status shards_read(const manifest *from, const shard_record *record, byte_array *out,
                          muster_error *error)
{
    file in;
    TRY(ARRAY_RESERVE(out, record->size, error));
    TRY(open_shard(from, record, &in, error));
    out->count = record->size;
    muster_status status = file_read_at(&in, record->offset, out->at, out->count, error);
    if (status == MUSTER_OK) {
        status = check(&in, record, checksum_of(&(span){out->at, out->count}, 1), error);
    }
    file_close(&in);
    return status;
}
