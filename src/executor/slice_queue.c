#include "executor/slice_queue.h"

#include "base/machine.h"
#include "base/thread.h"
#include "epoch/shared_order.h"
#include "executor/leases.h"

/* A wait looks at the workers so often, and asks the servers about late jobs. */
#define PAUSE_MS 500
#define MAX_SLOTS 1024
#define MAX_RESULT_BYTES ((uint64_t)64 << 20)
/* Workers are stuck if no slice finishes in so many timeouts, and in at least STUCK_MS. */
#define STUCK_TIMEOUTS 20
#define STUCK_MS 60000
#define LEAST_TIMED_MS 20 /* Less work says little about a worker's speed. */
/* In the id that a worker is told. Such a job takes no slot, and its answer may come at
 * any time. */
#define SPANS_STEPS ((uint64_t)1 << 62)

typedef struct {
    lease_worker load; /* First, so that a pointer to it points to the worker too. */
    short_text name;
    channel *link;
    bool needs_rows;   /* It cannot read them itself. */
    step_report timed; /* Its work since its speed was last noted. */
} slice_worker;

/* Entries past `count` keep their arrays for reuse. */
typedef struct {
    size_t count;
    job_message at[LEASES_WINDOW];
} result_list;

struct slice_queue {
    control_handler handler;
    job_events *events;
    uint64_t timeout_ms;
    const char *needed_kernel; /* NULL if any will do. */
    order_reader reader;       /* For the thread that runs the steps. */
    u64_array rows;            /* Likewise: what it has read. */
    byte_array body;           /* Likewise: for the next job's message. */
    bool owes_wake;            /* Likewise: the control server has not heard of the last job. */

    pthread_mutex_t lock; /* Guards every field below. */
    pthread_cond_t changed;
    control_server *control; /* NULL before the first start. */
    leases leases;
    job_message jobs[LEASES_WINDOW];  /* By id, modulo the window. */
    job_message spare[LEASES_WINDOW]; /* The arrays of finished jobs. */
    size_t spare_count;
    result_list results[2]; /* One fills while the caller reads the other. */
    size_t filling;         /* The index of the list that fills. */
    collect_goal goal;      /* Of the caller, while it is_collecting. */
    size_t most_jobs;       /* For COLLECT_UNTIL_ROOM. */
    uint64_t end_id;        /* For COLLECT_OLDEST. */
    bool is_collecting;
    bool has_promised_room;    /* For a job that the caller is about to submit. */
    muster_error last_failure; /* Of a job. */
    bool is_held_up;      /* The jobs' `is_holding_up` is what the servers said in this wait. */
    bool has_new_failure; /* Of a job that spans steps, since the servers were last asked. */
    bool awaits_rows;     /* Some job needs_rows, which the thread that runs the steps adds. */
    bool has_told_of_sending;
};

static bool has_lost_shards(const slice_queue *self)
{
    return self->control != NULL && control_server_has_lost_shards(self->control);
}

static bool lacks_rows(const job_message *job)
{
    return job->order != NULL && job->payload.count == 0;
}

static job_message *job_at(slice_queue *self, uint64_t id)
{
    return &self->jobs[id % LEASES_WINDOW];
}

static bool is_collected(slice_queue *self)
{
    thread_assert_locked(&self->lock);
    const leases *jobs = &self->leases;
    if (self->goal == COLLECT_OLDEST) {
        return jobs->oldest >= self->end_id;
    }
    if (self->goal != COLLECT_UNTIL_ROOM) {
        return jobs->unfinished == 0;
    }
    return jobs->unfinished < MIN(leases_count_slots(jobs), self->most_jobs) &&
           jobs->next - jobs->oldest < LEASES_WINDOW / 2;
}

