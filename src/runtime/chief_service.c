#include "runtime/chief_service.h"

#include "base/machine.h"
#include "base/pool.h"
#include "metrics/sample.h"
#include "runtime/chief_service.pb-c.h"
#include "runtime/farm.h"

#include <inttypes.h>

#define PAUSE_MS 50        /* A wait looks for a stop so often. */
#define QUIET_WAIT_MS 3000 /* A wait for a worker is announced after so long. */
#define NAMES_SHOWN 8
/* The end waits little for a worker that is still at a job that nobody needs, or after a stop. */
#define STRAGGLER_MS 1000

/* What a process's open call is waiting for. */
typedef enum {
    AWAITS_NOTHING,
    AWAITS_SETTING,
    AWAITS_BARRIER,
    AWAITS_SAVERS, /* The other ranks' calls to save. */
    AWAITS_COMMIT, /* The chief's writing of the checkpoint. */
    AWAITS_JOBS,
    AWAITS_END, /* It has finished. */
} awaited;

/* One process of the program. */
typedef struct {
    uint64_t member_id;
    short_text name;
    int rank; /* MUSTER_NO_RANK for an added worker. */
    bool has_gpu;
    bool has_shm_barrier; /* It has mapped the chief's shared-memory barrier. */
    channel *calls;       /* Where its replies go, or NULL. */

    awaited awaits;
    char subject[MUSTER_MAX_NAME + 1]; /* The name of the setting or barrier that it awaits. */
    uint64_t number;     /* The open call's `number`, whose meaning depends on the verb. */
    uint64_t most_jobs;  /* The most jobs that the open call takes. */
    uint64_t since_ms;   /* When the open call came. */
    uint64_t timeout_ms; /* Of the open call. */
    byte_array state;    /* For the checkpoint that it awaits. */

    bool takes_jobs;
    bool knows_jobs_ended;      /* It has been told that there are no more jobs. */
    worker_state worker;        /* Its part of the farm, while it takes jobs. */
    muster_error why_sent_away; /* Not empty once it is to be sent away. */
} rank_state;

/* What outlasts the processes that have a rank. */
typedef struct {
    rank_state *present; /* NULL while no process has the rank. */
    bool is_worker;      /* It takes jobs, so another process can take its place. */
    bool is_bound;       /* If it is no worker, the others depend on where it had got to. */
    bool has_finished;
    uint64_t left_ms; /* When its last process left; 0 if none has. */
} rank_record;

/* Only the control server's thread touches the channels. */
struct chief_service {
    chief_service_settings settings;
    control_handler handler;
    registry *totals;  /* All processes' metrics, merged. */
    char *totals_json; /* The totals, as every process gets them at the end. */

    pthread_mutex_t lock; /* Guards every field below. */
    pthread_cond_t changed;
    control_server *control; /* NULL before the beginning and after the finish. */

    ARRAY(rank_state *) processes;
    rank_record *ranks;   /* By rank. */
    byte_array published; /* A record for each setting, whose text is its name. */
    shm_barrier barrier;
    uint64_t barriers; /* Passed, up to the last that went through this service. */
    uint64_t saves;    /* Begun, even those that failed. */

    uint64_t resumed_step;
    byte_array resumed_states; /* A record for each rank, in order. */
    uint64_t saved_step;
    uint64_t saving_step;
    byte_array states;   /* For the checkpoint of `saving_step`, in the form of `resumed_states`. */
    bool has_ended_save; /* The savers are yet to be told `save_status`. */
    muster_status save_status;
    muster_error save_reason;

    farm farm;
    bool has_idle_worker[2]; /* By whether a job needs a GPU. If so, a new job wakes the server. */
    bool has_had_worker[2];  /* By whether a job needs a GPU. */
    byte_array batch;        /* The jobs for the reply that is being made. */

    bool is_closing;      /* The chief has finished. */
    muster_status status; /* The run's first failure. */
    muster_error reason;
};

static void wake_control_server(chief_service *self)
{
    thread_assert_locked(&self->lock);
    if (self->control != NULL) {
        control_server_wake(self->control);
    }
}

static uint64_t count_barriers(const chief_service *self)
{
    const uint64_t in_shared_memory = shm_barrier_count(&self->barrier);
    return MAX(self->barriers, in_shared_memory);
}

static bool is_stopping(const chief_service *self)
{
    return self->settings.events->stop_wanted;
}

/* Ends the process's call. `reply` may be NULL for a plain success. */
static void send_reply(chief_service *self, rank_state *to, Calls__Reply *reply, const span *parts,
                       size_t count)
{
    thread_assert_locked(&self->lock);
    assert(to != NULL);
    Calls__Reply plain = CALLS__REPLY__INIT;
    reply = reply != NULL ? reply : &plain;
    reply->passed = count_barriers(self) + self->saves;
    uint8_t packed[2 * sizeof(muster_error)];
    assert(calls__reply__get_packed_size(reply) <= sizeof packed);
    Wire__Call call = WIRE__CALL__INIT;
    call.body = (ProtobufCBinaryData){.len = calls__reply__pack(reply, packed), .data = packed};
    Wire__ToMember message = WIRE__TO_MEMBER__INIT;
    message.body_case = WIRE__TO_MEMBER__BODY_REPLY;
    message.reply = &call;
    to->awaits = AWAITS_NOTHING;
    if (to->calls != NULL) {
        channel_send(to->calls, &message.base, parts, count);
    }
}

