#include "export/whole_model.h"

#include "base/background.h"
#include "base/sort.h"
#include "checkpoint/shards.h"
#include "model/model_writer.h"

#define LEAST_BYTES_SYNCED_EARLY ((uint64_t)1 << 20)

/* One thread's shard, and the ids in it that stay. */
typedef struct {
    store store;
    pair_array order;
    ARRAY(const entry *) entries;
} shard_reader;

typedef struct {
    const whole_model_request *request;
    shard_reader *readers; /* One for each thread. */
    size_t reader_count;
    uint64_t counts[SHARD_COUNT];     /* Of the ids that stay in each shard. */
    uint64_t firsts[SHARD_COUNT + 1]; /* Where each shard's ids begin in the model. */
    model_writer writer;
    background syncing; /* Of the writer's file. */
} export;

static void export_free(export *self)
{
    for (size_t i = 0; self->readers != NULL && i < self->reader_count; i++) {
        store_close(&self->readers[i].store);
        free(self->readers[i].order.at);
        free(self->readers[i].entries.at);
    }
    free(self->readers);
    background_discard(&self->syncing);
    model_writer_close(&self->writer);
}

/* Sets *out to a store that has the shard. Unless the origin holds one, it is `loaded`. */
static muster_status find_shard(const model_origin *origin, size_t shard, store *loaded,
                                const store **out, muster_error *error)
{
    *out = origin->held != NULL ? origin->held : loaded;
    if (origin->held != NULL) {
        return MUSTER_OK;
    }
    store_close(loaded);
    TRY(store_open(loaded, origin->plan, (range){shard, shard + 1},
                   manifest_newest_layer(origin->from)[shard].entries, NULL, error));
    return shards_load(loaded, origin->from, false, NULL, error);
}

/* Lists the key and the number of each of a shard's entries that stay. */
static muster_status list_ids(const whole_model_request *request, const table *all, size_t shard,
                              pair_array *out, muster_error *error)
{
    TRY(ARRAY_RESERVE(out, all->counts[shard], error));
    out->count = 0;
    for (size_t i = 0; i < all->counts[shard]; i++) {
        entry *next = table_entry(all, shard, i);
        if (request->is_followed) {
            next->idle_runs = 0;
        }
        out->at[out->count] = (sort_pair){next->key, i};
        out->count += next->idle_runs < request->expire_after;
    }
    return MUSTER_OK;
}

static muster_status count_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    export *self = context;
    const model_origin *origin = self->request->origin;
    self->counts[shard] = origin->held != NULL ? store_table(origin->held)->counts[shard]
                                               : manifest_newest_layer(origin->from)[shard].entries;
    if (self->request->expire_after != UINT64_MAX) {
        shard_reader *mine = &self->readers[thread];
        const store *held;
        TRY(find_shard(origin, shard, &mine->store, &held, error));
        TRY(list_ids(self->request, store_table(held), shard, &mine->order, error));
        self->counts[shard] = mine->order.count;
    }
    return MUSTER_OK;
}

static muster_status write_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    const export *self = context;
    shard_reader *mine = &self->readers[thread];
    const store *held;
    TRY(find_shard(self->request->origin, shard, &mine->store, &held, error));
    TRY(list_ids(self->request, store_table(held), shard, &mine->order, error));
    TRY(sort_pairs(mine->order.at, mine->order.count, error));
    TRY(ARRAY_RESERVE(&mine->entries, mine->order.count, error));
    for (size_t i = 0; i < mine->order.count; i++) {
        mine->entries.at[i] = table_entry(store_table(held), shard, mine->order.at[i].value);
    }
    const pull_view view = store_view(held, false);
    TRY(model_writer_ids(&self->writer, &held->plan.rules, view.mass, self->firsts[shard],
                         mine->entries.at, mine->order.count, error));
    model_writer_end_shard(&self->writer, shard);
    const range dense = shard_dense_range((range){shard, shard + 1}, held->plan.dense_count);
    return model_writer_dense(&self->writer, dense.begin,
                              store_dense(held, view) + (dense.begin - held->dense.begin),
                              dense.end - dense.begin, error);
}

static muster_status sync_file(void *context, muster_error *error)
{
    return file_sync(context, error);
}

/* Starting the disk is not enough, since a virtual one may only cache what it gets until a sync. So
 * a thread syncs the tensors at once, and the last sync has only the checksum left. */
static muster_status finish_beside_other_work(export *self, muster_error *error)
{
    model_writer *writer = &self->writer;
    if (writer->layout.size >= LEAST_BYTES_SYNCED_EARLY) {
        TRY(background_start(&self->syncing, sync_file, &writer->file, error));
    }
    TRY(model_writer_seal(writer, error));
    TRY(self->request->while_syncing(self->request->context, error));
    TRY(background_finish(&self->syncing, error));
    return file_finish(&writer->file, error);
}

muster_status whole_model_write(const whole_model_request *request, written_model *out,
                                muster_error *error)
{
    const model_origin *origin = request->origin;
    pool *threads = origin->threads;
    assert(origin->held == NULL || !request->is_followed);
    SCOPED(export_free)
    export self = {.request = request,
                   .reader_count = threads != NULL ? pool_threads(threads) : 1,
                   .writer.threads = threads};
    TRY(ALLOCATE(&self.readers, self.reader_count, error));
    TRY(pool_run_or_loop(threads, SHARD_COUNT, count_shard, &self, error));
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        self.firsts[shard + 1] = self.firsts[shard] + self.counts[shard];
    }
    TRY(model_writer_open(&self.writer, request->name, origin->graph, self.firsts[SHARD_COUNT],
                          origin->extras, request->metadata, error));
    TRY(pool_run_or_loop(threads, SHARD_COUNT, write_shard, &self, error));
    TRY(request->while_syncing != NULL ? finish_beside_other_work(&self, error)
                                       : model_writer_finish(&self.writer, error));
    *out = (written_model){.ids = self.firsts[SHARD_COUNT],
                           .checksum = self.writer.checksum,
                           .bytes = self.writer.header_end + self.writer.layout.size};
    return MUSTER_OK;
}
