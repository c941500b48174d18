#include "options/topology.h"

#include "base/machine.h"
#include "net/own_address.h"
#include "options/resolve.h"
#include "options/worker_tasks.h"

/* For members that are on their way, before starting without them. */
#define LEAST_PATIENCE_MS 10000

role_resources topology_role_resources(const command *cmd)
{
    const options *given = &cmd->options;
    return (role_resources){.kernel = cmd->kernel,
                            .is_kernel_pinned =
                                given->kernel != NULL && strcmp(given->kernel, "auto") != 0,
                            .threads = (size_t)MAX(given->threads, 0),
                            .max_memory = (uint64_t)MAX(given->max_memory, 0)};
}

finished_policy topology_if_finished(const options *given)
{
    return given->start_timeout_ms != UNSET || placement_find().launcher != LAUNCHER_NONE
               ? IF_FINISHED_WAIT
               : IF_FINISHED_WAIT_BRIEFLY;
}

static muster_status divide_ranks(const options *given, topology *out, muster_error *error)
{
    placement *place = &out->place;
    if (place->launcher == LAUNCHER_KUBERNETES) {
        if (given->workers == UNSET) {
            return FAIL(error, MUSTER_INVALID,
                        "Kubernetes does not tell a pod the Job's size, so give --workers too");
        }
        place->size = 1 + out->servers + (size_t)given->workers;
    }
    if (place->size <= out->servers + (given->wait_for <= 0) || place->rank >= place->size) {
        return FAIL(error, MUSTER_INVALID,
                    "rank %zu of %zu tasks does not fit: the run needs one coordinator, %zu "
                    "servers and at least one worker, and no more than that",
                    place->rank, place->size, out->servers);
    }
    out->workers = place->size - 1 - out->servers;
    if (given->workers != UNSET && (size_t)given->workers != out->workers) {
        return FAIL(error, MUSTER_INVALID,
                    "the launcher's %zu tasks leave %zu workers, so leave --workers out",
                    place->size, out->workers);
    }
    out->is_cluster = true;
    if (place->rank > 0) {
        out->role = place->rank <= out->servers ? ROLE_SERVER : ROLE_WORKER;
    }
    return MUSTER_OK;
}

muster_status topology_find(const options *given, topology *out, muster_error *error)
{
    *out = (topology){.place = placement_find(),
                      .role = ROLE_COORDINATOR,
                      .is_exact = !resolve_is_async(given),
                      .is_fresh = given->fresh,
                      .servers = (size_t)MAX(given->servers, 0)};
    /* An Indexed Job may as well be a sweep of separate runs. */
    if (out->place.launcher == LAUNCHER_KUBERNETES && given->servers == UNSET &&
        given->workers == UNSET) {
        out->place = (placement){.launcher = LAUNCHER_NONE};
    }
    if (given->gpu_workers > 0 && (given->gpu || out->place.launcher != LAUNCHER_NONE)) {
        return FAIL(
            error, MUSTER_INVALID,
            given->gpu
                ? "give only one of --gpu and --gpu-workers"
                : "the launcher starts the workers, so give --gpu in place of --gpu-workers");
    }
    if (out->place.launcher != LAUNCHER_NONE) {
        /* A pod that is replaced after its Job's run has finished has no members to start over
         * with. */
        out->is_fresh = given->fresh && !(out->place.launcher == LAUNCHER_KUBERNETES &&
                                          member_job_has_finished(given->out));
        return divide_ranks(given, out, error);
    }
    out->is_cluster = out->servers > 0 || given->workers > 0 || given->wait_for > 0 ||
                      (given->workers == 0 && given->bind != NULL);
    out->gpus = (size_t)MAX(given->gpu_workers, 0);
    out->workers = given->workers != UNSET
                       ? (size_t)given->workers
                       : out->is_cluster && given->wait_for <= 0 && out->gpus == 0;
    out->workers += out->is_cluster ? out->gpus : 0;
    if (given->gpu) {
        out->gpus = out->is_cluster ? out->workers : 1;
    }
    return MUSTER_OK;
}

