/* A worker: threads that take slices from the link and compute them against the servers. */
#include "executor/roles.h"

#include "base/machine.h"
#include "executor/slice_wire.h"
#include "gpu/gpu.h"
#include "metrics/registry.h"
#include "ps/remote.h"

/* So that some slices pull and push while others are on the device. */
#define GPU_THREADS ((size_t)4)

typedef struct queued_slice {
    struct queued_slice *next;
    uint64_t id;
    uint64_t assignment_id;
    span body;
    span payload;
    uint64_t words[]; /* Holds the payload, and then the body. */
} queued_slice;

typedef struct worker worker;

/* What one thread computes with. */
typedef struct {
    worker *worker;
    remote remote;
    worker_config config;
    slice_workspace workspace;
    row_reader reader;
    byte_array words; /* The rows that `reader` has read. */
    row_list rows;
    f32_array made; /* What the slice sends back beside its result. */
    byte_array result;
    uint64_t silent_since_ns; /* 0 unless the last slice of this assignment met a silent server. */
} worker_thread;

struct worker {
    const role_settings *settings;
    session *session;
    const char *coordinator_host;
    const char *directory; /* The run's. */
    const cpu_kernel *kernel;
    dense_cache cache;
    worker_thread *worker_threads;
    size_t thread_count;
    pool *threads;
    pthread_t pool_thread; /* Calls pool_run(), and so is the pool's thread 0. */
    bool has_pool_thread;

    pthread_mutex_t lock; /* Guards `worker_config` and `queue`. */
    pthread_cond_t changed;
    worker_config worker_config;
    /* Each different payload that a config has brought. A thread may still be reading an
     * old one. */
    ARRAY(byte_array) payloads;
    queued_slice *queue;
    _Atomic uint64_t assignment_id; /* The worker config's; 0 when the link has ended. */
    atomic_bool should_end;

    pthread_mutex_t opening; /* Guards `opened`, whose entries do not change. */
    ARRAY(segment_set *) opened;
};

static muster_status check_assignment(void *context, muster_error *error)
{
    const worker_thread *self = context;
    return self->remote.client.team.assignment_id == self->worker->assignment_id
               ? MUSTER_OK
               : FAIL(error, MUSTER_LOST, "the slice was cancelled");
}

/* Waits for a slice, and takes up the worker config that goes with it. NULL at the end. */
static queued_slice *next_slice(worker *self, worker_thread *mine)
{
    pthread_mutex_lock(&self->lock);
    while (self->queue == NULL && !self->should_end) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    queued_slice *next = self->queue;
    self->queue = next != NULL ? next->next : NULL;
    if (mine->remote.client.team.assignment_id != self->worker_config.team.assignment_id) {
        remote_use(&mine->remote, &self->worker_config.team, self->worker_config.is_exact);
        worker_config_copy(&self->worker_config, &mine->config);
        mine->silent_since_ns = 0;
    }
    pthread_mutex_unlock(&self->lock);
    return next;
}

/* Opens the segments the first time that a job names them. */
static muster_status find_segments(worker *self, const segments_label *label,
                                   const segment_set **out, muster_error *error)
{
    LOCK_SCOPE(&self->opening);
    for (size_t i = 0; i < self->opened.count; i++) {
        if (self->opened.at[i]->label.id == label->id) {
            *out = self->opened.at[i];
            return MUSTER_OK;
        }
    }
    SCOPED(segments_free) segment_set found = {0};
    TRY(segments_open(&found, path_join(self->directory, SEGMENTS_DIRECTORY).text, label, error));
    TRY(ARRAY_RESERVE(&self->opened, self->opened.count + 1, error));
    segment_set *kept;
    TRY(ALLOCATE(&kept, 1, error));
    *kept = found;
    found = (segment_set){0};
    *out = self->opened.at[self->opened.count++] = kept;
    return MUSTER_OK;
}

static muster_status read_rows(worker_thread *mine, received_job *named, muster_error *error)
{
    const segment_set *segments = NULL;
    mine->words.count = 0;
    TRY(find_segments(mine->worker, &named->segments, &segments, error));
    TRY(row_reader_read(&mine->reader, segments, named->runs, &mine->words, error));
    named->data = (span){mine->words.at, mine->words.count};
    return MUSTER_OK;
}

