#include "runtime/rpc_client.h"

#include "cluster/wire.h"

#include <unistd.h>

static muster_status take_reply(rpc_client *self, const Calls__Reply *reply, span payload)
{
    if (reply == NULL || !self->is_awaited || reply->record_bytes > payload.size) {
        return FAIL(&self->failure, MUSTER_IO, "the chief's reply is malformed");
    }
    self->passed = reply->passed;
    if (reply->status != MUSTER_OK) {
        return FAIL(&self->failure, reply->status, "%s", reply->failure);
    }
    self->number = reply->number;
    self->record_bytes = reply->record_bytes;
    self->payload.count = 0;
    return ARRAY_APPEND(&self->payload, payload.data, payload.size, &self->failure);
}

static void on_message(channel *from, const ProtobufCMessage *base, span payload)
{
    rpc_client *self = channel_user(from);
    const Wire__ToMember *message = (const Wire__ToMember *)base;
    Calls__Reply *reply =
        message->body_case == WIRE__TO_MEMBER__BODY_REPLY
            ? calls__reply__unpack(NULL, message->reply->body.len, message->reply->body.data)
            : NULL;
    self->status = take_reply(self, reply, payload);
    self->is_awaited = false;
    calls__reply__free_unpacked(reply, NULL);
}

static void on_close(channel *from, muster_status status, const char *why)
{
    rpc_client *self = channel_user(from);
    self->channel = NULL;
    uv_stop(&self->loop.uv);
}

muster_status rpc_client_open(rpc_client *self, run_session *joined, muster_error *error)
{
    self->session = joined;
    self->rules = (channel_rules){.key = joined->key,
                                  .incoming = &wire__to_member__descriptor,
                                  .max_payload = FRAME_MAX_PAYLOAD,
                                  .on_message = on_message,
                                  .on_close = on_close};
    TRY(event_loop_open(&self->loop, error));
    TRY(channel_dial(&self->loop.uv, &joined->chief, &self->rules, self, &self->channel, error));
    Wire__Attach attach = WIRE__ATTACH__INIT;
    attach.name = joined->name.text;
    attach.pid = (uint32_t)getpid();
    SEND_TO_COORDINATOR(self->channel, ATTACH, attach, &attach, NULL);
    event_loop_tick(&self->loop, RUN_SESSION_PAUSE_MS);
    /* Nothing runs the loop between calls, so the handshake cannot be left for later. */
    return rpc_client_call(self, RPC_REQUEST(HELLO, .name = ""), span_of(""), RUN_SESSION_GRACE_MS,
                           error);
}

void rpc_client_hang_up(rpc_client *self)
{
    if (self->channel != NULL) {
        channel_close(self->channel);
    }
    self->channel = NULL;
}

static muster_status send_and_wait(rpc_client *self, span payload, uint64_t grace_ms,
                                   muster_error *error)
{
    run_session_wait wait = {.session = self->session, .grace_ms = grace_ms};
    Wire__Call call = WIRE__CALL__INIT;
    call.body = wire_bytes(&self->packed);
    self->is_awaited = true;
    if (self->channel != NULL) {
        SEND_TO_COORDINATOR(self->channel, CALL, call, &call, &payload);
    }
    while (self->channel != NULL) {
        event_loop_turn(&self->loop);
        if (!self->is_awaited) {
            return MUSTER_OK;
        }
        TRY(run_session_wait_check(&wait, error));
    }
    error_format(error, "%s lost its connection to the chief", self->session->name.text);
    return run_session_explain(self->session, self->session->timeout_ms, error);
}

muster_status rpc_client_call(rpc_client *self, const Calls__Request *request, span payload,
                              uint64_t grace_ms, muster_error *error)
{
    TRY(run_session_check(self->session, error));
    TRY(message_pack(&self->packed, &request->base, error));
    const bool holds_signal = sigpipe_hold(self->session->sigpipe);
    const muster_status status = send_and_wait(self, payload, grace_ms, error);
    sigpipe_drop(holds_signal);
    if (status != MUSTER_OK) {
        rpc_client_hang_up(self);
        return status;
    }
    return self->status == MUSTER_OK ? MUSTER_OK
                                     : FAIL(error, self->status, "%s", self->failure.text);
}

void rpc_client_close(rpc_client *self)
{
    rpc_client_hang_up(self);
    event_loop_close(&self->loop);
    free(self->packed.at);
    free(self->payload.at);
}
