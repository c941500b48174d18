#include "executor/slice_queue.h"

#include "base/machine.h"
#include "base/pool.h"
#include "executor/leases.h"
#include "executor/slice_wire.h"

#define PAUSE_MS 100 /* A wait looks for a stop so often. */
#define MAX_SLOTS 1024
#define MAX_RESULT_BYTES ((uint64_t)64 << 20)
/* Workers are stuck if no slice finishes in so many timeouts, and in at least STUCK_MS. */
#define STUCK_TIMEOUTS 20
#define STUCK_MS 60000

typedef struct {
    lease_worker load; /* First, so that a pointer to it points to the worker too. */
    short_text name;
    channel *link;
    bool needs_rows; /* It cannot read them by their names. */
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
    row_reader reader;         /* For the thread that runs the steps. */
    byte_array runs;           /* Likewise: a copy of the names that it is reading by. */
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
    size_t most_jobs;
    bool is_collecting;
    bool has_promised_room;    /* For a job that the caller is about to submit. */
    muster_error last_failure; /* Of a job. */
    _Atomic size_t workers_needing_rows;
    size_t jobs_lacking_rows; /* Unfinished ones that have only their rows' names. */
    bool has_told_of_sending;
};

static bool has_lost_shards(const slice_queue *self)
{
    return self->control != NULL && control_server_has_lost_shards(self->control);
}

static bool lacks_rows(const job_message *job)
{
    return job->segments != NULL && job->payload.count == job->names_bytes;
}

/* If so, no job goes out until the thread that runs the steps has added the rows. */
static bool awaits_rows(const slice_queue *self)
{
    return self->workers_needing_rows > 0 && self->jobs_lacking_rows > 0;
}

