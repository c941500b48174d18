/* A connection on a libuv loop that carries frames between holders of one key.
 *
 * Nothing is delivered, or sent, before the peer has proved the key in a TLS handshake. Over TCP
 * the frames are then encrypted; over a Unix socket, whose peer must be the same user, they are
 * not. A channel belongs to its loop's thread. Its callbacks never run inside a call of this
 * header. */
#ifndef MUSTER_NET_CHANNEL_H
#define MUSTER_NET_CHANNEL_H

#include "net/address.h"
#include "net/frame.h"
#include "net/key.h"

#include <uv.h>

#define CHANNEL_HANDSHAKE_MS 5000

typedef struct channel channel;

/* Must outlive the loop's last run. */
typedef struct {
    secret_key key;
    const ProtobufCMessageDescriptor *incoming; /* The type of the messages that arrive. */
    uint64_t max_payload;
    /* Both arguments are borrowed for the call. The payload is aligned to 8 bytes. */
    void (*on_message)(channel *from, const ProtobufCMessage *message, span payload);
    /* The channel is gone when this returns. `status` is MUSTER_INVALID if trying again cannot help
     * (another key or protocol version), and MUSTER_LOST if the peer closed or fell silent. */
    void (*on_close)(channel *from, muster_status status, const char *why);
} channel_rules;

/* A failure to connect comes later, through on_close. */
MUST_USE muster_status channel_dial(uv_loop_t *loop, const endpoint *to, const channel_rules *rules,
                                    void *user, channel **out, muster_error *error);

/* Takes a connection that is waiting at `server`. */
MUST_USE muster_status channel_accept(uv_stream_t *server, const channel_rules *rules, void *user,
                                      channel **out, muster_error *error);

/* Copies what it cannot send at once. The payload is the parts, joined. A failure comes through
 * on_close. */
void channel_send(channel *self, const ProtobufCMessage *message, const span *parts, size_t count);

/* From now on sends heartbeats, and closes if nothing arrives for `timeout_ms`. Time for which this
 * process was itself frozen does not count against the peer. */
void channel_watch(channel *self, uint64_t timeout_ms);

/* Consumes the channel, and ends its callbacks. */
void channel_close(channel *self);

/* Like channel_close(), but first gives the peer a moment to read what was sent and to close. */
void channel_shut_down(channel *self);

/* Whether the peer has proved the key, nothing has failed, and all that was sent has left. */
bool channel_is_idle(const channel *self);

/* Takes an idle channel off its loop, and gives it a new `user`. That loop then calls
 * `on_detached`, after which any thread may attach it. Returns false, and changes nothing, if there
 * is no descriptor to spare. */
bool channel_detach(channel *self, void (*on_detached)(channel *), void *user);

/* Has a detached channel go on, with any part of a frame that it had received, on another loop. */
void channel_attach(channel *self, uv_loop_t *loop, const channel_rules *rules, void *user);

void *channel_user(const channel *self);
/* Whether the peer has proved the key. */
bool channel_is_trusted(const channel *self);
/* Whether bytes are still waiting for room in the socket. */
bool channel_is_writing(const channel *self);
/* Whether the channel failed because nothing arrived in time. */
bool channel_fell_silent(const channel *self);
bool channel_is_unix(const channel *self);

/* The peer's address or process number, for messages. */
const char *channel_peer(const channel *self);

/* Whether the peer is on another host. If so, sets the address by which it reaches this one. */
bool channel_is_remote(const channel *self, endpoint *near_end);

#endif
