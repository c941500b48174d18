/* A channel's life: connecting, the handshake, frames both ways, heartbeats and closing. */
#include "net/channel.h"

#include "base/host_network.h"
#include "net/tls.h"

#include <fcntl.h>
#include <unistd.h>

#define READ_BYTES ((size_t)256 << 10)
#define PIECE_BYTES ((size_t)64 << 10)
#define HANDSHAKE_READ_BYTES ((size_t)4 << 10)
#define SOCKET_BUFFER_BYTES (4 << 20)
#define TICKS_PER_TIMEOUT 8
#define SHUTDOWN_MS 1000
#define MAX_PARTS 6

#ifndef MUSTER_PLAIN_LINKS /* For the tests that read what crosses a link. */
#define MUSTER_PLAIN_LINKS 0
#endif

struct channel {
    union {
        uv_handle_t handle;
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    } io;
    uv_timer_t timer; /* Times the handshake, then heartbeats, and reports a failure. */
    uv_connect_t connecting;
    uv_write_t writing;
    int open_handles; /* The channel is freed once libuv has closed `io` and `timer`. */
    void (*on_detached)(channel *); /* If set, it is called then instead. */
    int detached_descriptor;        /* The connection, while the channel is on no loop. */

    const channel_rules *rules;
    void *user;
    endpoint_text peer;
    tls tls;
    bool is_trusted; /* The peer has proved the key. */
    bool fell_silent;
    bool is_shutting_down;
    bool is_closed;
    uint64_t watch_ms;    /* The timeout of channel_watch(), or 0. */
    int silent_ticks;     /* Since bytes last arrived. */
    muster_status status; /* The first failure. */
    muster_error why;     /* The message of that failure. */

    byte_array received;  /* Bytes that are not yet decrypted. */
    byte_array inbox;     /* Plain bytes that do not yet make a whole frame. */
    byte_array header;    /* All but the payload of the frame that is being sent. */
    byte_array early;     /* Frames that wait for the handshake. */
    byte_array queued;    /* Bytes that wait for `in_flight` to be written. */
    byte_array in_flight; /* Bytes that libuv is writing. */
};

static bool is_usable(const channel *self)
{
    return self->status == MUSTER_OK && !self->is_closed;
}

/* Whether bytes go plain once the key is proved. */
static bool leaves_tls(const channel *self)
{
    return MUSTER_PLAIN_LINKS || channel_is_unix(self);
}

static bool is_plain(const channel *self)
{
    return self->is_trusted && leaves_tls(self);
}

static void on_handle_closed(uv_handle_t *handle)
{
    channel *self = handle->data;
    if (--self->open_handles > 0) {
        return;
    }
    if (self->on_detached != NULL) {
        self->on_detached(self);
        return;
    }
    tls_close(&self->tls);
    free(self->received.at);
    free(self->inbox.at);
    free(self->header.at);
    free(self->early.at);
    free(self->queued.at);
    free(self->in_flight.at);
    free(self);
}

void channel_close(channel *self)
{
    if (!self->is_closed) {
        self->is_closed = true;
        uv_close(&self->io.handle, on_handle_closed);
        uv_close((uv_handle_t *)&self->timer, on_handle_closed);
    }
}

static void on_failed(uv_timer_t *timer)
{
    channel *self = timer->data;
    if (!self->is_shutting_down) {
        self->rules->on_close(self, self->status, self->why.text);
    }
    channel_close(self);
}

/* Notes the first failure, and reports it from the loop. */
static void note_failure(channel *self, muster_status status, const muster_error *why)
{
    if (status != MUSTER_OK && is_usable(self)) {
        self->status = status;
        self->why = *why;
        uv_read_stop(&self->io.stream);
        uv_timer_start(&self->timer, on_failed, 0, 0);
    }
}

/* Has the loop report MUSTER_LOST, unless something failed before. */
static void lose(channel *self, const char *why)
{
    muster_error error;
    note_failure(self, FAIL(&error, MUSTER_LOST, "%s", why), &error);
}

