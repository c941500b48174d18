#include "base/lanes.h"

#include <stdatomic.h>

typedef struct {
    lane_plan plan;
    atomic_size_t next; /* The first task that no lane has taken. */
} shared_tasks;

static muster_status run_lane(void *context, size_t number, size_t thread, muster_error *error)
{
    shared_tasks *self = context;
    const lane_plan *plan = &self->plan;
    lane own = {.number = number, .count = plan->lanes};
    muster_status status = pool_create(lane_share_start(number + 1, plan->lanes, plan->threads) -
                                           lane_share_start(number, plan->lanes, plan->threads),
                                       &own.threads, error);
    for (size_t task; status == MUSTER_OK && (task = self->next++) < plan->tasks;) {
        status = plan->run(plan->context, task, &own, error);
    }
    self->next = plan->tasks;
    pool_free(own.threads);
    return status;
}

muster_status lanes_run(pool *callers, lane_plan plan, muster_error *error)
{
    shared_tasks tasks = {.plan = plan};
    return pool_run(callers, plan.lanes, run_lane, &tasks, error);
}
