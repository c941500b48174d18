#include "cluster/placement.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define SLURM_FIRST_SPECIAL_STEP 0xfffffff0 /* The batch script, and salloc's shell. */

size_t placement_number(const char *variable)
{
    const char *text = getenv(variable);
    if (text == NULL || *text < '0' || *text > '9') {
        return PLACEMENT_ABSENT;
    }
    return strtoul(text, NULL, 10);
}

static placement under(launcher_kind launcher, size_t rank, size_t size, bool spans_hosts)
{
    const size_t cores = placement_number("SLURM_CPUS_PER_TASK");
    return size > 1 && rank < size ? (placement){launcher, rank, size,
                                                 cores != PLACEMENT_ABSENT ? cores : 0, spans_hosts}
                                   : (placement){.launcher = LAUNCHER_NONE};
}

/* Tasks that are started from the shell of `srun --pty` inherit its variable, but not its terminal.
 */
static bool is_in_slurm_shell(void)
{
    const int terminal =
        getenv("SLURM_PTY_PORT") != NULL ? open("/dev/tty", O_RDONLY | O_CLOEXEC) : -1;
    if (terminal >= 0) {
        close(terminal);
    }
    return terminal >= 0;
}

/* The innermost launcher wins: mpirun runs inside Slurm, and either may run inside a pod. */
placement placement_find(void)
{
    size_t size = placement_number("OMPI_COMM_WORLD_SIZE");
    if (size != PLACEMENT_ABSENT) {
        return under(LAUNCHER_MPI, placement_number("OMPI_COMM_WORLD_RANK"), size,
                     placement_number("OMPI_COMM_WORLD_LOCAL_SIZE") < size);
    }
    /* A batch script or a shell has Slurm's variables too, but is one process. */
    size = placement_number("SLURM_STEP_NUM_TASKS");
    const size_t step = placement_number("SLURM_STEP_ID");
    if (size != PLACEMENT_ABSENT && (step == PLACEMENT_ABSENT || step < SLURM_FIRST_SPECIAL_STEP) &&
        !is_in_slurm_shell()) {
        const size_t hosts = placement_number("SLURM_STEP_NUM_NODES");
        return under(LAUNCHER_SLURM, placement_number("SLURM_PROCID"), size,
                     hosts != PLACEMENT_ABSENT && hosts > 1);
    }
    const size_t index = placement_number("JOB_COMPLETION_INDEX");
    return index != PLACEMENT_ABSENT ? (placement){LAUNCHER_KUBERNETES, index, 0, 0, true}
                                     : (placement){.launcher = LAUNCHER_NONE};
}
