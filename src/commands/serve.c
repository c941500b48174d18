/* `muster serve`: answers requests over HTTP with the latest model in RUN, until it is stopped. */
#include "commands/commands.h"

#include "serve/follower.h"
#include "serve/routes.h"

#include <sys/resource.h>

#define USUAL_ADDRESS "127.0.0.1:8080"
#define MAX_CONNECTIONS ((size_t)1024)
#define IDLE_SECONDS 75U /* Longer than the 60 s for which load balancers keep a connection. */
#define DRAIN_MS 10000
#define OTHER_DESCRIPTORS ((size_t)96) /* For files, and for sockets that are being closed. */
#define DESCRIPTORS_PER_THREAD ((size_t)2)
#define MAX_NAME_BYTES 64
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

/* Whether `name` can stand in a URL as it is. */
static bool is_model_name(const char *name)
{
    const size_t size = strlen(name);
    return size <= MAX_NAME_BYTES && strspn(name, NAME_CHARACTERS) == size &&
           strspn(name, ".") < size;
}

/* Takes --name, or else the last part of RUN if that will do. A link is not followed, since the
 * name must outlast what it points to. */
static muster_status choose_name(const command *cmd, short_text *out, muster_error *error)
{
    const char *given = cmd->options.name;
    if (given != NULL && !is_model_name(given)) {
        return FAIL(error, MUSTER_INVALID,
                    "--name takes up to %d letters, digits, dots, hyphens and underscores, not "
                    "\"%s\"",
                    MAX_NAME_BYTES, text_excerpt(span_of(given)).text);
    }
    path run = path_format("%s", cmd->operands.items[0]);
    for (size_t end = strlen(run.text); end > 0 && run.text[end - 1] == '/'; end--) {
        run.text[end - 1] = '\0';
    }
    char *last = basename(run.text);
    char *ending = strrchr(last, '.');
    if (ending != NULL && strcmp(ending, ".safetensors") == 0) {
        *ending = '\0';
    }
    const char *usual = is_model_name(last) ? last : "model";
    *out = text_format("%s", given != NULL ? given : usual);
    return MUSTER_OK;
}

/* Raises the limit on descriptors as far as is needed and allowed, and gives the connections that
 * fit in it. As many again may be open while they are refused. */
static size_t make_room_for_connections(size_t threads)
{
    const size_t others = OTHER_DESCRIPTORS + DESCRIPTORS_PER_THREAD * threads;
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, others + 2 * MAX_CONNECTIONS));
    setrlimit(RLIMIT_NOFILE, &limit);
    const size_t fitting = (limit.rlim_cur - MIN(limit.rlim_cur, others)) / 2;
    return MAX(threads, MIN(fitting, MAX_CONNECTIONS));
}

static void count_reply(void *context, const http_route *route, unsigned code, uint64_t duration_ns)
{
    server_metrics_count(&((route_context *)context)->metrics, route, code, duration_ns);
}

static muster_status start_server(command *cmd, route_context *context, http_server **out,
                                  muster_error *error)
{
    const options *given = &cmd->options;
    const size_t threads = option_or(given->threads, MIN(machine_cores(), POOL_MAX_THREADS));
    const http_settings settings = {.address = given->http != NULL ? given->http : USUAL_ADDRESS,
                                    .routes = SERVE_ROUTES,
                                    .context = context,
                                    .observe = count_reply,
                                    .threads = threads,
                                    .max_connections = make_room_for_connections(threads),
                                    .max_body_bytes = SERVE_MAX_BODY_BYTES,
                                    .idle_seconds = IDLE_SECONDS,
                                    .token_file = given->token_file,
                                    .is_private = true,
                                    .cert_file = given->cert,
                                    .key_file = given->cert_key};
    endpoint bound;
    TRY(http_server_start(&settings, out, &bound, error));
    if (settings.max_connections < MAX_CONNECTIONS) {
        job_events_warn(&cmd->events, "`ulimit -n` leaves room for only %zu connections",
                        settings.max_connections);
    }
    if (http_server_is_public(*out) && given->cert == NULL) {
        job_events_warn(&cmd->events, "without --cert and --cert-key, the token and the rows cross "
                                      "the network unencrypted");
    }
    const path url = path_format("%s://%s", given->cert != NULL ? "https" : "http",
                                 endpoint_format(&bound).text);
    const char *id = context->current.model->id.text;
    const path text =
        path_format("serving model %s as \"%s\" at %s/", id, context->name.text, url.text);
    job_events_event(&cmd->events, "serving",
                     json_pack("{ss ss ss ss}", "text", text.text, "url", url.text, "name",
                               context->name.text, "model", id));
    return MUSTER_OK;
}

static void record_reloads(const follower *from, registry *into)
{
    registry_reach(into, "model_reloads", from->replacements);
    registry_reach(into, "model_refusals", from->refusals);
}

static muster_status serve(command *cmd, route_context *context, follower *following,
                           muster_error *error)
{
    TRY(choose_name(cmd, &context->name, error));
    TRY(server_metrics_open(&context->metrics, SERVE_ROUTES, error));
    TRY(follower_start(following, error));
    record_reloads(following, context->metrics.registry);
    http_server *server;
    TRY(start_server(cmd, context, &server, error));
    while (job_events_check(&cmd->events, error) == MUSTER_OK) {
        clock_sleep_ms(FOLLOWER_POLL_MS);
        follower_poll(following);
        record_reloads(following, context->metrics.registry);
    }
    job_events_note(&cmd->events, "stopping, once the requests that have begun are answered");
    const size_t unanswered = http_server_drain(server, DRAIN_MS);
    if (unanswered > 0) {
        job_events_warn(&cmd->events, "%zu requests had not ended after %d s, and were cut off",
                        unanswered, DRAIN_MS / 1000);
    }
    http_server_stop(server);
    cmd->result = json_pack("{ss sI sI}", "model", context->current.model->id.text, "requests",
                            (json_int_t)context->metrics.requests, "reloads",
                            (json_int_t)following->replacements);
    return MUSTER_OK;
}

muster_status command_serve(command *cmd, muster_error *error)
{
    route_context context = {.has_token = cmd->options.token_file != NULL,
                             .is_exact = cmd->options.exact,
                             .current = current_model_make()};
    follower following = {.run = cmd->operands.items[0],
                          .kernel = cmd->kernel,
                          .events = &cmd->events,
                          .current = &context.current};
    const muster_status status = serve(cmd, &context, &following, error);
    follower_free(&following);
    current_model_free(&context.current);
    server_metrics_free(&context.metrics);
    return status;
}