muster_status topology_run_member(command *cmd, const topology *layout, muster_error *error)
{
    role_settings settings = {
        .member = {.role = layout->role,
                   .run = cmd->options.out,
                   .start_timeout_ms = resolve_start_timeout_ms(&cmd->options),
                   .if_finished = IF_FINISHED_WAIT,
                   .job = placement_job_id(),
                   .events = &cmd->events},
        .resources = topology_role_resources(cmd),
        /* Kubernetes evicts single pods, and starts them again. The others signal every task. */
        .signal_stops_run = layout->place.launcher != LAUNCHER_KUBERNETES,
        .default_threads = MAX(layout->place.cores, 1),
        .has_gpu = cmd->options.gpu,
        .device = layout->place.local_rank,
    };
    text_append(settings.member.name.text, sizeof settings.member.name.text, "rank-%zu",
                layout->place.rank);
    cmd->result = json_object(); /* The coordinator gives the run's. */
    return topology_blame_host(layout, layout->role == ROLE_SERVER
                                           ? role_run_server(&settings, error)
                                           : task_runner_serve(&settings, worker_tasks_run, error));
}

muster_status topology_blame_host(const topology *layout, muster_status status)
{
    return layout->role != ROLE_COORDINATOR && status == MUSTER_INVALID ? MUSTER_IO : status;
}

static control_server_quorum quorum_of(const options *given, const topology *layout, bool is_first)
{
    const uint64_t timeout_ms = resolve_timeout_ms(given);
    control_server_quorum wanted = {.servers = layout->servers,
                                    .least_servers = MIN(layout->servers, 1),
                                    .deadline_ms = timeout_ms,
                                    .deadline_flag = "--timeout"};
    if (!is_first) {
        /* Only Kubernetes brings a server back. Local ones are waited for anyway. */
        wanted.patience_ms = layout->place.launcher == LAUNCHER_KUBERNETES ? timeout_ms : 0;
        wanted.deadline_ms += wanted.patience_ms;
        return wanted;
    }
    wanted.least_workers = (size_t)MAX(given->wait_for, 1);
    wanted.workers = given->wait_for != UNSET ? wanted.least_workers : MAX(layout->workers, 1);
    wanted.deadline_ms = resolve_start_timeout_ms(given);
    wanted.deadline_flag = "--start-timeout";
    wanted.patience_ms = MIN(MAX(timeout_ms, LEAST_PATIENCE_MS), wanted.deadline_ms);
    return wanted;
}

muster_status topology_cluster_settings(command *cmd, const topology *layout, cluster_settings *out,
                                        muster_error *error)
{
    const options *given = &cmd->options;
    const bool is_launched = layout->place.launcher != LAUNCHER_NONE;
    /* In exact mode the workers wait while the servers apply a step, which leaves those
     * every core. */
    const size_t server_cores = layout->is_exact ? machine_cores() / MAX(layout->servers, 1) : 0;
    const control_server_settings control = {
        .events = &cmd->events,
        .takes_members = layout->is_cluster,
        .advertise = given->advertise,
        .is_new_run = layout->is_fresh,
        .timeout_ms = resolve_timeout_ms(given),
        .kernel = cmd->kernel->name,
        .threads = (uint32_t)MAX(given->threads, 0),
        .max_memory = (uint64_t)MAX(given->max_memory, 0),
        .local_server_threads = (uint32_t)option_or(given->threads, server_cores),
        .program = cmd->program,
        .local_servers = is_launched ? 0 : layout->servers,
        .local_workers = is_launched ? 0 : layout->workers,
        .local_gpus = layout->gpus,
        .max_restarts = (uint64_t)given->max_restarts,
        .launched = is_launched ? layout->servers + layout->workers : 0,
    };
    *out = (cluster_settings){.control = control,
                              .is_exact = layout->is_exact,
                              .start_timeout_ms = resolve_start_timeout_ms(given),
                              .first_quorum = quorum_of(given, layout, true),
                              .later_quorum = quorum_of(given, layout, false),
                              .kernel = cmd->kernel,
                              .threads = pool_threads(cmd->threads)};
    if (given->bind == NULL && !layout->is_cluster) {
        return MUSTER_OK;
    }
    const char *bind =
        given->bind != NULL ? given->bind : own_address_default(layout->place.spans_hosts);
    return endpoint_parse(bind, "--bind", &out->control.bind, error);
}
