#include "train/export.h"

#include "base/sort.h"
#include "checkpoint/run_directory.h"
#include "checkpoint/shards.h"
#include "feature_store/stored.h"
#include "model/model.h"
#include "model/model_writer.h"
#include "recommend/catalogue_export.h"
#include "train/old_model.h"
#include "trees/tree_state.h"

#define SHARDS_PER_WRITEBACK 8

/* One thread's shard, and the ids in it that stay. */
typedef struct {
    store store;
    pair_array order;
    ARRAY(const entry *) entries;
} shard_reader;

typedef struct {
    const export_request *request;
    const train_settings *settings;
    const plan *plan;
    uint64_t expire_after;
    const manifest *from;
    shard_reader *readers;
    uint64_t counts[SHARD_COUNT];     /* Of the ids that stay in each shard. */
    uint64_t firsts[SHARD_COUNT + 1]; /* Where each shard's ids begin in the model. */
    tensor_list extras;               /* The feature store's tensors. */
    model_writer writer;
} export;

static muster_status read_shard(const export *self, size_t shard, shard_reader *out,
                                muster_error *error)
{
    store_close(&out->store);
    TRY(store_open(&out->store, &self->plan->store, (range){shard, shard + 1},
                   manifest_newest_layer(self->from)[shard].entries, self->settings->kernel,
                   error));
    TRY(shards_load(&out->store, self->from, false, NULL, error));
    store_take_average(&out->store);
    const table *all = store_table(&out->store);
    TRY(ARRAY_RESERVE(&out->order, all->counts[shard], error));
    out->order.count = 0;
    for (size_t i = 0; i < all->counts[shard]; i++) {
        const entry *next = table_entry(all, shard, i);
        out->order.at[out->order.count] = (sort_pair){next->key, i};
        out->order.count += next->idle_runs < self->expire_after;
    }
    return MUSTER_OK;
}

static muster_status count_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    export *self = context;
    self->counts[shard] = manifest_newest_layer(self->from)[shard].entries;
    if (self->expire_after != UINT64_MAX) {
        TRY(read_shard(self, shard, &self->readers[thread], error));
        self->counts[shard] = self->readers[thread].order.count;
    }
    return MUSTER_OK;
}

static muster_status write_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    const export *self = context;
    shard_reader *mine = &self->readers[thread];
    store *held = &mine->store;
    TRY(read_shard(self, shard, mine, error));
    TRY(sort_pairs(mine->order.at, mine->order.count, error));
    TRY(ARRAY_RESERVE(&mine->entries, mine->order.count, error));
    for (size_t i = 0; i < mine->order.count; i++) {
        mine->entries.at[i] = table_entry(store_table(held), shard, mine->order.at[i].value);
    }
    TRY(model_writer_ids(&self->writer, &held->plan.rules, self->firsts[shard], mine->entries.at,
                         mine->order.count, error));
    if (shard % SHARDS_PER_WRITEBACK == SHARDS_PER_WRITEBACK - 1) {
        file_start_writeback(&self->writer.file, self->writer.header_end, self->writer.layout.size);
    }
    return model_writer_dense(&self->writer, held->dense.begin, held->weights,
                              held->dense.end - held->dense.begin, error);
}

/* Lists the tensors that any kind of model may have. */
static muster_status list_extras(export *self, muster_error *error)
{
    TRY(feature_store_tensors(&self->request->data->store, &self->extras, error));
    const named_tensor *fallback_file = self->request->fallback;
    TRY(fallback_file->rows > 0 ? ARRAY_APPEND(&self->extras, fallback_file, 1, error) : MUSTER_OK);
    return MUSTER_OK;
}

static muster_status write_trees(export *self, const char *name, json_t *metadata,
                                 muster_error *error)
{
    SCOPED(tree_state_free) tree_state state = {0};
    TRY(tree_state_load(&state, self->from, error));
    const binning *ids = &state.forest.binning;
    named_tensor tensors[FOREST_TENSORS];
    forest_tensors(&state.forest, tensors);
    TRY(list_extras(self, error));
    TRY(ARRAY_APPEND(&self->extras, tensors, FOREST_TENSORS, error));
    self->firsts[SHARD_COUNT] = ids->keys.count;
    TRY(model_writer_open(&self->writer, name, &self->plan->compute.graph, ids->keys.count,
                          &self->extras, metadata, error));
    TRY(model_writer_codes(&self->writer, ids, error));
    return model_writer_finish(&self->writer, error);
}

