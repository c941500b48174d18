/* Runs long tasks side by side, when each needs a pool of its own. A lane is one such pool, and
 * takes one task after another. */
#ifndef MUSTER_BASE_LANES_H
#define MUSTER_BASE_LANES_H

#include "base/pool.h"

typedef struct {
    size_t number; /* Below `count`. */
    size_t count;  /* Of all the lanes. */
    pool *threads; /* Only this lane uses them. */
} lane;

/* Where the share of lane `number` begins, among `amount` threads or GPUs. It ends where the next
 * begins. No lane's share of a larger amount is smaller. */
static inline size_t lane_share_start(size_t number, size_t count, size_t amount)
{
    return amount / count * number + MIN(number, amount % count);
}

typedef muster_status (*lane_task)(void *context, size_t task, const lane *on, muster_error *error);

typedef struct {
    size_t lanes;   /* At most as many as the caller's pool has threads. */
    size_t threads; /* That the lanes divide among them: at least one for each. */
    size_t tasks;   /* They are numbered from 0, and started in that order. */
    lane_task run;  /* Does one. */
    void *context;  /* The argument of `run`. */
} lane_plan;

/* Runs the tasks and waits for them. After a failure, no more are started. */
MUST_USE muster_status lanes_run(pool *callers, lane_plan plan, muster_error *error);

#endif