static muster_status admit(void *context, const joining_worker *joining, const Wire__Ready *ready,
                           void **out, muster_error *error)
{
    slice_queue *self = context;
    if (self->needed_kernel != NULL && strcmp(ready->kernel, self->needed_kernel) != 0) {
        return FAIL(error, MUSTER_IO,
                    "it computes with the %s kernel and the run with %s, and exact mode needs one "
                    "kind; train with a --kernel that every machine has, with --gpu on all or "
                    "none, or with --mode async",
                    text_excerpt(span_of(ready->kernel)).text, self->needed_kernel);
    }
    if (ready->slots == 0 || ready->slots > MAX_SLOTS) {
        return FAIL(error, MUSTER_IO, "it offers no threads");
    }
    slice_worker *worker;
    TRY(ALLOCATE(&worker, 1, error));
    *worker = (slice_worker){.load = {.id = joining->id, .slots = ready->slots},
                             .name = joining->name,
                             .link = joining->link};
    pthread_mutex_lock(&self->lock);
    leases_add_worker(&self->leases, &worker->load);
    pthread_mutex_unlock(&self->lock);
    *out = worker;
    return MUSTER_OK;
}

static void on_call_channel(void *context, void *worker, channel *calls)
{
    abort(); /* Only programs have one. */
}

static void finish_job(slice_queue *self, uint64_t id)
{
    /* Its arrays serve the next job, so memory follows the jobs in flight and not the window. */
    if (leases_finish(&self->leases, id) && self->spare_count < LEASES_WINDOW) {
        self->spare[self->spare_count++] = *job_at(self, id);
        *job_at(self, id) = (job_message){0};
    }
}

static muster_status keep_result(slice_queue *self, uint64_t id, span body, span payload,
                                 muster_error *error)
{
    if (!job_at(self, id)->spans_steps) {
        result_list *list = &self->results[self->filling];
        job_message *kept = &list->at[list->count];
        kept->id = id;
        kept->body.count = kept->payload.count = 0;
        TRY(ARRAY_APPEND(&kept->body, body.data, body.size, error));
        TRY(ARRAY_APPEND(&kept->payload, payload.data, payload.size, error));
        list->count++;
    }
    finish_job(self, id);
    return MUSTER_OK;
}

/* Takes a job back from a worker that cannot read its rows. That is no failure of the worker's. If
 * the job is over, its order may just have been removed. */
static void send_rows_from_now(slice_queue *self, slice_worker *to, uint64_t id, const char *why)
{
    leases_return(&self->leases, id, to->load.id);
    leases_note_answer(&to->load, false, clock_ms());
    if (leases_find(&self->leases, id) == NULL) {
        return;
    }
    to->needs_rows = true;
    if (!self->has_told_of_sending) {
        self->has_told_of_sending = true;
        job_events_note(self->events,
                        "sending rows to %s, and to any other worker that cannot read them: %s",
                        to->name.text, why);
    }
}

static void note_speed(slice_worker *of, span result)
{
    if (slice_result_add(result, &of->timed, &(muster_error){{0}}) != MUSTER_OK) {
        return;
    }
    const uint64_t *phase_ns = of->timed.slices.phase_ns;
    const uint64_t spent_ns = phase_ns[PHASE_DEDUPE] + phase_ns[PHASE_COMPUTE];
    if (of->timed.rows > 0 && spent_ns >= LEAST_TIMED_MS * NS_PER_MS) {
        const double row_ns = (double)spent_ns / (double)of->timed.rows;
        of->load.row_ns = of->load.row_ns > 0 ? (of->load.row_ns + row_ns) / 2 : row_ns;
        of->timed = (step_report){0};
    }
}

static muster_status on_message(void *context, void *worker, const Wire__ToCoordinator *message,
                                span payload, muster_error *error)
{
    slice_queue *self = context;
    slice_worker *from = worker;
    if (message->body_case != WIRE__TO_COORDINATOR__BODY_RESULT) {
        return MUSTER_OK;
    }
    const Wire__Result *result = message->result;
    const bool spans_steps = (result->id & SPANS_STEPS) != 0;
    const uint64_t id = result->id & ~SPANS_STEPS;
    const span body = wire_span(result->body);
    LOCK_SCOPE(&self->lock);
    if (spans_steps) {
        from->load.busy++; /* For the slot that noting its answer frees. */
        note_speed(from, body);
    }
    if (result->status == SLICE_NEEDS_ROWS) {
        send_rows_from_now(self, from, id, result->failure);
        return MUSTER_OK;
    }
    const bool has_failed =
        leases_find(&self->leases, id) != NULL &&
        (result->status != MUSTER_OK ||
         keep_result(self, id, body, payload, &self->last_failure) != MUSTER_OK);
    if (has_failed) {
        leases_return(&self->leases, id, from->load.id);
        self->has_new_failure |= spans_steps;
    } else {
        self->last_failure.text[0] = '\0';
    }
    if (has_failed && result->status != MUSTER_OK) {
        error_format(&self->last_failure, "%s keeps failing: %s", from->name.text, result->failure);
    }
    return leases_note_answer(&from->load, has_failed, clock_ms())
               ? MUSTER_OK
               : FAIL(error, MUSTER_IO, "%s", self->last_failure.text);
}

