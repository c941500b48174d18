#include "ps/server.h"

#include "net/event_loop.h"
#include "net/listener.h"
#include "ps/service.h"

struct ps_server {
    service service;
    event_loop loop;
    listener listener;
    pthread_t thread;
    bool has_thread;
    atomic_bool should_end;
    atomic_bool is_in_use;
};

static void on_request(void *context, listener_client *from, const ProtobufCMessage *message,
                       span payload)
{
    ps_server *self = context;
    const Wire__Request *request = (const Wire__Request *)message;
    Wire__Reply reply = WIRE__REPLY__INIT;
    span parts[2];
    muster_error error;
    self->is_in_use = true;
    reply.status = service_answer(&self->service, request, payload, parts, &error);
    if (reply.status != MUSTER_OK) {
        reply.failure = error.text;
    }
    if (reply.status == MUSTER_OK && request->body_case == WIRE__REQUEST__BODY_APPLY) {
        reply.ids = table_count(store_table(&self->service.store));
    }
    channel_send(from->channel, &reply.base, parts,
                 reply.status == MUSTER_OK ? COUNT_OF(parts) : 0);
}

static void serve(void *context)
{
    ps_server *self = context;
    while (!self->should_end) {
        event_loop_turn(&self->loop);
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
    TRY(event_loop_open(&self->loop, error));
    const listener_rules rules = {.key = *settings->key,
                                  .incoming = &wire__request__descriptor,
                                  .max_payload = FRAME_MAX_PAYLOAD,
                                  .events = settings->events,
                                  .context = self,
                                  .on_message = on_request};
    TRY(listener_open(&self->listener, &self->loop.uv, &settings->bind, &rules, error));
    TRY(thread_start(&self->thread, serve, self, error));
    self->has_thread = true;
    return MUSTER_OK;
}

endpoint ps_server_address(const ps_server *self)
{
    endpoint address = self->listener.bound;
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
    if (self->has_thread) {
        self->should_end = true;
        event_loop_wake(&self->loop);
        pthread_join(self->thread, NULL);
    }
    listener_close(&self->listener);
    event_loop_close(&self->loop);
    service_close(&self->service);
    pool_free(self->service.settings.threads);
    free(self);
}
