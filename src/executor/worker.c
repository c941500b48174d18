/* A worker: threads that take slices from the link and compute them against the servers.
 *
 * The threads that take slices are the leaders. If a step has few slices for the worker, the others
 * help them as their teams (graph/team.h). A leader with no slice in this step takes one of the
 * next, and has its rows and keys ready by the time that step comes. A lone leader with several
 * slices in a step prepares each while it waits for the pull of the one before. */
#include "executor/roles.h"

#include "base/machine.h"
#include "epoch/order_cache.h"
#include "executor/backlog.h"
#include "gpu/gpu.h"
#include "metrics/registry.h"
#include "ps/remote.h"

/* So that some slices pull and push while others are on the device. */
#define GPU_THREADS ((size_t)4)

typedef struct worker worker;

/* The rows of one slice. */
typedef struct {
    u64_array words; /* Holds them if the worker has read them itself. */
    row_list list;   /* Points at each. */
} slice_rows;

/* A slice that was prepared while the one before it was being pulled. */
typedef struct {
    uint64_t job_serial;     /* Of the job that it is in. */
    size_t number;           /* Within that job, or 0 if nothing is prepared. */
    slice_job job;           /* With its rows. */
    slice_rows rows;         /* What `job` points at. */
    prepared_slice prepared; /* Its keys. */
    uint64_t spent_ns;       /* On preparing it. */
} slice_ahead;

/* What one leader computes with. */
typedef struct {
    worker *worker;
    remote remote;
    worker_config config;
    slice_workspace workspace;
    const shared_order *order; /* That it last read rows by, or NULL. */
    order_reader reader;
    slice_rows rows;          /* Of the slice that it is computing. */
    slice_ahead ahead;        /* The one after that. */
    f32_array made;           /* What the slice sends back beside its result. */
    slice_team team;          /* Its size is 0 if the leader is alone. */
    taken_slice taken;        /* What it is computing. */
    bool has_given_way;       /* It has left that slice for one of an earlier step. */
    uint64_t applied_steps;   /* Every server of the assignment is known to have applied so many. */
    uint64_t silent_since_ns; /* 0 unless the last slice of this assignment met a silent server. */
} worker_thread;

/* How the threads are employed. */
typedef struct {
    size_t leaders;        /* With fewer of these than threads, each has a team. */
    size_t scratch_floats; /* For each thread of a team. It never shrinks. */
} thread_roles;

struct worker {
    const role_settings *settings;
    session *session;
    const char *coordinator_host;
    order_cache orders;
    const cpu_kernel *kernel;
    dense_cache cache;
    worker_thread *worker_threads;
    size_t thread_count;
    pool *threads;
    pthread_t pool_thread; /* Calls pool_run(), and so is the pool's thread 0. */
    bool has_pool_thread;
    slice_team teams; /* All but the leader. It changes only while no leader runs. */

    pthread_mutex_t lock; /* Guards the fields from here to `should_end`. */
    pthread_cond_t changed;
    worker_config worker_config;
    bool has_config;
    /* Each different payload that a config has brought. A thread may still be reading an
     * old one. */
    ARRAY(byte_array) payloads;
    backlog backlog;
    _Atomic uint64_t next_step; /* The backlog's. It may be read without the lock. */
    byte_array result;          /* For a job's answer. */
    thread_roles roles;         /* Under which the leaders were started. */
    thread_roles wanted_roles;  /* If these differ, the leaders end, and are started again. */
    bool should_end;
};

/* Ends a wait for the servers. A slice that waits for its step gives way to one of an earlier step,
 * which it may be waiting for. */
static muster_status check_slice(void *context, muster_error *error)
{
    worker_thread *self = context;
    const held_job *job = self->taken.job;
    self->has_given_way =
        job->given.spans_steps && self->worker->next_step < self->taken.slice->job.tag.step;
    return job->status == MUSTER_OK && !self->has_given_way
               ? MUSTER_OK
               : FAIL(error, MUSTER_LOST, "the slice was cancelled");
}

/* Answers the jobs that have ended, after any change to the backlog. `made` is for the caller's own
 * job, which is the only one that can have succeeded. */
