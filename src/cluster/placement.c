#include "cluster/placement.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define ABSENT SIZE_MAX
#define SLURM_FIRST_SPECIAL_STEP 0xfffffff0 /* The batch script, and salloc's shell. */

static size_t number_in(const char *variable)
{
    const char *text = getenv(variable);
    if (text == NULL || *text < '0' || *text > '9') {
        return ABSENT;
    }
    return strtoul(text, NULL, 10);
}

static placement under(launcher_kind launcher, size_t rank, size_t size, bool spans_hosts)
{
    const size_t cores = number_in("SLURM_CPUS_PER_TASK");
    return size > 1 && rank < size
               ? (placement){launcher, rank, size, cores != ABSENT ? cores : 0, spans_hosts}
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
    size_t size = number_in("OMPI_COMM_WORLD_SIZE");
    if (size != ABSENT) {
        return under(LAUNCHER_MPI, number_in("OMPI_COMM_WORLD_RANK"), size,
                     number_in("OMPI_COMM_WORLD_LOCAL_SIZE") < size);
    }
    /* A batch script or a shell has Slurm's variables too, but is one process. */
    size = number_in("SLURM_STEP_NUM_TASKS");
    const size_t step = number_in("SLURM_STEP_ID");
    if (size != ABSENT && (step == ABSENT || step < SLURM_FIRST_SPECIAL_STEP) &&
        !is_in_slurm_shell()) {
        const size_t hosts = number_in("SLURM_STEP_NUM_NODES");
        return under(LAUNCHER_SLURM, number_in("SLURM_PROCID"), size, hosts != ABSENT && hosts > 1);
    }
    const size_t index = number_in("JOB_COMPLETION_INDEX");
    return index != ABSENT ? (placement){LAUNCHER_KUBERNETES, index, 0, 0, true}
                           : (placement){.launcher = LAUNCHER_NONE};
}
