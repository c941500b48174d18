/* What each launcher's variables say about this process. */
#include "support.h"

#include "cluster/placement.h"

#include <unistd.h>

#define SRUN "SLURM_PROCID=3", "SLURM_STEP_NUM_TASKS=8", "SLURM_STEP_ID=0"
#define MPIRUN "OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=4"

static const struct {
    const char *claim;
    char *variables[7];
    placement want;
} ROWS[] = {
    {"no launcher", {NULL}, {0}},
    {"srun", {SRUN, "SLURM_STEP_NUM_NODES=1"}, {LAUNCHER_SLURM, 3, 8, 0, false}},
    {"srun on two nodes",
     {SRUN, "SLURM_STEP_NUM_NODES=2", "SLURM_CPUS_PER_TASK=4"},
     {LAUNCHER_SLURM, 3, 8, 4, true}},
    {"a single task", {"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"}, {0}},
    {"a batch script", {"SLURM_PROCID=0", "SLURM_NTASKS=8", "SLURM_JOB_ID=5"}, {0}},
    {"salloc's shell",
     {"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=8", "SLURM_STEP_ID=4294967290"},
     {0}},
    {"a rank past the size", {"SLURM_PROCID=8", "SLURM_STEP_NUM_TASKS=8"}, {0}},
    {"no rank", {"SLURM_STEP_NUM_TASKS=8"}, {0}},
    {"mpirun", {MPIRUN, "OMPI_COMM_WORLD_LOCAL_SIZE=4"}, {LAUNCHER_MPI, 1, 4, 0, false}},
    {"mpirun on two hosts, inside Slurm",
     {SRUN, MPIRUN, "OMPI_COMM_WORLD_LOCAL_SIZE=2"},
     {LAUNCHER_MPI, 1, 4, 0, true}},
    {"mpirun of one task, inside Slurm",
     {SRUN, "OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1"},
     {0}},
    {"a pod", {"JOB_COMPLETION_INDEX=0"}, {LAUNCHER_KUBERNETES, 0, 0, 0, true}},
    {"srun inside a pod", {SRUN, "JOB_COMPLETION_INDEX=6"}, {LAUNCHER_SLURM, 3, 8, 0, false}},
    {"an empty index", {"JOB_COMPLETION_INDEX="}, {0}},
    {"a negative index", {"JOB_COMPLETION_INDEX=-1"}, {0}},
};

static void test_the_innermost_launcher_places_the_process(void **state)
{
    char **const own = environ;
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        environ = (char **)ROWS[i].variables;
        const placement got = placement_find();
        environ = own;
        const placement want = ROWS[i].want;
        EXPECT(got.launcher == want.launcher && got.rank == want.rank && got.size == want.size &&
                   got.cores == want.cores && got.spans_hosts == want.spans_hosts,
               "%s: got launcher %d, rank %zu of %zu", ROWS[i].claim, (int)got.launcher, got.rank,
               got.size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_innermost_launcher_places_the_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
