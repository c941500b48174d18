/* The executor of a cluster: workers compute the slices, and servers hold the parameters. */
#ifndef MUSTER_EXECUTOR_CLUSTER_EXECUTOR_H
#define MUSTER_EXECUTOR_CLUSTER_EXECUTOR_H

#include "coordinator/coordinator.h"
#include "executor/executor.h"
#include "executor/slice_queue.h"

/* The processes of a training run. A run in one process needs only `control`. */
typedef struct {
    control_server_settings control;
    bool is_exact; /* A step waits for all its slices. If not, servers apply batches on arrival. */
    uint64_t start_timeout_ms;
    control_server_quorum first_quorum; /* Whom to wait for before the first step. */
    control_server_quorum later_quorum; /* Whom to wait for after a server was lost. */
    const cpu_kernel *kernel;           /* For the table here, in a run with no servers. */
    size_t threads;                     /* For the table here, in a run with no servers. */
} cluster_settings;

/* `slices` is the handler of the coordinator's control server. Borrows its arguments. `steps` may
 * change before each `begin`. If *out is set, free it even after a failure. */
MUST_USE muster_status cluster_executor_open(const cluster_settings *settings, const plan *steps,
                                             coordinator *host, slice_queue *slices, executor **out,
                                             muster_error *error);

#endif