/* The last worker stays for the slices that are queued. If all were signalled at once, the
 * checkpoint may need them done. Jobs that span steps are not waited for: others go on
 * with them. */
static bool may_leave(void *context, void *worker)
{
    slice_queue *self = context;
    lease_worker *load = worker;
    pthread_mutex_lock(&self->lock);
    const bool has_work =
        (self->leases.waiting > 0 || self->has_promised_room) && !has_lost_shards(self);
    load->is_leaving |= !has_work || leases_count_workers(&self->leases) > 1;
    const bool is_free = load->is_leaving && load->busy == 0;
    pthread_mutex_unlock(&self->lock);
    return is_free;
}

static void on_leave(void *context, void *worker, const departure *lost)
{
    slice_queue *self = context;
    if (worker != NULL) {
        pthread_mutex_lock(&self->lock);
        leases_remove_worker(&self->leases, worker);
        pthread_mutex_unlock(&self->lock);
        free(worker);
    }
}

/* Sends a waiting job if a worker can take it. Returns whether later jobs may go out now. */
static bool send_job(slice_queue *self, uint64_t id, uint64_t now_ms)
{
    job_message *queued = job_at(self, id);
    leases *jobs = &self->leases;
    /* One that has lost its worker waits until its steps are next. Another may join by then. */
    if (queued->spans_steps && leases_find(jobs, id)->holder != 0 && id >= self->end_id) {
        return true;
    }
    slice_worker *to =
        (slice_worker *)(queued->spans_steps
                             ? leases_pick_for_spanning(jobs, id, queued->worker, now_ms)
                             : leases_pick_worker(jobs, now_ms));
    if (to == NULL) {
        return queued->spans_steps;
    }
    if (to->needs_rows && lacks_rows(queued)) {
        to->load.busy -= !queued->spans_steps;
        self->awaits_rows = queued->needs_rows = true;
        return false;
    }
    Wire__Job job = WIRE__JOB__INIT;
    if (queued->spans_steps) {
        leases_grant_spanning(jobs, id, to->load.id);
        job.id = id | SPANS_STEPS;
    } else {
        job.id = leases_grant(jobs, to->load.id, now_ms);
        assert(job.id == id);
    }
    const bool reads_rows = queued->order != NULL && !to->needs_rows;
    const span payload =
        reads_rows ? span_of("") : (span){queued->payload.at, queued->payload.count};
    job.body = wire_bytes(&queued->body);
    SEND_TO_MEMBER(to->link, JOB, job, &job, &payload);
    return true;
}

/* Sends waiting jobs to workers, oldest first. */
static uint64_t act(void *context, muster_status *status, muster_error *reason)
{
    slice_queue *self = context;
    leases *jobs = &self->leases;
    const uint64_t now_ms = clock_ms();
    pthread_mutex_lock(&self->lock);
    leases_expire(jobs, now_ms);
    bool goes_on = !has_lost_shards(self) && !self->awaits_rows;
    for (uint64_t id = jobs->oldest; goes_on && jobs->waiting > 0 && id < jobs->next; id++) {
        const lease *next = leases_find(jobs, id);
        goes_on = next == NULL || next->phase != LEASE_WAITING || send_job(self, id, now_ms);
    }
    const bool ends_wait =
        self->is_collecting && (is_collected(self) || has_lost_shards(self) || self->awaits_rows ||
                                self->has_new_failure || self->events->stop_wanted);
    pthread_mutex_unlock(&self->lock);
    if (ends_wait) {
        pthread_cond_signal(&self->changed);
    }
    return 0;
}

