#include "runtime/chief.h"

#include "base/checksum.h"
#include "base/machine.h"
#include "base/thread.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/records.h"
#include "checkpoint/run_directory.h"
#include "coordinator/server_team.h"

#include <inttypes.h>

#define STATE_VERSION 1
/* A replacement has to start its interpreter and load its libraries, however short --timeout is. */
#define RESTART_MS 30000

struct chief {
    job_events *events;
    const supervisor_channel *supervisor;
    size_t keep_checkpoints;
    _Atomic uint64_t step;
    coordinator host;
    pthread_mutex_t lock; /* Keeps the monitor from closing under a thread that sets the step. */
    monitor *monitor;
    chief_service *service;
    server_team servers;
    bool has_begun;
    muster_status outcome;
    muster_error reason;
};

static muster_status coordinate(chief *self, const run_settings *settings, uint64_t probed,
                                muster_error *error)
{
    const bool has_supervisor = self->supervisor->descriptor >= 0;
    const chief_service_settings service = {
        .size = settings->size,
        .timeout_ms = settings->timeout_ms,
        .start_timeout_ms = settings->start_timeout_ms,
        .replacement_ms = MAX(settings->timeout_ms, has_supervisor ? RESTART_MS : 0),
        .events = self->events,
        .supervisor = self->supervisor};
    TRY(chief_service_create(&service, &self->service, error));
    control_server_settings control = {.events = self->events,
                                       .is_new_run = settings->is_fresh,
                                       .takes_members = true,
                                       .advertise = settings->advertise,
                                       .timeout_ms = settings->timeout_ms,
                                       .kernel = ""};
    TRY(endpoint_parse(settings->bind, "--bind", &control.bind, error));
    const control_handlers handlers = {.jobs = chief_service_handler(self->service)};
    return coordinator_take_directory(&self->host, settings->directory, probed, &control, handlers,
                                      &self->step, error);
}

static muster_status check_kind(const char *run, manifest *newest, muster_error *error)
{
    TRY(checkpoint_peek(run, newest, error));
    const uint64_t version = json_count_at(newest->state, "program");
    if (newest->state != NULL && version == 0) {
        return FAIL(
            error, MUSTER_INVALID,
            "%s holds a run of `muster train`; choose another --out, or replace it with --fresh",
            run);
    }
    return version <= STATE_VERSION ? MUSTER_OK
                                    : FAIL(error, MUSTER_INVALID,
                                           "the checkpoints in %s have format %" PRIu64
                                           ", and this Muster reads up to %d; upgrade Muster",
                                           run, version, STATE_VERSION);
}

static muster_status open_run(chief *self, const run_settings *settings, manifest *start,
                              muster_error *error)
{
    const char *run = settings->directory;
    const monitor_settings watching = {.command = "run",
                                       .directory = run,
                                       .events = self->events,
                                       .urls = settings->metrics,
                                       .every_ms = settings->metrics_every_ms,
                                       .http = settings->http,
                                       .has_steps = true};
    uint64_t generation;
    TRY(claim_probe(run, settings->timeout_ms, self->events, &generation, error));
    TRY(run_directory_check(run, settings->is_fresh, error));
    if (!settings->is_fresh) {
        TRY(check_kind(run, start, error));
    }
    TRY(monitor_open(&watching, &self->monitor, error));
    TRY(directory_make(run, error));
    TRY(coordinate(self, settings, generation, error));
    supervisor_channel_send(self->supervisor, REPORT_LISTENING,
                            settings->is_fresh ? MUSTER_BUSY : MUSTER_OK, "");
    if (settings->is_fresh) {
        return MUSTER_OK; /* begin() removes the checkpoints, once the servers have come. */
    }
    TRY(checkpoint_recover(&self->host.owner, NULL, self->events, start, error));
    self->step = start->state != NULL ? start->step : 0;
    return MUSTER_OK;
}

/* A stop ends the wait for a checkpoint to load, but later not the wait for one to be saved. */
static muster_status load_tables(chief *self, const run_settings *settings, muster_error *error)
{
    server_team_settings team = {.events = self->events,
                                 .most_servers = settings->servers,
                                 .timeout_ms = settings->timeout_ms,
                                 .start_timeout_ms = settings->start_timeout_ms,
                                 .own_server = {.name = {"the chief's tables"},
                                                .threads = 1,
                                                .max_bytes = machine_memory(),
                                                .replaces_lost = true}};
    TRY(kernel_choose(NULL, &team.own_server.kernel, error));
    TRY(server_team_open(&self->servers, &self->host, &team, error));
    const control_server_quorum wanted = {.servers = settings->servers,
                                          .least_servers = settings->servers,
                                          .deadline_ms = settings->start_timeout_ms,
                                          .deadline_flag = "--start-timeout"};
    TRY(server_team_form(&self->servers, &wanted, error));
    self->servers.stop_ends_calls = true;
    const muster_status status = ps_client_assign_tables(&self->servers.client, self->step, error);
    self->servers.stop_ends_calls = false;
    return status;
}

