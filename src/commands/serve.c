/* `muster serve`: answers requests over HTTP with the latest model in RUN, until it is stopped.
 * With a link, the label holder does that, and the partner answers the label holder. */
#include "commands/commands.h"

#include "options/option_table.h"
#include "options/program.h"
#include "options/resolve.h"
#include "party/half.h"
#include "serve/follower.h"
#include "serve/partner_server.h"
#include "serve/routes.h"

#include <sys/resource.h>

#define USUAL_ADDRESS "127.0.0.1:8080"
#define MAX_CONNECTIONS ((size_t)1024)
#define IDLE_SECONDS 75U /* Longer than the 60 s for which load balancers keep a connection. */
#define USUAL_PARTNER_TIMEOUT_MS 250
#define LONG_PARTNER_TIMEOUT_MS 2000
#define CLIENT_PATIENCE_MS 60000 /* Load balancers give up on a request after this. */
#define USUAL_LINK_TIMEOUT_MS 5000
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
                                  path *url, muster_error *error)
{
    const options *given = &cmd->options;
    const size_t threads = option_or(given->threads, MIN(machine_cores(), POOL_MAX_THREADS));
    const http_settings settings = {.address = given->http != NULL ? given->http : USUAL_ADDRESS,
                                    .routes = context->metrics.routes,
                                    .context = context,
                                    .observe = count_reply,
                                    .threads = threads,
                                    .routes_wait = options_have_link(given),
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
    *url = path_format("%s://%s", given->cert != NULL ? "https" : "http",
                       endpoint_format(&bound).text);
    return MUSTER_OK;
}

static void announce(command *cmd, const route_context *context, const char *id, const char *url,
                     const char *text)
{
    job_events_event(&cmd->events, "serving",
                     json_pack("{ss ss ss ss}", "text", text, "url", url, "name",
                               context->name.text, "model", id));
}

static void record_reloads(registry *into, uint64_t replacements, uint64_t refusals)
{
    registry_reach(into, "model_reloads", replacements);
    registry_reach(into, "model_refusals", refusals);
}

static id_flags id_flags_of(const options *given)
{
    return (id_flags){
        .columns = given->ids, .normalize = given->normalize, .missing = given->missing};
}

/* For a whole model, or for the label holder's half. */
static muster_status serve_scores(command *cmd, const link_settings *link, route_context *context,
                                  follower *following, muster_error *error)
{
    TRY(server_metrics_open(&context->metrics, SERVE_ROUTES, error));
    registry *metrics = context->metrics.registry;
    if (link->address != NULL) {
        TRY(partner_client_start(
            link, option_or(cmd->options.partner_timeout_ms, USUAL_PARTNER_TIMEOUT_MS), metrics,
            &following->settings.partner, error));
    }
    TRY(follower_start(following, error));
    const served_model *first = context->current.model;
    record_reloads(metrics, 0, 0);
    http_server *server;
    path url;
    TRY(start_server(cmd, context, &server, &url, error));
    announce(cmd, context, first->id.text, url.text,
             path_format("serving model %s as \"%s\" at %s/", first->id.text, context->name.text,
                         url.text)
                 .text);
    while (job_events_check(&cmd->events, error) == MUSTER_OK) {
        clock_sleep_ms(MODEL_WATCH_POLL_MS);
        follower_poll(following);
        record_reloads(metrics, following->replacements, following->refusals);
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

/* For the partner's half. It has a port for HTTP only with --http. */
static muster_status serve_lookups(command *cmd, const link_settings *link, route_context *context,
                                   muster_error *error)
{
    const options *given = &cmd->options;
    TRY(server_metrics_open(&context->metrics, PARTNER_ROUTES, error));
    TRY(command_start_threads(cmd, error));
    SCOPED(partner_server_stop)
    partner_server partner = {.run = cmd->operands.items[0],
                              .rows = {.files = &given->rows,
                                       .input = command_input_settings(cmd),
                                       .id = id_flags_of(given),
                                       .keeps_first = option_is(given->duplicates, "first")},
                              .max_rate = given->max_rate > 0 ? given->max_rate : INFINITY,
                              .metrics = context->metrics.registry};
    TRY(partner_server_start(&partner, link, error));
    context->partner_half = partner.checksum;
    record_reloads(partner.metrics, 0, 0);
    http_server *server = NULL;
    path url = {""};
    TRY(given->http != NULL ? start_server(cmd, context, &server, &url, error) : MUSTER_OK);
    const short_text id = text_hex(partner.checksum);
    path text = path_format("serving model %s as the partner, for %s rows", id.text,
                            text_count(partner.row_count).text);
    if (server != NULL) {
        text_append(text.text, sizeof text.text, ", with metrics at %s/metrics", url.text);
    }
    announce(cmd, context, id.text, url.text, text.text);
    while (job_events_check(&cmd->events, error) == MUSTER_OK) {
        clock_sleep_ms(MODEL_WATCH_POLL_MS);
        partner_server_poll(&partner);
        context->partner_half = partner.checksum;
        record_reloads(partner.metrics, partner.replacements, partner.refusals);
    }
    http_server_stop(server);
    cmd->result = json_pack("{ss sI sI sI}", "model", text_hex(partner.checksum).text, "rows",
                            (json_int_t)partner.row_count, "ids_asked",
                            (json_int_t)partner_service_asked(partner.service), "reloads",
                            (json_int_t)partner.replacements);
    return MUSTER_OK;
}

/* Whether this is the partner of two parties, as the model in RUN says. */
static muster_status find_role(const command *cmd, bool *is_partner, muster_error *error)
{
    SCOPED(model_close) model opened = {0};
    if (options_have_link(&cmd->options)) {
        TRY(model_open_for(&opened, cmd->operands.items[0], MODEL_INSPECTING, error));
    }
    *is_partner = opened.is_half && !half_has_labels(&opened);
    return MUSTER_OK;
}

/* Who takes the flag that is called `name`, if this server does not. Otherwise NULL. */
static const char *find_other_taker(const char *name, bool has_link, bool is_partner)
{
    static const char *const partners[] = {"rows", "max-rate", "duplicates"};
    const muster_option_info *flag = &options_find(FOR_SERVE, name)->info;
    if (cell_is_any(span_of(name), partners, COUNT_OF(partners)) ||
        strcmp(flag->group, "input") == 0) {
        return is_partner ? NULL : "the partner (the party without labels)";
    }
    if (strcmp(name, "partner-timeout") == 0) {
        return has_link && !is_partner ? NULL : "the label holder";
    }
    return has_link || strcmp(flag->group, "link") != 0 ? NULL : "two parties";
}

static muster_status check_role(const command *cmd, bool is_partner, muster_error *error)
{
    const bool has_link = options_have_link(&cmd->options);
    for (size_t i = 0; i < cmd->flags.count; i++) {
        const char *value;
        const path name = program_split_flag(cmd->flags.items[i] + strlen("--"), &value);
        const char *taker = find_other_taker(name.text, has_link, is_partner);
        if (taker != NULL) {
            return FAIL(error, MUSTER_INVALID, "--%s is for %s, and %s", name.text, taker,
                        has_link ? "this is the other party's half; leave the flag out"
                                 : "needs --listen or --connect");
        }
    }
    return MUSTER_OK;
}

/* As in every duration, a number with no unit is seconds. Here it is more often meant as
 * milliseconds, and would then hold up requests a thousand times too long. */
static muster_status check_partner_timeout(command *cmd, muster_error *error)
{
    const char *text = "";
    for (size_t i = 0; i < cmd->flags.count; i++) {
        const char *value;
        if (strcmp(program_split_flag(cmd->flags.items[i], &value).text, "--partner-timeout") ==
            0) {
            text = value;
        }
    }
    const int64_t timeout_ms = cmd->options.partner_timeout_ms;
    if (timeout_ms <= LONG_PARTNER_TIMEOUT_MS || strpbrk(text, "smhdSMHD") != NULL) {
        return MUSTER_OK;
    }
    const path doubt = path_format("--partner-timeout %s has no unit, so a request would wait that "
                                   "many seconds; write %sms, or %ss if that is meant",
                                   text, text, text);
    if (timeout_ms > CLIENT_PATIENCE_MS) {
        return FAIL(error, MUSTER_INVALID, "%s", doubt.text);
    }
    job_events_warn(&cmd->events, "%s", doubt.text);
    return MUSTER_OK;
}

muster_status command_serve(command *cmd, muster_error *error)
{
    route_context context = {.has_token = cmd->options.token_file != NULL,
                             .is_exact = cmd->options.exact,
                             .current = current_model_make()};
    link_settings link;
    bool is_partner;
    TRY(choose_name(cmd, &context.name, error));
    TRY(resolve_link(cmd, &link, error));
    TRY(find_role(cmd, &is_partner, error));
    TRY(check_role(cmd, is_partner, error));
    TRY(check_partner_timeout(cmd, error));
    link.timeout_ms = option_or(cmd->options.timeout_ms, USUAL_LINK_TIMEOUT_MS);
    follower following = {.run = cmd->operands.items[0],
                          .settings = {.kernel = cmd->kernel, .id = id_flags_of(&cmd->options)},
                          .events = &cmd->events,
                          .current = &context.current};
    const muster_status status = is_partner ? serve_lookups(cmd, &link, &context, error)
                                            : serve_scores(cmd, &link, &context, &following, error);
    partner_client_stop(following.settings.partner);
    follower_free(&following);
    current_model_free(&context.current);
    server_metrics_free(&context.metrics);
    return status;
}
