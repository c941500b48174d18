/* A training step is two rounds of the threads, and each also does part of the next step:
 *
 *   by slice   compute this step's slices, and prepare those of the next
 *   by shard   apply this step's gradients, and pull for the next step's slices
 *
 * A slice or a shard stays with the same thread from step to step, so only keys, values and
 * gradients pass between cores. If there are at least two threads for each slice, they form its
 * team (graph/team.h). */
#include "executor/local_executor.h"

#include "base/machine.h"
#include "checkpoint/shards.h"
#include "gpu/gpu.h"

/* So much of a new table's memory is cleared before its first step, and the rest as it fills. */
#define FIRST_TOUCHED_BYTES ((uint64_t)128 << 20)
#define PARTS_TOUCHED_AHEAD 2
#define MOST_PREPARED_ROWS 8192

/* The slices of one training step, made ready before they are computed. */
typedef struct {
    ARRAY(prepared_slice) slices; /* As many as any step has had. */
    uint64_t step;                /* Whose slices they are. */
    size_t rows;                  /* Of that step's batch, or 0 if nothing is prepared. */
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
    prepared_step prepared[2]; /* See prepared_for(). */
    slice_pull pulls[STORE_MAX_SLICES]; /* Those of the step that was prepared last. */

    const batch_job *job; /* In progress. */
    size_t slices;        /* Of that job. */
    bool is_prepared;     /* Those slices have been prepared and pulled. */
    batch_job upcoming;   /* The job whose slices are being prepared. It may have no rows. */
    slice_result results[STORE_MAX_SLICES];
    uint64_t preparing_ns[STORE_MAX_SLICES]; /* What each of the upcoming slices took. */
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

bool local_executor_prepares(const plan *steps, size_t threads)
{
    return steps->batch_rows <= MOST_PREPARED_ROWS ||
           threads > divide_up(steps->batch_rows, steps->slice_rows);
}

static bool has_spare_threads(const local_executor *self)
{
    return pool_threads(self->threads) > self->full_slices;
}

/* Only spare threads prepare a slice while the one before it may still be waiting for its turn. */
static prepared_step *prepared_for(local_executor *self, uint64_t step)
{
    return &self->prepared[has_spare_threads(self) ? step % 2 : 0];
}

static muster_status run_slice(local_executor *self, size_t index, size_t thread,
                               muster_error *error)
{
    slice_job job = plan_slice(self->plan, self->job, index);
    if (self->is_prepared) {
        job.prepared = &prepared_for(self, job.tag.step)->slices.at[index];
        job.prepared->dense = self->store.weights;
    }
    slice_team helpers = self->teams;
    helpers.leader = thread;
    job.team = helpers.size > 0 && self->slices <= self->full_slices ? &helpers : NULL;
    const bool is_staged = self->plan->has_stages && job.tag.trains;
    return compute_slice(&self->workspaces[is_staged ? index : thread], &self->plan->compute,
                         self->kernel, &self->store.params, &job, &self->results[index], error);
}

/* Makes `rows` those of the upcoming job, which trains at `step`. They may be NULL for none. */
static muster_status announce(local_executor *self, uint64_t step, const row_list *rows,
                              muster_error *error)
{
    static const row_list no_rows;
    prepared_step *into = prepared_for(self, step);
    self->upcoming =
        (batch_job){.step = step, .batch = rows != NULL ? rows : &no_rows, .trains = true};
    while (into->slices.count < plan_slice_count(self->plan, &self->upcoming)) {
        TRY(ARRAY_APPEND(&into->slices, &(prepared_slice){0}, 1, error));
    }
    return MUSTER_OK;
}

static muster_status prepare_upcoming(void *context, size_t index, size_t thread,
                                      muster_error *error)
{
    local_executor *self = context;
    const uint64_t start_ns = clock_ns();
    const slice_job job = plan_slice(self->plan, &self->upcoming, index);
    prepared_slice *into = &prepared_for(self, job.tag.step)->slices.at[index];
    TRY(prepare_slice(into, &self->plan->compute, &job, error));
    self->pulls[index] = (slice_pull){.list = &into->keys, .values = into->values.at};
    self->preparing_ns[index] = clock_ns() - start_ns;
    return MUSTER_OK;
}

static void report_preparing(const local_executor *self, step_report *report)
{
    for (size_t i = 0; i < plan_slice_count(self->plan, &self->upcoming); i++) {
        report->slices.phase_ns[PHASE_DEDUPE] += self->preparing_ns[i];
    }
}

/* Prepares and pulls the job's slices, unless the step before has done that. */
static muster_status catch_up(local_executor *self, step_report *report, muster_error *error)
{
    const batch_job *job = self->job;
    prepared_step *own = prepared_for(self, job->step);
    const bool is_ready = own->step == job->step && own->rows == job->batch->count;
    own->rows = 0; /* Computing uses the slices up. */
    if (is_ready) {
        return MUSTER_OK;
    }
    TRY(announce(self, job->step, job->batch, error));
    TRY(pool_run_evenly(self->threads, self->slices, prepare_upcoming, self, error));
    report_preparing(self, report);
    const uint64_t start_ns = clock_ns();
    TRY(store_pull_jointly(&self->store, self->pulls, self->slices, self->threads, error));
    report->apply_ns += clock_ns() - start_ns;
    return MUSTER_OK;
}

/* With spare threads, the job's slices come first, and then the upcoming ones. */
static muster_status run_or_prepare(void *context, size_t task, size_t thread, muster_error *error)
{
    local_executor *self = context;
    return task < self->slices ? run_slice(self, task, thread, error)
                               : prepare_upcoming(self, task - self->slices, thread, error);
}

/* With none, the thread that has computed a slice prepares the one that takes its place. */
static muster_status run_and_prepare(void *context, size_t task, size_t thread, muster_error *error)
{
    local_executor *self = context;
    TRY(run_slice(self, task, thread, error));
    return self->upcoming.batch->count > 0 ? prepare_upcoming(self, task, thread, error)
                                           : MUSTER_OK;
}

static muster_status compute(executor *base, const batch_job *job, step_report *report,
                             muster_error *error)
{
    local_executor *self = (local_executor *)base;
    self->job = job;
    self->slices = plan_slice_count(self->plan, job);
    self->is_prepared = job->trains && slice_pulls(job->kind) &&
                        local_executor_prepares(self->plan, pool_threads(self->threads));
    TRY(self->is_prepared ? catch_up(self, report, error) : MUSTER_OK);
    const bool looks_ahead = self->is_prepared && slice_is_whole(job->kind) && job->next != NULL &&
                             job->next->count == job->batch->count;
    TRY(announce(self, job->step + 1, looks_ahead ? job->next : NULL, error));
    const size_t tasks = self->slices + plan_slice_count(self->plan, &self->upcoming);
    TRY(self->is_prepared && !has_spare_threads(self)
            ? pool_run_evenly(self->threads, self->slices, run_and_prepare, self, error)
            : pool_run(self->threads, tasks, run_or_prepare, self, error));
    for (size_t i = 0; i < self->slices; i++) {
        step_report_add(report, &self->results[i], plan_slice(self->plan, job, i).count);
    }
    report_preparing(self, report);
    return MUSTER_OK;
}

static muster_status apply(executor *base, const batch_job *job, step_report *report,
                           muster_error *error)
{
    local_executor *self = (local_executor *)base;
    const uint64_t start_ns = clock_ns();
    const batch_job *next = &self->upcoming;
    self->store.aging = job->aging;
    TRY(store_apply_and_pull(&self->store, plan_slice_count(self->plan, job), self->pulls,
                             plan_slice_count(self->plan, next), self->threads, error));
    prepared_for(self, next->step)->step = next->step;
    prepared_for(self, next->step)->rows = next->batch->count;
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
        for (size_t i = 0; i < step->slices.count; i++) {
            prepared_slice_free(&step->slices.at[i]);
        }
        free(step->slices.at);
    }
    free(self->teams.scratch);
    free(self->workspaces);
    store_close(&self->store);
    free(self);
}

/* Gives each slice a team, if there are threads enough. */
static muster_status form_teams(local_executor *self, muster_error *error)
{
    const size_t threads = pool_threads(self->threads);
    self->full_slices = divide_up(self->plan->batch_rows, self->plan->slice_rows);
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
    return form_teams(self, error);
}
