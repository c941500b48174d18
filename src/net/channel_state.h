/* What channel.c and channel_connect.c share. */
#ifndef MUSTER_NET_CHANNEL_STATE_H
#define MUSTER_NET_CHANNEL_STATE_H

#include "net/channel.h"
#include "net/tls.h"

struct channel {
    union {
        uv_handle_t handle;
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    } io;
    uv_timer_t timer; /* The handshake's deadline, then heartbeats; and it reports failures. */
    uv_connect_t connecting;
    uv_write_t writing;
    int open_handles;

    const channel_rules *rules;
    void *user;
    endpoint_text peer;
    tls tls;
    bool is_trusted;
    bool fell_silent;
    bool is_parting;
    bool is_closed;
    uint64_t watch_ms;
    int silent_ticks;
    muster_status status; /* The first failure. */
    muster_error why;

    byte_array received; /* Not yet decrypted. */
    byte_array inbox;
    byte_array head;
    byte_array early;     /* Frames that wait for the handshake. */
    byte_array queued;    /* For the wire, behind */
    byte_array in_flight; /* these, which libuv is writing. */
};

static inline bool channel_is_usable(const channel *self)
{
    return self->status == MUSTER_OK && !self->is_closed;
}

/* With no connection yet, and the handshake's deadline running. */
MUST_USE muster_status channel_create(uv_loop_t *loop, bool is_unix, const channel_rules *rules,
                                      channel **out, muster_error *error);

/* Begins the handshake on a connection that has been made. */
void channel_start(channel *self, bool is_client);

/* Has the loop report MUSTER_LOST, unless something failed before. */
void channel_lose(channel *self, const char *why);

#endif
