#include "runtime/service_state.h"

#include "base/thread.h"

#include <inttypes.h>

#define PAUSE_MS 50 /* A wait looks for a stop so often. */

void service_wake(chief_service *self)
{
    thread_assert_locked(&self->lock);
    if (self->control != NULL) {
        control_server_wake(self->control);
    }
}

uint64_t service_count_barriers(const chief_service *self)
{
    const uint64_t in_shared_memory = shm_barrier_count(&self->barrier);
    return MAX(self->barriers, in_shared_memory);
}

bool service_is_stopping(const chief_service *self)
{
    return self->settings.events->stop_wanted;
}

void service_reply(chief_service *self, program_process *to, Calls__Reply *reply, const span *parts,
                   size_t count)
{
    thread_assert_locked(&self->lock);
    assert(to != NULL);
    Calls__Reply plain = CALLS__REPLY__INIT;
    reply = reply != NULL ? reply : &plain;
    reply->passed = service_count_barriers(self) + self->saves;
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

void service_reply_status(chief_service *self, program_process *to, muster_status status,
                          const char *why)
{
    Calls__Reply reply = CALLS__REPLY__INIT;
    reply.status = status;
    reply.failure = (char *)why;
    service_reply(self, to, &reply, NULL, 0);
}

void service_fail(chief_service *self, muster_status status, const char *reason)
{
    thread_assert_locked(&self->lock);
    if (self->status == MUSTER_OK && !service_is_stopping(self)) {
        self->status = FAIL(&self->reason, status, "%s", reason);
    }
    pthread_cond_broadcast(&self->changed);
}

void chief_service_abandon(chief_service *self, const char *reason)
{
    LOCK_SCOPE(&self->lock);
    service_fail(self, MUSTER_FAILED, reason);
    service_wake(self);
}

muster_status service_check(const chief_service *self, muster_error *error)
{
    if (self->status != MUSTER_OK) {
        return FAIL(error, self->status, "%s", self->reason.text);
    }
    return service_is_stopping(self) ? FAIL(error, MUSTER_STOPPED, "the run was stopped")
                                     : MUSTER_OK;
}

void service_pause(chief_service *self)
{
    thread_pause(&self->changed, &self->lock, PAUSE_MS);
    pthread_mutex_unlock(&self->lock); /* The caller's interrupt may take as long as it likes. */
    muster_error ignored;
    const bool is_stopped = job_events_check(self->settings.events, &ignored) != MUSTER_OK;
    pthread_mutex_lock(&self->lock);
    if (is_stopped) {
        service_wake(self);
    }
}

short_text service_describe_call(const program_process *member)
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
