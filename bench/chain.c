/* The muster command, made to time each task of each step. It runs them all on one thread, whatever
 * --threads says, so any machine can tell how a larger one would divide the work. bench/cores.py
 * reads what it writes to the file that CHAIN_FILE names. The linker puts these functions in the
 * place of the pool's.
 *
 * Each line is a letter and nanoseconds of processor time, which passed since the line before:
 *
 *   R  a round of tasks begins        T  a task ends
 *   F  a task shares out parts        P  a part ends
 *   S  a step ends
 */
#include "base/machine.h"
#include "base/pool.h"
#include "train/meters.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static uint64_t processor_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static void mark(char letter)
{
    static FILE *out;
    static uint64_t since_ns;
    const uint64_t spent_ns = processor_ns() - since_ns;
    const char *name = out == NULL ? getenv("CHAIN_FILE") : NULL;
    out = name != NULL ? fopen(name, "w") : out;
    if (out == NULL) {
        fputs("chain: set CHAIN_FILE to a file that can be written\n", stderr);
        exit(2);
    }
    fprintf(out, "%c %" PRIu64 "\n", letter, spent_ns);
    since_ns = processor_ns();
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names. */
__typeof__(pool_run) __wrap_pool_run, __wrap_pool_run_evenly;
__typeof__(pool_share) __wrap_pool_share;
__typeof__(meters_record_step) __wrap_meters_record_step, __real_meters_record_step;

muster_status __wrap_pool_run(pool *self, size_t count, pool_task task, void *context,
                              muster_error *error)
{
    const unsigned mode = float_mode_enter();
    muster_status status = MUSTER_OK;
    mark('R');
    for (size_t i = 0; i < count && status == MUSTER_OK; i++) {
        status = task(context, i, 0, error);
        mark('T');
    }
    float_mode_leave(mode);
    return status;
}

muster_status __wrap_pool_run_evenly(pool *self, size_t count, pool_task task, void *context,
                                     muster_error *error)
{
    return __wrap_pool_run(self, count, task, context, error);
}

void __wrap_pool_share(pool *self, size_t thread, size_t count, pool_part part, void *context)
{
    mark('F');
    for (size_t i = 0; i < count; i++) {
        part(context, i, 0);
        mark('P');
    }
}

void __wrap_meters_record_step(meters *self, const step_report *report, uint64_t duration_ns)
{
    __real_meters_record_step(self, report, duration_ns);
    mark('S');
}
/* NOLINTEND(bugprone-reserved-identifier) */