static bool is_collected(slice_queue *self)
{
    thread_assert_locked(&self->lock);
    const leases *jobs = &self->leases;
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

static muster_status keep_result(slice_queue *self, const Wire__Result *result, span payload,
                                 muster_error *error)
{
    result_list *list = &self->results[self->filling];
    job_message *kept = &list->at[list->count];
    kept->id = result->id;
    kept->body.count = kept->payload.count = 0;
    TRY(ARRAY_APPEND(&kept->body, (char *)result->body.data, result->body.len, error));
    TRY(ARRAY_APPEND(&kept->payload, payload.data, payload.size, error));
    list->count++;
    leases_finish(&self->leases, result->id);
    self->jobs_lacking_rows -= lacks_rows(&self->jobs[result->id % LEASES_WINDOW]);
    /* Its arrays serve the next job, so memory follows the jobs in flight and not the window. */
    if (self->spare_count < LEASES_WINDOW) {
        self->spare[self->spare_count++] = self->jobs[result->id % LEASES_WINDOW];
        self->jobs[result->id % LEASES_WINDOW] = (job_message){0};
    }
    return MUSTER_OK;
}

/* Takes a job back from a worker that cannot read its rows. That is no failure of the worker's. */
static void send_rows_from_now(slice_queue *self, slice_worker *to, const Wire__Result *result)
{
    pthread_mutex_lock(&self->lock);
    leases_return(&self->leases, result->id, to->load.id);
    leases_note_answer(&to->load, false, clock_ms());
    self->workers_needing_rows += !to->needs_rows;
    to->needs_rows = true;
    const bool is_news = !self->has_told_of_sending;
    self->has_told_of_sending = true;
    pthread_mutex_unlock(&self->lock);
    if (is_news) {
        job_events_note(self->events,
                        "sending rows to %s, and to any other worker that cannot read them: %s",
                        to->name.text, result->failure);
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
    if (result->status == SLICE_NEEDS_ROWS) {
        send_rows_from_now(self, from, result);
        return MUSTER_OK;
    }
    pthread_mutex_lock(&self->lock);
    const bool has_failed = leases_find(&self->leases, result->id) != NULL &&
                            (result->status != MUSTER_OK ||
                             keep_result(self, result, payload, &self->last_failure) != MUSTER_OK);
    if (has_failed) {
        leases_return(&self->leases, result->id, from->load.id);
    } else {
        self->last_failure.text[0] = '\0';
    }
    if (has_failed && result->status != MUSTER_OK) {
        error_format(&self->last_failure, "%s keeps failing: %s", from->name.text, result->failure);
    }
    const muster_status status = leases_note_answer(&from->load, has_failed, clock_ms())
                                     ? MUSTER_OK
                                     : FAIL(error, MUSTER_IO, "%s", self->last_failure.text);
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* The last worker stays for the jobs that are queued. If all were signalled at once, the checkpoint
 * may need them done. */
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
        self->workers_needing_rows -= ((slice_worker *)worker)->needs_rows;
        pthread_mutex_unlock(&self->lock);
        free(worker);
    }
}

/* Sends waiting jobs to free workers. */
static uint64_t act(void *context, muster_status *status, muster_error *reason)
{
    slice_queue *self = context;
    const uint64_t now_ms = clock_ms();
    pthread_mutex_lock(&self->lock);
    leases_expire(&self->leases, now_ms);
    while (self->leases.waiting > 0 && !has_lost_shards(self) && !awaits_rows(self)) {
        const slice_worker *to = (slice_worker *)leases_pick_worker(&self->leases, now_ms);
        if (to == NULL) {
            break;
        }
        Wire__Job job = WIRE__JOB__INIT;
        job.id = leases_grant(&self->leases, to->load.id, now_ms);
        const job_message *queued = &self->jobs[job.id % LEASES_WINDOW];
        const bool names_suffice = queued->segments != NULL && !to->needs_rows;
        const span payload = {queued->payload.at,
                              names_suffice ? queued->names_bytes : queued->payload.count};
        job.body = wire_bytes(&queued->body);
        SEND_TO_MEMBER(to->link, JOB, job, &job, &payload);
    }
    const bool ends_wait =
        self->is_collecting && (is_collected(self) || has_lost_shards(self) || awaits_rows(self));
    pthread_mutex_unlock(&self->lock);
    if (ends_wait) {
        pthread_cond_signal(&self->changed);
    }
    return 0;
}

/* While it collects, the coordinator's activity names the jobs. This adds who has them. */
static void describe_wait(void *context, void *worker, wait_text *out)
{
    slice_queue *self = context;
    pthread_mutex_lock(&self->lock);
    if (worker != NULL && self->control != NULL) {
        const lease_worker *load = worker;
        *out = load->busy > 0 ? (wait_text){"nothing: it is computing"} : (wait_text){"a slice"};
    } else if (worker == NULL && self->is_collecting) {
        size_t busy = 0;
        for (const lease_worker *next = self->leases.workers; next != NULL; next = next->next) {
            if (next->busy > 0) {
                text_append(out->text, sizeof out->text, busy++ > 0 ? ", %s" : " from %s",
                            ((const slice_worker *)next)->name.text);
            }
        }
        text_make_printable(out->text);
        *out = busy > 0 ? *out : (wait_text){"a worker"};
    }
    pthread_mutex_unlock(&self->lock);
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
    self->jobs_lacking_rows = 0;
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

/* Appends the rows to a payload that names them. */
static muster_status append_rows(slice_queue *self, const segment_set *segments,
                                 byte_array *payload, muster_error *error)
{
    self->runs.count = 0;
    TRY(ARRAY_APPEND(&self->runs, payload->at, payload->count, error));
    TRY(row_reader_read(&self->reader, segments, (span){self->runs.at, self->runs.count}, payload,
                        error));
    return payload->count <= FRAME_MAX_PAYLOAD
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "a slice's rows take over %s; lower --slice",
                      text_size(FRAME_MAX_PAYLOAD).text);
}

muster_status slice_queue_submit(slice_queue *self, byte_array *body, byte_array *payload,
                                 const segment_set *segments, uint64_t *id, muster_error *error)
{
    assert(self->control != NULL);
    const size_t names_bytes = payload->count;
    if (segments != NULL && self->workers_needing_rows > 0) {
        TRY(append_rows(self, segments, payload, error));
    }
    pthread_mutex_lock(&self->lock);
    *id = leases_add(&self->leases);
    self->has_promised_room = false;
    job_message *queued = &self->jobs[*id % LEASES_WINDOW];
    const bool is_empty = queued->body.at == NULL && queued->payload.at == NULL;
    const job_message spare =
        is_empty && self->spare_count > 0 ? self->spare[--self->spare_count] : *queued;
    *queued = (job_message){.id = *id,
                            .body = *body,
                            .payload = *payload,
                            .segments = segments,
                            .names_bytes = names_bytes};
    self->jobs_lacking_rows += lacks_rows(queued);
    *body = spare.body;
    *payload = spare.payload;
    const bool has_rows = !lacks_rows(queued);
    pthread_mutex_unlock(&self->lock);
    /* Names take less time to write than the control server to wake, so those jobs go together. */
    self->owes_wake = !has_rows;
    if (has_rows) {
        control_server_wake(self->control);
    }
    return MUSTER_OK;
}

/* Gives rows to a job that was queued with only their names. It lets go of the lock while it reads,
 * and the job may finish meanwhile. */
static muster_status add_rows(slice_queue *self, uint64_t id, muster_error *error)
{
    job_message *queued = &self->jobs[id % LEASES_WINDOW];
    if (leases_find(&self->leases, id) == NULL || !lacks_rows(queued)) {
        return MUSTER_OK;
    }
    const segment_set *segments = queued->segments;
    SCOPED(byte_array_free) byte_array payload = {0};
    TRY(ARRAY_APPEND(&payload, queued->payload.at, queued->payload.count, error));
    pthread_mutex_unlock(&self->lock);
    const muster_status status = append_rows(self, segments, &payload, error);
    pthread_mutex_lock(&self->lock);
    if (status == MUSTER_OK && leases_find(&self->leases, id) != NULL) {
        const byte_array names = queued->payload;
        queued->payload = payload;
        payload = names;
        self->jobs_lacking_rows--;
        control_server_wake(self->control);
    }
    return status;
}

static muster_status await_goal(slice_queue *self, muster_error *error)
{
    const uint64_t unfinished = self->leases.unfinished;
    uint64_t paused_ms = 0; /* Counted, since this process may be frozen for part of the time. */
    for (uint64_t deadline_ms = UINT64_MAX;; paused_ms += PAUSE_MS) {
        for (uint64_t id = self->leases.oldest; awaits_rows(self) && id < self->leases.next; id++) {
            TRY(add_rows(self, id, error));
        }
        TRY(control_server_check(self->control, error));
        if (is_collected(self)) {
            return MUSTER_OK;
        }
        const bool has_workers = leases_count_workers(&self->leases) > 0 ||
                                 self->leases.waiting < self->leases.unfinished;
        if (self->goal != COLLECT_ALL_THEN_STOP || !has_workers) {
            TRY(job_events_check(self->events, error));
        }
        /* A worker may be stuck and still send heartbeats, with no other to take its job. */
        if (self->leases.unfinished == unfinished &&
            paused_ms >= MAX(STUCK_TIMEOUTS * self->timeout_ms, STUCK_MS)) {
            return FAIL(
                error, MUSTER_TIMEOUT,
                "no worker has finished a slice in %g s; if slices take that long, raise --timeout",
                (double)paused_ms / 1000);
        }
        /* From when the lack was seen, since this process may have been frozen before that. */
        deadline_ms = has_workers ? UINT64_MAX : MIN(deadline_ms, clock_ms() + self->timeout_ms);
        if (clock_ms() >= deadline_ms) {
            return FAIL(error, MUSTER_TIMEOUT,
                        "no worker is left, and none joined within %g s (--timeout)%s%s",
                        (double)self->timeout_ms / 1000,
                        self->last_failure.text[0] != '\0' ? "; " : "", self->last_failure.text);
        }
        thread_pause(&self->changed, &self->lock, PAUSE_MS);
    }
}

muster_status slice_queue_collect(slice_queue *self, collect_goal goal, size_t most_jobs,
                                  const job_message **results, size_t *count, muster_error *error)
{
    if (self->owes_wake) {
        self->owes_wake = false;
        control_server_wake(self->control);
    }
    LOCK_SCOPE(&self->lock);
    assert(self->control != NULL && !self->is_collecting);
    self->goal = goal;
    self->most_jobs = most_jobs;
    self->is_collecting = true;
    const muster_status status = await_goal(self, error);
    self->is_collecting = false;
    self->has_promised_room = status == MUSTER_OK && goal == COLLECT_UNTIL_ROOM;
    if (status == MUSTER_OK) {
        *results = self->results[self->filling].at;
        *count = self->results[self->filling].count;
        self->filling = !self->filling;
        self->results[self->filling].count = 0;
    }
    return status;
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
    row_reader_free(&self->reader);
    free(self->runs.at);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
