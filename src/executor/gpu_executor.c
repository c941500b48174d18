#include "executor/gpu_executor.h"

#include "base/machine.h"
#include "checkpoint/shards.h"
#include "gpu/changes.h"
#include "gpu/gpu.h"
#include "gpu/gpu_search.h"
#include "gpu/queue.h"

#include <inttypes.h>

typedef struct {
    executor executor;
    executor_settings settings;
    store_plan plan; /* That of the steps, less the host's memory that `rows` takes. */
    fusion fused;
    gpu_device device;
    store host; /* As of the last load or checkpoint. While one is written, it is that thread's. */
    bool is_writing_alone; /* Training goes on meanwhile, so the writer cannot have the threads. */
    device_store parameters;
    device_changes changes;
    held_rows rows;
    gpu_queue queue;
    aging expiry;       /* Of a step that has ended a period, until the snapshot that follows it. */
    bool has_old_items; /* A followed run may have read --items again since the device got them. */
} gpu_executor;

/* Gives the device the host's store. */
static muster_status load(gpu_executor *self, muster_error *error)
{
    self->queue.counters =
        (gpu_counters){.entries = (uint32_t)table_count(store_table(&self->host))};
    return device_store_load(&self->parameters, &self->host, gpu_queue_spare_entries(&self->queue),
                             error);
}

static muster_status begin(executor *base, const manifest *from, muster_error *error)
{
    gpu_executor *self = (gpu_executor *)base;
    const plan *steps = self->settings.steps;
    TRY(gpu_queue_drain(&self->queue, error));
    store_close(&self->host);
    TRY(store_open(&self->host, &self->plan, ALL_SHARDS, table_capacity_for(steps->expected_ids),
                   self->settings.kernel, error));
    if (from != NULL) {
        TRY(shards_load(&self->host, from, true, self->settings.threads, error));
    } else {
        plan_first_weights(steps, &self->host);
    }
    self->changes.waiting = 0;
    self->queue.ended = (queue_totals){0};
    self->expiry = (aging){0};
    self->has_old_items = self->settings.is_followed;
    return load(self, error);
}

static gpu_batch_job job_for(const gpu_executor *self, const batch_job *job)
{
    return (gpu_batch_job){.step = job->step,
                           .trains = job->trains,
                           .aging = job->aging,
                           .count = job->batch->count,
                           .rows = job->batch->at,
                           .numbers = job->numbers,
                           .lineup = job->lineup != NULL ? job->lineup->rows : NULL,
                           .held = &self->rows};
}

static muster_status refresh_items(gpu_executor *self, muster_error *error)
{
    const bool is_due = self->has_old_items;
    self->has_old_items = false;
    return is_due ? gpu_queue_reload_items(&self->queue, error) : MUSTER_OK;
}

/* A step that trains is one graph, so all of it is left to `apply`. */
static muster_status compute(executor *base, const batch_job *job, step_report *report,
                             muster_error *error)
{
    gpu_executor *self = (gpu_executor *)base;
    assert(slice_is_whole(job->kind));
    TRY(refresh_items(self, error));
    const gpu_batch_job scoring = job_for(self, job);
    const queue_outputs out = {.outputs = job->made, .truths = job->truths};
    return job->trains ? MUSTER_OK : gpu_queue_score(&self->queue, &scoring, out, error);
}

/* The sums of integers hide a NaN from the weights, so nothing later may be saved. */
static muster_status check_sums(const gpu_executor *self, uint64_t step, muster_error *error)
{
    if (!self->queue.counters.has_diverged || self->settings.is_trial) {
        return MUSTER_OK;
    }
    return FAIL(
        error, MUSTER_INVALID,
        "training diverged by step %" PRIu64
        ": a gradient or the loss is not a number, or is too large for the GPU's sums. Lower "
        "--learning-rate or --dense-rate, and add --fresh. If some rows have huge weights, "
        "--gpu-table host has no such limit, and goes on from the last checkpoint",
        step);
}