static void answer_ended_jobs(worker *self, span made)
{
    thread_assert_locked(&self->lock);
    for (held_job *job; (job = backlog_remove_ended(&self->backlog)) != NULL; held_job_free(job)) {
        const muster_status status =
            job->status != MUSTER_OK
                ? job->status
                : slice_result_write(&job->sum.result, job->sum.rows, &self->result, &job->error);
        const bool is_done = status == MUSTER_OK;
        session_answer(self->session, job->id, status, job->error.text,
                       is_done ? (span){self->result.at, self->result.count} : span_of(""),
                       is_done ? made : span_of(""));
    }
    self->next_step = backlog_next_step(&self->backlog);
}

/* Has every leader that waits for the servers call check_slice() now. */
static void wake_leaders(worker *self)
{
    for (size_t i = 0; i < self->thread_count; i++) {
        if (self->worker_threads[i].taken.job != NULL) {
            event_loop_wake(&self->worker_threads[i].remote.client.loop);
        }
    }
}

static void cancel_jobs(worker *self)
{
    for (held_job *job = self->backlog.jobs; job != NULL; job = job->next) {
        held_job_fail(job, MUSTER_LOST, &(muster_error){"the slice was cancelled"});
    }
    answer_ended_jobs(self, span_of(""));
    wake_leaders(self);
}

static bool may_leaders_go_on(const worker *self)
{
    return !self->should_end && self->roles.leaders == self->wanted_roles.leaders &&
           self->roles.scratch_floats == self->wanted_roles.scratch_floats;
}

/* Waits for a slice, and takes up the worker config that goes with it. Returns false instead when
 * the leaders are to end. */
static bool take_slice(worker *self, worker_thread *mine)
{
    LOCK_SCOPE(&self->lock);
    while (may_leaders_go_on(self) && (mine->taken = backlog_take(&self->backlog)).job == NULL) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    self->next_step = backlog_next_step(&self->backlog);
    if (mine->remote.client.team.assignment_id != self->worker_config.team.assignment_id) {
        remote_use(&mine->remote, &self->worker_config.team, self->worker_config.is_exact);
        worker_config_copy(&self->worker_config, &mine->config);
        mine->silent_since_ns = mine->applied_steps = mine->ahead.number = 0;
    }
    return mine->taken.job != NULL;
}

static void slice_rows_free(slice_rows *self)
{
    free(self->words.at);
    free(self->list.at);
}

/* Gives a slice of the leader's job its rows, which it reads if they did not come. */
static muster_status take_rows(worker_thread *mine, const received_slice *given, slice_rows *rows,
                               slice_job *out, muster_error *error)
{
    span data = given->data;
    const received_job *job = &mine->taken.job->given;
    if (job->order.name[0] != '\0' && data.size == 0) {
        if (order_cache_hold(&mine->worker->orders, &job->order, &mine->order, error) !=
            MUSTER_OK) {
            return SLICE_NEEDS_ROWS;
        }
        const order_place first = {
            .order = mine->order, .epoch = job->epoch, .position = given->position};
        rows->words.count = 0;
        if (order_reader_read(&mine->reader, first, given->job.count, &rows->words, error) !=
            MUSTER_OK) {
            return SLICE_NEEDS_ROWS;
        }
        data = (span){(const char *)rows->words.at, rows->words.count * sizeof *rows->words.at};
    }
    *out = given->job;
    return slice_job_take_rows(out, data, &mine->config.plan, &rows->list, error);
}

static size_t taken_number(const worker_thread *mine)
{
    return (size_t)(mine->taken.slice - mine->taken.job->given.slices.at);
}

/* A slice of a later step can wait until this one is confirmed. One that cannot be prepared fails
 * again in its own turn. */
static void prepare_next(void *context)
{
    worker_thread *mine = context;
    const held_job *job = mine->taken.job;
    const size_t number = taken_number(mine) + 1;
    const received_slice *next = &job->given.slices.at[number];
    slice_ahead *ahead = &mine->ahead;
    if (mine->worker->roles.leaders > 1 || number == job->given.slices.count ||
        next->job.tag.step != mine->taken.slice->job.tag.step) {
        return;
    }
    muster_error ignored;
    const uint64_t start_ns = clock_ns();
    const bool is_prepared =
        take_rows(mine, next, &ahead->rows, &ahead->job, &ignored) == MUSTER_OK &&
        prepare_slice(&ahead->prepared, &mine->config.plan, &ahead->job, &ignored) == MUSTER_OK;
    ahead->job_serial = job->serial;
    ahead->number = is_prepared ? number : 0;
    ahead->spent_ns = clock_ns() - start_ns;
}

