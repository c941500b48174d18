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

size_t placement_number_or(const char *variable, size_t otherwise)
{
    const size_t number = placement_number(variable);
    return number != PLACEMENT_ABSENT ? number : otherwise;
}

short_text placement_job_id(void)
{
    const char *text = getenv("MUSTER_JOB_ID");
    short_text id = text_format("%s", text != NULL ? text : "");
    text_make_printable(id.text);
    return id;
}

/* Completes what a launcher's variables say, or gives no launcher if they are not of a task among
 * several. */
static placement as_task(placement told)
{
    if (told.size <= 1 || told.rank >= told.size) {
        return (placement){.launcher = LAUNCHER_NONE};
    }
    told.local_rank = told.local_rank != PLACEMENT_ABSENT ? told.local_rank : told.rank;
    told.cores = placement_number_or("SLURM_CPUS_PER_TASK", 0);
    return told;
}

/* Tasks that are started from the shell of `srun --pty` inherit its variable, but not
 * its terminal. */
static bool is_in_slurm_shell(void)
{
    const int terminal =
        getenv("SLURM_PTY_PORT") != NULL ? open("/dev/tty", O_RDONLY | O_CLOEXEC) : -1;
    if (terminal >= 0) {
        close(terminal);
    }
    return terminal >= 0;
}

/* `srun --mpi=pmi2` sets PMI_RANK and PMI_SIZE too, and with them PMI_JOBID. Hydra, the mpiexec of
 * MPICH and Intel MPI, is known by MPI_LOCALNRANKS. */
static bool is_pmi_from_slurm(void)
{
    const size_t tasks = placement_number("SLURM_STEP_NUM_TASKS");
    if (tasks == PLACEMENT_ABSENT || getenv("MPI_LOCALNRANKS") != NULL) {
        return false;
    }
    return getenv("PMI_JOBID") != NULL ||
           (placement_number("PMI_SIZE") == tasks &&
            placement_number("PMI_RANK") == placement_number("SLURM_PROCID"));
}

/* The innermost launcher wins: mpirun runs inside Slurm, and either may run inside a pod. */
placement placement_find(void)
{
    size_t size = placement_number("OMPI_COMM_WORLD_SIZE");
    if (size != PLACEMENT_ABSENT) {
        return as_task(
            (placement){.launcher = LAUNCHER_MPI,
                        .rank = placement_number("OMPI_COMM_WORLD_RANK"),
                        .local_rank = placement_number("OMPI_COMM_WORLD_LOCAL_RANK"),
                        .size = size,
                        .spans_hosts = placement_number("OMPI_COMM_WORLD_LOCAL_SIZE") < size});
    }
    size = placement_number("PMI_SIZE");
    if (size != PLACEMENT_ABSENT && !is_pmi_from_slurm()) {
        return as_task((placement){.launcher = LAUNCHER_MPI,
                                   .rank = placement_number("PMI_RANK"),
                                   .local_rank = placement_number("MPI_LOCALRANKID"),
                                   .size = size,
                                   .spans_hosts = placement_number("MPI_LOCALNRANKS") != size});
    }
    /* A batch script or a shell has Slurm's variables too, but is one process. */
    size = placement_number("SLURM_STEP_NUM_TASKS");
    if (size != PLACEMENT_ABSENT &&
        placement_number_or("SLURM_STEP_ID", 0) < SLURM_FIRST_SPECIAL_STEP &&
        !is_in_slurm_shell()) {
        return as_task(
            (placement){.launcher = LAUNCHER_SLURM,
                        .rank = placement_number("SLURM_PROCID"),
                        .local_rank = placement_number("SLURM_LOCALID"),
                        .size = size,
                        .spans_hosts = placement_number_or("SLURM_STEP_NUM_NODES", 1) > 1});
    }
    const size_t index = placement_number("JOB_COMPLETION_INDEX");
    if (index == PLACEMENT_ABSENT) {
        return (placement){.launcher = LAUNCHER_NONE};
    }
    return (placement){
        .launcher = LAUNCHER_KUBERNETES, .rank = index, .local_rank = index, .spans_hosts = true};
}
