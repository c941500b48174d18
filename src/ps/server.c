#include "ps/server.h"

#include "base/machine.h"
#include "net/listener_threads.h"
#include "ps/service.h"

struct ps_server {
    service service;
    listener_threads *listener;
    service_reply *replies; /* One for each of the listener's threads. */
    size_t reply_count;
    atomic_bool is_in_use;
};

static void on_request(void *context, listener_client *from, const ProtobufCMessage *message,
                       span payload)
{
    ps_server *self = context;
    service_reply *answer = &self->replies[listener_threads_number(from)];
    Wire__Reply reply = WIRE__REPLY__INIT;
    muster_error error;
    if (!self->is_in_use) { /* A store would take the cache line from every other core. */
        self->is_in_use = true;
    }
    reply.waited_ns = from->deferred_at_ns != 0 ? clock_ns() - from->deferred_at_ns : 0;
    reply.status =
        service_answer(&self->service, (const Wire__Request *)message, payload, answer, &error);
    if (answer->is_early && listener_defer(from, message, payload, &error) == MUSTER_OK) {
        return;
    }
    const bool has_failed = reply.status != MUSTER_OK;
    reply.failure = has_failed ? error.text : reply.failure;
    reply.ids = answer->ids;
    reply.is_writing = answer->is_writing;
    reply.written_bytes = answer->written_bytes;
    reply.step = answer->step;
    channel_send(from->channel, &reply.base, &(span){answer->payload.at, answer->payload.count},
                 has_failed ? 0 : 1);
    /* The worker prepares its next slice meanwhile. */
    if (answer->completes_step) {
        service_end_step(&self->service);
    }
    if (answer->completes_step || answer->has_applied) {
        listener_threads_redeliver(from);
    }
}

muster_status ps_server_start(const ps_server_settings *settings, ps_server **out,
                              muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    ps_server *self = *out;
    pool *threads;
    TRY(pool_create(settings->threads, &threads, error));
    service_init(&self->service, &(service_settings){.run = settings->run,
                                                     .kernel = settings->kernel,
                                                     .threads = threads,
                                                     .max_bytes = settings->max_bytes});
    TRY(ALLOCATE(&self->replies, settings->threads, error));
    self->reply_count = settings->threads;
    const listener_rules rules = {.key = *settings->key,
                                  .incoming = &wire__request__descriptor,
                                  .max_payload = FRAME_MAX_PAYLOAD,
                                  .events = settings->events,
                                  .context = self,
                                  .on_message = on_request};
    return listener_threads_start(&settings->bind, &rules, settings->threads, &self->listener,
                                  error);
}

endpoint ps_server_address(const ps_server *self)
{
    endpoint address = listener_threads_address(self->listener);
    if (endpoint_is_wildcard(&address)) {
        address.host[0] = '\0';
    }
    return address;
}

bool ps_server_is_in_use(const ps_server *self)
{
    return self->is_in_use;
}

void ps_server_stop(ps_server *self)
{
    if (self == NULL) {
        return;
    }
    listener_threads_stop(self->listener);
    service_close(&self->service);
    pool_free(self->service.settings.threads);
    for (size_t i = 0; i < self->reply_count; i++) {
        service_reply_free(&self->replies[i]);
    }
    free(self->replies);
    free(self);
}
