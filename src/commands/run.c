/* `muster run`: starts the ranks of a user's program. */
#include "commands/commands.h"

#include "checkpoint/claim.h"
#include "options/program.h"

muster_status command_run(command *cmd, muster_error *error)
{
    if (cmd->operands.count == 0 || cmd->options.out == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "expected: muster run -n N --out RUN -- PROGRAM ARGS...");
    }
    const char *directory = cmd->options.out;
    SCOPED(supervisor_plan_free) supervisor_plan launch = {0};
    TRY(program_plan_ranks(cmd, &launch, error));
    if (supervisor_has_all_ranks(&launch)) {
        /* Without this check, the ranks would try to join a run that is live. */
        uint64_t generation;
        TRY(claim_probe(directory, launch.timeout_ms, &cmd->events, &generation, error));
    }
    TRY(directory_make(directory, error));
    return supervisor_run(&launch, &cmd->result, error);
}