static void send_status(chief_service *self, rank_state *to, muster_status status, const char *why)
{
    Calls__Reply reply = CALLS__REPLY__INIT;
    reply.status = status;
    reply.failure = (char *)why;
    send_reply(self, to, &reply, NULL, 0);
}

/* The first failure is the run's. After a stop there is none. */
static void fail_run(chief_service *self, muster_status status, const char *reason)
{
    thread_assert_locked(&self->lock);
    if (self->status == MUSTER_OK && !is_stopping(self)) {
        self->status = FAIL(&self->reason, status, "%s", reason);
    }
    pthread_cond_broadcast(&self->changed);
}

void chief_service_abandon(chief_service *self, const char *reason)
{
    LOCK_SCOPE(&self->lock);
    fail_run(self, MUSTER_FAILED, reason);
    wake_control_server(self);
}

/* The run's failure, or its stop. */
static muster_status check_run(const chief_service *self, muster_error *error)
{
    if (self->status != MUSTER_OK) {
        return FAIL(error, self->status, "%s", self->reason.text);
    }
    return is_stopping(self) ? FAIL(error, MUSTER_STOPPED, "the run was stopped") : MUSTER_OK;
}

/* For the chief's threads: waits a moment, in which a stop may be asked for. */
static void pause_caller(chief_service *self)
{
    thread_pause(&self->changed, &self->lock, PAUSE_MS);
    pthread_mutex_unlock(&self->lock); /* The caller's interrupt may take as long as it likes. */
    muster_error ignored;
    const bool is_stopped = job_events_check(self->settings.events, &ignored) != MUSTER_OK;
    pthread_mutex_lock(&self->lock);
    if (is_stopped) {
        wake_control_server(self);
    }
}

static short_text describe_call(const rank_state *member)
{
    short_text out;
    const short_text subject = text_excerpt(span_of(member->subject));
    switch (member->awaits) {
    case AWAITS_SETTING:
    case AWAITS_BARRIER:
        out = text_format("the %s \"%s\"", member->awaits == AWAITS_SETTING ? "setting" : "barrier",
                          subject.text);
        text_make_printable(out.text);
        return out;
    case AWAITS_SAVERS:
    case AWAITS_COMMIT:
        return text_format("the checkpoint of step %" PRIu64, member->number);
    case AWAITS_JOBS:
        return (short_text){"jobs"};
    case AWAITS_END:
        return (short_text){"the others to finish"};
    default:
        return (short_text){"nothing: it is computing"};
    }
}

/* What ranks wait for together: settings, barriers, checkpoints and the finish. */

static bool find_setting(const chief_service *self, const char *name, record *out)
{
    for (span rest = {self->published.at, self->published.count}; records_next(&rest, out);) {
        if (strcmp(out->text, name) == 0) {
            return true;
        }
    }
    return false;
}

static muster_status add_setting(chief_service *self, const char *name, span value,
                                 muster_error *error)
{
    return find_setting(self, name, &(record){0})
               ? FAIL(error, MUSTER_INVALID, "the setting \"%s\" has been published already", name)
               : records_add(&self->published, (record){.text = name, .data = value}, error);
}

static void answer_setting(chief_service *self, rank_state *asker, uint64_t now_ms)
{
    record found;
    if (find_setting(self, asker->subject, &found)) {
        send_reply(self, asker, NULL, &found.data, 1);
        return;
    }
    muster_error error;
    muster_status status = check_run(self, &error);
    if (status == MUSTER_OK && (self->is_closing || asker->rank == 0)) {
        status = FAIL(&error, MUSTER_INVALID, "the chief has not published the setting \"%s\"",
                      asker->subject);
    } else if (status == MUSTER_OK && now_ms - asker->since_ms >= asker->timeout_ms) {
        status =
            FAIL(&error, MUSTER_TIMEOUT,
                 "the chief has not published the setting \"%s\" within %g s (--start-timeout)",
                 asker->subject, (double)asker->timeout_ms / 1000);
    }
    if (status != MUSTER_OK) {
        send_status(self, asker, status, error.text);
    }
}

/* Whether that rank is at the barrier or checkpoint at which `waiter` is, or need not be. */
static bool has_arrived(const chief_service *self, size_t rank, const rank_state *waiter)
{
    const rank_record *other = &self->ranks[rank];
    if (waiter->awaits == AWAITS_SAVERS && other->is_worker) {
        return true;
    }
    return other->present != NULL && other->present->awaits == waiter->awaits &&
           (waiter->awaits == AWAITS_SAVERS
                ? other->present->number == waiter->number
                : strcmp(other->present->subject, waiter->subject) == 0);
}

static bool is_complete(const chief_service *self, const rank_state *waiter)
{
    size_t rank = 0;
    while (rank < self->settings.size && has_arrived(self, rank, waiter)) {
        rank++;
    }
    return rank == self->settings.size;
}

static bool is_given_up(const chief_service *self, const rank_record *rank, uint64_t now_ms)
{
    return rank->present == NULL && rank->left_ms != 0 &&
           now_ms - rank->left_ms >= self->settings.replacement_ms;
}

