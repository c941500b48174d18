#include "executor/cluster_executor.h"

#include "base/machine.h"
#include "coordinator/server_team.h"
#include "epoch/shared_order.h"
#include "executor/step_queue.h"

/* In async mode, one more batch may be in flight for each so much of the step's square root. */
#define ROOT_STEPS_PER_BATCH 5
/* Lets the control server see a death that a link to the server showed first. */
#define NOTICE_MS 50

typedef struct {
    executor executor;
    const cluster_settings *settings;
    const plan *plan;
    coordinator *host;
    slice_queue *slices;
    server_team servers;
    metric *step_barrier; /* Times the wait for a step's slices. */
    uint64_t ids;         /* In the table, at the last drain. */
    bool is_drained;      /* If so, any jobs are of a validation that was cut short. */
    job_draft draft;      /* For the next job of one slice. */
    step_queue steps;     /* Those that are queued. */
} cluster_executor;

static muster_status load_shards(cluster_executor *self, const manifest *from, muster_error *error)
{
    const plan *steps = self->plan;
    store_plan stores = steps->store;
    stores.max_bytes = 0;
    AUTO_FREE float *dense = NULL;
    if (from == NULL) {
        TRY(ALLOCATE(&dense, stores.dense_count, error));
        graph_initial_weights(&steps->compute.graph, steps->initializer,
                              (range){.end = stores.dense_count}, dense);
    }
    activity_set(&self->host->activity, "the servers to load their shards");
    return ps_client_assign(&self->servers.client, &stores, steps->expected_ids,
                            !self->settings->is_exact, from != NULL ? &from->step : NULL, dense,
                            error);
}

static muster_status begin(executor *base, const manifest *from, muster_error *error)
{
    cluster_executor *self = (cluster_executor *)base;
    const cluster_settings *settings = self->settings;
    job_events *events = settings->control.events;
    const bool is_first = self->servers.times_formed == 0;
    slice_queue_cancel(self->slices);
    step_queue_clear(&self->steps);
    if (!is_first) {
        clock_sleep_ms(NOTICE_MS);
    }
    self->servers.assignment.width = self->plan->store.rules.width;
    self->servers.assignment.dense_count = self->plan->store.dense_count;
    const uint64_t start_ns = clock_ns();
    TRY(server_team_form(&self->servers,
                         is_first ? &settings->first_quorum : &settings->later_quorum, error));
    registry_time(events->metrics, "barrier_seconds", TAGS("barrier", "start"),
                  clock_ns() - start_ns);
    TRY(load_shards(self, from, error));
    self->is_drained = true;
    const worker_config config = {.plan = self->plan->compute,
                                  .team = self->servers.assignment,
                                  .is_exact = settings->is_exact};
    SCOPED(byte_array_free) byte_array body = {0};
    SCOPED(byte_array_free) byte_array payload = {0};
    TRY(worker_config_write(&config, &body, &payload, error));
    const control_server_figures present = control_server_count(self->host->control);
    const size_t slices = divide_up(self->plan->batch_rows, self->plan->slice_rows);
    const size_t servers = config.team.count;
    job_events_note(events, "%zu worker%s, and the table on %zu server%s", present.workers,
                    present.workers == 1 ? "" : "s", servers, servers == 1 ? "" : "s");
    if (is_first && self->settings->is_exact && present.workers > slices) {
        job_events_note(
            events,
            "a step has %zu slices, so only that many workers compute at once; lower --slice, "
            "raise --batch or use --mode async",
            slices);
    }
    return slice_queue_start(self->slices, self->host->control, (span){body.at, body.count},
                             (span){payload.at, payload.count}, error);
}

/* Queues a part of a batch. */
static muster_status submit(cluster_executor *self, const batch_job *of, const slice_job *job,
                            uint64_t *id, muster_error *error)
{
    submitted_job submitted;
    job_draft_clear(&self->draft);
    TRY(job_draft_add(&self->draft, job, &self->plan->compute.graph, of->place, error));
    TRY(slice_queue_submit(self->slices, &self->draft, 0, &submitted, error));
    *id = submitted.id;
    return MUSTER_OK;
}

