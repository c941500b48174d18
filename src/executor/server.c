/* A member that runs a parameter server for as long as its link to the coordinator lasts. */
#include "executor/roles.h"

#include "base/machine.h"
#include "net/own_address.h"
#include "ps/server.h"

/* Beside the table: code, dense weights with their moments, and gradients in flight. */
#define LEAST_WORKING_BYTES ((uint64_t)24 << 20)

typedef struct {
    const role_settings *settings;
    ps_server *server;
} server_role;

static uint64_t table_limit(const role_resources *own, const Wire__Welcome *welcome)
{
    const uint64_t asked = own->max_memory > 0 ? own->max_memory : welcome->max_memory;
    const uint64_t limit = MIN(machine_memory() / 10 * 9, asked > 0 ? asked : UINT64_MAX);
    return limit - MIN(limit, MAX(LEAST_WORKING_BYTES, limit / 10));
}

static muster_status begin(void *context, const member_link *link, role_offer *out,
                           muster_error *error)
{
    server_role *self = context;
    const role_settings *given = self->settings;
    const bool has_own_bind = given->bind != NULL;
    ps_server_settings settings = {.run = link->directory,
                                   .key = link->key,
                                   .kernel = given->resources.kernel,
                                   .threads = role_threads(given, link->welcome),
                                   .max_bytes = table_limit(&given->resources, link->welcome),
                                   .events = given->member.events};
    /* Listen on the address that reaches the coordinator or, on its host, where it listens. */
    endpoint near_end = {.port = 0};
    const bool is_remote = channel_is_remote(link->channel, &near_end);
    snprintf(settings.bind.host, sizeof settings.bind.host, "%s",
             is_remote ? near_end.host : link->welcome->bind_host);
    if (has_own_bind) {
        TRY(endpoint_parse(given->bind, "--bind", &settings.bind, error));
    }
    const bool has_own_name = given->advertise != NULL;
    endpoint outside = is_remote ? near_end : *link->coordinator;
    if (has_own_name) {
        TRY(endpoint_advertise(given->advertise, &outside, error));
    }
    own_address_match_family(&settings.bind, &outside);
    TRY(ps_server_start(&settings, &self->server, error));
    out->address = ps_server_address(self->server);
    if (is_remote && out->address.host[0] == '\0') {
        memcpy(out->address.host, near_end.host, sizeof near_end.host);
    } else if (!is_remote && !has_own_bind) {
        out->address.host[0] = '\0';
    }
    if (has_own_name) {
        TRY(endpoint_advertise(given->advertise, &out->address, error));
    }
    return MUSTER_OK;
}

static muster_status refuse_worker_config(void *context, span body, span payload,
                                          muster_error *error)
{
    return FAIL(error, MUSTER_IO, "the coordinator sent a message out of turn");
}

/* One that holds shards cannot just go: it asks for the checkpoint, and stays for it. */
static bool signal_stops_run(void *context)
{
    const server_role *self = context;
    return self->settings->signal_stops_run || ps_server_is_in_use(self->server);
}

static void end(void *context)
{
    server_role *self = context;
    ps_server_stop(self->server);
    self->server = NULL;
}

muster_status role_run_server(const role_settings *settings, muster_error *error)
{
    server_role self = {.settings = settings};
    const role_hooks hooks = {.context = &self,
                              .begin = begin,
                              .on_worker_config = refuse_worker_config,
                              .on_job = role_refuse_job,
                              .signal_stops_run = signal_stops_run,
                              .end = end};
    return role_run(settings->member, &hooks, error);
}