static void describe_absence(const rank_record *absent, size_t rank, muster_error *out)
{
    text_append(out->text, sizeof out->text, "rank %zu (", rank);
    if (absent->has_finished) {
        text_append(out->text, sizeof out->text, "has finished)");
    } else if (absent->present == NULL) {
        text_append(out->text, sizeof out->text,
                    absent->left_ms != 0 ? "was lost)" : "has not joined)");
    } else if (absent->present->awaits == AWAITS_NOTHING) {
        text_append(out->text, sizeof out->text, "is computing)");
    } else {
        text_append(out->text, sizeof out->text, "waits for %s)",
                    describe_call(absent->present).text);
    }
}

/* Fails the waiter's call if the others will not come, or have not in time. */
static void end_hopeless_wait(chief_service *self, rank_state *waiter, uint64_t now_ms)
{
    const bool is_late = now_ms - waiter->since_ms >= waiter->timeout_ms;
    muster_status status = is_late ? MUSTER_TIMEOUT : MUSTER_OK;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        const rank_record *other = &self->ranks[rank];
        if ((other->has_finished || is_given_up(self, other, now_ms)) &&
            !has_arrived(self, rank, waiter)) {
            status = other->has_finished ? MUSTER_INVALID : MUSTER_LOST;
        }
    }
    if (status == MUSTER_OK) {
        return;
    }
    muster_error names = {""};
    size_t missing = 0;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        if (!has_arrived(self, rank, waiter) && missing++ < NAMES_SHOWN) {
            text_append(names.text, sizeof names.text, "%s", missing > 1 ? ", " : "");
            describe_absence(&self->ranks[rank], rank, &names);
        }
    }
    if (missing > NAMES_SHOWN) {
        text_append(names.text, sizeof names.text, " and %zu more", missing - NAMES_SHOWN);
    }
    muster_error error;
    error_format(&error, "gave up on %s after %.1f s; missing: %s", describe_call(waiter).text,
                 (double)(now_ms - waiter->since_ms) / 1000, names.text);
    send_status(self, waiter, is_stopping(self) ? MUSTER_STOPPED : status, error.text);
}

static void pass_barrier(chief_service *self, uint64_t number)
{
    bool are_on_one_host = self->barrier.memory != NULL;
    self->barriers = number;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        self->ranks[rank].is_bound = true;
        are_on_one_host &= self->ranks[rank].present->has_shm_barrier;
    }
    if (are_on_one_host) {
        shm_barrier_enable(&self->barrier, number);
    }
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        send_reply(self, self->ranks[rank].present, NULL, NULL, 0);
    }
}

static void answer_barrier(chief_service *self, rank_state *waiter, uint64_t now_ms)
{
    muster_error error;
    if (check_run(self, &error) != MUSTER_OK) {
        send_status(self, waiter, MUSTER_STOPPED, error.text);
    } else if (waiter->number < count_barriers(self)) {
        /* A worker's replacement is catching up. */
        send_reply(self, waiter, NULL, NULL, 0);
    } else if (!is_complete(self, waiter)) {
        end_hopeless_wait(self, waiter, now_ms);
    } else {
        pass_barrier(self, waiter->number + 1);
    }
}

static void on_save(chief_service *self, rank_state *from, span state)
{
    if (from->rank != MUSTER_NO_RANK && self->ranks[from->rank].is_worker &&
        from->number <= self->saved_step) { /* A worker's replacement is catching up. */
        send_reply(self, from, NULL, NULL, 0);
        return;
    }
    muster_error error;
    from->state.count = 0;
    const muster_status status =
        from->number > self->saved_step
            ? ARRAY_APPEND(&from->state, state.data, state.size, &error)
            : FAIL(&error, MUSTER_INVALID,
                   "a checkpoint's step must be above %" PRIu64 ", and this one's is %" PRIu64,
                   self->saved_step, from->number);
    if (status != MUSTER_OK) {
        send_status(self, from, status, error.text);
    }
}

static muster_status gather_states(chief_service *self, muster_error *error)
{
    self->states.count = 0;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        rank_state *saver = self->ranks[rank].present;
        const bool saves = saver != NULL && saver->awaits == AWAITS_SAVERS;
        const span state = saves ? (span){saver->state.at, saver->state.count} : span_of("");
        TRY(records_add(&self->states, (record){.id = rank, .text = "", .data = state}, error));
    }
    return MUSTER_OK;
}

static void answer_savers(chief_service *self, rank_state *waiter, uint64_t now_ms)
{
    if (!is_complete(self, waiter)) {
        end_hopeless_wait(self, waiter, now_ms);
        return;
    }
    muster_error error;
    if (gather_states(self, &error) != MUSTER_OK) {
        send_status(self, waiter, MUSTER_NO_MEMORY, error.text);
        return;
    }
    self->saving_step = waiter->number;
    self->saves++;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        rank_state *saver = self->ranks[rank].present;
        if (saver != NULL && saver->awaits == AWAITS_SAVERS) {
            self->ranks[rank].is_bound = true;
            saver->awaits = AWAITS_COMMIT;
        }
    }
    send_reply(self, self->ranks[0].present, NULL, NULL, 0);
}

