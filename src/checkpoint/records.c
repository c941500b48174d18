#include "checkpoint/records.h"

#include "base/checksum.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define SKIPPED_AT_ONCE ((size_t)128 << 10)

path records_base_file(const char *directory, uint64_t number)
{
    return path_format("%s/shards-%02" PRIu64 ".bin", directory, number);
}

path records_delta_file(const char *directory, uint64_t step, uint64_t number)
{
    return path_format("%s/delta-%012" PRIu64 "-%02" PRIu64 ".bin", directory, step, number);
}

bool records_is_file_name(const char *name)
{
    char *rest;
    const uint64_t first = strtoull(name + strcspn(name, DIGITS), &rest, 10);
    const uint64_t second = strtoull(rest + strcspn(rest, DIGITS), NULL, 10);
    const path given = path_join(".", name);
    return (first <= SHARD_COUNT && strcmp(records_base_file(".", first).text, given.text) == 0) ||
           (second < SHARD_COUNT &&
            strcmp(records_delta_file(".", first, second).text, given.text) == 0);
}

static path file_of(const manifest *of, const char *directory, size_t layer, uint64_t number)
{
    return layer == 0 ? records_base_file(directory, number)
                      : records_delta_file(directory, of->deltas[layer - 1].step, number);
}

/* The attachment counts as shard SHARD_COUNT of the base. */
static const shard_record *record_of(const manifest *of, size_t layer, size_t shard)
{
    return shard < SHARD_COUNT ? &manifest_layer(of, layer)[shard] : &of->attachment;
}

muster_status record_reader_open(record_reader *self, const manifest *from, size_t layer,
                                 size_t shard, muster_error *error)
{
    const shard_record *record = record_of(from, layer, shard);
    const path name = file_of(from, from->directory.text, layer, record->file);
    XXH3_64bits_reset(&self->hash);
    self->offset = record->offset;
    self->left = record->size;
    self->checksum = record->checksum;
    const muster_status status = file_open(&self->in, name.text, O_RDONLY, error);
    return status != MUSTER_OK && !path_exists(name.text) ? MUSTER_DAMAGED : status;
}

muster_status record_reader_take(record_reader *self, void *into, size_t size, muster_error *error)
{
    if (size > self->left) {
        return FAIL(error, MUSTER_DAMAGED, "%s holds a shard that is cut short",
                    self->in.name.text);
    }
    TRY(file_read_at(&self->in, self->offset, into, size, error));
    XXH3_64bits_update(&self->hash, into, size);
    self->offset += size;
    self->left -= size;
    return MUSTER_OK;
}

muster_status record_reader_skip(record_reader *self, uint64_t size, muster_error *error)
{
    char block[SKIPPED_AT_ONCE];
    for (uint64_t done = 0; done < size; done += sizeof block) {
        TRY(record_reader_take(self, block, MIN(sizeof block, size - done), error));
    }
    return MUSTER_OK;
}

muster_status record_reader_finish(record_reader *self, muster_error *error)
{
    TRY(record_reader_skip(self, self->left, error));
    return checksum_of_stream(&self->hash) == self->checksum
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", self->in.name.text);
}

void record_reader_close(record_reader *self)
{
    file_close(&self->in);
}

muster_status records_verify_one(const manifest *from, size_t layer, size_t shard,
                                 muster_error *error)
{
    SCOPED(record_reader_close) record_reader reader = {0};
    TRY(record_reader_open(&reader, from, layer, shard, error));
    return record_reader_finish(&reader, error);
}

static muster_status verify_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    const manifest *from = context;
    for (size_t layer = 0; layer <= from->delta_count; layer++) {
        TRY(records_verify_one(from, layer, shard, error));
    }
    return MUSTER_OK;
}

muster_status records_verify(const manifest *from, pool *threads, muster_error *error)
{
    TRY(pool_run_or_loop(threads, SHARD_COUNT, verify_shard, (void *)from, error));
    return from->attachment.size > 0 ? records_verify_one(from, 0, SHARD_COUNT, error) : MUSTER_OK;
}

muster_status records_read_attachment(const manifest *from, byte_array *out, muster_error *error)
{
    SCOPED(record_reader_close) record_reader reader = {0};
    TRY(ARRAY_RESERVE(out, from->attachment.size, error));
    TRY(record_reader_open(&reader, from, 0, SHARD_COUNT, error));
    out->count = from->attachment.size;
    TRY(record_reader_take(&reader, out->at, out->count, error));
    return record_reader_finish(&reader, error);
}

static bool is_last_in_file(const shard_record *layer, size_t shard)
{
    return shard + 1 == SHARD_COUNT || layer[shard + 1].file != layer[shard].file;
}

/* Opens the file, since NFS tells the size that another host gave it only then. */
static muster_status check_size(const manifest *draft, size_t layer, const shard_record *last,
                                muster_error *error)
{
    SCOPED(file_close) file in = {0};
    const uint64_t expected = last->offset + last->size;
    uint64_t size;
    TRY(file_open(&in, file_of(draft, draft->directory.text, layer, last->file).text, O_RDONLY,
                  error));
    TRY(file_size(&in, &size, error));
    return size == expected ? MUSTER_OK
                            : FAIL(error, MUSTER_IO, "%s has %s bytes, and %s were written to it",
                                   in.name.text, text_count(size).text, text_count(expected).text);
}

muster_status records_check_sizes(const manifest *draft, muster_error *error)
{
    for (size_t layer = 0; layer <= draft->delta_count; layer++) {
        const shard_record *records = manifest_layer(draft, layer);
        for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
            if (is_last_in_file(records, shard)) {
                TRY(check_size(draft, layer, &records[shard], error));
            }
        }
    }
    return draft->attachment.size > 0 ? check_size(draft, 0, &draft->attachment, error) : MUSTER_OK;
}

muster_status records_sync_newest_layer(const manifest *of, muster_error *error)
{
    const shard_record *records = manifest_newest_layer(of);
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        if (is_last_in_file(records, shard)) {
            const path name = file_of(of, of->directory.text, of->delta_count, records[shard].file);
            SCOPED(file_close) file written = {0};
            TRY(file_open(&written, name.text, O_RDONLY, error));
            TRY(file_sync(&written, error));
        }
    }
    return MUSTER_OK;
}

muster_status records_link(const manifest *draft, const char *from, muster_error *error)
{
    for (size_t layer = 0; layer <= draft->delta_count; layer++) {
        const shard_record *records = manifest_layer(draft, layer);
        for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
            if (!is_last_in_file(records, shard)) {
                continue;
            }
            const path old_name = file_of(draft, from, layer, records[shard].file);
            const path new_name = file_of(draft, draft->directory.text, layer, records[shard].file);
            if (link(old_name.text, new_name.text) != 0) {
                return FAIL_SYSTEM(error, "link to", old_name.text);
            }
        }
    }
    return MUSTER_OK;
}
