/* An HTTP server on threads of its own, for the status page and for `muster serve`.
 *
 * A route runs only once its whole request has arrived, so a slow client holds up no thread. Every
 * failure is answered with {"error": TEXT}. */
#ifndef MUSTER_NET_HTTP_SERVER_H
#define MUSTER_NET_HTTP_SERVER_H

#include "base/array.h"
#include "net/address.h"

#define HTTP_MAX_WILDCARDS 2

typedef struct http_server http_server;

/* The status codes that the users of a server need. */
enum {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_NOT_FOUND = 404,
};

/* One request, and the reply that its route makes. */
typedef struct {
    const struct http_route *route;     /* The one that the request matched, or NULL. */
    span wildcards[HTTP_MAX_WILDCARDS]; /* What each * of the route's path matched. */
    char *body;                         /* It is followed by a NUL. The route may change it. */
    size_t body_size;                   /* Without that NUL. */
    struct MHD_Connection *connection;  /* For http_request_header(). */

    byte_array reply;         /* The route appends the body of the reply. */
    const char *content_type; /* The route's own, unless it sets another. */
    const char *header_name;  /* One more header of the reply, or NULL. */
    short_text header_value;  /* The value of that header. */
    /* The status code if the route fails. If this is 0, it is 400 for MUSTER_INVALID, and 500 for
     * other failures. */
    unsigned failure_code;
} http_exchange;

typedef struct http_route {
    const char *path; /* A * matches one segment. NULL ends a list of routes. */
    const char *content_type;
    bool is_post;        /* It takes POST. Other routes take GET and HEAD. */
    bool needs_no_token; /* It tells nothing that is private, as a health check does not. */
    /* Called on any of the server's threads. */
    muster_status (*answer)(void *context, http_exchange *exchange, muster_error *error);
} http_route;

/* `routes` and `context` are borrowed. Text is needed only during http_server_start(). */
typedef struct {
    const char *address; /* The HOST:PORT of --http. Port 0 takes any that is free. */
    const http_route *routes;
    void *context; /* Passed to the routes and to `observe`. */
    /* Called for each reply, with the time that making it took. `route` is NULL if none matched.
     * May be NULL. */
    void (*observe)(void *context, const http_route *route, unsigned code, uint64_t duration_ns);

    size_t threads; /* That run routes. */
    /* They may wait for another host, so each connection gets a thread instead. */
    bool routes_wait;
    size_t max_connections; /* Further ones get 503, as net/http_connections.h describes. */
    size_t max_body_bytes;  /* A longer body gets 413. */
    unsigned idle_seconds;  /* A connection that is silent for so long is closed. */

    const char *token_file; /* Holds the bearer token that requests must have, or is NULL. */
    bool is_private;        /* Without a token, only a loopback address is allowed. */
    const char *cert_file;  /* The PEM certificate chain for HTTPS, or NULL. */
    const char *key_file;   /* The PEM key of that certificate, or NULL. */
} http_settings;

/* Sets `bound` to the address that it listens at. */
MUST_USE muster_status http_server_start(const http_settings *settings, http_server **out,
                                         endpoint *bound, muster_error *error);

/* Whether it listens on more than loopback. */
bool http_server_is_public(const http_server *self);

/* The value of a header of the request, or NULL. */
const char *http_request_header(const http_exchange *exchange, const char *name);

/* Takes no more connections, and waits for at most `limit_ms` until the requests that have begun
 * are answered. Returns how many of them are not. Only http_server_stop() may follow. */
size_t http_server_drain(http_server *self, uint64_t limit_ms);

/* No route is running or will run afterwards. Accepts NULL. */
void http_server_stop(http_server *self);

#endif