/* Whether a worker has a job that spans steps, or with `is_holding_up` one that is. */
static bool has_spanning_job(slice_queue *self, const lease_worker *worker, bool is_holding_up)
{
    for (uint64_t id = self->leases.oldest; id < self->leases.next; id++) {
        const lease *found = leases_find(&self->leases, id);
        const job_message *job = job_at(self, id);
        if (found != NULL && found->phase == LEASE_HELD && found->holder == worker->id &&
            job->spans_steps && (job->is_holding_up || !is_holding_up)) {
            return true;
        }
    }
    return false;
}

/* Once the servers have said whom they wait for, the other workers are waiting too. */
static bool is_computing(slice_queue *self, const lease_worker *worker)
{
    return worker->busy > 0 || worker->is_overdue ||
           has_spanning_job(self, worker, self->is_held_up);
}

/* While it collects, the coordinator's activity names the jobs. This adds who has them. */
static void describe_wait(void *context, void *worker, wait_text *out)
{
    slice_queue *self = context;
    LOCK_SCOPE(&self->lock);
    if (worker != NULL && self->control != NULL) {
        const char *idle = has_spanning_job(self, worker, false) ? "other workers" : "a slice";
        snprintf(out->text, sizeof out->text, "%s",
                 is_computing(self, worker) ? "nothing: it is computing" : idle);
    } else if (worker == NULL && self->is_collecting) {
        size_t busy = 0;
        for (const lease_worker *next = self->leases.workers; next != NULL; next = next->next) {
            if (is_computing(self, next)) {
                text_append(out->text, sizeof out->text, busy++ > 0 ? ", %s" : " from %s",
                            ((const slice_worker *)next)->name.text);
            }
        }
        text_make_printable(out->text);
        *out = busy > 0 ? *out : (wait_text){"a worker"};
    }
}

static void count_figures(void *context, control_server_figures *figures)
{
    slice_queue *self = context;
    pthread_mutex_lock(&self->lock);
    figures->workers = leases_count_workers(&self->leases);
    figures->slots = leases_count_slots(&self->leases);
    figures->leases_reissued = self->leases.reissued;
    pthread_mutex_unlock(&self->lock);
}

static void measure_nothing(void *context, registry *into)
{
}

static span no_final_payload(void *context)
{
    return span_of("");
}

muster_status slice_queue_create(const control_server_settings *settings, bool needs_same_kernel,
                                 slice_queue **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    slice_queue *self = *out;
    self->handler = (control_handler){.context = self,
                                      .max_payload = MAX_RESULT_BYTES,
                                      .admit = admit,
                                      .on_call_channel = on_call_channel,
                                      .on_message = on_message,
                                      .may_leave = may_leave,
                                      .on_leave = on_leave,
                                      .act = act,
                                      .describe_wait = describe_wait,
                                      .count = count_figures,
                                      .measure = measure_nothing,
                                      .final_payload = no_final_payload};
    self->events = settings->events;
    self->timeout_ms = settings->timeout_ms;
    self->needed_kernel = needs_same_kernel ? settings->kernel : NULL;
    leases_init(&self->leases, settings->timeout_ms);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    return MUSTER_OK;
}

const control_handler *slice_queue_handler(slice_queue *self)
{
    return &self->handler;
}

void slice_queue_cancel(slice_queue *self)
{
    pthread_mutex_lock(&self->lock);
    leases_cancel(&self->leases);
    self->awaits_rows = self->has_new_failure = false;
    self->results[self->filling].count = 0;
    pthread_mutex_unlock(&self->lock);
}

muster_status slice_queue_start(slice_queue *self, control_server *control, span config,
                                span payload, muster_error *error)
{
    pthread_mutex_lock(&self->lock);
    assert(self->leases.unfinished == 0);
    self->control = control;
    pthread_mutex_unlock(&self->lock);
    return control_server_configure_workers(control, config, payload, error);
}

