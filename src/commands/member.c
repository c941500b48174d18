#include "commands/member.h"

#include "cluster/local_members.h"
#include "options/program.h"
#include "options/resolve.h"
#include "options/worker_tasks.h"

muster_status command_check_run(const command *cmd, muster_error *error)
{
    const options *given = &cmd->options;
    const bool by_flags = given->coordinator != NULL && given->key != NULL;
    const bool by_directory =
        cmd->operands.count > 0 && given->coordinator == NULL && given->key == NULL;
    return by_flags || by_directory
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "give the run's directory, or --coordinator HOST:PORT --key FILE");
}

/* A user may have started this command, or another process may have, as a local member. */
static role_settings resolve_member(command *cmd, member_role role)
{
    const options *given = &cmd->options;
    local_identity own = local_identity_read();
    const bool is_by_hand = own.name.text[0] == '\0';
    if (is_by_hand) {
        text_append(own.name.text, sizeof own.name.text, "%.6s-%s", random_name().text,
                    role_name(role));
    }
    return (role_settings){
        .member = {.role = role,
                   .name = own.name,
                   .run = cmd->operands.count > 0 ? cmd->operands.items[0] : NULL,
                   .coordinator = given->coordinator,
                   .key_file = given->key,
                   .timeout_ms = option_or(given->timeout_ms, 0),
                   .start_timeout_ms = resolve_start_timeout_ms(given),
                   .if_finished = topology_if_finished(given),
                   .events = &cmd->events},
        .resources = topology_role_resources(cmd),
        .default_threads = role == ROLE_SERVER && is_by_hand ? machine_cores() : 1,
        .signal_stops_run = own.signal_stops_run,
        .bind = given->bind,
        .advertise = given->advertise,
        .has_gpu = own.gpu > 0 || given->gpu || given->gpu_workers > 0,
        .device = own.gpu > 0 ? own.gpu - 1 : program_find_launcher().local_rank,
    };
}

muster_status command_run_member(command *cmd, member_role role, muster_error *error)
{
    const role_settings settings = resolve_member(cmd, role);
    cmd->result = json_pack("{ss ss}", "role", role_name(role), "name", settings.member.name.text);
    return role == ROLE_SERVER ? role_run_server(&settings, error)
                               : task_runner_serve(&settings, worker_tasks_run, error);
}
