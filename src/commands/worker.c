/* `muster worker`: one of the trainer's workers, several of them, or workers of a
 * user's program. */
#include "commands/commands.h"

#include "cluster/local_members.h"
#include "commands/member.h"
#include "gpu/gpu.h"
#include "net/event_loop.h"
#include "options/program.h"
#include "options/resolve.h"

#include <fnmatch.h>
#include <signal.h>

#define STOP_POLL_MS 100

static size_t count_workers(const options *given)
{
    return option_or(given->cpu_workers, 0) + option_or(given->gpu_workers, 0);
}

static muster_status await_workers(command *cmd, event_loop *loop, local_members *workers,
                                   muster_error *error)
{
    const size_t count = count_workers(&cmd->options);
    const muster_status status = local_members_start(workers, ROLE_WORKER, count, error);
    event_loop_tick(loop, STOP_POLL_MS);
    while (workers->processes > 0) {
        if (!workers->is_ending && (status != MUSTER_OK || cmd->events.stop_wanted)) {
            workers->is_ending = true;
            local_members_signal(workers, SIGTERM);
        }
        event_loop_turn(loop);
        local_members_poll(workers);
    }
    TRY(status);
    const int code = workers->worst_exit;
    if (cmd->events.stop_wanted || process_status_is_stop(code)) {
        return FAIL(error, MUSTER_STOPPED, "%s", "");
    }
    cmd->result = json_pack("{ss sI sI}", "role", "worker", "workers", (json_int_t)count,
                            "restarts", (json_int_t)workers->restarts);
    return code == 0 ? MUSTER_OK : FAIL(error, MUSTER_IO, "a worker ended with status %d", code);
}

/* Each worker is a process of its own, so that one can die alone. */
static muster_status run_several(command *cmd, muster_error *error)
{
    SCOPED(strings_free) strings arguments = {0};
    const size_t gpus = option_or(cmd->options.gpu_workers, 0);
    size_t visible;
    TRY(gpus > 0 ? gpu_count(gpus, &visible, error) : MUSTER_OK);
    for (size_t i = 0; i < cmd->flags.count; i++) {
        if (fnmatch("--[cg]pu-workers=*", cmd->flags.items[i], 0) != 0) {
            TRY(strings_add(&arguments, span_of(cmd->flags.items[i]), error));
        }
    }
    TRY(strings_add(&arguments, span_of("--"), error));
    TRY(process_list_extend(&arguments, cmd->operands.items, cmd->operands.count, error));
    /* The prefix tells these workers from those of every other such command. */
    const path prefix = path_format("%.6s-", random_name().text);
    SCOPED(event_loop_close) event_loop loop = {0};
    TRY(event_loop_open(&loop, error));
    const local_members_settings settings = {.loop = &loop.uv,
                                             .program = cmd->program,
                                             .arguments = &arguments,
                                             .name_prefix = prefix.text,
                                             .gpus = gpus,
                                             .first_gpu = program_find_launcher().local_rank * gpus,
                                             .max_restarts = (uint64_t)cmd->options.max_restarts,
                                             .events = &cmd->events};
    local_members workers;
    local_members_init(&workers, &settings);
    return await_workers(cmd, &loop, &workers, error);
}

static muster_status check_counts(const options *given, muster_error *error)
{
    const bool has_counts = given->gpu_workers != UNSET || given->cpu_workers != UNSET;
    if (given->gpu && has_counts) {
        return FAIL(error, MUSTER_INVALID,
                    "--gpu is for one worker; with counts, give --gpu-workers N");
    }
    return has_counts && count_workers(given) == 0
               ? FAIL(error, MUSTER_INVALID,
                      "--cpu-workers and --gpu-workers leave no worker to start")
               : MUSTER_OK;
}

muster_status command_worker(command *cmd, muster_error *error)
{
    const options *given = &cmd->options;
    const strings *operands = &cmd->operands;
    TRY(command_check_run(cmd, error));
    TRY(check_counts(given, error));
    const size_t directories = operands->count > 0 && (given->coordinator == NULL ||
                                                       path_is_directory(operands->items[0]));
    if (operands->count > directories) {
        SCOPED(supervisor_plan_free) supervisor_plan launch = {0};
        TRY(program_plan_workers(cmd, directories, &launch, error));
        return supervisor_run(&launch, &cmd->result, error);
    }
    return count_workers(given) > 1 ? run_several(cmd, error)
                                    : command_run_member(cmd, ROLE_WORKER, error);
}
