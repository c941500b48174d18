#include "net/listener.h"

#include "base/host_network.h"
#include "base/machine.h"

#include <stdio.h>

#define BACKLOG 1024
#define DROPS_LOGGED_IN_FULL 100

static void forget(listener_client *leaving)
{
    listener *self = leaving->listener;
    size_t at = 0;
    while (self->clients.at[at] != leaving) {
        at++;
    }
    memmove(self->clients.at + at, self->clients.at + at + 1,
            (--self->clients.count - at) * sizeof(listener_client *));
    free(leaving->deferred.at);
    free(leaving);
}

static void log_drop(const listener_client *leaving, const char *why)
{
    listener *self = leaving->listener;
    /* A flood must not fill the log: after the first few, say it each time the count doubles. */
    const uint64_t count = ++self->dropped;
    if (count <= DROPS_LOGGED_IN_FULL || (count & (count - 1)) == 0) {
        job_events_warn(self->rules.events, "dropped a connection from %s (%s so far): %s",
                        channel_peer(leaving->channel), text_count(count).text, why);
    }
}

void listener_disconnect(listener_client *leaving, bool flushes)
{
    if (flushes) {
        channel_shut_down(leaving->channel);
    } else {
        channel_close(leaving->channel);
    }
    forget(leaving);
}

void listener_drop(listener_client *leaving, const char *why)
{
    log_drop(leaving, why);
    listener_disconnect(leaving, true);
}

static void on_message(channel *from, const ProtobufCMessage *message, span payload)
{
    listener_client *sender = channel_user(from);
    const listener_rules *rules = &sender->listener->rules;
    sender->deferred.count = sender->deferred_at_ns = 0;
    rules->on_message(rules->context, sender, message, payload);
}

muster_status listener_defer(listener_client *from, const ProtobufCMessage *message, span payload,
                             muster_error *error)
{
    SCOPED(byte_array_free) byte_array copy = {0};
    const span padding = frame_padding(payload.size);
    TRY(frame_begin(&copy, message, payload.size, error));
    TRY(ARRAY_APPEND(&copy, payload.data, payload.size, error));
    TRY(ARRAY_APPEND(&copy, padding.data, padding.size, error));
    free(from->deferred.at);
    from->deferred = copy;
    copy = (byte_array){0};
    from->deferred_at_ns = from->deferred_at_ns != 0 ? from->deferred_at_ns : clock_ns();
    return MUSTER_OK;
}

static void redeliver(listener_client *from)
{
    const listener_rules *rules = &from->listener->rules;
    SCOPED(byte_array_free) byte_array bytes = from->deferred;
    from->deferred = (byte_array){0};
    frame kept;
    const muster_status status = frame_decode((span){bytes.at, bytes.count}, rules->max_payload,
                                              &kept, &(muster_error){{0}});
    assert(status == MUSTER_OK);
    ProtobufCMessage *message = protobuf_c_message_unpack(rules->incoming, NULL, kept.message.size,
                                                          (const uint8_t *)kept.message.data);
    if (message != NULL) { /* Without the memory, the client waits out its timeout. */
        rules->on_message(rules->context, from, message, kept.payload);
        protobuf_c_message_free_unpacked(message, NULL);
    }
}

void listener_redeliver(listener *self)
{
    for (size_t i = 0; i < self->clients.count; i++) {
        if (self->clients.at[i]->deferred.count > 0) {
            redeliver(self->clients.at[i]);
        }
    }
}

static void on_close(channel *from, muster_status status, const char *why)
{
    listener_client *leaving = channel_user(from);
    const listener_rules *rules = &leaving->listener->rules;
    if (status == MUSTER_INVALID) {
        error_format(&leaving->listener->mismatch, "%s", why);
    }
    if (leaving->user != NULL && rules->on_leave != NULL) {
        rules->on_leave(rules->context, leaving, why);
    } else if (status != MUSTER_LOST || !(channel_is_trusted(from) || channel_is_unix(from))) {
        /* A trusted client that leaves is not logged, nor is a process on a Unix socket. */
        log_drop(leaving, why);
    }
    forget(leaving);
}

static void bound_handshakes(listener *self)
{
    size_t handshakes = 0;
    for (size_t i = self->clients.count; i-- > 0;) {
        if (!channel_is_trusted(self->clients.at[i]->channel) &&
            ++handshakes > LISTENER_MAX_HANDSHAKES) {
            listener_drop(self->clients.at[i], "too many connections have not yet proved the key");
        }
    }
}

