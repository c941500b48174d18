#include "net/http_server.h"

#include "base/file.h"
#include "base/host_network.h"
#include "base/json.h"
#include "base/machine.h"
#include "net/http_access.h"
#include "net/http_connections.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>

/* What the bodies that are arriving and the replies that are being sent may take together. */
#define MAX_HELD_BYTES ((size_t)256 << 20)
/* So much of each is not counted in that, so that large requests cannot starve small ones. */
#define UNCOUNTED_BYTES ((size_t)128 << 10)
/* A refused body of unknown length is read up to so many times the limit, and then cut off. */
#define DISCARDED_BODIES 16
#define HTTP_TOO_LARGE 413 /* libmicrohttpd's name for it depends on the version. */
#define MAX_PEM_BYTES ((size_t)1 << 20)
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

struct http_server {
    http_settings settings; /* Its text is not valid after the start. */
    struct MHD_Daemon *daemon;
    locale_t locale; /* In which routes run. */
    http_access access;
    http_connections connections;
    atomic_size_t held_bytes; /* The sum of the requests' `counted_bytes`. */
    byte_array cert;          /* The text of the certificate's file, with a NUL. */
    byte_array key;           /* The text of the key's file, with a NUL. */
};

/* One request, from its first line until its reply has been sent. */
typedef struct {
    http_connection *from;
    http_exchange exchange;
    bool has_headers;      /* They have arrived, and have been checked. */
    byte_array body;       /* What has arrived of it, unless the request is refused. */
    size_t received_bytes; /* Of the body, even if it is refused. */
    size_t counted_bytes;  /* Of `body` and later of the reply, in the server's `held_bytes`. */
    unsigned refusal;      /* The status code with which it is refused, or 0. */
    muster_error error;    /* Why it is refused. */
} http_request;

#define REFUSE(request, code, ...)                                                                 \
    ((request)->refusal = (code), error_format(&(request)->error, __VA_ARGS__))