static void flush(channel *self);

/* A failed write is ignored, because the peer's last message may still be unread, and reading finds
 * the end anyway. */
static void on_written(uv_write_t *request, int result)
{
    channel *self = request->handle->data;
    self->in_flight.count = 0;
    flush(self);
}

static void flush(channel *self)
{
    if (self->is_closed || self->in_flight.count > 0) {
        return;
    }
    if (self->queued.count == 0) {
        /* Says that nothing more comes, so that two ends that shut down at once do not wait. */
        int descriptor;
        if (self->is_shutting_down && uv_fileno(&self->io.handle, &descriptor) == 0) {
            shutdown(descriptor, SHUT_WR);
        }
        return;
    }
    const byte_array spare = self->in_flight;
    self->in_flight = self->queued;
    self->queued = spare;
    const uv_buf_t bytes = {.base = self->in_flight.at, .len = self->in_flight.count};
    if (uv_write(&self->writing, &self->io.stream, &bytes, 1, on_written) != 0) {
        lose(self, "its connection broke");
    }
}

/* Writes a long message piece by piece, so that the peer decrypts one while the next
 * is encrypted. */
static muster_status encrypt_and_write(channel *self, span plain, muster_error *error)
{
    byte_array *queued = &self->queued;
    bool has_room = self->in_flight.count == 0;
    for (size_t at = 0; at < plain.size; at += PIECE_BYTES) {
        TRY(tls_encrypt(&self->tls, (span){plain.data + at, MIN(PIECE_BYTES, plain.size - at)},
                        error));
        if (has_room && at + PIECE_BYTES < plain.size) {
            const uv_buf_t bytes = {.base = queued->at, .len = queued->count};
            const int result = uv_try_write(&self->io.stream, &bytes, 1);
            const size_t sent = (size_t)MAX(result, 0);
            queued->count -= sent;
            memmove(queued->at, queued->at + sent, queued->count);
            has_room = queued->count == 0;
        }
    }
    return MUSTER_OK;
}

static muster_status transmit(channel *self, const span *parts, size_t count, muster_error *error)
{
    ssize_t sent = 0;
    if (is_plain(self) && self->in_flight.count == 0 && self->queued.count == 0) {
        uv_buf_t buffers[MAX_PARTS];
        for (size_t i = 0; i < count; i++) {
            buffers[i] = (uv_buf_t){.base = (char *)parts[i].data, .len = parts[i].size};
        }
        sent = uv_try_write(&self->io.stream, buffers, (unsigned)count);
    }
    for (size_t i = 0, done = (size_t)MAX(sent, 0); i < count;
         done -= MIN(done, parts[i].size), i++) {
        if (done >= parts[i].size) {
            continue;
        }
        const span rest = {parts[i].data + done, parts[i].size - done};
        if (self->is_trusted && !leaves_tls(self)) {
            TRY(encrypt_and_write(self, rest, error));
        } else {
            TRY(ARRAY_APPEND(self->is_trusted ? &self->queued : &self->early, rest.data, rest.size,
                             error));
        }
    }
    flush(self);
    return MUSTER_OK;
}

void channel_send(channel *self, const ProtobufCMessage *message, const span *parts, size_t count)
{
    if (!is_usable(self)) {
        return;
    }
    assert(count + 2 <= MAX_PARTS);
    span all[MAX_PARTS];
    uint64_t size = 0;
    for (size_t i = 0; i < count; size += parts[i++].size) {
        all[1 + i] = parts[i];
    }
    muster_error error;
    note_failure(self, frame_begin(&self->header, message, size, &error), &error);
    all[0] = (span){self->header.at, self->header.count};
    all[1 + count] = frame_padding(size);
    if (is_usable(self)) {
        note_failure(self, transmit(self, all, count + 2, &error), &error);
    }
}

