#include "runtime/chief_service.h"

#include "base/machine.h"
#include "base/thread.h"
#include "metrics/sample.h"
#include "runtime/collective.h"
#include "runtime/farm_service.h"

#include <inttypes.h>

static muster_status check_joining(const chief_service *self, const char *name,
                                   const Calls__Introduction *caller, muster_error *error)
{
    const size_t size = self->settings.size;
    if (self->status != MUSTER_OK) {
        return service_check(self, error);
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
        const program_process *other = self->processes.at[i];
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
    program_process *made;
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
    program_process *whose = member;
    LOCK_SCOPE(&self->lock);
    whose->calls = calls;
    whose->awaits = whose->awaits == AWAITS_END ? AWAITS_END : AWAITS_NOTHING;
}

static bool is_worker(const chief_service *self, const program_process *member)
{
    return member->rank == MUSTER_NO_RANK || self->ranks[member->rank].is_worker;
}

static void on_finish(chief_service *self, program_process *from, uint64_t status, const char *why)
{
    muster_error failure;
    error_format(&failure, "%s failed: %s", from->name.text, why);
    if (status == MUSTER_STOPPED && from->rank != MUSTER_NO_RANK) {
        self->settings.events->stop_wanted = true;
    }
    service_reply(self, from, NULL, NULL, 0);
    if (status == MUSTER_FAILED && is_worker(self, from)) {
        job_events_warn(self->settings.events, "%s", failure.text);
        from->why_sent_away = failure;
        return;
    }
    if (status == MUSTER_FAILED) {
        service_fail(self, MUSTER_FAILED, failure.text);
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

static void begin_wait(program_process *from, awaited what, const Calls__Request *request)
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
static bool take_call(chief_service *self, program_process *from, const Calls__Request *request,
                      span payload)
{
    const bool has_rank = from->rank != MUSTER_NO_RANK;
    muster_error error = {""};
    switch (request->verb) {
    case CALLS__REQUEST__VERB__HELLO:
        service_reply(self, from, NULL, NULL, 0);
        return true;
    case CALLS__REQUEST__VERB__CHECK:
        service_reply_status(self, from, service_check(self, &error), error.text);
        return true;
    case CALLS__REQUEST__VERB__PUBLISH:
        service_reply_status(
            self, from, collective_add_setting(self, request->name, payload, &error), error.text);
        return true;
    case CALLS__REQUEST__VERB__SETTING:
        begin_wait(from, AWAITS_SETTING, request);
        return true;
    case CALLS__REQUEST__VERB__BARRIER:
        begin_wait(from, AWAITS_BARRIER, request);
        return has_rank;
    case CALLS__REQUEST__VERB__SAVE:
        begin_wait(from, AWAITS_SAVERS, request);
        collective_on_save(self, from, payload);
        return has_rank;
    case CALLS__REQUEST__VERB__LOAD:
        collective_on_load(self, from);
        return true;
    case CALLS__REQUEST__VERB__BIND:
        if (has_rank) {
            self->ranks[from->rank].is_bound = true;
        }
        service_reply(self, from, NULL, NULL, 0);
        return true;
    case CALLS__REQUEST__VERB__BECOME_WORKER:
        farm_service_on_become_worker(self, from);
        return from->rank != 0;
    case CALLS__REQUEST__VERB__TAKE:
        begin_wait(from, AWAITS_JOBS, request);
        return from->takes_jobs && from->worker.held.count == 0;
    case CALLS__REQUEST__VERB__ANSWER:
        return from->takes_jobs && farm_service_on_answers(self, from, payload);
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
    program_process *from = member;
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

static void remove_process(chief_service *self, program_process *leaving, const char *cause)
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
            (--self->processes.count - at) * sizeof(program_process *));
    free(leaving->state.at);
    free(leaving);
}

static void on_leave(void *context, void *member, const departure *lost)
{
    chief_service *self = context;
    program_process *leaving = member;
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
            service_fail(self, MUSTER_LOST, cause.text);
        } else if (self->status == MUSTER_OK && !service_is_stopping(self)) {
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
        const program_process *next = self->processes.at[i];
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
    if (self->status != MUSTER_OK || service_is_stopping(self)) {
        shm_barrier_disable(&self->barrier);
    }
    if (self->status == MUSTER_OK) {
        collective_answer_waiters(self, clock_ms());
        farm_service_answer_workers(self);
    }
    return next_to_send_away(self, status, reason);
}

static void describe_wait(void *context, void *member, wait_text *text)
{
    chief_service *self = context;
    short_text out = {""};
    LOCK_SCOPE(&self->lock);
    const program_process *chief = self->ranks[0].present;
    if (member != NULL) {
        out = member != chief ? service_describe_call(member) : out;
    } else if (self->is_closing) {
        out = (short_text){"the others to finish"};
    } else if (chief == NULL) {
        out = (short_text){"rank 0 to join"};
    } else if (chief->awaits != AWAITS_NOTHING || self->farm.open == self->farm.done.count) {
        out = service_describe_call(chief);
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
                                      .measure = farm_service_measure,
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