/* Makes a job of the slice that was taken, and tells how long that took, now or earlier. */
static muster_status begin_slice(worker_thread *mine, slice_job *out, uint64_t *spent_ns,
                                 muster_error *error)
{
    const slice_ahead ahead = mine->ahead;
    mine->ahead.number = mine->ahead.spent_ns = 0;
    if (ahead.number > 0 && ahead.number == taken_number(mine) &&
        ahead.job_serial == mine->taken.job->serial) {
        mine->ahead.rows = mine->rows;
        mine->rows = ahead.rows;
        *out = ahead.job;
        out->prepared = &mine->ahead.prepared;
        *spent_ns = ahead.spent_ns;
        return MUSTER_OK;
    }
    const uint64_t start_ns = clock_ns();
    TRY(take_rows(mine, mine->taken.slice, &mine->rows, out, error));
    *spent_ns = clock_ns() - start_ns;
    return MUSTER_OK;
}

/* The time for which the slice waited for its step, or for the next to be prepared, is no part of
 * its outcome. */
static muster_status compute(worker_thread *mine, slice_outcome *out, muster_error *error)
{
    const compute_plan *planned = &mine->config.plan;
    slice_job job;
    uint64_t preparing_ns;
    TRY(begin_slice(mine, &job, &preparing_ns, error));
    const size_t floats = job.count * slice_made_width(job.kind, job.tag.trains, &planned->graph);
    const bool tells_truths = mine->taken.job->given.order.name[0] != '\0' && !job.tag.trains;
    const size_t truths = tells_truths ? job.count * slice_truth_width(planned) : 0;
    TRY(ARRAY_RESERVE(&mine->made, floats + truths + 1, error));
    mine->made.count = floats + truths;
    job.made = mine->made.at;
    job.team = mine->team.size > 0 && mine->taken.job->given.spans_steps ? &mine->team : NULL;
    mine->remote.client.waited_ns = 0;
    const muster_status status = compute_slice(&mine->workspace, planned, mine->worker->kernel,
                                               &mine->remote.params, &job, &out->result, error);
    TRY(status == SLICE_NEEDS_ROWS ? MUSTER_IO : status);
    if (tells_truths) {
        slice_write_truths(&job, planned, job.made + floats);
    }
    uint64_t *spent_ns = out->result.phase_ns;
    spent_ns[PHASE_DEDUPE] += preparing_ns;
    spent_ns[PHASE_PULL] -=
        MIN(spent_ns[PHASE_PULL], MAX(mine->remote.client.waited_ns, mine->ahead.spent_ns));
    out->rows = job.count;
    return MUSTER_OK;
}

/* For a slice of a job that spans steps. If another worker has had the job, the slice's step may be
 * over. Then some server may still wait for a confirmation that the other did not live to send. */
static muster_status compute_and_confirm(worker_thread *mine, slice_outcome *out,
                                         muster_error *error)
{
    ps_client *client = &mine->remote.client;
    const slice_tag tag = mine->taken.slice->job.tag;
    if (tag.step < mine->applied_steps) {
        return MUSTER_OK;
    }
    client->servers_step = 0;
    muster_status status = compute(mine, out, error);
    if (status == MUSTER_OK) {
        status = ps_client_confirm(client, tag, out, error);
    }
    const uint64_t reached = client->servers_step;
    if (status != MUSTER_OK && reached > tag.step) {
        status = ps_client_catch_up(client, reached, error);
    }
    if (status == MUSTER_OK) {
        mine->applied_steps = MAX(tag.step, reached);
    }
    return status;
}

/* A handshake gives up on a frozen server long before the coordinator does. Until the coordinator
 * has had its time, that is no failure of this worker's, which would be sent away for it. Nor is
 * a wait for a step that another worker holds up. */