/* Reads the rows of the job whose message is `body` into its empty payload. */
static muster_status read_rows(slice_queue *self, const shared_order *from, const byte_array *body,
                               byte_array *payload, muster_error *error)
{
    SCOPED(received_job_free) received_job job = {0};
    TRY(slice_job_read((span){body->at, body->count}, span_of(""), &job, error));
    for (size_t i = 0; i < job.slices.count; i++) {
        const received_slice *next = &job.slices.at[i];
        const order_place first = {.order = from, .epoch = job.epoch, .position = next->position};
        self->rows.count = 0;
        TRY(order_reader_read(&self->reader, first, next->job.count, &self->rows, error));
        TRY(ARRAY_APPEND(payload, (const char *)self->rows.at,
                         self->rows.count * sizeof *self->rows.at, error));
    }
    return payload->count <= FRAME_MAX_PAYLOAD
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "a job's rows take over %s; lower --slice or --batch",
                      text_size(FRAME_MAX_PAYLOAD).text);
}

size_t slice_queue_share_out(slice_queue *self, size_t slices, slice_share *out, size_t *at_once)
{
    LOCK_SCOPE(&self->lock);
    *at_once = MAX(leases_share_out(&self->leases, slices, clock_ms()), 1);
    out[0] = (slice_share){.slices = {{0, slices}, {0, slices}}};
    size_t count = 0;
    slice_share last = {0};
    for (const lease_worker *next = self->leases.workers; next != NULL; next = next->next) {
        last.worker = next->id;
        for (size_t i = 0; i < COUNT_OF(last.slices); i++) {
            last.slices[i] = (range){last.slices[i].end, last.slices[i].end + next->shares[i]};
        }
        if (next->shares[0] + next->shares[1] > 0) {
            out[count++] = last;
        }
    }
    return MAX(count, 1);
}

/* Whether the worker with that id, or for 0 any worker, cannot read its own rows. */
static bool is_sent_rows(slice_queue *self, uint64_t id)
{
    LOCK_SCOPE(&self->lock);
    for (const lease_worker *next = self->leases.workers; self->has_told_of_sending && next != NULL;
         next = next->next) {
        if (((const slice_worker *)next)->needs_rows && (id == 0 || id == next->id)) {
            return true;
        }
    }
    return false;
}

void slice_queue_flush(slice_queue *self)
{
    if (self->owes_wake) {
        self->owes_wake = false;
        control_server_wake(self->control);
    }
}

muster_status slice_queue_submit(slice_queue *self, job_draft *job, uint64_t worker,
                                 submitted_job *out, muster_error *error)
{
    assert(self->control != NULL);
    TRY(job_draft_pack(job, &self->body, error));
    if (job->order != NULL && is_sent_rows(self, worker)) {
        TRY(read_rows(self, job->order, &self->body, &job->payload, error));
    }
    pthread_mutex_lock(&self->lock);
    *out = (submitted_job){.id = leases_add(&self->leases), .bytes = job->payload.count};
    self->has_promised_room = false;
    job_message *queued = job_at(self, out->id);
    const bool is_empty = queued->body.at == NULL && queued->payload.at == NULL;
    const job_message spare =
        is_empty && self->spare_count > 0 ? self->spare[--self->spare_count] : *queued;
    *queued = (job_message){.id = out->id,
                            .body = self->body,
                            .payload = job->payload,
                            .order = job->order,
                            .spans_steps = job->spans_steps,
                            .worker = worker};
    self->body = spare.body;
    job->payload = spare.payload;
    pthread_mutex_unlock(&self->lock);
    job_draft_clear(job);
    /* Jobs with no rows take less time to write than the control server to wake, so they go
     * together. */
    self->owes_wake = true;
    if (out->bytes > 0) {
        slice_queue_flush(self);
    }
    return MUSTER_OK;
}

/* Gives rows to a job that was queued without them. It lets go of the lock while it reads,
 * and the job may finish meanwhile. */