static void on_tick(uv_timer_t *timer)
{
    channel *self = timer->data;
    if (self->is_trusted && !self->is_shutting_down && self->silent_ticks++ < TICKS_PER_TIMEOUT) {
        channel_send(self, NULL, NULL, 0);
        return;
    }
    muster_error error;
    self->fell_silent = true;
    note_failure(self,
                 FAIL(&error, MUSTER_LOST, "it was silent for %g s",
                      (double)(self->is_trusted ? self->watch_ms : CHANNEL_HANDSHAKE_MS) / 1000),
                 &error);
}

void channel_watch(channel *self, uint64_t timeout_ms)
{
    self->watch_ms = timeout_ms;
    self->silent_ticks = 0;
    if (!is_usable(self) || !self->is_trusted) {
        return;
    }
    uv_timer_stop(&self->timer);
    if (timeout_ms > 0) {
        const uint64_t tick_ms = divide_up(timeout_ms, TICKS_PER_TIMEOUT);
        uv_timer_start(&self->timer, on_tick, tick_ms, tick_ms);
    }
}

void channel_shut_down(channel *self)
{
    self->is_shutting_down = true;
    if (!self->is_trusted || !is_usable(self)) {
        channel_close(self);
    } else {
        uv_timer_start(&self->timer, on_tick, SHUTDOWN_MS, 0);
        flush(self);
    }
}

static muster_status deliver(channel *self, muster_error *error)
{
    assert(self->is_trusted);
    size_t at = 0;
    while (!self->is_closed && !self->is_shutting_down) {
        frame next;
        TRY(frame_decode((span){self->inbox.at + at, self->inbox.count - at},
                         self->rules->max_payload, &next, error));
        if (next.size == 0) {
            break;
        }
        at += next.size;
        if (next.is_heartbeat) {
            continue;
        }
        ProtobufCMessage *message = protobuf_c_message_unpack(
            self->rules->incoming, NULL, next.message.size, (const uint8_t *)next.message.data);
        if (message == NULL) {
            return FAIL(error, MUSTER_DAMAGED, "it sent a malformed message");
        }
        self->rules->on_message(self, message, next.payload);
        protobuf_c_message_free_unpacked(message, NULL);
    }
    self->inbox.count = self->is_shutting_down ? 0 : self->inbox.count - at;
    if (at > 0) {
        memmove(self->inbox.at, self->inbox.at + at, self->inbox.count);
    }
    return MUSTER_OK;
}

/* Leaves in `received` the bytes that came after the handshake. */
static muster_status continue_handshake(channel *self, span *received, muster_error *error)
{
    const muster_status status = tls_handshake(&self->tls, received, error);
    flush(self);
    if (status != MUSTER_OK || !self->tls.is_established) {
        return status;
    }
    self->is_trusted = true;
    channel_watch(self, self->watch_ms);
    if (leaves_tls(self)) {
        tls_close(&self->tls);
        TRY(ARRAY_APPEND(&self->inbox, received->data, received->size, error));
    }
    channel_send(self, NULL, NULL, 0); /* Shows the protocol version, whoever speaks first. */
    return transmit(self, &(span){self->early.at, self->early.count}, 1, error);
}

static muster_status take_bytes(channel *self, size_t size, muster_error *error)
{
    span received = {self->received.at, size};
    if (is_plain(self)) {
        self->inbox.count += size;
    } else if (!self->is_trusted) {
        TRY(continue_handshake(self, &received, error));
    }
    if (!self->is_trusted) {
        return MUSTER_OK;
    }
    const muster_status status =
        leaves_tls(self) ? MUSTER_OK : tls_decrypt(&self->tls, received, &self->inbox, error);
    TRY(deliver(self, error)); /* What came before the session's end is still good. */
    return status;
}