/* Answers those whose wait for a setting, a barrier or a checkpoint is over. */
static void answer_waiters(chief_service *self, uint64_t now_ms)
{
    /* All savers are told at once, since one may already be asking for the next checkpoint. */
    for (size_t i = 0; self->has_ended_save && i < self->processes.count; i++) {
        if (self->processes.at[i]->awaits == AWAITS_COMMIT) {
            send_status(self, self->processes.at[i], self->save_status, self->save_reason.text);
        }
    }
    self->has_ended_save = false;
    for (size_t i = 0; i < self->processes.count; i++) {
        rank_state *next = self->processes.at[i];
        if (next->awaits == AWAITS_SETTING) {
            answer_setting(self, next, now_ms);
        } else if (next->awaits == AWAITS_BARRIER) {
            answer_barrier(self, next, now_ms);
        } else if (next->awaits == AWAITS_SAVERS) {
            answer_savers(self, next, now_ms);
        }
    }
}

void chief_service_take_states(chief_service *self, byte_array *out)
{
    LOCK_SCOPE(&self->lock);
    free(out->at);
    *out = self->states;
    self->states = (byte_array){0};
}

void chief_service_end_save(chief_service *self, bool is_saved, muster_status status,
                            const char *reason)
{
    LOCK_SCOPE(&self->lock);
    self->has_ended_save = true;
    self->saved_step = is_saved ? self->saving_step : self->saved_step;
    self->save_status = FAIL(&self->save_reason, status, "%s", status != MUSTER_OK ? reason : "");
    control_server_wake(self->control);
}

static void on_load(chief_service *self, rank_state *from)
{
    span states = {self->resumed_states.at, self->resumed_states.count};
    record next;
    span own = span_of("");
    while (records_next(&states, &next)) {
        own = next.id == (uint64_t)from->rank ? next.data : own;
    }
    Calls__Reply reply = CALLS__REPLY__INIT;
    reply.number = self->resumed_step;
    send_reply(self, from, &reply, &own, 1);
}

muster_status chief_service_begin(chief_service *self, control_server *control, uint64_t step,
                                  byte_array *states, muster_error *error)
{
    span rest = {states->at, states->count};
    size_t ranks = 0;
    bool is_only_the_chiefs = true;
    for (record next; records_next(&rest, &next); ranks++) {
        is_only_the_chiefs &= ranks == 0 || next.data.size == 0;
    }
    if (ranks != self->settings.size && !is_only_the_chiefs) {
        return FAIL(error, MUSTER_INVALID,
                    "the checkpoint of step %" PRIu64
                    " holds the states of %zu ranks, and this run has %zu; start as many, or "
                    "remove it with --fresh",
                    step, ranks, self->settings.size);
    }
    LOCK_SCOPE(&self->lock);
    self->control = control;
    self->resumed_step = self->saved_step = step;
    self->resumed_states = *states;
    *states = (byte_array){0};
    return MUSTER_OK;
}

/* Whether the run's end must wait for that rank. If the rank will never come, fails the run. */
static bool is_awaited_at_end(chief_service *self, size_t number, uint64_t waited_ms)
{
    const rank_record *rank = &self->ranks[number];
    if (rank->has_finished || rank->is_worker) {
        return false;
    }
    const bool never_came =
        rank->present == NULL && rank->left_ms == 0 && waited_ms >= self->settings.start_timeout_ms;
    if (never_came || is_given_up(self, rank, clock_ms())) {
        muster_error reason = {"the run cannot finish without "};
        describe_absence(rank, number, &reason);
        fail_run(self, never_came ? MUSTER_TIMEOUT : MUSTER_LOST, reason.text);
    }
    return true;
}

static bool lacks_finishers(chief_service *self, uint64_t waited_ms)
{
    bool lacks = false;
    for (size_t rank = 1; rank < self->settings.size; rank++) {
        lacks |= is_awaited_at_end(self, rank, waited_ms);
    }
    for (size_t i = 0; i < self->processes.count; i++) {
        const rank_state *next = self->processes.at[i];
        lacks |= next->rank != 0 && next->awaits != AWAITS_END &&
                 (next->knows_jobs_ended || waited_ms < STRAGGLER_MS);
    }
    return lacks;
}

muster_status chief_service_finish(chief_service *self, muster_status own, const char *reason,
                                   muster_error *error)
{
    const uint64_t start_ms = clock_ms();
    LOCK_SCOPE(&self->lock);
    if (own != MUSTER_OK) {
        fail_run(self, own, reason);
    }
    self->is_closing = self->ranks[0].has_finished = true;
    wake_control_server(self);
    uint64_t deadline_ms = own == MUSTER_OK ? UINT64_MAX : start_ms;
    while (clock_ms() < deadline_ms && lacks_finishers(self, clock_ms() - start_ms) &&
           self->status == MUSTER_OK) {
        pause_caller(self);
        deadline_ms = is_stopping(self) ? MIN(deadline_ms, clock_ms() + STRAGGLER_MS) : deadline_ms;
    }
    self->control = NULL;
    return check_run(self, error);
}

/* The farm, between the chief's threads and the workers. */

