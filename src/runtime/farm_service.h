/* The part of the chief service that stands between the farm, the chief's threads and the workers.
 * The caller of each function holds the service's lock. */
#ifndef MUSTER_RUNTIME_FARM_SERVICE_H
#define MUSTER_RUNTIME_FARM_SERVICE_H

#include "runtime/service_state.h"

/* Lets the process take jobs from now on. */
void farm_service_on_become_worker(chief_service *self, program_process *worker);

/* Takes a worker's answers. False if they are malformed. */
bool farm_service_on_answers(chief_service *self, program_process *from, span records);

/* Takes back the jobs that are overdue, and gives jobs to the workers that wait for some. */
void farm_service_answer_workers(chief_service *self);

/* A handler's `measure`, whose `context` is the service. It takes the lock itself. */
void farm_service_measure(void *context, registry *into);

#endif