/* Memory follows the bytes that have come, never a length that was announced. */
static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *out)
{
    channel *self = handle->data;
    byte_array *into = is_plain(self) ? &self->inbox : &self->received;
    muster_error ignored;
    const size_t room = self->is_trusted ? READ_BYTES : HANDSHAKE_READ_BYTES;
    *out = (uv_buf_t){0};
    if (ARRAY_RESERVE(into, into->count + room, &ignored) == MUSTER_OK) {
        *out = (uv_buf_t){.base = into->at + into->count,
                          .len = MIN(into->capacity - into->count, (size_t)INT32_MAX)};
    }
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    channel *self = stream->data;
    muster_error error;
    if (size < 0) {
        lose(self, size == UV_EOF || size == UV_ECONNRESET ? "its connection closed"
                                                           : uv_strerror((int)size));
    } else if (size > 0) {
        self->silent_ticks = 0;
        note_failure(self, take_bytes(self, (size_t)size, &error), &error);
    }
}

/* Begins the handshake on a connection that has been made. */
static void start_handshake(channel *self, bool is_client)
{
    assert(self->tls.session == NULL);
    muster_error error;
    if (channel_is_unix(self)) {
        uv_send_buffer_size(&self->io.handle, &(int){SOCKET_BUFFER_BYTES});
    } else {
        uv_tcp_nodelay(&self->io.tcp, 1);
        uv_tcp_keepalive(&self->io.tcp, 1, 60);
    }
    uv_read_start(&self->io.stream, on_allocate, on_read);
    note_failure(self, tls_open(&self->tls, &self->rules->key, is_client, &self->queued, &error),
                 &error);
    if (is_usable(self)) {
        note_failure(self, continue_handshake(self, &(span){NULL, 0}, &error), &error);
    }
}

static void open_handles(channel *self, uv_loop_t *loop, bool is_unix, const channel_rules *rules,
                         void *user)
{
    if (is_unix) {
        uv_pipe_init(loop, &self->io.pipe, 0);
    } else {
        uv_tcp_init(loop, &self->io.tcp);
    }
    uv_timer_init(loop, &self->timer);
    self->io.handle.data = self->timer.data = self;
    self->open_handles = 2;
    self->rules = rules;
    self->user = user;
}

/* Makes a channel that has no connection yet, with the handshake's deadline running. */
static muster_status create(uv_loop_t *loop, bool is_unix, const channel_rules *rules, void *user,
                            channel **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    open_handles(*out, loop, is_unix, rules, user);
    uv_update_time(loop);
    uv_timer_start(&(*out)->timer, on_tick, CHANNEL_HANDSHAKE_MS, 0);
    return MUSTER_OK;
}

bool channel_is_idle(const channel *self)
{
    return self->is_trusted && is_usable(self) && !self->is_shutting_down &&
           !channel_is_writing(self);
}

bool channel_detach(channel *self, void (*on_detached)(channel *), void *user)
{
    assert(channel_is_idle(self));
    int descriptor = -1;
    uv_fileno(&self->io.handle, &descriptor);
    self->detached_descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (self->detached_descriptor < 0) {
        return false;
    }
    self->on_detached = on_detached;
    self->user = user;
    channel_close(self);
    return true;
}

void channel_attach(channel *self, uv_loop_t *loop, const channel_rules *rules, void *user)
{
    const bool is_unix = channel_is_unix(self);
    const int descriptor = self->detached_descriptor;
    self->on_detached = NULL;
    self->is_closed = false;
    open_handles(self, loop, is_unix, rules, user);
    const int result =
        is_unix ? uv_pipe_open(&self->io.pipe, descriptor) : uv_tcp_open(&self->io.tcp, descriptor);
    if (result != 0) {
        close(descriptor);
        lose(self, uv_strerror(result));
        return;
    }
    uv_read_start(&self->io.stream, on_allocate, on_read);
    channel_watch(self, self->watch_ms);
}

static bool is_same_user(int descriptor, pid_t *pid)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    const bool is_known = getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    *pid = peer.pid;
    return is_known && peer.uid == geteuid();
}

