/* Chooses the executor of a run or a trial that has no cluster. */
#ifndef MUSTER_EXECUTOR_PROCESS_EXECUTOR_H
#define MUSTER_EXECUTOR_PROCESS_EXECUTOR_H

#include "executor/gpu_executor.h"
#include "executor/local_executor.h"
#include "gpu/gpu.h"

/* The kernel's name says whether a GPU holds the table. If so it is the first of `devices`, and
 * otherwise the threads share them all. If *out is set, free it even after a failure. */
MUST_USE static inline muster_status process_executor_create(const executor_settings *settings,
                                                             range devices, executor **out,
                                                             muster_error *error)
{
    return gpu_kernel_holds_table(settings->kernel)
               ? gpu_executor_create(settings, devices.begin, out, error)
               : local_executor_create(settings->steps, settings->kernel, settings->threads,
                                       devices, out, error);
}

#endif
