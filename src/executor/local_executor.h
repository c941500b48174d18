/* The executor of one process: a pool's threads, and a store that holds every shard. */
#ifndef MUSTER_EXECUTOR_LOCAL_EXECUTOR_H
#define MUSTER_EXECUTOR_LOCAL_EXECUTOR_H

#include "executor/executor.h"

/* `devices` are the numbers of the GPUs to use, if any. Borrows its arguments.
 * If *out is set, free it even after a failure. */
MUST_USE muster_status local_executor_create(const plan *steps, const cpu_kernel *kernel,
                                             pool *threads, range devices, executor **out,
                                             muster_error *error);

/* Whether it makes all the slices of a training step ready before it computes any. That keeps them
 * all in memory, so for a very large batch it does so only if threads would be idle. */
bool local_executor_prepares(const plan *steps, size_t threads);

#endif