static muster_status compute_with_retries(worker_thread *mine, slice_outcome *out,
                                          muster_error *error)
{
    ps_client *client = &mine->remote.client;
    const bool spans_steps = mine->taken.job->given.spans_steps;
    client->pulls_wait = spans_steps;
    for (;;) {
        const uint64_t start_ns = clock_ns();
        client->met_silence = client->has_timed_out = mine->has_given_way = false;
        const muster_status status =
            spans_steps ? compute_and_confirm(mine, out, error) : compute(mine, out, error);
        if (status != MUSTER_OK && spans_steps && client->has_timed_out) {
            continue;
        }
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

static void release_slice(worker_thread *mine, muster_status status, const slice_outcome *outcome,
                          const muster_error *why)
{
    worker *self = mine->worker;
    held_job *job = mine->taken.job;
    const bool waits_again = status != MUSTER_OK && mine->has_given_way;
    LOCK_SCOPE(&self->lock);
    backlog_release(mine->taken, !waits_again);
    mine->taken = (taken_slice){0};
    if (status == MUSTER_OK) {
        slice_outcome_add(&job->sum, outcome);
    } else if (waits_again) {
        pthread_cond_signal(&self->changed);
    } else {
        held_job_fail(job, status, why);
    }
    const size_t floats = job->given.spans_steps ? 0 : mine->made.count;
    answer_ended_jobs(self, floats > 0 ? (span){(char *)mine->made.at, floats * sizeof(float)}
                                       : span_of(""));
}

static muster_status lead(void *context, size_t index, size_t thread, muster_error *error)
{
    worker *self = context;
    worker_thread *mine = &self->worker_threads[index];
    metric *slice_time = registry_metric(self->settings->member.events->metrics, METRIC_TIMER,
                                         "slice_seconds", NULL);
    mine->team = self->teams;
    mine->team.leader = thread;
    while (take_slice(self, mine)) {
        slice_outcome outcome = {0};
        const muster_status status = compute_with_retries(mine, &outcome, error);
        uint64_t spent_ns = 0;
        for (size_t i = 0; i < PHASE_COUNT; i++) {
            spent_ns += outcome.result.phase_ns[i];
        }
        metric_time(outcome.rows > 0 ? slice_time : NULL, spent_ns);
        release_slice(mine, status, &outcome, error);
    }
    return MUSTER_OK;
}

/* Takes up the wanted roles, and returns false at the end. Without the memory for teams, the
 * leaders work alone. */
static bool assign_roles(worker *self)
{
    LOCK_SCOPE(&self->lock);
    self->roles = self->wanted_roles;
    const size_t floats = self->roles.scratch_floats;
    if (floats != self->teams.scratch_floats) {
        free(self->teams.scratch);
        self->teams.scratch = aligned_alloc(PASS_ALIGNMENT * sizeof(float),
                                            self->thread_count * floats * sizeof(float));
        self->teams.scratch_floats = floats;
    }
    const bool has_teams = self->roles.leaders < self->thread_count && self->teams.scratch != NULL;
    self->teams.size = has_teams ? self->thread_count / self->roles.leaders : 0;
    return !self->should_end;
}

static void run_pool(void *context)
{
    worker *self = context;
    muster_error never;
    while (assign_roles(self)) {
        if (pool_run(self->threads, self->roles.leaders, lead, self, &never) != MUSTER_OK) {
            abort();
        }
    }
}

static muster_status begin(void *context, const member_link *link, role_offer *out,
                           muster_error *error)
{
    worker *self = context;
    *self = (worker){.settings = self->settings,
                     .session = link->session,
                     .coordinator_host = link->coordinator->host,
                     .orders = {.run = link->directory, .lock = PTHREAD_MUTEX_INITIALIZER},
                     .kernel = self->settings->resources.kernel,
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
                                            .check = check_slice,
                                            .while_pulling = prepare_next,
                                            .context = next};
        TRY(remote_open(&next->remote, &self->cache, &servers, error));
        if (self->settings->has_gpu) {
            TRY(gpu_attach(&next->workspace, self->settings->device, error));
        }
    }
    TRY(pool_create(threads, &self->threads, error));
    self->teams = (slice_team){.threads = self->threads};
    self->wanted_roles.leaders = threads;
    self->next_step = UINT64_MAX;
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
    LOCK_SCOPE(&self->lock);
    /* A slice from an earlier assignment must not reach this one's servers, where its step is yet
     * to come. */
    cancel_jobs(self);
    const muster_status status =
        worker_config_read(body, payload, self->coordinator_host, &self->worker_config, error);
    self->has_config = status == MUSTER_OK;
    return status;
}

/* Teams are formed for a job that has at least two threads for each of its slices in a step. They
 * then also compute what is left of earlier jobs, so their scratch must do for every job. */
static void want_roles_for(worker *self, const received_job *job)
{
    size_t slices = 0;
    size_t rows = 0;
    for (size_t i = 0, in_step = 0; i < job->slices.count; i++) {
        const slice_job *next = &job->slices.at[i].job;
        in_step = i > 0 && next->tag.step == job->slices.at[i - 1].job.tag.step ? in_step + 1 : 1;
        slices = MAX(slices, in_step);
        rows = MAX(rows, next->count);
    }
    thread_roles *wanted = &self->wanted_roles;
    wanted->leaders = self->thread_count;
    if (job->spans_steps && !self->settings->has_gpu && self->thread_count > 1) {
        wanted->leaders = 2 * slices <= self->thread_count ? slices : self->thread_count;
        wanted->scratch_floats = MAX(wanted->scratch_floats,
                                     cpu_pass_thread_floats(&self->worker_config.plan.graph, rows));
    }
}

static muster_status on_job(void *context, uint64_t id, span body, span payload,
                            muster_error *error)
{
    worker *self = context;
    if (!self->has_config) {
        return FAIL(error, MUSTER_IO, "the coordinator sent a job before its configuration");
    }
    held_job *job;
    muster_error why;
    const muster_status status = held_job_create(id, body, payload, &job, &why);
    if (status != MUSTER_OK) {
        held_job_free(job);
        session_answer(self->session, id, status, why.text, span_of(""), span_of(""));
        return MUSTER_OK;
    }
    LOCK_SCOPE(&self->lock);
    want_roles_for(self, &job->given);
    backlog_add(&self->backlog, job);
    self->next_step = backlog_next_step(&self->backlog);
    if (job->given.spans_steps || !may_leaders_go_on(self)) {
        wake_leaders(self);
        pthread_cond_broadcast(&self->changed);
    } else {
        pthread_cond_signal(&self->changed);
    }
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
    cancel_jobs(self);
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    if (self->has_pool_thread) {
        pthread_join(self->pool_thread, NULL);
    }
    pool_free(self->threads);
    for (size_t i = 0; i < self->thread_count; i++) {
        ps_client_close(&self->worker_threads[i].remote.client);
        slice_workspace_free(&self->worker_threads[i].workspace);
        order_reader_free(&self->worker_threads[i].reader);
        slice_rows_free(&self->worker_threads[i].rows);
        slice_rows_free(&self->worker_threads[i].ahead.rows);
        prepared_slice_free(&self->worker_threads[i].ahead.prepared);
        free(self->worker_threads[i].made.at);
    }
    free(self->worker_threads);
    free(self->teams.scratch);
    free(self->result.at);
    for (size_t i = 0; i < self->payloads.count; i++) {
        free(self->payloads.at[i].at);
    }
    free(self->payloads.at);
    order_cache_close(&self->orders);
    dense_cache_close(&self->cache);
}

muster_status role_prepare_gpu(role_settings *settings, muster_error *error)
{
    size_t visible;
    TRY(gpu_count(1, &visible, error));
    settings->device %= visible;
    settings->default_threads = MAX(settings->default_threads, GPU_THREADS);
    return MUSTER_OK;
}

muster_status role_run_worker(const role_settings *settings, muster_error *error)
{
    worker self = {.settings = settings};
    const role_hooks hooks = {.context = &self,
                              .begin = begin,
                              .on_worker_config = on_worker_config,
                              .on_job = on_job,
                              .signal_stops_run = signal_stops_run,
                              .end = end};
    return role_run(settings->member, &hooks, error);
}
