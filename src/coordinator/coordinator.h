/* The process that is in charge of a run: the trainer, or rank 0 of a program. It holds the claim
 * on the run's directory, and the control server that the other processes join. */
#ifndef MUSTER_COORDINATOR_COORDINATOR_H
#define MUSTER_COORDINATOR_COORDINATOR_H

#include "cluster/control_server.h"
#include "status/monitor.h"

/* All zeros is a coordinator that has no directory yet. Once it has one, it must not move. */
typedef struct {
    claim owner;
    activity activity;
    control_server *control; /* NULL before the directory is taken, and after the run's end. */
} coordinator;

/* Claims `run`, in which claim_probe() has found the generation `probed`, and opens the control
 * server. `handlers` and `step` are borrowed until the end. Even after a failure, call
 * coordinator_end() and then claim_release(). */
MUST_USE muster_status coordinator_take_directory(
    coordinator *self, const char *run, uint64_t probed, const control_server_settings *settings,
    control_handlers handlers, const _Atomic uint64_t *step, muster_error *error);

/* Shows the run's members on the live page, and their counts in the metrics, until the end. */
void coordinator_watch(coordinator *self, monitor *watching);

/* Ends the run as control_server_close() does. The claim still holds afterwards, so that the
 * monitor can write its report. `watching` may be NULL. */
void coordinator_end(coordinator *self, monitor *watching, muster_status outcome,
                     const char *reason, bool was_refused);

#endif