/* Has every slice of a batch computed, and takes the results in slice order. */
static muster_status compute_exactly(cluster_executor *self, const batch_job *job,
                                     step_report *report, muster_error *error)
{
    const size_t slices = plan_slice_count(self->plan, job);
    uint64_t last_id = 0;
    activity_set(&self->host->activity, job->trains ? "slices" : "validation slices");
    for (size_t i = 0; i < slices; i++) {
        const slice_job next = plan_slice(self->plan, job, i);
        TRY(submit(self, job, &next, &last_id, error));
    }
    const job_message *results;
    size_t count;
    /* Two parties stop together, at a step that they agree on. */
    const collect_goal goal = slice_is_whole(job->kind) ? COLLECT_ALL : COLLECT_ALL_THEN_STOP;
    const uint64_t start_ns = clock_ns();
    TRY(slice_queue_collect(self->slices, goal, SIZE_MAX, &results, &count, error));
    metric_time(job->trains ? self->step_barrier : NULL, clock_ns() - start_ns);
    assert(count == slices);
    const job_message *ordered[STORE_MAX_SLICES];
    for (size_t i = 0; i < count; i++) {
        ordered[slices - 1 - (last_id - results[i].id)] = &results[i];
    }
    const size_t width = slice_made_width(job->kind, job->trains, &self->plan->compute.graph);
    const size_t truths = job->truths != NULL ? slice_truth_width(&self->plan->compute) : 0;
    for (size_t i = 0; i < slices; i++) {
        const slice_job done = plan_slice(self->plan, job, i);
        const char *floats = ordered[i]->payload.at;
        const size_t made_bytes = done.count * width * sizeof(float);
        if (ordered[i]->payload.count != done.count * (width + truths) * sizeof(float)) {
            return FAIL(error, MUSTER_IO, "a worker's result is malformed");
        }
        if (done.made != NULL) {
            memcpy(done.made, floats, made_bytes);
        }
        if (job->truths != NULL) {
            memcpy(job->truths + done.first_row * truths, floats + made_bytes,
                   ordered[i]->payload.count - made_bytes);
        }
        TRY(slice_result_add((span){ordered[i]->body.at, ordered[i]->body.count}, report, error));
    }
    return MUSTER_OK;
}

static muster_status apply(executor *base, const batch_job *job, step_report *report,
                           muster_error *error)
{
    cluster_executor *self = (cluster_executor *)base;
    if (!self->settings->is_exact) {
        return MUSTER_OK; /* The servers apply each batch as it arrives. */
    }
    const uint64_t start_ns = clock_ns();
    activity_set(&self->host->activity, "the servers to apply a step");
    TRY(ps_client_apply(&self->servers.client, job->step, plan_slice_count(self->plan, job),
                        job->aging, &report->ids, error));
    report->apply_ns += clock_ns() - start_ns;
    return MUSTER_OK;
}

static muster_status collect_batches(cluster_executor *self, collect_goal goal, size_t most_jobs,
                                     step_report *out, muster_error *error)
{
    const job_message *results;
    size_t count;
    out->ids = self->ids;
    activity_set(&self->host->activity, "slices");
    TRY(slice_queue_collect(self->slices, goal, most_jobs, &results, &count, error));
    for (size_t i = 0; i < count; i++) {
        TRY(slice_result_add((span){results[i].body.at, results[i].body.count}, out, error));
    }
    return MUSTER_OK;
}

/* The whole batch is one job, which goes out as soon as a worker is free. */
static muster_status train_on_arrival(cluster_executor *self, const batch_job *batch,
                                      step_report *out, muster_error *error)
{
    uint64_t id;
    /* Batches in flight all correct the same error, and together overshoot it. Adagrad's steps
     * shrink with the square root of their count, so the number that is safe grows with it. */
    const size_t most_jobs = 1 + (size_t)sqrt((double)batch->step) / ROOT_STEPS_PER_BATCH;
    TRY(collect_batches(self, COLLECT_UNTIL_ROOM, most_jobs, out, error));
    self->is_drained = false;
    const slice_job job = {.tag = {.step = batch->step, .count = 1, .trains = true},
                           .rows = batch->batch->at,
                           .count = batch->batch->count};
    TRY(submit(self, batch, &job, &id, error));
    /* Two towers have an order for each epoch, which no job may outlast. */
    const shared_order *shared = batch->place.order;
    const bool ends_order =
        shared != NULL && shared->has_towers && batch->place.position + job.count == shared->rows;
    return ends_order ? collect_batches(self, COLLECT_ALL_THEN_STOP, SIZE_MAX, out, error)
                      : MUSTER_OK;
}