static muster_status add_rows(slice_queue *self, uint64_t id, muster_error *error)
{
    job_message *queued = job_at(self, id);
    if (leases_find(&self->leases, id) == NULL || !queued->needs_rows || !lacks_rows(queued)) {
        return MUSTER_OK;
    }
    const shared_order *from = queued->order;
    SCOPED(byte_array_free) byte_array body = {0};
    SCOPED(byte_array_free) byte_array payload = {0};
    TRY(ARRAY_APPEND(&body, queued->body.at, queued->body.count, error));
    pthread_mutex_unlock(&self->lock);
    const muster_status status = read_rows(self, from, &body, &payload, error);
    pthread_mutex_lock(&self->lock);
    if (status == MUSTER_OK && leases_find(&self->leases, id) != NULL) {
        const byte_array empty = queued->payload;
        queued->payload = payload;
        payload = empty;
    }
    return status;
}

static muster_status add_needed_rows(slice_queue *self, muster_error *error)
{
    if (!self->awaits_rows) {
        return MUSTER_OK;
    }
    for (uint64_t id = self->leases.oldest; id < self->leases.next; id++) {
        TRY(add_rows(self, id, error));
    }
    self->awaits_rows = false;
    control_server_wake(self->control);
    return MUSTER_OK;
}

/* One wait for jobs. Its times are counted in pauses, since this process may be frozen for
 * a while. */
typedef struct {
    progress_source ask;   /* NULL unless the jobs span steps. */
    void *context;         /* For `ask`. */
    job_progress progress; /* What `ask` said last. */
    size_t unfinished;     /* Jobs, when one was last seen to finish. */
    uint64_t idle_ms;      /* Since a job finished or a slice was confirmed. */
    uint64_t leased_ms;    /* Likewise, or since the jobs that hold up a step changed hands. */
    uint64_t unasked_ms;   /* Since `ask` was called. */
    uint64_t deadline_ms;  /* For a worker to come, or UINT64_MAX while there is one. */
} job_wait;

static void job_wait_free(job_wait *self)
{
    free(self->progress.awaited.at);
}

/* Asks the servers, without the lock, and deals with the workers that hold them up. */
static muster_status inquire(slice_queue *self, job_wait *wait, muster_error *error)
{
    const job_progress *progress = &wait->progress;
    self->has_new_failure = false;
    wait->unasked_ms = 0;
    pthread_mutex_unlock(&self->lock);
    const muster_status status = wait->ask(wait->context, &wait->progress, error);
    pthread_mutex_lock(&self->lock);
    TRY(status);
    if (progress->has_advanced) {
        wait->idle_ms = wait->leased_ms = 0;
    }
    for (uint64_t id = self->leases.oldest; id < self->leases.next; id++) {
        job_at(self, id)->is_holding_up = false;
        if (id < progress->end_done) { /* Its worker got stuck before it could say so. */
            finish_job(self, id);
        }
    }
    const bool is_overdue = wait->leased_ms >= self->timeout_ms;
    for (size_t i = 0; i < progress->awaited.count; i++) {
        job_at(self, progress->awaited.at[i])->is_holding_up = true;
        const lease_worker *late =
            is_overdue ? leases_note_overdue(&self->leases, progress->awaited.at[i]) : NULL;
        if (late != NULL) {
            job_events_warn(self->events,
                            "%s has held up a step for %g s (--timeout); others get its slices too",
                            ((const slice_worker *)late)->name.text,
                            (double)self->timeout_ms / 1000);
            wait->leased_ms = 0;
        }
    }
    self->is_held_up = !progress->has_advanced;
    control_server_wake(self->control);
    return MUSTER_OK;
}

