/* Accepts channels on a Unix socket and on TCP, and bounds what clients without the key
 * can cost. */
#ifndef MUSTER_NET_LISTENER_H
#define MUSTER_NET_LISTENER_H

#include "base/job_events.h"
#include "net/channel.h"

/* With more handshakes under way than this, the oldest is dropped. */
#define LISTENER_MAX_HANDSHAKES 256

typedef struct listener listener;

/* One accepted channel. */
typedef struct {
    channel *channel;
    void *user; /* For the listener's owner to set. It is NULL at first. */
    listener *listener;
    byte_array deferred; /* A frame that is to be delivered again, or empty. */
    /* When the message that is being delivered was first deferred, or 0. */
    uint64_t deferred_at_ns;
} listener_client;

typedef struct {
    secret_key key;
    const ProtobufCMessageDescriptor *incoming;
    uint64_t max_payload;
    job_events *events; /* Gets a warning for each client that is dropped for misbehaving. */
    void *context;
    void (*on_message)(void *context, listener_client *from, const ProtobufCMessage *message,
                       span payload);
    /* Only for a client whose `user` is set. May be NULL. */
    void (*on_leave)(void *context, listener_client *from, const char *why);
} listener_rules;

/* Starts as all zeros, and must not move. */
struct listener {
    listener_rules rules;
    channel_rules for_channels;
    endpoint bound; /* With the port that was given, or chosen. */
    uv_pipe_t local;
    uv_tcp_t tcp;
    ARRAY(listener_client *) clients;
    uint64_t dropped;      /* How many clients have been dropped for misbehaving. */
    muster_error mismatch; /* Why the last client with another key or protocol was dropped. */
};

/* Listens on a Unix socket with a new name, and also on TCP if at->host is set. Close the listener
 * even after a failure. */
MUST_USE muster_status listener_open(listener *self, uv_loop_t *loop, const endpoint *at,
                                     const listener_rules *rules, muster_error *error);

/* Makes a listener that does not listen, and has only the clients that it adopts. Close it too. */
void listener_init(listener *self, uv_loop_t *loop, const listener_rules *rules);

/* Does channel_detach() with a client's channel. If that succeeds, it consumes the client. */
bool listener_hand_over(listener_client *leaving, void (*on_detached)(channel *), void *user);

/* Makes a client of a detached channel. `loop` is the listener's. */
void listener_adopt(listener *self, uv_loop_t *loop, channel *detached);

/* For `on_message`, which cannot answer yet: keeps a copy of the message. The client must send no
 * other until it has its answer. */
MUST_USE muster_status listener_defer(listener_client *from, const ProtobufCMessage *message,
                                      span payload, muster_error *error);

/* Gives each deferred message to `on_message` again, which may defer it again but must not
 * disconnect a client. */
void listener_redeliver(listener *self);

/* Consumes a client, with no on_leave. If `flushes`, what was sent to it still gets there. */
void listener_disconnect(listener_client *leaving, bool flushes);

/* Disconnects a client that misbehaved, and logs why. */
void listener_drop(listener_client *leaving, const char *why);

/* Disconnects every client. The listener's memory must outlive the loop. */
void listener_close(listener *self);

#endif
