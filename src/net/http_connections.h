/* The connections of an HTTP server: accepting them, keeping to a limit, and ending them.
 *
 * At the limit, a new connection takes the place of the one that has gone longest without finishing
 * a request, if that is HTTP_STALE_MS or more. So idle and slow clients cannot keep others out.
 * Otherwise the new one is excess, and its first request is refused.
 *
 * A thread of its own accepts connections and hands them to libmicrohttpd. That library, left to
 * itself, lets a client past its limit wait in silence, and gives a burst of clients to
 * one thread. */
#ifndef MUSTER_NET_HTTP_CONNECTIONS_H
#define MUSTER_NET_HTTP_CONNECTIONS_H

#include "base/array.h"

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>

#define HTTP_STALE_MS 5000
#define HTTP_MAX_LINGERING 64

/* One client's connection. */
typedef struct {
    int socket;
    size_t place;              /* In `admitted`, or SIZE_MAX if it is excess or was replaced. */
    _Atomic uint64_t since_ms; /* When it was opened, or last finished a request. */
    atomic_bool is_busy;       /* A request has begun, and its reply has not been sent. */
    bool has_unread_body;      /* It was refused before its body had arrived. */
} http_connection;

/* A socket whose reply has been sent, and whose input is read and dropped for a while. Closing it
 * at once would reset it, and a client that is still sending would never see why it was refused. */
typedef struct {
    int socket;
    uint64_t until_ms;
} lingering_socket;

/* Made by http_connections_make(). */
typedef struct {
    size_t limit;              /* Of `admitted`. */
    int listener;              /* Owned, or -1. */
    int wakeup;                /* An eventfd that interrupts the thread's wait, or -1. */
    struct MHD_Daemon *daemon; /* Borrowed. It gets the connections. */
    pthread_t thread;          /* Accepts connections, and reads the lingering sockets. */
    bool is_accepting;         /* That thread has been started and not joined. */
    atomic_bool is_ending;     /* No connection is taken, and none is kept after its reply. */

    pthread_mutex_t lock; /* Guards the fields below, and each connection's `place`. */
    ARRAY(http_connection *) admitted;
    lingering_socket lingering[HTTP_MAX_LINGERING];
    size_t lingering_count;
} http_connections;

static inline http_connections http_connections_make(size_t limit)
{
    return (http_connections){
        .limit = limit, .listener = -1, .wakeup = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
}

/* Starts to accept from `listener`, which the caller has set. */
MUST_USE muster_status http_connections_start(http_connections *self, struct MHD_Daemon *daemon,
                                              muster_error *error);

/* For MHD_OPTION_NOTIFY_CONNECTION, with an http_connections as `context`. */
void http_connections_notify(void *context, struct MHD_Connection *connection, void **own,
                             enum MHD_ConnectionNotificationCode what);

/* The record of a connection, or NULL if memory ran out for it. */
http_connection *http_connection_of(struct MHD_Connection *connection);

bool http_connections_is_excess(http_connections *self, const http_connection *connection);

/* Takes the connections that are waiting, and closes the listener. It may be called again. */
void http_connections_stop_accepting(http_connections *self);

/* Stops accepting, and waits for at most `limit_ms` until no connection is busy. Returns how many
 * still are. */
size_t http_connections_drain(http_connections *self, uint64_t limit_ms);

/* Call it after http_connections_stop_accepting(), once the daemon has stopped. */
void http_connections_free(http_connections *self);

#endif
