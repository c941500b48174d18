/* A listener whose clients are served by several threads, each on a loop of its own.
 *
 * The first thread accepts every connection and does its handshake, so one bound holds for what
 * clients without the key can cost. Those that prove it are then dealt to the threads in turn. A
 * thread is started when it gets its first client. */
#ifndef MUSTER_NET_LISTENER_THREADS_H
#define MUSTER_NET_LISTENER_THREADS_H

#include "net/listener.h"

typedef struct listener_threads listener_threads;

/* Listens as listener_open() does. `on_message` is called on up to `count` threads at once. The
 * rules have no `on_leave`, and a client's `user` is not the caller's to set. If *out is set, stop
 * it even after a failure. */
MUST_USE muster_status listener_threads_start(const endpoint *at, const listener_rules *rules,
                                              size_t count, listener_threads **out,
                                              muster_error *error);

/* Where it listens, with the port that was given or chosen. */
endpoint listener_threads_address(const listener_threads *self);

/* The number, below `count`, of the thread that serves a client. */
size_t listener_threads_number(const listener_client *of);

/* For `on_message`: has every thread, that of `caller` too, do listener_redeliver() soon. */
void listener_threads_redeliver(const listener_client *caller);

/* Lets each thread finish the message that it is at, and disconnects every client. Consumes `self`.
 * Accepts NULL. */
void listener_threads_stop(listener_threads *self);

#endif
