/* The handler of a program's control server, which answers the calls of the program's processes.
 *
 * It alone decides who has passed a barrier, and whether the run has failed, so all ranks get the
 * same answer. These functions are for the chief's own threads, any number of them. They are
 * defined by subject, in collective.c and farm_service.c. */
#ifndef MUSTER_RUNTIME_CHIEF_SERVICE_H
#define MUSTER_RUNTIME_CHIEF_SERVICE_H

#include "cluster/control_server.h"
#include "runtime/shm_barrier.h"
#include "runtime/supervisor_channel.h"

#include <muster/run.h>

typedef struct chief_service chief_service;

typedef struct {
    size_t size; /* The number of ranks. */
    uint64_t timeout_ms;
    uint64_t start_timeout_ms;
    uint64_t replacement_ms; /* For which a lost rank, or the last worker, may yet be replaced. */
    job_events *events;      /* Borrowed. */
    const supervisor_channel *supervisor; /* Borrowed. */
} chief_service_settings;

MUST_USE muster_status chief_service_create(const chief_service_settings *settings,
                                            chief_service **out, muster_error *error);
/* Call it only after its control server has closed. Accepts NULL. */
void chief_service_free(chief_service *self);

const control_handler *chief_service_handler(chief_service *self);
shm_barrier_address chief_service_shm_barrier(const chief_service *self);

/* Call it before the first worker config. Takes the content of `states`, from the checkpoint of
 * `step`, which is 0 if there is none. */
MUST_USE muster_status chief_service_begin(chief_service *self, control_server *control,
                                           uint64_t step, byte_array *states, muster_error *error);

/* Once the chief's call to save is answered, replaces `out` with the ranks' states. */
void chief_service_take_states(chief_service *self, byte_array *out);

/* Tells the ranks that wait for the checkpoint how it went. */
void chief_service_end_save(chief_service *self, bool is_saved, muster_status status,
                            const char *reason);

/* Makes `model` the one that later jobs get. */
MUST_USE muster_status chief_service_publish(chief_service *self, span model, uint64_t *version,
                                             muster_error *error);

/* Queues a job for the farm. */
MUST_USE muster_status chief_service_submit(chief_service *self, span data,
                                            const muster_farm_options *options, uint64_t *id,
                                            muster_error *error);

/* Waits for a job's result. A timeout of 0 is none. */
MUST_USE muster_status chief_service_collect(chief_service *self, uint64_t id, uint64_t timeout_ms,
                                             muster_farm_result *out, muster_error *error);

/* Fails the run with MUSTER_FAILED, which ends every wait. */
void chief_service_abandon(chief_service *self, const char *reason);

/* Ends the farm, waits for the other ranks to finish unless `own` is a failure, and gives the run's
 * outcome. The control server is not woken afterwards. */
MUST_USE muster_status chief_service_finish(chief_service *self, muster_status own,
                                            const char *reason, muster_error *error);

#endif
