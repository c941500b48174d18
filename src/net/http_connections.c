#include "net/http_connections.h"

#include "base/machine.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define EXCESS_IDLE_SECONDS 1U /* How long an excess connection has to send its request. */
#define LINGER_MS 5000
#define LINGER_CHECK_MS 100
#define DISCARDED_BYTES ((size_t)1 << 20) /* From one lingering socket at a time. */
#define RETRY_MS 10
/* When a drain begins, a client may be about to send on a connection that it has kept. */
#define DRAIN_GRACE_MS 500

/* Needs the lock. */
static void remove_admitted(http_connections *self, http_connection *removed)
{
    http_connection *last = self->admitted.at[--self->admitted.count];
    self->admitted.at[removed->place] = last;
    last->place = removed->place;
    removed->place = SIZE_MAX;
}

/* Needs the lock, which also keeps the sockets of admitted connections open. */
static void end_stalest(http_connections *self, uint64_t now_ms)
{
    http_connection *stalest = self->admitted.at[0];
    for (size_t i = 1; i < self->admitted.count; i++) {
        stalest =
            self->admitted.at[i]->since_ms < stalest->since_ms ? self->admitted.at[i] : stalest;
    }
    if (stalest->since_ms + HTTP_STALE_MS <= now_ms) {
        shutdown(stalest->socket, SHUT_RDWR);
        remove_admitted(self, stalest);
    }
}

/* Returns whether there was room. */
static bool admit(http_connections *self, http_connection *added)
{
    LOCK_SCOPE(&self->lock);
    if (self->admitted.count == self->limit) {
        end_stalest(self, added->since_ms);
    }
    if (self->admitted.count == self->limit) {
        return false;
    }
    added->place = self->admitted.count;
    self->admitted.at[self->admitted.count++] = added;
    return true;
}

static void forget(http_connections *self, http_connection *closed)
{
    LOCK_SCOPE(&self->lock);
    if (closed->place != SIZE_MAX) {
        remove_admitted(self, closed);
    }
    if (closed->has_unread_body && self->lingering_count < HTTP_MAX_LINGERING) {
        const lingering_socket kept = {.socket = fcntl(closed->socket, F_DUPFD_CLOEXEC, 0),
                                       .until_ms = clock_ms() + LINGER_MS};
        self->lingering[self->lingering_count] = kept;
        self->lingering_count += kept.socket >= 0;
        eventfd_write(self->wakeup, 1);
    }
}

void http_connections_notify(void *context, struct MHD_Connection *connection, void **own,
                             enum MHD_ConnectionNotificationCode what)
{
    if (what == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (*own != NULL) {
            forget(context, *own);
        }
        free(*own);
        return;
    }
    http_connection *added = malloc(sizeof *added);
    *own = added;
    if (added == NULL) {
        return;
    }
    *added = (http_connection){
        .socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        .place = SIZE_MAX,
        .since_ms = clock_ms()};
    if (!admit(context, added)) {
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, EXCESS_IDLE_SECONDS);
    }
}

http_connection *http_connection_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

bool http_connections_is_excess(http_connections *self, const http_connection *connection)
{
    LOCK_SCOPE(&self->lock);
    return connection->place == SIZE_MAX;
}

/* Accepts the connections that are waiting, but no more than the listener's queue can hold. */
static void accept_waiting(http_connections *self)
{
    for (size_t i = 0; i < SOMAXCONN; i++) {
        struct sockaddr_storage peer;
        socklen_t length = sizeof peer;
        const int socket = accept4(self->listener, (struct sockaddr *)&peer, &length,
                                   SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0) {
            if (errno != EAGAIN) { /* Descriptors or memory may have run out. */
                clock_sleep_ms(RETRY_MS);
            }
            return;
        }
        setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        /* This closes the socket if it fails. */
        MHD_add_connection(self->daemon, socket, (struct sockaddr *)&peer, length);
    }
}

/* Drops what the lingering sockets have received, and closes those that are done. Lists the others
 * in `watched`, and returns their number. */
static size_t read_lingering(http_connections *self, struct pollfd *watched)
{
    LOCK_SCOPE(&self->lock);
    size_t kept = 0;
    for (size_t i = 0; i < self->lingering_count; i++) {
        const lingering_socket next = self->lingering[i];
        const ssize_t size = recv(next.socket, NULL, DISCARDED_BYTES, MSG_TRUNC | MSG_DONTWAIT);
        if (size == 0 || (size < 0 && errno != EAGAIN) || clock_ms() > next.until_ms) {
            close(next.socket);
        } else {
            watched[kept] = (struct pollfd){.fd = next.socket, .events = POLLIN};
            self->lingering[kept++] = next;
        }
    }
    self->lingering_count = kept;
    return kept;
}

static void accept_until_ending(void *context)
{
    http_connections *self = context;
    struct pollfd watched[2 + HTTP_MAX_LINGERING] = {{.fd = self->listener, .events = POLLIN},
                                                     {.fd = self->wakeup, .events = POLLIN}};
    while (!self->is_ending) {
        const size_t lingering = read_lingering(self, watched + 2);
        poll(watched, 2 + lingering, lingering > 0 ? LINGER_CHECK_MS : -1);
        eventfd_read(self->wakeup, &(eventfd_t){0});
        accept_waiting(self);
    }
}

muster_status http_connections_start(http_connections *self, struct MHD_Daemon *daemon,
                                     muster_error *error)
{
    self->daemon = daemon;
    self->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->wakeup < 0) {
        return FAIL_SYSTEM(error, "serve", "--http");
    }
    TRY(ARRAY_RESERVE(&self->admitted, self->limit, error));
    TRY(thread_start(&self->thread, accept_until_ending, self, error));
    self->is_accepting = true;
    return MUSTER_OK;
}

void http_connections_stop_accepting(http_connections *self)
{
    self->is_ending = true;
    if (self->is_accepting) {
        eventfd_write(self->wakeup, 1);
        pthread_join(self->thread, NULL);
        self->is_accepting = false;
        accept_waiting(self);
    }
    if (self->listener >= 0) {
        close(self->listener);
        self->listener = -1;
    }
}

static size_t count_busy(http_connections *self)
{
    LOCK_SCOPE(&self->lock);
    size_t busy = 0;
    for (size_t i = 0; i < self->admitted.count; i++) {
        busy += self->admitted.at[i]->is_busy;
    }
    return busy;
}

size_t http_connections_drain(http_connections *self, uint64_t limit_ms)
{
    const uint64_t start_ms = clock_ms();
    http_connections_stop_accepting(self);
    clock_sleep_ms(MIN(limit_ms, DRAIN_GRACE_MS));
    size_t busy;
    while ((busy = count_busy(self)) > 0 && clock_ms() - start_ms < limit_ms) {
        clock_sleep_ms(RETRY_MS);
    }
    return busy;
}

void http_connections_free(http_connections *self)
{
    for (size_t i = 0; i < self->lingering_count; i++) {
        close(self->lingering[i].socket);
    }
    if (self->wakeup >= 0) {
        close(self->wakeup);
    }
    free(self->admitted.at);
    pthread_mutex_destroy(&self->lock);
}