static void on_connected(uv_connect_t *request, int result)
{
    channel *self = request->handle->data;
    if (result != 0) {
        lose(self, uv_strerror(result));
    } else if (is_usable(self)) {
        start_handshake(self, true);
    }
}

/* A connected descriptor, or -1. libuv 1.44 cannot name an abstract socket itself. */
static int connect_unix(const endpoint *to)
{
    struct sockaddr_un address;
    const socklen_t size = endpoint_socket_address(to, &address);
    const int descriptor =
        to->socket[0] != '\0' ? socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) : -1;
    pid_t pid;
    if (descriptor >= 0 && (connect(descriptor, (struct sockaddr *)&address, size) != 0 ||
                            !is_same_user(descriptor, &pid))) {
        close(descriptor);
        return -1;
    }
    return descriptor;
}

muster_status channel_dial(uv_loop_t *loop, const endpoint *to, const channel_rules *rules,
                           void *user, channel **out, muster_error *error)
{
    const int descriptor = connect_unix(to);
    if (create(loop, descriptor >= 0, rules, user, out, error) != MUSTER_OK) {
        close(descriptor);
        return MUSTER_NO_MEMORY;
    }
    channel *self = *out;
    self->peer = endpoint_format(to);
    struct sockaddr_storage address;
    muster_error why;
    if (descriptor >= 0) {
        uv_pipe_open(&self->io.pipe, descriptor);
        start_handshake(self, true);
    } else if (to->port == 0) {
        lose(self, "nothing of this user's listens there on this host");
    } else if (host_resolve(to->host, to->port, &address, &why) != MUSTER_OK) {
        lose(self, why.text);
    } else {
        const int result = uv_tcp_connect(&self->connecting, &self->io.tcp,
                                          (struct sockaddr *)&address, on_connected);
        if (result != 0) {
            lose(self, uv_strerror(result));
        }
    }
    return MUSTER_OK;
}

muster_status channel_accept(uv_stream_t *server, const channel_rules *rules, void *user,
                             channel **out, muster_error *error)
{
    TRY(create(server->loop, server->type == UV_NAMED_PIPE, rules, user, out, error));
    channel *self = *out;
    int descriptor = -1;
    if (uv_accept(server, &self->io.stream) != 0 || uv_fileno(&self->io.handle, &descriptor) != 0) {
        lose(self, "its connection closed");
        return MUSTER_OK;
    }
    pid_t pid;
    if (!channel_is_unix(self)) {
        struct sockaddr_storage address = {0};
        uv_tcp_getpeername(&self->io.tcp, (struct sockaddr *)&address, &(int){sizeof address});
        const endpoint from = endpoint_of(&address);
        self->peer =
            from.port != 0 ? endpoint_format(&from) : (endpoint_text){"an unknown address"};
    } else {
        const bool is_ours = is_same_user(descriptor, &pid);
        text_append(self->peer.text, sizeof self->peer.text, "process %d", (int)pid);
        if (!is_ours) {
            lose(self, "it belongs to another user");
            return MUSTER_OK;
        }
    }
    start_handshake(self, false);
    return MUSTER_OK;
}

bool channel_is_remote(const channel *self, endpoint *near_end)
{
    struct sockaddr_storage address;
    if (channel_is_unix(self) || uv_tcp_getsockname(&self->io.tcp, (struct sockaddr *)&address,
                                                    &(int){sizeof address}) != 0) {
        return false;
    }
    *near_end = endpoint_of(&address);
    return !address_is_loopback(&address);
}

void *channel_user(const channel *self)
{
    return self->user;
}

bool channel_is_trusted(const channel *self)
{
    return self->is_trusted;
}

bool channel_is_writing(const channel *self)
{
    return self->in_flight.count > 0;
}

bool channel_fell_silent(const channel *self)
{
    return self->fell_silent;
}

bool channel_is_unix(const channel *self)
{
    return self->io.handle.type == UV_NAMED_PIPE;
}

const char *channel_peer(const channel *self)
{
    return self->peer.text;
}
