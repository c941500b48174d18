/* A thread takes a slice at a time. Where a step has fewer slices than there are threads, the
 * others help: they join the slices' teams (graph/team.h), and prepare the slices of the
 * next step. */
#include "executor/local_executor.h"

#include "base/machine.h"
#include "checkpoint/shards.h"
#include "gpu/gpu.h"

/* So much of a new table's memory is cleared before its first step, and the rest as it fills. */
#define FIRST_TOUCHED_BYTES ((uint64_t)128 << 20)
#define PARTS_TOUCHED_AHEAD 2

/* The slices of one step, prepared during the step before. */
typedef struct {
    prepared_slice *slices; /* Has room for those of a full batch. */
    uint64_t step;          /* Whose slices they are. */
    size_t rows;            /* Of that step's batch, or 0 if nothing is prepared. */
} prepared_step;

typedef struct {
    executor executor;
    const plan *plan;
    const cpu_kernel *kernel;
    pool *threads;
    store store;
    size_t touched_parts;        /* Of the table's memory, as table_touch() counts them. */
    slice_workspace *workspaces; /* One for each thread, or for each slice of a job in stages. */
    size_t workspace_count;
    size_t full_slices;        /* Of a full batch. */
    slice_team teams;          /* All but the leader. The size is 0 if threads are too few. */
    prepared_step prepared[2]; /* For the even steps and the odd, if there are spare threads. */

    const batch_job *job; /* In progress. */
    size_t slices;        /* Of that job. */
    slice_result results[STORE_MAX_SLICES];
} local_executor;

static muster_status touch_part(void *context, size_t task, size_t thread, muster_error *error)
{
    local_executor *self = context;
    table_touch(store_table(&self->store), self->touched_parts + task);
    return MUSTER_OK;
}

/* Has all threads clear the table's memory up to that part, since a page that is first cleared
 * within a step keeps every other thread waiting. */
static muster_status touch_table(local_executor *self, size_t parts, muster_error *error)
{
    if (MIN(parts, SHARD_COUNT) <= self->touched_parts) {
        return MUSTER_OK;
    }
    const size_t end =
        MIN(SHARD_COUNT, MAX(parts, self->touched_parts + pool_threads(self->threads)));
    TRY(pool_run(self->threads, end - self->touched_parts, touch_part, self, error));
    self->touched_parts = end;
    return MUSTER_OK;
}

static muster_status begin(executor *base, const manifest *from, muster_error *error)
{
    local_executor *self = (local_executor *)base;
    self->prepared[0].rows = self->prepared[1].rows = 0;
    store_close(&self->store);
    TRY(store_open(&self->store, &self->plan->store, ALL_SHARDS,
                   table_capacity_for(self->plan->expected_ids), self->kernel, error));
    self->store.trusts_pulls = true;
    const uint64_t bytes = table_bytes_for(&self->plan->store.rules, self->plan->expected_ids);
    self->touched_parts = 0;
    TRY(touch_table(
        self, from != NULL ? SHARD_COUNT : divide_up(FIRST_TOUCHED_BYTES * SHARD_COUNT, bytes),
        error));
    if (from != NULL) {
        return shards_load(&self->store, from, true, self->threads, error);
    }
    plan_first_weights(self->plan, &self->store);
    return MUSTER_OK;
}

static muster_status run_slice(local_executor *self, size_t index, size_t thread,
                               muster_error *error)
{
    slice_job job = plan_slice(self->plan, self->job, index);
    const prepared_step *ready = &self->prepared[job.tag.step % 2];
    if (job.tag.trains && ready->step == job.tag.step && ready->rows == self->job->batch->count) {
        job.prepared = &ready->slices[index];
    }
    slice_team helpers = self->teams;
    helpers.leader = thread;
    job.team = helpers.size > 0 && self->slices <= self->full_slices ? &helpers : NULL;
    const bool is_staged = self->plan->has_stages && job.tag.trains;
    return compute_slice(&self->workspaces[is_staged ? index : thread], &self->plan->compute,
                         self->kernel, &self->store.params, &job, &self->results[index], error);
}

/* The job of the step after this one, with no rows if it is not to be prepared. */
static batch_job next_job(const local_executor *self)
{
    static const row_list no_rows;
    const batch_job *job = self->job;
    const bool prepares =
        self->prepared[0].slices != NULL && job->next != NULL && slice_is_whole(job->kind);
    return (batch_job){
        .step = job->step + 1, .batch = prepares ? job->next : &no_rows, .trains = true};
}