static void on_become_worker(chief_service *self, rank_state *worker)
{
    if (!worker->takes_jobs) {
        farm_join(&self->farm, &worker->worker, worker->has_gpu);
    }
    worker->takes_jobs = self->has_had_worker[false] = self->has_had_worker[worker->has_gpu] = true;
    if (worker->rank > 0) {
        self->ranks[worker->rank].is_worker = true;
    }
    send_reply(self, worker, NULL, NULL, 0);
}

static bool on_answers(chief_service *self, rank_state *from, span records)
{
    const uint64_t now_ns = clock_ns();
    muster_error error;
    for (record next; records_next(&records, &next);) {
        const muster_status status = farm_answer(&self->farm, &from->worker, next, now_ns, &error);
        if (status != MUSTER_OK) {
            fail_run(self, status, error.text);
        }
    }
    send_reply(self, from, NULL, NULL, 0);
    pthread_cond_broadcast(&self->changed);
    return records.size == 0;
}

static void grant_jobs(chief_service *self, rank_state *to, uint64_t now_ns)
{
    muster_error error;
    if (check_run(self, &error) != MUSTER_OK) {
        send_status(self, to, MUSTER_STOPPED, error.text);
        return;
    }
    if (self->is_closing) {
        to->knows_jobs_ended = true;
        send_reply(self, to, NULL, NULL, 0);
        return;
    }
    const farm_model *model =
        farm_grant(&self->farm, &to->worker, to->most_jobs, now_ns, &self->batch);
    if (self->batch.count == 0) {
        self->has_idle_worker[false] = self->has_idle_worker[to->has_gpu] = true;
        return;
    }
    Calls__Reply reply = CALLS__REPLY__INIT;
    reply.number = model != NULL ? model->version : 0;
    reply.record_bytes = self->batch.count;
    const bool sends_model = model != NULL && model->version != to->number;
    const span parts[] = {{self->batch.at, self->batch.count},
                          sends_model ? (span){model->bytes, model->size} : span_of("")};
    send_reply(self, to, &reply, parts, COUNT_OF(parts));
}

static void answer_workers(chief_service *self)
{
    const uint64_t now_ns = clock_ns();
    self->has_idle_worker[false] = self->has_idle_worker[true] = false;
    for (size_t i = 0; i < self->processes.count; i++) {
        rank_state *next = self->processes.at[i];
        const uint64_t overrun_ms =
            next->takes_jobs ? farm_expire(&self->farm, &next->worker, now_ns) : 0;
        if (overrun_ms > 0 && next->why_sent_away.text[0] == '\0') {
            error_format(&next->why_sent_away, "%s took over the job's timeout of %g s",
                         next->name.text, (double)overrun_ms / 1000);
            job_events_warn(self->settings.events, "%s", next->why_sent_away.text);
        }
    }
    for (size_t i = 0; i < self->processes.count; i++) {
        if (self->processes.at[i]->awaits == AWAITS_JOBS) {
            grant_jobs(self, self->processes.at[i], now_ns);
        }
    }
}

static muster_status check_open(const chief_service *self, muster_error *error)
{
    TRY(check_run(self, error));
    return self->is_closing ? FAIL(error, MUSTER_INVALID, "this process has finished the run")
                            : MUSTER_OK;
}

muster_status chief_service_publish(chief_service *self, span model, uint64_t *version,
                                    muster_error *error)
{
    farm_model *made;
    TRY(farm_model_create(model, &made, error));
    LOCK_SCOPE(&self->lock);
    *version = farm_publish(&self->farm, made);
    return check_open(self, error);
}

muster_status chief_service_submit(chief_service *self, span data,
                                   const muster_farm_options *options, uint64_t *id,
                                   muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    TRY(check_open(self, error));
    TRY(farm_submit(&self->farm, data, options, id, error));
    if (self->has_idle_worker[options->needs_gpu]) {
        self->has_idle_worker[options->needs_gpu] = false;
        control_server_wake(self->control);
    }
    return MUSTER_OK;
}

typedef struct {
    uint64_t start_ms;
    uint64_t had_worker_ms; /* When there was last a worker for it. */
    bool has_said;
} job_wait;

static muster_status check_has_worker(const chief_service *self, uint64_t id, job_wait *wait,
                                      muster_error *error)
{
    bool needs_gpu;
    const uint64_t now_ms = clock_ms();
    if (!farm_lacks_worker(&self->farm, id, &needs_gpu)) {
        wait->had_worker_ms = now_ms;
        return MUSTER_OK;
    }
    const chief_service_settings *settings = &self->settings;
    const bool had_one = self->has_had_worker[needs_gpu];
    const uint64_t limit_ms = had_one ? settings->replacement_ms : settings->start_timeout_ms;
    const char *kind = needs_gpu ? "GPU worker" : "worker";
    const char *flag = needs_gpu ? " --gpu" : "";
    if (now_ms - wait->had_worker_ms >= limit_ms) {
        return FAIL(error, MUSTER_TIMEOUT,
                    "jobs have had no %s for %g s (%s); `muster worker RUN%s -- PROGRAM` adds one",
                    kind, (double)limit_ms / 1000, had_one ? "--timeout" : "--start-timeout", flag);
    }
    if (!wait->has_said && now_ms - wait->had_worker_ms >= QUIET_WAIT_MS) {
        wait->has_said = true;
        job_events_note(settings->events,
                        "jobs are waiting for a %s; `muster worker RUN%s -- PROGRAM` adds one",
                        kind, flag);
    }
    return MUSTER_OK;
}

