#include "executor/local_executor.h"

#include "base/machine.h"
#include "checkpoint/shards.h"
#include "gpu/gpu.h"

typedef struct {
    executor executor;
    const plan *plan;
    const cpu_kernel *kernel;
    pool *threads;
    store store;
    slice_workspace *workspaces; /* One for each thread, or for each slice of a job in stages. */
    size_t workspace_count;

    const batch_job *job; /* In progress. */
    slice_result results[STORE_MAX_SLICES];
} local_executor;

static muster_status touch_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    table_touch(context, shard);
    return MUSTER_OK;
}

static muster_status begin(executor *base, const manifest *from, muster_error *error)
{
    local_executor *self = (local_executor *)base;
    store_close(&self->store);
    TRY(store_open(&self->store, &self->plan->store, ALL_SHARDS,
                   table_capacity_for(self->plan->expected_ids), self->kernel, error));
    self->store.trusts_pulls = true;
    /* A page that is first cleared within a step keeps every other thread waiting. */
    TRY(pool_run(self->threads, SHARD_COUNT, touch_shard, store_table(&self->store), error));
    if (from != NULL) {
        return shards_load(&self->store, from, true, self->threads, error);
    }
    plan_first_weights(self->plan, &self->store);
    return MUSTER_OK;
}

static muster_status run_slice(void *context, size_t index, size_t thread, muster_error *error)
{
    local_executor *self = context;
    const slice_job job = plan_slice(self->plan, self->job, index);
    const bool is_staged = self->plan->has_stages && job.tag.trains;
    return compute_slice(&self->workspaces[is_staged ? index : thread], &self->plan->compute,
                         self->kernel, &self->store.params, &job, &self->results[index], error);
}

static muster_status compute(executor *base, const batch_job *job, step_report *report,
                             muster_error *error)
{
    local_executor *self = (local_executor *)base;
    const size_t slices = plan_slice_count(self->plan, job);
    self->job = job;
    TRY(pool_run(self->threads, slices, run_slice, self, error));
    for (size_t i = 0; i < slices; i++) {
        step_report_add(report, &self->results[i], plan_slice(self->plan, job, i).count);
    }
    return MUSTER_OK;
}

static muster_status apply(executor *base, const batch_job *job, step_report *report,
                           muster_error *error)
{
    local_executor *self = (local_executor *)base;
    const uint64_t start_ns = clock_ns();
    TRY(store_apply(&self->store, plan_slice_count(self->plan, job), self->threads, error));
    report->apply_ns += clock_ns() - start_ns;
    report->ids = table_count(store_table(&self->store));
    return MUSTER_OK;
}

static muster_status write_layer(void *context, const layer_job *job, shard_record *records,
                                 muster_error *error)
{
    local_executor *self = context;
    pool *idle_threads = self->store.snapshot->is_concurrent ? NULL : self->threads;
    return shards_write(&self->store, job, idle_threads, NULL, records, error);
}

static muster_status take_snapshot(executor *base, const claim *owner, uint64_t step, bool goes_on,
                                   snapshot_source *out, muster_error *error)
{
    local_executor *self = (local_executor *)base;
    *out = (snapshot_source){.write = write_layer, .context = self};
    return shards_snapshot(&self->store, goes_on ? owner->directory.text : NULL, &out->sizes,
                           error);
}

static void free_executor(executor *base)
{
    local_executor *self = (local_executor *)base;
    for (size_t i = 0; self->workspaces != NULL && i < self->workspace_count; i++) {
        slice_workspace_free(&self->workspaces[i]);
    }
    free(self->workspaces);
    store_close(&self->store);
    free(self);
}

muster_status local_executor_create(const plan *steps, const cpu_kernel *kernel, pool *threads,
                                    size_t gpus, executor **out, muster_error *error)
{
    local_executor *self;
    TRY(ALLOCATE(&self, 1, error));
    self->executor = (executor){.begin = begin,
                                .compute = compute,
                                .apply = apply,
                                .drain = executor_drain_nothing,
                                .snapshot = take_snapshot,
                                .free = free_executor};
    self->plan = steps;
    self->kernel = kernel;
    self->threads = threads;
    *out = &self->executor;
    if (pool_threads(threads) < gpus) {
        return FAIL(error, MUSTER_INVALID, "%zu GPUs need a thread each; raise --threads", gpus);
    }
    self->workspace_count = plan_workspaces(steps, pool_threads(threads));
    TRY(ALLOCATE(&self->workspaces, self->workspace_count, error));
    for (size_t i = 0; gpus > 0 && i < pool_threads(threads); i++) {
        TRY(gpu_attach(&self->workspaces[i], i % gpus, error));
    }
    return MUSTER_OK;
}