/* Fails if there is a stop to obey, or if the workers are gone or stuck. */
static muster_status check_workers(slice_queue *self, job_wait *wait, muster_error *error)
{
    const leases *jobs = &self->leases;
    const bool has_workers = leases_count_workers(jobs) > 0 || jobs->waiting < jobs->unfinished;
    if (self->goal != COLLECT_ALL_THEN_STOP || !has_workers) {
        TRY(job_events_check(self->events, error));
    }
    /* A worker may be stuck and still send heartbeats, with no other to take its job. */
    wait->idle_ms = jobs->unfinished == wait->unfinished ? wait->idle_ms : 0;
    wait->unfinished = jobs->unfinished;
    if (wait->idle_ms >= MAX(STUCK_TIMEOUTS * self->timeout_ms, STUCK_MS)) {
        return FAIL(
            error, MUSTER_TIMEOUT,
            "no worker has finished a slice in %g s; if slices take that long, raise --timeout",
            (double)wait->idle_ms / 1000);
    }
    /* From when the lack was seen, since this process may have been frozen before that. */
    wait->deadline_ms =
        has_workers ? UINT64_MAX : MIN(wait->deadline_ms, clock_ms() + self->timeout_ms);
    if (clock_ms() >= wait->deadline_ms) {
        return FAIL(error, MUSTER_TIMEOUT,
                    "no worker is left, and none joined within %g s (--timeout)%s%s",
                    (double)self->timeout_ms / 1000, self->last_failure.text[0] != '\0' ? "; " : "",
                    self->last_failure.text);
    }
    return MUSTER_OK;
}

static muster_status pause_until_collected(slice_queue *self, job_wait *wait, muster_error *error)
{
    for (;;) {
        TRY(add_needed_rows(self, error));
        TRY(control_server_check(self->control, error));
        /* A server that cannot apply a step fails every job, and only it can say why. */
        if (wait->ask != NULL && (self->has_new_failure || wait->unasked_ms >= PAUSE_MS)) {
            TRY(inquire(self, wait, error));
        }
        if (is_collected(self)) {
            return MUSTER_OK;
        }
        TRY(check_workers(self, wait, error));
        const uint64_t start_ms = clock_ms();
        thread_pause(&self->changed, &self->lock, PAUSE_MS);
        const uint64_t paused_ms = MIN(clock_ms() - start_ms, PAUSE_MS);
        wait->idle_ms += paused_ms;
        wait->leased_ms += paused_ms;
        wait->unasked_ms += paused_ms;
    }
}

static muster_status await_goal(slice_queue *self, collect_goal goal, progress_source ask,
                                void *context, muster_error *error)
{
    thread_assert_locked(&self->lock);
    assert(self->control != NULL && !self->is_collecting);
    SCOPED(job_wait_free)
    job_wait wait = {.ask = ask, .context = context, .deadline_ms = UINT64_MAX};
    self->goal = goal;
    self->is_collecting = true;
    const muster_status status = pause_until_collected(self, &wait, error);
    self->is_collecting = self->is_held_up = false;
    self->has_promised_room = status == MUSTER_OK && goal == COLLECT_UNTIL_ROOM;
    return status;
}

muster_status slice_queue_collect(slice_queue *self, collect_goal goal, size_t most_jobs,
                                  const job_message **results, size_t *count, muster_error *error)
{
    slice_queue_flush(self);
    LOCK_SCOPE(&self->lock);
    self->most_jobs = most_jobs;
    TRY(await_goal(self, goal, NULL, NULL, error));
    *results = self->results[self->filling].at;
    *count = self->results[self->filling].count;
    self->filling = !self->filling;
    self->results[self->filling].count = 0;
    return MUSTER_OK;
}

muster_status slice_queue_await(slice_queue *self, uint64_t end_id, progress_source ask,
                                void *context, muster_error *error)
{
    slice_queue_flush(self);
    LOCK_SCOPE(&self->lock);
    self->end_id = end_id;
    if (self->leases.waiting > 0) {
        control_server_wake(self->control);
    }
    return await_goal(self, COLLECT_OLDEST, ask, context, error);
}

static void free_messages(job_message *messages, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(messages[i].body.at);
        free(messages[i].payload.at);
    }
}

void slice_queue_free(slice_queue *self)
{
    if (self == NULL) {
        return;
    }
    assert(self->leases.workers == NULL);
    free_messages(self->jobs, LEASES_WINDOW);
    free_messages(self->spare, self->spare_count);
    free_messages(self->results[0].at, LEASES_WINDOW);
    free_messages(self->results[1].at, LEASES_WINDOW);
    order_reader_free(&self->reader);
    free(self->rows.at);
    free(self->body.at);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