static void on_connection(uv_stream_t *server, int result)
{
    listener *self = server->data;
    muster_error error;
    listener_client *arrival = NULL;
    if (result != 0) {
        job_events_warn(self->rules.events, "cannot accept a connection: %s", uv_strerror(result));
    } else if (ARRAY_RESERVE(&self->clients, self->clients.count + 1, &error) != MUSTER_OK ||
               ALLOCATE(&arrival, 1, &error) != MUSTER_OK ||
               channel_accept(server, &self->for_channels, arrival, &arrival->channel, &error) !=
                   MUSTER_OK) {
        job_events_warn(self->rules.events, "cannot accept a connection: %s", error.text);
        free(arrival);
    } else {
        arrival->listener = self;
        self->clients.at[self->clients.count++] = arrival;
        bound_handshakes(self);
    }
}

static muster_status listen_locally(listener *self, muster_error *error)
{
    snprintf(self->bound.socket, sizeof self->bound.socket, "muster-%s", random_name().text);
    struct sockaddr_un address;
    const socklen_t size = endpoint_socket_address(&self->bound, &address);
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0 || uv_pipe_open(&self->local, descriptor) != 0 ||
        bind(descriptor, (struct sockaddr *)&address, size) != 0 ||
        uv_listen((uv_stream_t *)&self->local, BACKLOG, on_connection) != 0) {
        return FAIL_SYSTEM(error, "listen on", "a Unix socket");
    }
    return MUSTER_OK;
}

static muster_status listen_on_tcp(listener *self, muster_error *error)
{
    struct sockaddr_storage address;
    TRY(host_resolve(self->bound.host, self->bound.port, &address, error));
    int result = uv_tcp_bind(&self->tcp, (struct sockaddr *)&address, 0);
    if (result == 0) {
        result = uv_listen((uv_stream_t *)&self->tcp, BACKLOG, on_connection);
    }
    if (result != 0) {
        return FAIL(error, MUSTER_IO, "cannot listen on %s, port %u: %s", self->bound.host,
                    self->bound.port, uv_strerror(result));
    }
    uv_tcp_getsockname(&self->tcp, (struct sockaddr *)&address, &(int){sizeof address});
    self->bound.port = endpoint_of(&address).port;
    return MUSTER_OK;
}

bool listener_hand_over(listener_client *leaving, void (*on_detached)(channel *), void *user)
{
    const bool has_left = channel_detach(leaving->channel, on_detached, user);
    if (has_left) {
        forget(leaving);
    }
    return has_left;
}

void listener_adopt(listener *self, uv_loop_t *loop, channel *detached)
{
    muster_error error;
    listener_client *arrival = NULL;
    const bool has_room =
        ARRAY_RESERVE(&self->clients, self->clients.count + 1, &error) == MUSTER_OK &&
        ALLOCATE(&arrival, 1, &error) == MUSTER_OK;
    channel_attach(detached, loop, &self->for_channels, arrival);
    if (!has_room) {
        job_events_warn(self->rules.events, "cannot keep a connection: %s", error.text);
        channel_close(detached);
        return;
    }
    *arrival = (listener_client){.channel = detached, .listener = self};
    self->clients.at[self->clients.count++] = arrival;
}

void listener_init(listener *self, uv_loop_t *loop, const listener_rules *rules)
{
    self->rules = *rules;
    self->for_channels = (channel_rules){.key = rules->key,
                                         .incoming = rules->incoming,
                                         .max_payload = rules->max_payload,
                                         .on_message = on_message,
                                         .on_close = on_close};
    uv_pipe_init(loop, &self->local, 0);
    uv_tcp_init(loop, &self->tcp);
    self->local.data = self->tcp.data = self;
}

muster_status listener_open(listener *self, uv_loop_t *loop, const endpoint *at,
                            const listener_rules *rules, muster_error *error)
{
    listener_init(self, loop, rules);
    self->bound = *at;
    TRY(listen_locally(self, error));
    return at->host[0] != '\0' ? listen_on_tcp(self, error) : MUSTER_OK;
}

void listener_close(listener *self)
{
    if (self->local.data == NULL) {
        return;
    }
    while (self->clients.count > 0) {
        listener_disconnect(self->clients.at[self->clients.count - 1], false);
    }
    free(self->clients.at);
    self->local.data = NULL;
    uv_close((uv_handle_t *)&self->local, NULL);
    uv_close((uv_handle_t *)&self->tcp, NULL);
}
