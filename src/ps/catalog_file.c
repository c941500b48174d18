/* A catalog in a checkpoint. A shard holds, for each table, its table_spec, the number of its rows
 * in that shard, and their entries. So it restores onto any number of servers. */
#include "ps/catalog.h"

#include "checkpoint/shards.h"

#define PARTS_PER_TABLE 3

static_assert(sizeof(size_t) == sizeof(uint64_t), "counts are stored as they lie in a table");

static muster_status write_shards(const catalog *self, const file *out, span *parts,
                                  shard_record *records, muster_error *error)
{
    uint64_t offset = 0;
    for (size_t shard = self->shards.begin; shard < self->shards.end;
         offset += records[shard++].size) {
        records[shard] = (shard_record){.file = self->shards.begin, .offset = offset};
        span *next = parts;
        for (size_t i = 0; i < self->tables.count; i++) {
            const table *rows = &self->tables.at[i]->rows;
            *next++ = (span){(char *)&self->tables.at[i]->spec, sizeof(table_spec)};
            *next++ = (span){(const char *)&rows->counts[shard], sizeof(uint64_t)};
            *next++ =
                (span){(char *)table_entry(rows, shard, 0), rows->counts[shard] * rows->stride};
            records[shard].entries += rows->counts[shard];
        }
        TRY(shards_append(out, parts, (size_t)(next - parts), &records[shard], error));
        file_start_writeback(out, offset, records[shard].size);
    }
    return MUSTER_OK;
}

muster_status catalog_save(catalog *self, uint64_t round, const char *directory,
                           shard_record *records, muster_error *error)
{
    for (size_t i = 0; i < self->tables.count; i++) {
        TRY(named_table_reach(self->tables.at[i], round, error));
    }
    span *parts;
    file out = {0};
    TRY(ALLOCATE(&parts, self->tables.count * PARTS_PER_TABLE, error));
    muster_status status =
        file_create(&out, shards_file_name(directory, self->shards.begin).text, error);
    if (status == MUSTER_OK) {
        status = write_shards(self, &out, parts, records, error);
    }
    if (status == MUSTER_OK) {
        status = file_finish(&out, error);
    }
    file_close(&out);
    free(parts);
    return status;
}

static muster_status load_shard(catalog *self, const manifest *from, size_t shard,
                                byte_array *bytes, muster_error *error)
{
    struct {
        table_spec spec;
        uint64_t count;
    } head;
    TRY(shards_read(from, &from->shards[shard], bytes, error));
    size_t at = 0;
    while (bytes->count - at >= sizeof head) {
        named_table *into;
        memcpy(&head, bytes->at + at, sizeof head);
        at += sizeof head;
        TRY(catalog_define(self, &head.spec, &into, error));
        table *rows = &into->rows;
        if (head.count > (bytes->count - at) / rows->stride) {
            at -= sizeof head;
            break;
        }
        TRY(named_table_reserve(into, head.count, error));
        memcpy(table_entry(rows, shard, 0), bytes->at + at, head.count * rows->stride);
        at += head.count * rows->stride;
        rows->counts[shard] = head.count;
        table_index(rows, shard);
    }
    return at == bytes->count ? MUSTER_OK
                              : FAIL(error, MUSTER_DAMAGED, "%s holds a table that is cut short",
                                     from->directory.text);
}

muster_status catalog_load(catalog *self, const manifest *from, muster_error *error)
{
    byte_array bytes = {0};
    muster_status status = MUSTER_OK;
    for (size_t shard = self->shards.begin; status == MUSTER_OK && shard < self->shards.end;
         shard++) {
        status = load_shard(self, from, shard, &bytes, error);
    }
    free(bytes.at);
    return status;
}