static muster_status fail_late(const chief_service *self, uint64_t timeout_ms, muster_error *error)
{
    muster_error names = {""};
    for (size_t i = 0; i < self->processes.count; i++) {
        const rank_state *next = self->processes.at[i];
        if (next->takes_jobs && next->awaits == AWAITS_NOTHING) {
            text_append(names.text, sizeof names.text, names.text[0] != '\0' ? ", %s" : "%s",
                        next->name.text);
        }
    }
    return FAIL(error, MUSTER_TIMEOUT, "no result came within %g s; at work: %s",
                (double)timeout_ms / 1000, names.text[0] != '\0' ? names.text : "no worker");
}

muster_status chief_service_collect(chief_service *self, uint64_t id, uint64_t timeout_ms,
                                    muster_farm_result *out, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    for (job_wait wait = {0};; pause_caller(self)) {
        TRY(check_open(self, error));
        const muster_status status = farm_collect(&self->farm, id, out, error);
        if (status != MUSTER_BUSY) {
            return status;
        }
        if (wait.start_ms == 0) {
            wait.start_ms = wait.had_worker_ms = clock_ms();
        }
        TRY(check_has_worker(self, id, &wait, error));
        if (timeout_ms > 0 && clock_ms() - wait.start_ms >= timeout_ms) {
            return fail_late(self, timeout_ms, error);
        }
    }
}

static void measure(void *context, registry *into)
{
    chief_service *self = context;
    LOCK_SCOPE(&self->lock);
    const farm *jobs = &self->farm;
    if (jobs->first_id + jobs->by_id.count > 1) {
        registry_reach(into, "jobs_done", jobs->finished);
        registry_reach(into, "jobs_failed", jobs->failed);
        registry_reach(into, "jobs_reissued", jobs->reissued);
        registry_set(into, "jobs_waiting", NULL,
                     (double)(jobs->waiting[false].count + jobs->waiting[true].count));
    }
}

/* The hooks for the control server. */

static muster_status check_joining(const chief_service *self, const char *name,
                                   const Calls__Introduction *caller, muster_error *error)
{
    const size_t size = self->settings.size;
    if (self->status != MUSTER_OK) {
        return check_run(self, error);
    }
    if (caller == NULL || caller->rank < MUSTER_NO_RANK) {
        return FAIL(error, MUSTER_IO, "the introduction of %s is malformed", name);
    }
    if (caller->rank != MUSTER_NO_RANK && (caller->size != size || (size_t)caller->rank >= size)) {
        return FAIL(error, MUSTER_BUSY,
                    "%s is one of %" PRIu32
                    " ranks, and the run that is live in this directory has %zu",
                    name, caller->size, size);
    }
    for (size_t i = 0; i < self->processes.count; i++) {
        const rank_state *other = self->processes.at[i];
        if (strcmp(other->name.text, name) == 0 ||
            (other->rank == caller->rank && other->rank != MUSTER_NO_RANK)) {
            return FAIL(error, MUSTER_LOST, "another process is in the run as %s", name);
        }
    }
    return MUSTER_OK;
}

static muster_status add_process(chief_service *self, uint64_t member_id, const char *name,
                                 const Calls__Introduction *caller, void **member,
                                 muster_error *error)
{
    rank_state *made;
    LOCK_SCOPE(&self->lock);
    TRY(check_joining(self, name, caller, error));
    TRY(ARRAY_RESERVE(&self->processes, self->processes.count + 1, error));
    TRY(ALLOCATE(&made, 1, error));
    made->member_id = member_id;
    made->rank = caller->rank;
    made->has_gpu = caller->has_gpu;
    made->name = text_format("%s", name);
    *member = self->processes.at[self->processes.count++] = made;
    if (made->rank != MUSTER_NO_RANK) {
        self->ranks[made->rank].present = made;
        self->ranks[made->rank].has_finished = false;
    } else {
        job_events_note(self->settings.events, "%s has joined%s", name,
                        made->has_gpu ? ", with a GPU" : "");
    }
    return MUSTER_OK;
}

static muster_status admit(void *context, const joining_worker *joining, const Wire__Ready *ready,
                           void **member, muster_error *error)
{
    chief_service *self = context;
    Calls__Introduction *caller =
        calls__introduction__unpack(NULL, ready->introduction.len, ready->introduction.data);
    const muster_status status =
        add_process(self, joining->id, joining->name.text, caller, member, error);
    calls__introduction__free_unpacked(caller, NULL);
    return status;
}

static void on_call_channel(void *context, void *member, channel *calls)
{
    chief_service *self = context;
    rank_state *whose = member;
    LOCK_SCOPE(&self->lock);
    whose->calls = calls;
    whose->awaits = whose->awaits == AWAITS_END ? AWAITS_END : AWAITS_NOTHING;
}

static bool is_worker(const chief_service *self, const rank_state *member)
{
    return member->rank == MUSTER_NO_RANK || self->ranks[member->rank].is_worker;
}