static muster_status compute(worker_thread *mine, const queued_slice *queued, span *made,
                             muster_error *error)
{
    const compute_plan *planned = &mine->config.plan;
    received_job given;
    slice_job *job = &given.job;
    slice_result result;
    /* A slice from an earlier assignment must not reach this one's servers, where its step is yet
     * to come. */
    if (queued->assignment_id != mine->remote.client.team.assignment_id ||
        queued->assignment_id != mine->worker->assignment_id) {
        return FAIL(error, MUSTER_LOST, "the slice was cancelled");
    }
    TRY(slice_job_read(queued->body, queued->payload, &given, error));
    const bool is_named = given.runs.size > 0;
    if (is_named && given.data.size == 0 && read_rows(mine, &given, error) != MUSTER_OK) {
        return SLICE_NEEDS_ROWS;
    }
    TRY(slice_job_take_rows(job, given.data, planned, &mine->rows, error));
    const size_t floats =
        job->count * slice_made_width(job->kind, job->tag.trains, &planned->graph);
    const size_t truths =
        is_named && !job->tag.trains ? job->count * slice_truth_width(planned) : 0;
    TRY(ARRAY_RESERVE(&mine->made, floats + truths + 1, error));
    job->made = mine->made.at;
    const muster_status status = compute_slice(&mine->workspace, planned, mine->worker->kernel,
                                               &mine->remote.params, job, &result, error);
    TRY(status == SLICE_NEEDS_ROWS ? MUSTER_IO : status);
    if (truths > 0) {
        slice_write_truths(job, planned, job->made + floats);
    }
    *made = (span){(char *)job->made, (floats + truths) * sizeof(float)};
    return slice_result_write(&result, job->count, &mine->result, error);
}

/* A handshake gives up on a frozen server long before the coordinator does. Until the coordinator
 * has had its time, that is no failure of this worker's, which would be sent away for it. */
static muster_status compute_with_retries(worker_thread *mine, const queued_slice *queued,
                                          span *made, muster_error *error)
{
    ps_client *client = &mine->remote.client;
    for (;;) {
        const uint64_t start_ns = clock_ns();
        client->met_silence = false;
        const muster_status status = compute(mine, queued, made, error);
        if (status == MUSTER_OK || !client->met_silence) {
            mine->silent_since_ns = 0;
            return status;
        }
        mine->silent_since_ns = mine->silent_since_ns != 0 ? mine->silent_since_ns : start_ns;
        if (clock_ns() - mine->silent_since_ns >= client->timeout_ms * NS_PER_MS) {
            return status;
        }
    }
}

static muster_status work(void *context, size_t index, size_t thread, muster_error *error)
{
    worker *self = context;
    worker_thread *mine = &self->worker_threads[index];
    metric *slice_time = registry_metric(self->settings->member.events->metrics, METRIC_TIMER,
                                         "slice_seconds", NULL);
    for (queued_slice *next; (next = next_slice(self, mine)) != NULL; free(next)) {
        span made = span_of("");
        const uint64_t start_ns = clock_ns();
        const muster_status status = compute_with_retries(mine, next, &made, error);
        metric_time(status == MUSTER_OK ? slice_time : NULL, clock_ns() - start_ns);
        const span body =
            status == MUSTER_OK ? (span){mine->result.at, mine->result.count} : span_of("");
        session_answer(self->session, next->id, status, error->text, body, made);
    }
    return MUSTER_OK;
}

/* The work runs in a pool, for the floating-point mode that a pool sets. */
static void run_pool(void *context)
{
    worker *self = context;
    muster_error never;
    if (pool_run(self->threads, self->thread_count, work, self, &never) != MUSTER_OK) {
        abort();
    }
}

static muster_status begin(void *context, const member_link *link, role_offer *out,
                           muster_error *error)
{
    worker *self = context;
    *self = (worker){.settings = self->settings,
                     .session = link->session,
                     .coordinator_host = link->coordinator->host,
                     .directory = link->directory,
                     .kernel = self->settings->resources.kernel,
                     .opening = PTHREAD_MUTEX_INITIALIZER,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER};
    /* If the run's kernel cannot run here, the coordinator decides whether this one will do. */
    if (!self->settings->resources.is_kernel_pinned &&
        kernel_choose(link->welcome->kernel, &self->kernel, error) != MUSTER_OK) {
        self->kernel = self->settings->resources.kernel;
    }
    const size_t threads = role_threads(self->settings, link->welcome);
    TRY(dense_cache_open(&self->cache, threads, error));
    TRY(ALLOCATE(&self->worker_threads, threads, error));
    while (self->thread_count < threads) {
        worker_thread *next = &self->worker_threads[self->thread_count++];
        next->worker = self;
        /* The timeout is twice the coordinator's, so that it notices a lost server first. */
        const ps_client_settings servers = {.key = link->key,
                                            .timeout_ms = 2 * link->timeout_ms,
                                            .check = check_assignment,
                                            .context = next};
        TRY(remote_open(&next->remote, &self->cache, &servers, error));
        if (self->settings->has_gpu) {
            TRY(gpu_attach(&next->workspace, self->settings->device, error));
        }
    }
    TRY(pool_create(threads, &self->threads, error));
    TRY(thread_start(&self->pool_thread, run_pool, self, error));
    self->has_pool_thread = true;
    *out = (role_offer){.slots = (uint32_t)threads,
                        .kernel = self->settings->has_gpu ? GPU_KERNEL : self->kernel->name};
    return MUSTER_OK;
}

