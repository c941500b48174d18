/* A channel once it is connected: the handshake, frames both ways, heartbeats and the end. */
#include "net/channel_state.h"

#define READ_BYTES ((size_t)256 << 10)
#define PIECE_BYTES ((size_t)64 << 10)
#define HANDSHAKE_READ_BYTES ((size_t)4 << 10)
#define SOCKET_BUFFER_BYTES (4 << 20)
#define TICKS_PER_TIMEOUT 8
#define PARTING_MS 1000
#define MAX_PARTS 6

#ifndef MUSTER_PLAIN_LINKS /* For the tests that read what crosses a link. */
#define MUSTER_PLAIN_LINKS 0
#endif

/* Whether bytes go plain once the key is proved. */
static bool leaves_tls(const channel *self)
{
    return MUSTER_PLAIN_LINKS || channel_is_unix(self);
}

static void on_handle_closed(uv_handle_t *handle)
{
    channel *self = handle->data;
    if (--self->open_handles > 0) {
        return;
    }
    tls_close(&self->tls);
    free(self->received.at);
    free(self->inbox.at);
    free(self->head.at);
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
    if (!self->is_parting) {
        self->rules->on_close(self, self->status, self->why.text);
    }
    channel_close(self);
}

/* Notes the first failure, and reports it from the loop. */
static void check(channel *self, muster_status status, const muster_error *why)
{
    if (status != MUSTER_OK && channel_is_usable(self)) {
        self->status = status;
        self->why = *why;
        uv_read_stop(&self->io.stream);
        uv_timer_start(&self->timer, on_failed, 0, 0);
    }
}

void channel_lose(channel *self, const char *why)
{
    muster_error error;
    check(self, FAIL(&error, MUSTER_LOST, "%s", why), &error);
}

static void flush(channel *self);

/* After a failed write, the peer's last words may still be unread. Reading finds the end anyway. */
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
        /* Says that nothing more comes, so that two who part at once do not wait for each other. */
        int descriptor;
        if (self->is_parting && uv_fileno(&self->io.handle, &descriptor) == 0) {
            shutdown(descriptor, SHUT_WR);
        }
        return;
    }
    const byte_array spare = self->in_flight;
    self->in_flight = self->queued;
    self->queued = spare;
    const uv_buf_t bytes = {self->in_flight.at, self->in_flight.count};
    if (uv_write(&self->writing, &self->io.stream, &bytes, 1, on_written) != 0) {
        channel_lose(self, "its connection broke");
    }
}

/* Writes a long message piece by piece, so that the peer decrypts one while the next is encrypted.
 */