static muster_status write_draft(export *self, const char *name, json_t *metadata,
                                 muster_error *error)
{
    pool *threads = self->settings->threads;
    TRY(ALLOCATE(&self->readers, pool_threads(threads), error));
    TRY(pool_run(threads, SHARD_COUNT, count_shard, self, error));
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        self->firsts[shard + 1] = self->firsts[shard] + self->counts[shard];
    }
    TRY(list_extras(self, error));
    TRY(model_writer_open(&self->writer, name, &self->plan->compute.graph,
                          self->firsts[SHARD_COUNT], &self->extras, metadata, error));
    TRY(pool_run(threads, SHARD_COUNT, write_shard, self, error));
    self->writer.threads = threads;
    TRY(model_writer_finish(&self->writer, error));
    const catalogue_request catalogued = {.draft = name,
                                          .metadata = metadata,
                                          .kernel = self->settings->kernel,
                                          .threads = threads,
                                          .events = self->settings->events};
    return graph_has_towers(&self->plan->compute.graph) ? catalogue_export(&catalogued, error)
                                                        : MUSTER_OK;
}

static muster_status write_model(export *self, const claim *owner, json_t *metadata,
                                 muster_error *error)
{
    TRY(run_directory_check_file(owner->run.text, MODEL_FILE_NAME, error));
    TRY(self->request->find_weights(self->request->context, &self->from, error));
    const path draft = claim_draft(owner, MODEL_FILE_NAME);
    muster_status status =
        (plan_has_trees(self->plan) ? write_trees : write_draft)(self, draft.text, metadata, error);
    file_close(&self->writer.file);
    if (status == MUSTER_OK) {
        status = claim_commit(owner, draft.text, MODEL_FILE_NAME, error);
    }
    path_remove(draft.text);
    return status;
}

/* Whether the model that is there is the one of `metadata` already. If so, sets *ids. */
static muster_status find_exported(const char *run, old_model standing, json_t *metadata,
                                   bool *is_exported, uint64_t *ids, muster_error *error)
{
    model existing = {0};
    muster_error ignored;
    const bool is_sound = standing != OLD_MODEL_DISCARDED &&
                          model_open_for(&existing, run, MODEL_INSPECTING, &ignored) == MUSTER_OK;
    const uint64_t old_step = json_count_at(existing.metadata, "step");
    *is_exported = is_sound && json_equal(existing.metadata, metadata);
    *ids = existing.ids;
    model_close(&existing);
    return is_sound && !*is_exported && standing == OLD_MODEL_PROTECTED
               ? old_model_refuse(run, old_step, json_count_at(metadata, "step"), error)
               : MUSTER_OK;
}

static muster_status export_if_needed(export *self, const claim *owner, json_t *metadata,
                                      uint64_t *ids, muster_error *error)
{
    old_model standing;
    bool is_exported;
    TRY(old_model_read(owner->run.text, &standing, error));
    TRY(find_exported(owner->run.text, standing, metadata, &is_exported, ids, error));
    if (!is_exported) {
        TRY(write_model(self, owner, metadata, error));
        *ids = self->firsts[SHARD_COUNT];
    }
    return standing == OLD_MODEL_OF_THIS_RUN
               ? MUSTER_OK
               : old_model_record(owner, OLD_MODEL_OF_THIS_RUN, error);
}

/* The run's identity, and what says which of its models this is. NULL if memory runs out. */
static json_t *make_metadata(const export_request *request)
{
    json_t *metadata = json_copy(request->plan->identity);
    json_t *added =
        json_pack("{sI sO*}", "step", (json_int_t)request->step, "party", request->party);
    int failures = json_object_update_new(metadata, added);
    if (request->plan->has_last_pass) {
        failures |= json_object_set_new(metadata, "last_pass_rows",
                                        json_integer((json_int_t)request->data->valid_count));
    }
    if (failures != 0) {
        json_decref(metadata);
        return NULL;
    }
    return metadata;
}

muster_status export_model(const export_request *request, uint64_t *ids, muster_error *error)
{
    const train_settings *settings = request->settings;
    json_t *metadata = make_metadata(request);
    export self = {.request = request,
                   .settings = settings,
                   .plan = &request->plan->steps,
                   .expire_after = request->plan->expire_after};
    const muster_status status = metadata != NULL
                                     ? export_if_needed(&self, request->owner, metadata, ids, error)
                                     : FAIL_MEMORY(error);
    for (size_t i = 0; self.readers != NULL && i < pool_threads(settings->threads); i++) {
        store_close(&self.readers[i].store);
        free(self.readers[i].order.at);
        free(self.readers[i].entries.at);
    }
    free(self.readers);
    free(self.extras.at);
    json_decref(metadata);
    return status;
}