static muster_status compute(executor *base, const batch_job *job, step_report *report,
                             muster_error *error)
{
    cluster_executor *self = (cluster_executor *)base;
    return job->trains && !self->settings->is_exact ? train_on_arrival(self, job, report, error)
                                                    : compute_exactly(self, job, report, error);
}

static muster_status drain(executor *base, uint64_t step, step_report *out, muster_error *error)
{
    cluster_executor *self = (cluster_executor *)base;
    if (!self->is_drained) {
        TRY(collect_batches(self, COLLECT_ALL_THEN_STOP, SIZE_MAX, out, error));
    }
    self->is_drained = true;
    TRY(ps_client_apply(&self->servers.client, step, 0, (aging){0}, &self->ids, error));
    out->ids = self->ids;
    return MUSTER_OK;
}

static size_t count_room(executor *base)
{
    return step_queue_room(&((cluster_executor *)base)->steps);
}

static muster_status queue_step(executor *base, const batch_job *job, muster_error *error)
{
    return step_queue_add(&((cluster_executor *)base)->steps, job, error);
}

static muster_status take_step(executor *base, step_report *report, muster_error *error)
{
    cluster_executor *self = (cluster_executor *)base;
    activity_set(&self->host->activity, "slices");
    TRY(step_queue_take(&self->steps, report, error));
    metric_time(self->step_barrier, report->duration_ns - report->apply_ns);
    return MUSTER_OK;
}

static muster_status halt(executor *base, uint64_t *step, muster_error *error)
{
    cluster_executor *self = (cluster_executor *)base;
    activity_set(&self->host->activity, "the servers to halt");
    return step_queue_halt(&self->steps, step, error);
}

static muster_status take_snapshot(executor *base, const claim *owner, uint64_t step, bool goes_on,
                                   snapshot_source *out, muster_error *error)
{
    cluster_executor *self = (cluster_executor *)base;
    activity_set(&self->host->activity, "the servers to save their shards");
    return server_team_snapshot(&self->servers, step, out, error);
}

static void free_executor(executor *base)
{
    cluster_executor *self = (cluster_executor *)base;
    server_team_close(&self->servers);
    job_draft_free(&self->draft);
    step_queue_free(&self->steps);
    free(self);
}

muster_status cluster_executor_open(const cluster_settings *settings, const plan *steps,
                                    coordinator *host, slice_queue *slices, executor **out,
                                    muster_error *error)
{
    cluster_executor *self;
    TRY(ALLOCATE(&self, 1, error));
    self->executor = (executor){.begin = begin,
                                .compute = compute,
                                .apply = apply,
                                .drain = settings->is_exact ? executor_drain_nothing : drain,
                                .snapshot = take_snapshot,
                                .free = free_executor};
    if (settings->is_exact) {
        self->executor.room = count_room;
        self->executor.queue = queue_step;
        self->executor.take = take_step;
        self->executor.halt = halt;
    }
    self->steps.plan = steps;
    self->steps.slices = slices;
    self->steps.servers = &self->servers.client;
    self->settings = settings;
    self->plan = steps;
    self->host = host;
    self->slices = slices;
    self->step_barrier = registry_metric(settings->control.events->metrics, METRIC_TIMER,
                                         "barrier_seconds", TAGS("barrier", "step"));
    *out = &self->executor;
    const server_team_settings team = {.events = settings->control.events,
                                       .most_servers = SHARD_COUNT,
                                       .timeout_ms = settings->control.timeout_ms,
                                       .start_timeout_ms = settings->start_timeout_ms,
                                       .width = steps->store.rules.width,
                                       .dense_count = steps->store.dense_count,
                                       .own_server = {.name = {"the coordinator's table"},
                                                      .kernel = settings->kernel,
                                                      .threads = settings->threads,
                                                      .max_bytes = steps->store.max_bytes}};
    return server_team_open(&self->servers, host, &team, error);
}