static muster_status encrypt_and_write(channel *self, span plain, muster_error *error)
{
    byte_array *queued = &self->queued;
    bool has_room = self->in_flight.count == 0;
    for (size_t at = 0; at < plain.size; at += PIECE_BYTES) {
        TRY(tls_encrypt(&self->tls, (span){plain.data + at, MIN(PIECE_BYTES, plain.size - at)},
                        queued, error));
        if (has_room && at + PIECE_BYTES < plain.size) {
            const int result =
                uv_try_write(&self->io.stream, &(uv_buf_t){queued->at, queued->count}, 1);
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
    if (self->is_trusted && leaves_tls(self) && self->in_flight.count == 0 &&
        self->queued.count == 0) {
        uv_buf_t buffers[MAX_PARTS];
        for (size_t i = 0; i < count; i++) {
            buffers[i] = (uv_buf_t){(char *)parts[i].data, parts[i].size};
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
    if (!channel_is_usable(self)) {
        return;
    }
    assert(count + 2 <= MAX_PARTS);
    span all[MAX_PARTS];
    uint64_t size = 0;
    for (size_t i = 0; i < count; size += parts[i++].size) {
        all[1 + i] = parts[i];
    }
    muster_error error;
    check(self, frame_begin(&self->head, message, size, &error), &error);
    all[0] = (span){self->head.at, self->head.count};
    all[1 + count] = frame_padding(size);
    if (channel_is_usable(self)) {
        check(self, transmit(self, all, count + 2, &error), &error);
    }
}

static void on_tick(uv_timer_t *timer)
{
    channel *self = timer->data;
    if (self->is_trusted && !self->is_parting && self->silent_ticks++ < TICKS_PER_TIMEOUT) {
        channel_send(self, NULL, NULL, 0);
        return;
    }
    muster_error error;
    self->fell_silent = true;
    check(self,
          FAIL(&error, MUSTER_LOST, "it was silent for %g s",
               (double)(self->is_trusted ? self->watch_ms : CHANNEL_HANDSHAKE_MS) / 1000),
          &error);
}

void channel_watch(channel *self, uint64_t timeout_ms)
{
    self->watch_ms = timeout_ms;
    self->silent_ticks = 0;
    if (!channel_is_usable(self) || !self->is_trusted) {
        return;
    }
    uv_timer_stop(&self->timer);
    if (timeout_ms > 0) {
        const uint64_t tick_ms = divide_up(timeout_ms, TICKS_PER_TIMEOUT);
        uv_timer_start(&self->timer, on_tick, tick_ms, tick_ms);
    }
}

void channel_part(channel *self)
{
    self->is_parting = true;
    if (!self->is_trusted || !channel_is_usable(self)) {
        channel_close(self);
    } else {
        uv_timer_start(&self->timer, on_tick, PARTING_MS, 0);
        flush(self);
    }
}

static muster_status deliver(channel *self, muster_error *error)
{
    size_t at = 0;
    while (!self->is_closed && !self->is_parting) {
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
    self->inbox.count = self->is_parting ? 0 : self->inbox.count - at;
    if (at > 0) {
        memmove(self->inbox.at, self->inbox.at + at, self->inbox.count);
    }
    return MUSTER_OK;
}

static muster_status shake(channel *self, span received, muster_error *error)
{
    const muster_status status = tls_shake(&self->tls, received, &self->queued, error);
    flush(self);
    if (status != MUSTER_OK || !self->tls.is_established) {
        return status;
    }
    self->is_trusted = true;
    channel_watch(self, self->watch_ms);
    if (leaves_tls(self)) {
        TRY(tls_leave(&self->tls, &self->inbox, error));
    }
    channel_send(self, NULL, NULL, 0); /* Shows the protocol version, whoever speaks first. */
    return transmit(self, &(span){self->early.at, self->early.count}, 1, error);
}

static bool reads_plain(const channel *self)
{
    return self->is_trusted && leaves_tls(self);
}

static muster_status take(channel *self, size_t size, muster_error *error)
{
    span received = {self->received.at, size};
    if (reads_plain(self)) {
        self->inbox.count += size;
    } else if (!self->is_trusted) {
        TRY(shake(self, received, error));
        received.size = 0;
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
    byte_array *into = reads_plain(self) ? &self->inbox : &self->received;
    muster_error ignored;
    const size_t room = self->is_trusted ? READ_BYTES : HANDSHAKE_READ_BYTES;
    *out = (uv_buf_t){NULL, 0};
    if (ARRAY_RESERVE(into, into->count + room, &ignored) == MUSTER_OK) {
        *out = (uv_buf_t){into->at + into->count,
                          MIN(into->capacity - into->count, (size_t)INT32_MAX)};
    }
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    channel *self = stream->data;
    muster_error error;
    if (size < 0) {
        channel_lose(self, size == UV_EOF || size == UV_ECONNRESET ? "its connection closed"
                                                                   : uv_strerror((int)size));
    } else if (size > 0) {
        self->silent_ticks = 0;
        check(self, take(self, (size_t)size, &error), &error);
    }
}

void channel_start(channel *self, bool is_client)
{
    muster_error error;
    if (channel_is_unix(self)) {
        uv_send_buffer_size(&self->io.handle, &(int){SOCKET_BUFFER_BYTES});
    } else {
        uv_tcp_nodelay(&self->io.tcp, 1);
        uv_tcp_keepalive(&self->io.tcp, 1, 60);
    }
    uv_read_start(&self->io.stream, on_allocate, on_read);
    check(self, tls_open(&self->tls, &self->rules->key, is_client, &error), &error);
    if (channel_is_usable(self)) {
        check(self, shake(self, (span){NULL, 0}, &error), &error);
    }
}

muster_status channel_create(uv_loop_t *loop, bool is_unix, const channel_rules *rules,
                             channel **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    channel *self = *out;
    if (is_unix) {
        uv_pipe_init(loop, &self->io.pipe, 0);
    } else {
        uv_tcp_init(loop, &self->io.tcp);
    }
    uv_timer_init(loop, &self->timer);
    self->io.handle.data = self->timer.data = self;
    self->open_handles = 2;
    self->rules = rules;
    uv_update_time(loop);
    uv_timer_start(&self->timer, on_tick, CHANNEL_HANDSHAKE_MS, 0);
    return MUSTER_OK;
}

void *channel_user(const channel *self)
{
    return self->user;
}

void channel_set_user(channel *self, void *user)
{
    self->user = user;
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
