/* The threads that compute one slice together, when a process has more threads than slices.
 *
 * The thread that took the slice leads. It divides each large piece of work into parts, and any
 * idle thread of the pool may run one. Each number that the work gives is computed whole by one
 * part, with its sum in the usual order. So no byte depends on the size of a team. */
#ifndef MUSTER_GRAPH_TEAM_H
#define MUSTER_GRAPH_TEAM_H

#include "base/pool.h"
#include "table/params.h"

/* Parts begin at multiples of so many rows or columns, so that no two write one cache line. */
#define TEAM_GRAIN ((size_t)16)

/* A slice with no team has NULL. */
typedef struct slice_team {
    pool *threads;         /* The leader is running one of its tasks. */
    size_t leader;         /* That thread's number. */
    size_t size;           /* How many threads there are for each slice. At least 2. */
    float *scratch;        /* [threads][scratch_floats], aligned to a cache line. */
    size_t scratch_floats; /* At least cpu_pass_thread_floats(), in whole cache lines. */
} slice_team;

/* One of the parts of some work. All zeros stands for the whole of it. */
typedef struct {
    size_t index; /* Below `count`. */
    size_t count; /* Of the parts. */
} team_part;

/* Runs parts 0 to count - 1 on the leader and on any idle threads, and waits for all of them. */
static inline void team_run(const slice_team *self, size_t count, pool_part run, void *context)
{
    pool_share(self->threads, self->leader, count, run, context);
}

/* The share of `amount` rows or columns that falls to a part. It may be empty. */
static inline range team_share(team_part part, size_t amount)
{
    if (part.count == 0) {
        return (range){0, amount};
    }
    const size_t grains = divide_up(amount, TEAM_GRAIN);
    return (range){MIN(amount, grains * part.index / part.count * TEAM_GRAIN),
                   MIN(amount, grains * (part.index + 1) / part.count * TEAM_GRAIN)};
}

#endif