const char *http_request_header(const http_exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

static void add_header(http_exchange *exchange, const char *name, const char *value)
{
    exchange->header_name = name;
    exchange->header_value = text_format("%s", value);
}

/* Whether `url` has the form of `pattern`. Sets `wildcards` to what each * stands for. */
static bool path_matches(const char *pattern, const char *url, span *wildcards)
{
    memset(wildcards, 0, HTTP_MAX_WILDCARDS * sizeof *wildcards);
    for (; *pattern != '\0'; pattern++) {
        const size_t size = *pattern == '*' ? strcspn(url, "/") : *pattern == *url;
        if (size == 0) {
            return false;
        }
        if (*pattern == '*') {
            *wildcards++ = (span){url, size};
        }
        url += size;
    }
    return *url == '\0';
}

static const http_route *find_route(const http_server *self, const char *url, span *wildcards)
{
    for (const http_route *route = self->settings.routes; route->path != NULL; route++) {
        if (path_matches(route->path, url, wildcards)) {
            return route;
        }
    }
    return NULL;
}

static void refuse_long_body(const http_server *self, http_request *request)
{
    REFUSE(request, HTTP_TOO_LARGE, "the body is longer than the limit of %s",
           text_size(self->settings.max_body_bytes).text);
}

/* Finds the route, and refuses the request if its headers give a reason to. */
static void check_headers(http_server *self, http_request *request, const char *url,
                          const char *method, uint64_t declared_bytes)
{
    http_exchange *exchange = &request->exchange;
    const http_route *route = exchange->route = find_route(self, url, exchange->wildcards);
    const char *encoding = http_request_header(exchange, "Content-Encoding");
    const bool is_post = strcmp(method, "POST") == 0;
    const bool is_get = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    if (http_connections_is_excess(&self->connections, request->from)) {
        REFUSE(request, MHD_HTTP_SERVICE_UNAVAILABLE,
               "the server has its limit of %zu connections; try again", self->connections.limit);
    } else if (!http_access_allows_host(&self->access, http_request_header(exchange, "Host"),
                                        url)) {
        REFUSE(request, MHD_HTTP_FORBIDDEN,
               "Muster does not answer to this host name. Use an IP address, or give the name in "
               "--http NAME:PORT.");
    } else if ((route == NULL || !route->needs_no_token) &&
               !http_access_allows_token(&self->access,
                                         http_request_header(exchange, "Authorization"))) {
        REFUSE(request, MHD_HTTP_UNAUTHORIZED,
               "send the token of --token-file in the header \"Authorization: Bearer TOKEN\"");
        add_header(exchange, "WWW-Authenticate", "Bearer");
    } else if (route == NULL) {
        REFUSE(request, HTTP_NOT_FOUND, "there is no such route");
    } else if (route->is_post ? !is_post : !is_get) {
        add_header(exchange, "Allow", route->is_post ? "POST" : "GET, HEAD");
        REFUSE(request, MHD_HTTP_METHOD_NOT_ALLOWED, "this route takes only %s",
               exchange->header_value.text);
    } else if (declared_bytes > self->settings.max_body_bytes) {
        refuse_long_body(self, request);
    } else if (encoding != NULL && !span_is(span_of(encoding), "identity")) {
        REFUSE(request, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "send the body without compression");
    }
}

/* Counts the request as holding `size` bytes now, and returns whether there is room for them. There
 * always is if no other request holds any. */
static bool hold(http_server *self, http_request *request, size_t size)
{
    const size_t counted = size - MIN(size, UNCOUNTED_BYTES);
    const size_t change = counted - request->counted_bytes; /* It wraps around if it is less. */
    const size_t others = atomic_fetch_add(&self->held_bytes, change) - request->counted_bytes;
    request->counted_bytes = counted;
    return counted == 0 || others == 0 || others + counted <= MAX_HELD_BYTES;
}

static void release_body(http_server *self, http_request *request)
{
    hold(self, request, 0);
    free(request->body.at);
    request->body = (byte_array){0};
}

/* Keeps the next part of a body, unless that passes a limit. */
static void keep_body(http_server *self, http_request *request, span part)
{
    if (request->received_bytes > self->settings.max_body_bytes) {
        refuse_long_body(self, request);
    } else if (!hold(self, request, request->received_bytes) ||
               ARRAY_APPEND(&request->body, part.data, part.size, &request->error) != MUSTER_OK) {
        REFUSE(request, MHD_HTTP_SERVICE_UNAVAILABLE,
               "too many large requests are under way at once; try again");
    }
    if (request->refusal != 0) {
        release_body(self, request);
    }
}

static void run_route(const http_server *self, http_request *request)
{
    http_exchange *exchange = &request->exchange;
    exchange->body_size = request->body.count;
    exchange->content_type = exchange->route->content_type;
    muster_status status = ARRAY_APPEND(&request->body, "", 1, &request->error);
    if (status == MUSTER_OK) {
        exchange->body = request->body.at;
        status = exchange->route->answer(self->settings.context, exchange, &request->error);
    }
    if (status != MUSTER_OK) {
        const unsigned usual =
            status == MUSTER_INVALID ? HTTP_BAD_REQUEST : MHD_HTTP_INTERNAL_SERVER_ERROR;
        request->refusal = exchange->failure_code != 0 ? exchange->failure_code : usual;
    }
}

/* Replaces the reply with one that says why the request is refused. */
static void write_refusal(http_request *request)
{
    http_exchange *exchange = &request->exchange;
    text_make_printable(request->error.text);
    json_auto_t *object = json_pack("{ss}", "error", request->error.text);
    char *text = json_dumps(object, JSON_COMPACT);
    free(exchange->reply.at);
    exchange->reply = (byte_array){.at = text, .count = text != NULL ? strlen(text) : 0};
    exchange->content_type = "application/json";
    if (request->refusal == MHD_HTTP_SERVICE_UNAVAILABLE) {
        add_header(exchange, "Retry-After", "1");
    }
}

/* Runs the route unless the request is refused, and queues the reply. */
static enum MHD_Result reply(http_server *self, http_request *request)
{
    const uint64_t start_ns = clock_ns();
    http_exchange *exchange = &request->exchange;
    if (request->refusal == 0) {
        run_route(self, request);
    }
    release_body(self, request);
    if (request->refusal == 0 && !hold(self, request, exchange->reply.count)) {
        REFUSE(request, MHD_HTTP_SERVICE_UNAVAILABLE,
               "too many large replies have yet to be read by their clients; try again");
    }
    if (request->refusal != 0) {
        hold(self, request, 0);
        write_refusal(request);
    }
    const unsigned code = request->refusal != 0 ? request->refusal : HTTP_OK;
    if (self->settings.observe != NULL) {
        self->settings.observe(self->settings.context, exchange->route, code,
                               clock_ns() - start_ns);
    }
    /* The request, and so its reply, lives until that has been sent. */
    struct MHD_Response *response = MHD_create_response_from_buffer(
        exchange->reply.count, exchange->reply.at, MHD_RESPMEM_PERSISTENT);
    if (response == NULL) {
        return MHD_NO;
    }
    MHD_add_response_header(response, "Content-Type", exchange->content_type);
    MHD_add_response_header(response, "Cache-Control", "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (exchange->header_name != NULL) {
        MHD_add_response_header(response, exchange->header_name, exchange->header_value.text);
    }
    if (self->connections.is_ending || code == MHD_HTTP_SERVICE_UNAVAILABLE) {
        MHD_add_response_header(response, "Connection", "close");
    }
    const enum MHD_Result outcome = MHD_queue_response(exchange->connection, code, response);
    MHD_destroy_response(response);
    return outcome;
}

/* Called when the first line of a request has arrived. */
static void *begin_request(void *context, const char *uri, struct MHD_Connection *connection)
{
    http_connection *from = http_connection_of(connection);
    http_request *request = from != NULL ? malloc(sizeof *request) : NULL;
    if (request != NULL) {
        *request = (http_request){.from = from, .exchange = {.connection = connection}};
        from->is_busy = true;
    }
    return request;
}

/* Called when the headers have arrived, then for each part of the body, and then once more. */
static enum MHD_Result continue_request(void *context, struct MHD_Connection *connection,
                                        const char *url, const char *method, const char *version,
                                        const char *upload, size_t *upload_size, void **own)
{
    http_server *self = context;
    http_request *request = *own;
    if (request == NULL) {
        return MHD_NO;
    }
    uselocale(self->locale);
    if (!request->has_headers) {
        request->has_headers = true;
        const char *length = http_request_header(&request->exchange, "Content-Length");
        const uint64_t declared_bytes = length != NULL ? strtoull(length, NULL, 10) : 0;
        check_headers(self, request, url, method, declared_bytes);
        /* A reply at this point ends the connection, which is worth it only to avoid a body. */
        request->from->has_unread_body = request->refusal != 0 && declared_bytes > 0;
        return request->from->has_unread_body ? reply(self, request) : MHD_YES;
    }
    if (*upload_size == 0) {
        return reply(self, request);
    }
    /* libmicrohttpd takes no reply in the middle of a body. */
    request->received_bytes += *upload_size;
    if (request->refusal == 0) {
        keep_body(self, request, (span){upload, *upload_size});
    }
    *upload_size = 0;
    return request->received_bytes <= DISCARDED_BODIES * self->settings.max_body_bytes ? MHD_YES
                                                                                       : MHD_NO;
}

/* Called when the reply has been sent, or the connection has failed. */
static void end_request(void *context, struct MHD_Connection *connection, void **own,
                        enum MHD_RequestTerminationCode why)
{
    http_request *request = *own;
    if (request != NULL) {
        request->from->since_ms = clock_ms();
        request->from->is_busy = false;
        release_body(context, request);
        free(request->exchange.reply.at);
        free(request);
        *own = NULL;
    }
}

static muster_status listen_at(http_server *self, endpoint *bound, muster_error *error)
{
    const char *where = self->settings.address;
    endpoint wanted = {.port = 0};
    const size_t size = strlen(where);
    const bool takes_any = size > 2 && strcmp(where + size - 2, ":0") == 0;
    if (endpoint_parse(where, "--http", &wanted, error) != MUSTER_OK || wanted.host[0] == '\0' ||
        (wanted.port == 0 && !takes_any)) {
        return FAIL(error, MUSTER_INVALID,
                    "--http takes HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080");
    }
    struct sockaddr_storage address;
    if (host_resolve(wanted.host, wanted.port, &address, error) != MUSTER_OK) {
        return FAIL(error, MUSTER_INVALID, "--http: %s", error->text);
    }
    http_access_set_address(&self->access, &wanted, &address);
    if (self->settings.is_private && self->access.is_public && !self->access.has_token) {
        return FAIL(error, MUSTER_INVALID,
                    "other hosts can reach --http %s, so it needs --token-file FILE; `muster "
                    "keygen FILE` makes one",
                    where);
    }
    socklen_t length = sizeof address;
    const int listener = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    self->connections.listener = listener;
    if (listener < 0 ||
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(listener, (struct sockaddr *)&address, length) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0) {
        return FAIL(error, MUSTER_INVALID, "cannot listen at --http %s: %s", where,
                    strerror(errno));
    }
    *bound = endpoint_of(&address);
    return MUSTER_OK;
}

static muster_status read_pem(const char *flag, const char *name, byte_array *out,
                              muster_error *error)
{
    if (name == NULL) {
        return FAIL(error, MUSTER_INVALID, "HTTPS needs both --cert and --cert-key");
    }
    if (file_load(name, MAX_PEM_BYTES, out, error) != MUSTER_OK) {
        return FAIL(error, MUSTER_INVALID, "%s: %s", flag, error->text);
    }
    return ARRAY_APPEND(out, "", 1, error);
}

static muster_status start_daemon(http_server *self, muster_error *error)
{
    const http_settings *settings = &self->settings;
    const bool has_tls = self->cert.count > 0;
    struct MHD_OptionItem tls[] = {
        {.option = has_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END,
         .ptr_value = self->cert.at},
        {.option = MHD_OPTION_HTTPS_MEM_KEY, .ptr_value = self->key.at},
        {.option = MHD_OPTION_HTTPS_PRIORITIES, .ptr_value = TLS_PRIORITIES},
        {.option = MHD_OPTION_END},
    };
    /* Not epoll: when exactly 128 connections are ready at once, libmicrohttpd 0.9.75 waits for
     * another event before it answers any of them. */
    const unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET |
                           (has_tls ? MHD_USE_TLS : 0) |
                           (settings->routes_wait ? MHD_USE_THREAD_PER_CONNECTION : 0);
    const bool has_pool = settings->threads > 1 && !settings->routes_wait;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* clang-format off */
    self->daemon = MHD_start_daemon(flags, 0, NULL, NULL, continue_request, self,
        MHD_OPTION_URI_LOG_CALLBACK, begin_request, self,
        MHD_OPTION_NOTIFY_COMPLETED, end_request, self,
        MHD_OPTION_NOTIFY_CONNECTION, http_connections_notify, &self->connections,
        MHD_OPTION_THREAD_POOL_SIZE, (unsigned)(has_pool ? settings->threads : 0),
        /* The second half is for the excess connections, while they are being refused. */
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(2 * settings->max_connections),
        MHD_OPTION_CONNECTION_TIMEOUT, settings->idle_seconds,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    /* clang-format on */
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (self->daemon == NULL && has_tls) {
        return FAIL(error, MUSTER_INVALID,
                    "cannot serve HTTPS with --cert %s and --cert-key %s; they must be a PEM "
                    "certificate and its PEM key, with no passphrase",
                    settings->cert_file, settings->key_file);
    }
    return self->daemon != NULL ? MUSTER_OK : FAIL(error, MUSTER_IO, "cannot serve --http");
}

static muster_status start(http_server *self, endpoint *bound, muster_error *error)
{
    const http_settings *settings = &self->settings;
    if (settings->token_file != NULL) {
        TRY(http_access_read_token(&self->access, settings->token_file, error));
    }
    if (settings->cert_file != NULL || settings->key_file != NULL) {
        TRY(read_pem("--cert", settings->cert_file, &self->cert, error));
        TRY(read_pem("--cert-key", settings->key_file, &self->key, error));
    }
    TRY(listen_at(self, bound, error));
    TRY(start_daemon(self, error));
    return http_connections_start(&self->connections, self->daemon, error);
}

muster_status http_server_start(const http_settings *settings, http_server **out, endpoint *bound,
                                muster_error *error)
{
    http_server *self;
    TRY(ALLOCATE(&self, 1, error));
    *self = (http_server){.settings = *settings,
                          .locale = uselocale(NULL),
                          .connections = http_connections_make(settings->max_connections)};
    const muster_status status = start(self, bound, error);
    if (status != MUSTER_OK) {
        http_server_stop(self);
        return status;
    }
    *out = self;
    return MUSTER_OK;
}

bool http_server_is_public(const http_server *self)
{
    return self->access.is_public;
}

size_t http_server_drain(http_server *self, uint64_t limit_ms)
{
    return http_connections_drain(&self->connections, limit_ms);
}

void http_server_stop(http_server *self)
{
    if (self == NULL) {
        return;
    }
    http_connections_stop_accepting(&self->connections);
    if (self->daemon != NULL) {
        MHD_stop_daemon(self->daemon);
    }
    http_connections_free(&self->connections);
    free(self->cert.at);
    free(self->key.at);
    free(self);
}