static muster_status begin(chief *self, const run_settings *settings, const manifest *start,
                           muster_error *error)
{
    SCOPED(byte_array_free) byte_array bytes = {0};
    if (self->step > 0) {
        TRY(records_read_attachment(start, &bytes, error));
    }
    TRY(chief_service_begin(self->service, self->host.control, self->step, &bytes, error));
    TRY(load_tables(self, settings, error));
    const run_config config = {.size = settings->size,
                               .start_timeout_ms = settings->start_timeout_ms,
                               .team = self->servers.assignment,
                               .barrier = chief_service_shm_barrier(self->service)};
    TRY(run_config_write(&config, &bytes, error));
    if (settings->is_fresh) {
        TRY(checkpoint_clear(&self->host.owner, 0, error));
        supervisor_channel_send(self->supervisor, REPORT_LISTENING, MUSTER_OK, "");
    }

    self->has_begun = true;
    monitor_begin(self->monitor, &self->host.owner, control_server_run_id(self->host.control),
                  self->step);
    coordinator_watch(&self->host, self->monitor);
    if (self->step > 0) {
        job_events_note(self->events, "resuming %s from step %" PRIu64, settings->directory,
                        (uint64_t)self->step);
    }
    return control_server_configure_workers(self->host.control, (span){bytes.at, bytes.count},
                                            span_of(""), error);
}

muster_status chief_open(const run_settings *settings, job_events *events,
                         const supervisor_channel *supervisor, chief **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    chief *self = *out;
    self->events = events;
    pthread_mutex_init(&self->lock, NULL);
    self->supervisor = supervisor;
    self->keep_checkpoints = settings->keep_checkpoints;
    SCOPED(manifest_free) manifest start = {0};
    TRY(open_run(self, settings, &start, error));
    return begin(self, settings, &start, error);
}

chief_service *chief_get_service(chief *self)
{
    return self->service;
}

void chief_set_step(chief *self, uint64_t step)
{
    LOCK_SCOPE(&self->lock);
    if (self->monitor != NULL && step > self->step) {
        self->step = step;
        publisher_set_step(monitor_publisher(self->monitor), step);
    }
}

static muster_status write_draft(chief *self, manifest *draft, uint64_t round, span states,
                                 muster_error *error)
{
    snapshot_source taken;
    TRY(server_team_snapshot(&self->servers, round, &taken, error));
    TRY(checkpoint_write(&self->host.owner, draft, &taken, false, error));
    draft->attachment = (shard_record){
        .file = SHARD_COUNT, .size = states.size, .checksum = checksum_of(&states, 1)};
    return file_save(records_base_file(draft->directory.text, SHARD_COUNT).text, states, error);
}

muster_status chief_save(chief *self, uint64_t step, uint64_t round, muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    manifest draft = {.step = step,
                      .best_step = MANIFEST_NO_STEP,
                      .state = json_pack("{si}", "program", STATE_VERSION)};
    byte_array states = {0};
    chief_service_take_states(self->service, &states);
    muster_status status = write_draft(self, &draft, round, (span){states.at, states.count}, error);
    status = checkpoint_commit(&self->host.owner, &draft, status, self->keep_checkpoints, error);
    status = claim_explain(&self->host.owner, status, error);
    manifest_free(&draft);
    free(states.at);
    const bool is_saved = status == MUSTER_OK;
    if (is_saved) {
        chief_set_step(self, step);
        registry_time(self->events->metrics, "checkpoint_seconds", NULL, clock_ns() - start_ns);
    }
    if (is_saved && self->events->stop_wanted) {
        status =
            FAIL(error, MUSTER_STOPPED, "the run was stopped, and is saved at step %" PRIu64, step);
    }
    chief_service_end_save(self->service, is_saved, status, error->text);
    return status;
}

muster_status chief_end(chief *self, muster_status own, const char *reason, muster_error *error)
{
    self->outcome = self->host.control != NULL
                        ? chief_service_finish(self->service, own, reason, &self->reason)
                        : FAIL(&self->reason, own, "%s", reason);
    self->outcome = claim_explain(&self->host.owner, self->outcome, &self->reason);
    coordinator_end(&self->host, self->monitor, self->outcome, self->reason.text, !self->has_begun);
    server_team_close(&self->servers);
    *error = self->reason;
    return self->outcome;
}

void chief_release(chief *self)
{
    json_t *result = json_pack("{sI}", "steps", (json_int_t)self->step);
    pthread_mutex_lock(&self->lock);
    monitor *closing = self->monitor;
    self->monitor = NULL;
    pthread_mutex_unlock(&self->lock);
    monitor_close(closing, self->outcome, self->reason.text, result);
    json_decref(result);
    claim_release(&self->host.owner);
}

void chief_free(chief *self)
{
    if (self != NULL) {
        chief_service_free(self->service);
        pthread_mutex_destroy(&self->lock);
        free(self);
    }
}
