#include "export/whole_model.h"

#include "base/sort.h"
#include "checkpoint/shards.h"
#include "model/model_writer.h"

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
} export;

static void export_free(export *self)
{
    for (size_t i = 0; self->readers != NULL && i < self->reader_count; i++) {
        store_close(&self->readers[i].store);
        free(self->readers[i].order.at);
        free(self->readers[i].entries.at);
    }
    free(self->readers);
    model_writer_close(&self->writer);
}

static muster_status read_shard(const whole_model_request *request, size_t shard, shard_reader *out,
                                muster_error *error)
{
    const manifest *from = request->origin->from;
    store_close(&out->store);
    TRY(store_open(&out->store, request->origin->plan, (range){shard, shard + 1},
                   manifest_newest_layer(from)[shard].entries, NULL, error));
    TRY(shards_load(&out->store, from, false, NULL, error));
    store_take_average(&out->store);
    const table *all = store_table(&out->store);
    TRY(ARRAY_RESERVE(&out->order, all->counts[shard], error));
    out->order.count = 0;
    for (size_t i = 0; i < all->counts[shard]; i++) {
        entry *next = table_entry(all, shard, i);
        next->idle_runs = request->is_followed ? 0 : next->idle_runs;
        out->order.at[out->order.count] = (sort_pair){next->key, i};
        out->order.count += next->idle_runs < request->expire_after;
    }
    return MUSTER_OK;
}

static muster_status count_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    export *self = context;
    self->counts[shard] = manifest_newest_layer(self->request->origin->from)[shard].entries;
    if (self->request->expire_after != UINT64_MAX) {
        TRY(read_shard(self->request, shard, &self->readers[thread], error));
        self->counts[shard] = self->readers[thread].order.count;
    }
    return MUSTER_OK;
}

static muster_status write_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    const export *self = context;
    shard_reader *mine = &self->readers[thread];
    store *held = &mine->store;
    TRY(read_shard(self->request, shard, mine, error));
    TRY(sort_pairs(mine->order.at, mine->order.count, error));
    TRY(ARRAY_RESERVE(&mine->entries, mine->order.count, error));
    for (size_t i = 0; i < mine->order.count; i++) {
        mine->entries.at[i] = table_entry(store_table(held), shard, mine->order.at[i].value);
    }
    TRY(model_writer_ids(&self->writer, &held->plan.rules, self->firsts[shard], mine->entries.at,
                         mine->order.count, error));
    model_writer_end_shard(&self->writer, shard);
    return model_writer_dense(&self->writer, held->dense.begin, held->weights,
                              held->dense.end - held->dense.begin, error);
}

muster_status whole_model_write(const whole_model_request *request, written_model *out,
                                muster_error *error)
{
    const model_origin *origin = request->origin;
    pool *threads = origin->threads;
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
    TRY(model_writer_finish(&self.writer, error));
    *out = (written_model){.ids = self.firsts[SHARD_COUNT],
                           .checksum = self.writer.checksum,
                           .bytes = self.writer.header_end + self.writer.layout.size};
    return MUSTER_OK;
}