static void on_finish(chief_service *self, rank_state *from, uint64_t status, const char *why)
{
    muster_error failure;
    error_format(&failure, "%s failed: %s", from->name.text, why);
    if (status == MUSTER_STOPPED && from->rank != MUSTER_NO_RANK) {
        self->settings.events->stop_wanted = true;
    }
    send_reply(self, from, NULL, NULL, 0);
    if (status == MUSTER_FAILED && is_worker(self, from)) {
        job_events_warn(self->settings.events, "%s", failure.text);
        from->why_sent_away = failure;
        return;
    }
    if (status == MUSTER_FAILED) {
        fail_run(self, MUSTER_FAILED, failure.text);
    }
    if (from->takes_jobs) {
        farm_leave(&self->farm, &from->worker, NULL);
    }
    if (from->rank != MUSTER_NO_RANK) {
        self->ranks[from->rank].has_finished = true;
    }
    from->takes_jobs = false;
    from->awaits = AWAITS_END;
    pthread_cond_broadcast(&self->changed);
}

static void begin_wait(rank_state *from, awaited what, const Calls__Request *request)
{
    from->awaits = what;
    from->number = request->number;
    from->most_jobs = request->most;
    from->has_shm_barrier = request->has_shm_barrier;
    from->timeout_ms = request->timeout_ms;
    from->since_ms = clock_ms();
    snprintf(from->subject, sizeof from->subject, "%s", request->name);
}

/* False if the call is out of turn. One that has to wait is looked at again in act(), which comes
 * before the control server's thread sleeps. */
static bool take_call(chief_service *self, rank_state *from, const Calls__Request *request,
                      span payload)
{
    const bool has_rank = from->rank != MUSTER_NO_RANK;
    muster_error error = {""};
    switch (request->verb) {
    case CALLS__REQUEST__VERB__HELLO:
        send_reply(self, from, NULL, NULL, 0);
        return true;
    case CALLS__REQUEST__VERB__CHECK:
        send_status(self, from, check_run(self, &error), error.text);
        return true;
    case CALLS__REQUEST__VERB__PUBLISH:
        send_status(self, from, add_setting(self, request->name, payload, &error), error.text);
        return true;
    case CALLS__REQUEST__VERB__SETTING:
        begin_wait(from, AWAITS_SETTING, request);
        return true;
    case CALLS__REQUEST__VERB__BARRIER:
        begin_wait(from, AWAITS_BARRIER, request);
        return has_rank;
    case CALLS__REQUEST__VERB__SAVE:
        begin_wait(from, AWAITS_SAVERS, request);
        on_save(self, from, payload);
        return has_rank;
    case CALLS__REQUEST__VERB__LOAD:
        on_load(self, from);
        return true;
    case CALLS__REQUEST__VERB__BIND:
        if (has_rank) {
            self->ranks[from->rank].is_bound = true;
        }
        send_reply(self, from, NULL, NULL, 0);
        return true;
    case CALLS__REQUEST__VERB__BECOME_WORKER:
        on_become_worker(self, from);
        return from->rank != 0;
    case CALLS__REQUEST__VERB__TAKE:
        begin_wait(from, AWAITS_JOBS, request);
        return from->takes_jobs && from->worker.held.count == 0;
    case CALLS__REQUEST__VERB__ANSWER:
        return from->takes_jobs && on_answers(self, from, payload);
    case CALLS__REQUEST__VERB__FINISH:
        on_finish(self, from, request->number, request->name);
        return true;
    default:
        return false;
    }
}

static muster_status on_message(void *context, void *member, const Wire__ToCoordinator *message,
                                span payload, muster_error *error)
{
    chief_service *self = context;
    rank_state *from = member;
    if (message->body_case == WIRE__TO_COORDINATOR__BODY_METRICS) {
        registry_merge(self->totals, NULL, payload);
        return MUSTER_OK;
    }
    Calls__Request *request =
        message->body_case == WIRE__TO_COORDINATOR__BODY_CALL
            ? calls__request__unpack(NULL, message->call->body.len, message->call->body.data)
            : NULL;
    pthread_mutex_lock(&self->lock);
    const bool is_sound = request != NULL && from->awaits == AWAITS_NOTHING &&
                          payload.size <= 2 * MUSTER_MAX_BYTES &&
                          take_call(self, from, request, payload);
    pthread_mutex_unlock(&self->lock);
    calls__request__free_unpacked(request, NULL);
    return is_sound ? MUSTER_OK
                    : FAIL(error, MUSTER_IO, "it sent a call that is malformed or out of turn");
}

/* The farm gives a leaving worker's jobs to another. */
static bool may_leave(void *context, void *member)
{
    return true;
}

static void remove_process(chief_service *self, rank_state *leaving, const char *cause)
{
    if (leaving->takes_jobs) {
        farm_leave(&self->farm, &leaving->worker, cause);
    }
    if (leaving->rank != MUSTER_NO_RANK) {
        shm_barrier_disable(&self->barrier); /* The barrier may still count this rank. */
        self->ranks[leaving->rank].present = NULL;
        self->ranks[leaving->rank].left_ms = clock_ms();
    }
    size_t at = 0;
    while (self->processes.at[at] != leaving) {
        at++;
    }
    memmove(self->processes.at + at, self->processes.at + at + 1,
            (--self->processes.count - at) * sizeof(rank_state *));
    free(leaving->state.at);
    free(leaving);
}