static void report_ended(gpu_executor *self, uint64_t start_ns, step_report *report)
{
    queue_totals *ended = &self->queue.ended;
    step_report_add(report, &ended->result, ended->rows);
    *ended = (queue_totals){0};
    report->apply_ns += clock_ns() - start_ns;
    report->ids = self->queue.counters.entries;
}

static muster_status apply(executor *base, const batch_job *job, step_report *report,
                           muster_error *error)
{
    gpu_executor *self = (gpu_executor *)base;
    const uint64_t start_ns = clock_ns();
    const gpu_batch_job whole = job_for(self, job);
    if (job->lineup != NULL && job->lineup->version != self->rows.lineup_version) {
        TRY(gpu_queue_drain(&self->queue, error));
        TRY(held_rows_line_up(&self->rows, &self->device, job->lineup, error));
    }
    assert(self->expiry.expire_after == 0);
    self->expiry = job->aging;
    const queue_outputs out = {.outputs = job->kind == SLICE_WHOLE_SCORED ? job->made : NULL};
    TRY(gpu_queue_train(&self->queue, &whole, out, error));
    report_ended(self, start_ns, report);
    return check_sums(self, job->step + 1, error);
}

static muster_status drain(executor *base, uint64_t step, step_report *report, muster_error *error)
{
    gpu_executor *self = (gpu_executor *)base;
    const uint64_t start_ns = clock_ns();
    TRY(gpu_queue_drain(&self->queue, error));
    report_ended(self, start_ns, report);
    return check_sums(self, step, error);
}

static muster_status write_layer(void *context, const layer_job *job, shard_record *records,
                                 muster_error *error)
{
    gpu_executor *self = context;
    TRY(device_changes_fetch(&self->changes, &self->host, error));
    TRY(shards_snapshot(&self->host, NULL, &(snapshot_sizes){0}, error));
    return shards_write(&self->host, job, self->is_writing_alone ? NULL : self->settings.threads,
                        NULL, records, error);
}

/* The host's store has yet to get the changes, so this leaves out the few bytes of the records'
 * headers. The sizes only choose between a base and a delta. */
static snapshot_sizes estimate_sizes(const gpu_executor *self)
{
    const store *host = &self->host;
    const uint64_t stride = entry_bytes(&host->plan.rules);
    const uint64_t vectors = STORE_DENSE_VECTORS - (host->averages == NULL);
    const uint64_t dense_bytes = vectors * host->plan.dense_count * sizeof(float);
    return (snapshot_sizes){
        .parent_step = host->saved_as.is_known ? host->saved_as.step : MANIFEST_NO_STEP,
        .base_bytes = self->queue.counters.entries * stride + dense_bytes,
        .delta_bytes = self->changes.taken * (stride + sizeof(uint32_t)) + dense_bytes};
}

/* The device's table cannot remove an entry. So the host's does, and then replaces it. */
static muster_status expire_entries(gpu_executor *self, muster_error *error)
{
    table *rows = store_table(&self->host);
    TRY(device_changes_fetch(&self->changes, &self->host, error));
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        aging_expire(rows, shard, self->expiry);
    }
    self->expiry = (aging){0};
    return table_count(rows) < self->queue.counters.entries ? load(self, error) : MUSTER_OK;
}

static muster_status take_snapshot(executor *base, const claim *owner, uint64_t step, bool goes_on,
                                   snapshot_source *out, muster_error *error)
{
    gpu_executor *self = (gpu_executor *)base;
    TRY(check_sums(self, step, error));
    TRY(device_changes_take(&self->changes, &self->parameters, self->queue.counters.entries,
                            &self->host, error));
    TRY(self->expiry.expire_after > 0 ? expire_entries(self, error) : MUSTER_OK);
    self->has_old_items = self->settings.is_followed; /* Each file ends with a snapshot. */
    self->host.step = step;
    self->is_writing_alone = goes_on;
    *out = (snapshot_source){.sizes = estimate_sizes(self), .write = write_layer, .context = self};
    return MUSTER_OK;
}