/* Points `payload` at a copy that lasts until the link ends. */
static muster_status keep_payload(worker *self, span *payload, muster_error *error)
{
    byte_array *last =
        self->payloads.count > 0 ? &self->payloads.at[self->payloads.count - 1] : NULL;
    if (last == NULL || last->count != payload->size ||
        memcmp(last->at, payload->data, last->count) != 0) {
        TRY(ARRAY_APPEND(&self->payloads, &(byte_array){0}, 1, error));
        last = &self->payloads.at[self->payloads.count - 1];
        TRY(ARRAY_APPEND(last, payload->data, payload->size, error));
    }
    payload->data = last->at;
    return MUSTER_OK;
}

static muster_status on_worker_config(void *context, span body, span payload, muster_error *error)
{
    worker *self = context;
    TRY(payload.size > 0 ? keep_payload(self, &payload, error) : MUSTER_OK);
    pthread_mutex_lock(&self->lock);
    const muster_status status =
        worker_config_read(body, payload, self->coordinator_host, &self->worker_config, error);
    self->assignment_id = status == MUSTER_OK ? self->worker_config.team.assignment_id : 0;
    pthread_mutex_unlock(&self->lock);
    return status;
}

static muster_status on_job(void *context, uint64_t id, span body, span payload,
                            muster_error *error)
{
    worker *self = context;
    if (self->assignment_id == 0) {
        return FAIL(error, MUSTER_IO, "the coordinator sent a job before its briefing");
    }
    queued_slice *queued = malloc(sizeof *queued + payload.size + body.size);
    if (queued == NULL) {
        return FAIL_MEMORY(error);
    }
    char *body_at = mempcpy(queued->words, payload.data, payload.size);
    if (body.size > 0) {
        memcpy(body_at, body.data, body.size);
    }
    pthread_mutex_lock(&self->lock);
    *queued = (queued_slice){.next = self->queue,
                             .id = id,
                             .assignment_id = self->assignment_id,
                             .body = {body_at, body.size},
                             .payload = {(char *)queued->words, payload.size}};
    self->queue = queued;
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->changed);
    return MUSTER_OK;
}

static bool signal_stops_run(void *context)
{
    const worker *self = context;
    return self->settings->signal_stops_run;
}

static void end(void *context)
{
    worker *self = context;
    pthread_mutex_lock(&self->lock);
    self->should_end = true;
    self->assignment_id = 0;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    if (self->has_pool_thread) {
        pthread_join(self->pool_thread, NULL);
    }
    pool_free(self->threads);
    for (size_t i = 0; i < self->thread_count; i++) {
        ps_client_close(&self->worker_threads[i].remote.client);
        slice_workspace_free(&self->worker_threads[i].workspace);
        row_reader_free(&self->worker_threads[i].reader);
        free(self->worker_threads[i].words.at);
        free(self->worker_threads[i].rows.at);
        free(self->worker_threads[i].made.at);
        free(self->worker_threads[i].result.at);
    }
    free(self->worker_threads);
    for (size_t i = 0; i < self->payloads.count; i++) {
        free(self->payloads.at[i].at);
    }
    free(self->payloads.at);
    for (size_t i = 0; i < self->opened.count; i++) {
        segments_free(self->opened.at[i]);
        free(self->opened.at[i]);
    }
    free(self->opened.at);
    dense_cache_close(&self->cache);
}

muster_status role_run_worker(const role_settings *given, role_extension extend, void *context,
                              muster_error *error)
{
    role_settings settings = *given;
    if (settings.has_gpu) {
        size_t visible;
        TRY(gpu_count(1, &visible, error));
        settings.device %= visible;
        settings.default_threads = MAX(settings.default_threads, GPU_THREADS);
    }
    worker self = {.settings = &settings};
    const role_hooks hooks = {.context = &self,
                              .begin = begin,
                              .on_worker_config = on_worker_config,
                              .on_job = on_job,
                              .signal_stops_run = signal_stops_run,
                              .end = end};
    const role_hooks extended = extend(context, &settings, hooks);
    return role_run(settings.member, &extended, error);
}