static void on_leave(void *context, void *member, const departure *lost)
{
    chief_service *self = context;
    rank_state *leaving = member;
    muster_error cause = leaving != NULL ? leaving->why_sent_away : (muster_error){""};
    LOCK_SCOPE(&self->lock);
    if (lost != NULL && !lost->asked_to_leave) {
        error_format(&cause, "%s was lost: %s", lost->name, lost->why);
        const bool is_needed =
            leaving == NULL || (!is_worker(self, leaving) &&
                                (self->ranks[leaving->rank].is_bound || lost->fell_silent));
        if (is_needed) {
            if (lost->fell_silent && self->status == MUSTER_OK) {
                supervisor_channel_send(self->settings.supervisor, REPORT_SILENCE, MUSTER_OK,
                                        cause.text);
            }
            fail_run(self, MUSTER_LOST, cause.text);
        } else if (self->status == MUSTER_OK && !is_stopping(self)) {
            job_events_warn(self->settings.events, "%s", cause.text);
        }
    }
    if (leaving != NULL) {
        remove_process(self, leaving, cause.text[0] != '\0' ? cause.text : NULL);
    }
    pthread_cond_broadcast(&self->changed);
}

/* A failure reaches each process as the outcome on its link, so that it ends any call there. */
static uint64_t next_to_send_away(const chief_service *self, muster_status *status,
                                  muster_error *reason)
{
    for (size_t i = 0; i < self->processes.count; i++) {
        const rank_state *next = self->processes.at[i];
        if (self->status != MUSTER_OK || next->why_sent_away.text[0] != '\0') {
            *status = self->status != MUSTER_OK ? self->status : MUSTER_LOST;
            *reason = self->status != MUSTER_OK ? self->reason : next->why_sent_away;
            return next->member_id;
        }
    }
    return 0;
}

static uint64_t act(void *context, muster_status *status, muster_error *reason)
{
    chief_service *self = context;
    LOCK_SCOPE(&self->lock);
    if (self->status != MUSTER_OK || is_stopping(self)) {
        shm_barrier_disable(&self->barrier);
    }
    if (self->status == MUSTER_OK) {
        answer_waiters(self, clock_ms());
        answer_workers(self);
    }
    return next_to_send_away(self, status, reason);
}

static void describe_wait(void *context, void *member, wait_text *text)
{
    chief_service *self = context;
    short_text out = {""};
    LOCK_SCOPE(&self->lock);
    const rank_state *chief = self->ranks[0].present;
    if (member != NULL) {
        out = member != chief ? describe_call(member) : out;
    } else if (self->is_closing) {
        out = (short_text){"the others to finish"};
    } else if (chief == NULL) {
        out = (short_text){"rank 0 to join"};
    } else if (chief->awaits != AWAITS_NOTHING || self->farm.open == self->farm.done.count) {
        out = describe_call(chief);
    } else {
        out = text_format("results of jobs (%s)",
                          text_count(self->farm.open - self->farm.done.count).text);
    }
    snprintf(text->text, sizeof text->text, "%s", out.text);
}

static void count_nothing(void *context, control_server_figures *figures)
{
}

static span final_payload(void *context)
{
    chief_service *self = context;
    if (self->totals_json == NULL) {
        json_t *samples = registry_collect(self->totals);
        for (size_t i = json_array_size(samples); i-- > 0;) {
            if (sample_is(json_array_get(samples, i), "event")) {
                json_array_remove(samples, i);
            }
        }
        self->totals_json = json_dumps(samples, JSON_COMPACT);
        json_decref(samples);
    }
    return span_of(self->totals_json != NULL ? self->totals_json : "[]");
}

muster_status chief_service_create(const chief_service_settings *settings, chief_service **out,
                                   muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    chief_service *self = *out;
    self->settings = *settings;
    self->handler = (control_handler){.context = self,
                                      .takes_programs = true,
                                      .max_payload = FRAME_MAX_PAYLOAD,
                                      .admit = admit,
                                      .on_call_channel = on_call_channel,
                                      .on_message = on_message,
                                      .may_leave = may_leave,
                                      .on_leave = on_leave,
                                      .act = act,
                                      .describe_wait = describe_wait,
                                      .count = count_nothing,
                                      .measure = measure,
                                      .final_payload = final_payload};
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    farm_init(&self->farm, settings->timeout_ms);
    shm_barrier_create(&self->barrier, settings->size);
    TRY(ALLOCATE(&self->ranks, settings->size, error));
    return registry_create(&self->totals, error);
}

shm_barrier_address chief_service_shm_barrier(const chief_service *self)
{
    return self->barrier.address;
}

const control_handler *chief_service_handler(chief_service *self)
{
    return &self->handler;
}

void chief_service_free(chief_service *self)
{
    if (self == NULL) {
        return;
    }
    while (self->processes.count > 0) {
        remove_process(self, self->processes.at[0], NULL);
    }
    farm_free(&self->farm);
    shm_barrier_free(&self->barrier);
    registry_free(self->totals);
    free(self->published.at);
    free(self->processes.at);
    free(self->ranks);
    free(self->resumed_states.at);
    free(self->states.at);
    free(self->batch.at);
    free(self->totals_json);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