static void free_executor(executor *base)
{
    gpu_executor *self = (gpu_executor *)base;
    if (self->device.lane != NULL) {
        self->device.module->wait(self->device.lane);
    }
    gpu_search_free(base->search);
    gpu_queue_free(&self->queue);
    held_rows_free(&self->rows, &self->device);
    device_changes_free(&self->changes);
    device_store_free(&self->parameters);
    gpu_device_close(&self->device);
    store_close(&self->host);
    free(self);
}

/* The table comes first. On the device it may need as much again, to grow or for a checkpoint's
 * copy. On the host it keeps room for a quarter more ids than are expected. */
static muster_status hold_rows(gpu_executor *self, muster_error *error)
{
    const dataset *rows = self->settings.rows;
    const feature_store *features = self->settings.store;
    const uint64_t bytes = held_rows_bytes(rows, features);
    size_t free_bytes;
    TRY(gpu_device_check(&self->device,
                         self->device.module->measure(self->device.lane, &free_bytes), error));
    const uint64_t table_bytes =
        device_store_expected_bytes(&self->parameters, gpu_queue_spare_entries(&self->queue));
    if (bytes + 2 * table_bytes > free_bytes - free_bytes / 8) {
        job_events_note(self->settings.events,
                        "the rows' %s do not fit on GPU %zu beside the table, so each step uploads "
                        "its own",
                        text_size(bytes).text, self->device.number);
        return MUSTER_OK;
    }
    const uint64_t host_bytes = held_rows_host_bytes(rows, features);
    const uint64_t ids = self->settings.steps->expected_ids;
    if (host_bytes > 0 &&
        host_bytes + table_bytes_for(&self->plan.rules, ids + ids / 4) > self->plan.max_bytes) {
        job_events_note(self->settings.events,
                        "keeping the rows on GPU %zu takes %s of the host's memory, which the "
                        "table needs, so each step uploads its own",
                        self->device.number, text_size(host_bytes).text);
        return MUSTER_OK;
    }
    self->plan.max_bytes -= host_bytes;
    self->executor.holds_lineup = features->layout.has_towers;
    self->executor.held_rows = features->layout.has_towers ? NULL : rows;
    dataset unpacked_here = *rows; /* A trial runs within a task of the dataset's own threads. */
    unpacked_here.threads = self->settings.threads;
    return held_rows_load(&self->rows, &self->device, &unpacked_here, features, error);
}

muster_status gpu_executor_create(const executor_settings *settings, size_t device, executor **out,
                                  muster_error *error)
{
    gpu_executor *self;
    TRY(ALLOCATE(&self, 1, error));
    *out = &self->executor;
    const plan *steps = settings->steps;
    self->executor = (executor){.begin = begin,
                                .compute = compute,
                                .apply = apply,
                                .drain = drain,
                                .snapshot = take_snapshot,
                                .free = free_executor};
    self->settings = *settings;
    self->plan = steps->store;
    fusion_find(&steps->compute.graph, &self->fused);
    self->parameters = (device_store){.device = &self->device,
                                      .plan = &self->plan,
                                      .model = &steps->compute.graph,
                                      .aligned = &self->fused.graph,
                                      .expected_ids = steps->expected_ids,
                                      .advice = "the last checkpoint is kept, and --gpu-table host "
                                                "goes on from it with the table on the host",
                                      .events = settings->events};
    self->queue = (gpu_queue){.parameters = &self->parameters,
                              .recorder = {.plan = &steps->compute,
                                           .fused = &self->fused,
                                           .advice = "lower --batch",
                                           .slice_rows = steps->slice_rows,
                                           .is_bf16 = gpu_kernel_is_bf16(settings->kernel)}};
    TRY(gpu_device_open(&self->device, device, error));
    TRY(gpu_device_open(&self->changes.fetcher, device, error));
    TRY(gpu_queue_open(&self->queue, MAX(steps->batch_rows, QUEUE_USUAL_ROWS), error));
    if (graph_has_towers(&steps->compute.graph)) {
        TRY(gpu_search_create(device, &self->executor.search, error));
    }
    return settings->is_followed ? MUSTER_OK : hold_rows(self, error);
}
