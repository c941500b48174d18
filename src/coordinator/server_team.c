#include "coordinator/server_team.h"

/* An assignment's id is the claim's generation, above so many bits that count the assignments. */
#define ASSIGNMENT_BITS 24

static muster_status check_run(void *context, muster_error *error)
{
    const server_team *self = context;
    TRY(self->stop_ends_calls ? job_events_check(self->settings.events, error) : MUSTER_OK);
    return control_server_check(self->host->control, error);
}

muster_status server_team_open(server_team *self, coordinator *host,
                               const server_team_settings *settings, muster_error *error)
{
    assert(host->control != NULL);
    self->settings = *settings;
    self->host = host;
    self->assignment = (ps_team){.width = settings->width, .dense_count = settings->dense_count};
    /* Loading or saving a large table takes long. The check notices a lost server sooner. */
    const ps_client_settings links = {.key = control_server_key(host->control),
                                      .timeout_ms =
                                          MAX(settings->start_timeout_ms, 2 * settings->timeout_ms),
                                      .check = check_run,
                                      .context = self};
    TRY(ps_client_init(&self->client, &links, error));
    return ps_client_init(&self->writer, &links, error);
}

static muster_status use_own_server(server_team *self, muster_error *error)
{
    ps_server_settings settings = {.run = self->host->owner.run.text,
                                   .key = control_server_key(self->host->control),
                                   .bind = *control_server_address(self->host->control),
                                   .kernel = self->settings.own_server.kernel,
                                   .threads = self->settings.own_server.threads,
                                   .max_bytes = self->settings.own_server.max_bytes,
                                   .events = self->settings.events};
    settings.bind.port = 0;
    if (self->own_server == NULL) {
        TRY(ps_server_start(&settings, &self->own_server, error));
    }
    ps_team *team = &self->assignment;
    team->count = 1;
    team->names[0] = self->settings.own_server.name;
    team->addresses[0] = ps_server_address(self->own_server);
    team->addresses[0].host[0] = '\0';
    return MUSTER_OK;
}

muster_status server_team_form(server_team *self, const control_server_quorum *wanted,
                               muster_error *error)
{
    control_server *control = self->host->control;
    ps_team *team = &self->assignment;
    TRY(control_server_await(control, wanted, error));
    team->assignment_id = self->host->owner.generation << ASSIGNMENT_BITS | ++self->times_formed;
    team->count = control_server_choose_servers(control, team->names, team->addresses,
                                                MIN(self->settings.most_servers, SHARD_COUNT));
    if (team->count == 0) {
        TRY(wanted->servers == 0 || self->settings.own_server.replaces_lost
                ? use_own_server(self, error)
                : FAIL(error, MUSTER_LOST, "lost every server"));
    }
    ps_team reachable = *team;
    for (size_t i = 0; i < team->count; i++) {
        endpoint *address = &reachable.addresses[i];
        if (address->host[0] == '\0') {
            memcpy(address->host, control_server_address(control)->host, sizeof address->host);
        }
    }
    ps_client_use(&self->client, &reachable);
    ps_client_use(&self->writer, &reachable);
    return MUSTER_OK;
}

static muster_status write_layer(void *context, const layer_job *job, shard_record *records,
                                 muster_error *error)
{
    server_team *self = context;
    layer_job theirs = *job; /* Each server has its own path to the run. */
    theirs.directory = claim_within_run(&self->host->owner, job->directory);
    return ps_client_write(&self->writer, &theirs, records, error);
}

muster_status server_team_snapshot(server_team *self, uint64_t step, snapshot_source *out,
                                   muster_error *error)
{
    assert(self->times_formed > 0);
    const claim *owner = &self->host->owner;
    *out = (snapshot_source){.write = write_layer, .context = self};
    return ps_client_snapshot(&self->client, step, claim_within_run(owner, owner->directory.text),
                              &out->sizes, error);
}

void server_team_close(server_team *self)
{
    ps_client_close(&self->client);
    ps_client_close(&self->writer);
    ps_server_stop(self->own_server);
    self->own_server = NULL;
}