/* The job's slices come first, and then those of the next step. */
static muster_status run_task(void *context, size_t task, size_t thread, muster_error *error)
{
    local_executor *self = context;
    if (task < self->slices) {
        return run_slice(self, task, thread, error);
    }
    const size_t index = task - self->slices;
    const batch_job next = next_job(self);
    const slice_job job = plan_slice(self->plan, &next, index);
    return prepare_slice(&self->prepared[next.step % 2].slices[index], &self->plan->compute, &job,
                         error);
}

static muster_status compute(executor *base, const batch_job *job, step_report *report,
                             muster_error *error)
{
    local_executor *self = (local_executor *)base;
    self->job = job;
    self->slices = plan_slice_count(self->plan, job);
    const batch_job next = next_job(self);
    TRY(pool_run(self->threads, self->slices + plan_slice_count(self->plan, &next), run_task, self,
                 error));
    if (job->trains) {
        self->prepared[job->step % 2].rows = 0;
        self->prepared[next.step % 2].step = next.step;
        self->prepared[next.step % 2].rows = next.batch->count;
    }
    for (size_t i = 0; i < self->slices; i++) {
        step_report_add(report, &self->results[i], plan_slice(self->plan, job, i).count);
    }
    return MUSTER_OK;
}

static muster_status apply(executor *base, const batch_job *job, step_report *report,
                           muster_error *error)
{
    local_executor *self = (local_executor *)base;
    const uint64_t start_ns = clock_ns();
    self->store.aging = job->aging;
    TRY(store_apply(&self->store, plan_slice_count(self->plan, job), self->threads, error));
    report->apply_ns += clock_ns() - start_ns;
    report->ids = table_count(store_table(&self->store));
    const size_t filled = report->ids * SHARD_COUNT / MAX(self->plan->expected_ids, 1);
    return touch_table(self, filled + PARTS_TOUCHED_AHEAD, error);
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
    for (prepared_step *step = self->prepared; step < self->prepared + 2; step++) {
        for (size_t i = 0; step->slices != NULL && i < self->full_slices; i++) {
            prepared_slice_free(&step->slices[i]);
        }
        free(step->slices);
    }
    free(self->teams.scratch);
    free(self->workspaces);
    store_close(&self->store);
    free(self);
}

/* Gives the threads that have no slice what they need to help. */
static muster_status employ_spare_threads(local_executor *self, muster_error *error)
{
    const size_t threads = pool_threads(self->threads);
    self->full_slices = divide_up(self->plan->batch_rows, self->plan->slice_rows);
    if (threads > self->full_slices) {
        TRY(ALLOCATE(&self->prepared[0].slices, self->full_slices, error));
        TRY(ALLOCATE(&self->prepared[1].slices, self->full_slices, error));
    }
    if (threads < 2 * self->full_slices) {
        return MUSTER_OK;
    }
    const size_t floats =
        cpu_pass_thread_floats(&self->plan->compute.graph, self->plan->slice_rows);
    self->teams = (slice_team){
        .threads = self->threads,
        .size = threads / self->full_slices,
        .scratch = aligned_alloc(PASS_ALIGNMENT * sizeof(float), threads * floats * sizeof(float)),
        .scratch_floats = floats};
    return self->teams.scratch != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status local_executor_create(const plan *steps, const cpu_kernel *kernel, pool *threads,
                                    range devices, executor **out, muster_error *error)
{
    local_executor *self;
    TRY(ALLOCATE(&self, 1, error));
    self->executor = (executor){.held = &self->store,
                                .begin = begin,
                                .compute = compute,
                                .apply = apply,
                                .drain = executor_drain_nothing,
                                .snapshot = take_snapshot,
                                .free = free_executor};
    self->plan = steps;
    self->kernel = kernel;
    self->threads = threads;
    *out = &self->executor;
    const size_t gpus = devices.end - devices.begin;
    if (pool_threads(threads) < gpus) {
        return FAIL(error, MUSTER_INVALID, "%zu GPUs need a thread each; raise --threads", gpus);
    }
    self->workspace_count = plan_workspaces(steps, pool_threads(threads));
    TRY(ALLOCATE(&self->workspaces, self->workspace_count, error));
    for (size_t i = 0; gpus > 0 && i < pool_threads(threads); i++) {
        TRY(gpu_attach(&self->workspaces[i], devices.begin + i % gpus, error));
    }
    return employ_spare_threads(self, error);
}
