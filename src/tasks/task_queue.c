#include "tasks/task_queue.h"

#include "base/machine.h"
#include "base/thread.h"
#include "tasks/tasks.pb-c.h"

#include <sys/stat.h>

#define PAUSE_MS 100       /* A wait looks for a stop so often. */
#define BACKUP_TIMEOUTS 10 /* After so many, an idle worker gets a task that another still has. */

typedef struct {
    /* First, so that a pointer to it points to the worker too. It has one slot, and `is_leaving`
     * once it has failed at a task of the batch. */
    lease_worker load;
    short_text name;
    short_text host;
    channel *link;
    uint64_t task;     /* The number of the lease that it is busy with. */
    bool is_backup;    /* Another worker had that task first, and still had it. */
    bool is_cancelled; /* It has been asked to give that task up. */
    bool has_finished; /* Some task of the batch. */
} task_worker;

/* A result that the caller has yet to take. */
typedef struct {
    size_t task;
    byte_array bytes;
} task_result;

struct task_queue {
    control_handler handler;
    job_events *events;
    uint64_t timeout_ms;
    const claim *owner;
    ProtobufCBinaryData *flags;
    size_t flag_count;
    byte_array message; /* For the control server's thread. */

    pthread_mutex_t lock; /* Guards every field below. */
    pthread_cond_t changed;
    leases leases;
    const task_batch *batch; /* In progress, or NULL. */
    uint64_t first_lease;    /* The number of that of its task 0. */
    ARRAY(task_result) results;
    size_t finishers;     /* The workers that have finished some of its tasks. */
    muster_error refusal; /* Why the first worker failed at one, or empty. */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared. */
#define EACH_WORKER(name, self)                                                                    \
    for (task_worker *name = (task_worker *)(self)->leases.workers; (name) != NULL;                \
         (name) = (task_worker *)(name)->load.next)
/* NOLINTEND(bugprone-macro-parentheses) */

static muster_status admit(void *context, const joining_worker *joining, const Wire__Ready *ready,
                           void **out, muster_error *error)
{
    task_queue *self = context;
    task_worker *worker;
    TRY(ALLOCATE(&worker, 1, error));
    *worker = (task_worker){.load = {.id = joining->id, .slots = 1},
                            .name = joining->name,
                            .host = text_excerpt(wire_span(ready->introduction)),
                            .link = joining->link};
    LOCK_SCOPE(&self->lock);
    leases_add_worker(&self->leases, &worker->load);
    *out = worker;
    return MUSTER_OK;
}

static muster_status keep_result(task_queue *self, uint64_t number, span payload,
                                 muster_error *error)
{
    task_result kept = {.task = number - self->first_lease};
    TRY(ARRAY_RESERVE(&self->results, self->results.count + 1, error));
    TRY(ARRAY_APPEND(&kept.bytes, payload.data, payload.size, error));
    self->results.at[self->results.count++] = kept;
    leases_finish(&self->leases, number);
    return MUSTER_OK;
}

static muster_status on_result(void *context, void *worker, const Wire__ToCoordinator *message,
                               span payload, muster_error *error)
{
    task_queue *self = context;
    task_worker *from = worker;
    const Wire__Result *result = message->result;
    if (result->id == TASK_CANCEL_ID) {
        return MUSTER_OK;
    }
    LOCK_SCOPE(&self->lock);
    if (from->load.busy == 0 || result->id != (from->task | TASK_ID_BIT)) {
        return FAIL(error, MUSTER_IO, "it answered a task that it does not have");
    }
    leases_note_answer(&from->load, false, clock_ms());
    if (leases_find(&self->leases, from->task) == NULL) {
        return MUSTER_OK;
    }
    pthread_cond_signal(&self->changed);
    if (result->status == MUSTER_OK) {
        self->finishers += !from->has_finished;
        from->has_finished = true;
        return keep_result(self, from->task, payload, error);
    }
    leases_return(&self->leases, from->task, from->load.id);
    from->load.is_leaving = true;
    if (self->refusal.text[0] == '\0') {
        error_format(&self->refusal, "%s cannot take a %s: %s", from->name.text, self->batch->kind,
                     result->failure);
    }
    return MUSTER_OK;
}

static void on_leave(void *context, void *worker, const departure *lost)
{
    task_queue *self = context;
    LOCK_SCOPE(&self->lock);
    leases_remove_worker(&self->leases, worker);
    free(worker);
}

static void send_job(const task_worker *to, uint64_t id, span payload)
{
    Wire__Job job = WIRE__JOB__INIT;
    job.id = id;
    SEND_TO_MEMBER(to->link, JOB, job, &job, &payload);
}

/* Sends `to` the task that it has just been granted. */
static muster_status send_task(task_queue *self, task_worker *to, muster_error *error)
{
    const task_batch *batch = self->batch;
    Wire__Task message = WIRE__TASK__INIT;
    message.kind = (char *)batch->kind;
    message.n_flags = self->flag_count;
    message.flags = self->flags;
    message.scratch = (char *)claim_within_run(self->owner, batch->scratch);
    message.common = wire_data(batch->common.data, batch->common.size);
    message.own = wire_bytes(&batch->own->at[to->task - self->first_lease]);
    to->is_backup = to->is_cancelled = false;
    EACH_WORKER (other, self) {
        message.neighbours += strcmp(other->host.text, to->host.text) == 0;
        to->is_backup |= other != to && other->load.busy > 0 && other->task == to->task;
    }
    TRY(message_pack(&self->message, &message.base, error));
    send_job(to, to->task | TASK_ID_BIT, (span){self->message.at, self->message.count});
    return MUSTER_OK;
}

/* Cancels the work that is of no more use, and offers overdue tasks to the idle. Tasks that nobody
 * has begun come first, and a backup gets no backup. */
static void review_leases(task_queue *self, uint64_t now_ms)
{
    EACH_WORKER (worker, self) {
        if (worker->load.busy == 0 || worker->is_cancelled) {
            continue;
        }
        const lease *held = leases_find(&self->leases, worker->task);
        if (held == NULL) {
            worker->is_cancelled = true;
            send_job(worker, TASK_CANCEL_ID, span_of(""));
        } else if (self->leases.waiting == 0 && !worker->is_backup && now_ms >= held->deadline_ms) {
            leases_return(&self->leases, worker->task, worker->load.id);
        }
    }
}

static uint64_t give_out_tasks(void *context, muster_status *status, muster_error *reason)
{
    task_queue *self = context;
    LOCK_SCOPE(&self->lock);
    if (self->batch == NULL && self->leases.oldest == self->first_lease) {
        return 0; /* The last batch has been reviewed since its end. */
    }
    const uint64_t now_ms = clock_ms();
    review_leases(self, now_ms);
    if (self->batch == NULL) {
        self->first_lease = self->leases.oldest;
    }
    task_worker *to;
    while (self->leases.waiting > 0 &&
           (to = (task_worker *)leases_pick_worker(&self->leases, now_ms)) != NULL) {
        to->task = leases_grant(&self->leases, to->load.id, now_ms);
        *status = send_task(self, to, reason);
        if (*status != MUSTER_OK) {
            return to->load.id;
        }
    }
    return 0;
}

static void describe_wait(void *context, void *worker, wait_text *out)
{
    task_queue *self = context;
    const task_worker *which = worker;
    LOCK_SCOPE(&self->lock);
    if (self->batch != NULL) {
        *out = (wait_text){""};
        text_append(out->text, sizeof out->text,
                    which->load.busy > 0 ? "nothing: it works on a %s" : "a %s", self->batch->kind);
    }
}

static void count_figures(void *context, control_server_figures *figures)
{
    task_queue *self = context;
    LOCK_SCOPE(&self->lock);
    figures->leases_reissued += self->leases.reissued;
}

muster_status task_scratch_make(const claim *owner, path *out, muster_error *error)
{
    *out = claim_unique_draft(owner, "tasks");
    /* Its parents must not be made, since that would bring back a claim that has been evicted. */
    return mkdir(out->text, 0777) == 0 ? MUSTER_OK
                                       : FAIL_SYSTEM(error, "create the directory", out->text);
}

void task_scratch_remove(const path *self)
{
    if (self->text[0] != '\0') {
        path_remove(self->text);
    }
}

muster_status task_queue_create(const control_server_settings *settings, const strings *flags,
                                const claim *owner, task_queue **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    task_queue *self = *out;
    self->handler = (control_handler){.context = self,
                                      .admit = admit,
                                      .on_message = on_result,
                                      .on_leave = on_leave,
                                      .act = give_out_tasks,
                                      .describe_wait = describe_wait,
                                      .count = count_figures};
    self->events = settings->events;
    self->timeout_ms = settings->timeout_ms;
    self->owner = owner;
    leases_init(&self->leases, BACKUP_TIMEOUTS * settings->timeout_ms);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    self->flags = wire_strings(flags);
    self->flag_count = flags->count;
    return self->flags != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

const control_handler *task_queue_handler(task_queue *self)
{
    return &self->handler;
}

static void begin_batch(task_queue *self, const task_batch *batch)
{
    LOCK_SCOPE(&self->lock);
    assert(self->batch == NULL && batch->own->count <= TASKS_MAX);
    self->batch = batch;
    self->first_lease = self->leases.next;
    self->finishers = 0;
    self->refusal.text[0] = '\0';
    for (size_t i = 0; i < batch->own->count; i++) {
        leases_add(&self->leases);
    }
    EACH_WORKER (worker, self) {
        worker->load.is_leaving = worker->has_finished = false;
    }
}

/* Sets *out to the next result. Its bytes are NULL if there will be no more. */
static muster_status await_result(task_queue *self, task_result *out, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    /* Counted, since this process may be frozen for part of the time. */
    for (uint64_t alone_ms = 0; self->results.count == 0;) {
        TRY(claim_explain(self->owner, MUSTER_OK, error));
        TRY(job_events_check(self->events, error));
        const bool has_workers = self->leases.workers != NULL;
        alone_ms = has_workers ? 0 : alone_ms + PAUSE_MS;
        if (self->leases.unfinished == 0 || alone_ms > self->timeout_ms ||
            (has_workers && leases_count_workers(&self->leases) == 0)) {
            return MUSTER_OK;
        }
        thread_pause(&self->changed, &self->lock, PAUSE_MS);
    }
    *out = self->results.at[--self->results.count];
    return MUSTER_OK;
}

static muster_status take_results(task_queue *self, const task_batch *batch, size_t *taken,
                                  muster_error *error)
{
    for (;; ++*taken) {
        task_result next = {0};
        TRY(await_result(self, &next, error));
        SCOPED(byte_array_free) byte_array bytes = next.bytes;
        if (bytes.at == NULL) {
            return MUSTER_OK;
        }
        TRY(batch->take(batch->context, next.task, (span){bytes.at, bytes.count}, error));
    }
}

/* From here on, no result counts and the control server's thread leaves the batch's state alone. */
static void end_batch(task_queue *self)
{
    LOCK_SCOPE(&self->lock);
    leases_cancel(&self->leases);
    self->batch = NULL;
    while (self->results.count > 0) {
        free(self->results.at[--self->results.count].bytes.at);
    }
}

muster_status task_queue_run(task_queue *self, control_server *control, const task_batch *batch,
                             muster_error *error)
{
    size_t taken = 0;
    begin_batch(self, batch);
    control_server_wake(control);
    const muster_status status = take_results(self, batch, &taken, error);
    end_batch(self);
    control_server_wake(control);
    TRY(status);
    if (self->refusal.text[0] != '\0') {
        job_events_note(self->events, "%s", self->refusal.text);
    }
    job_events_note(self->events, "%zu worker%s took %zu of %zu %s%s", self->finishers,
                    self->finishers == 1 ? "" : "s", taken, batch->own->count, batch->kind,
                    batch->own->count == 1 ? "" : "s");
    return MUSTER_OK;
}

void task_queue_free(task_queue *self)
{
    if (self == NULL) {
        return;
    }
    assert(self->leases.workers == NULL);
    free(self->flags);
    free(self->message.at);
    free(self->results.at);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
