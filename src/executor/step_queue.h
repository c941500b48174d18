/* Training steps that the workers and servers take without the coordinator.
 *
 * Consecutive steps are handed out together, as a series. Each worker gets one job, with its share
 * of every step's slices. It waits for each step at the servers, which apply a step once its slices
 * are confirmed (ps/step_log.h). The coordinator hears only that the jobs are done, and then asks
 * the servers what each step brought. A second series is out by then, so nobody waits for it.
 *
 * Only the thread that runs the steps uses it. */
#ifndef MUSTER_EXECUTOR_STEP_QUEUE_H
#define MUSTER_EXECUTOR_STEP_QUEUE_H

#include "executor/slice_queue.h"

#define SERIES_IN_FLIGHT 2

/* Some consecutive steps, and the jobs that compute them. */
typedef struct {
    uint64_t first_step; /* Steps applied before its first. */
    uint64_t end_step;   /* Steps applied after its last. */
    size_t last_slices;  /* Of its last step, which may be the short one that ends an epoch. */
    uint64_t first_id;   /* Of its jobs, whose ids are consecutive. */
    size_t jobs;         /* How many it has. Each is for one of the first `shares`. */
    size_t at_once;      /* How many slices the workers compute side by side. */
    uint64_t started_ns; /* When it was begun, if no other was in flight then. Otherwise 0. */
    slice_share shares[STORE_MAX_SLICES]; /* The workers' parts of a step, in slice order. */
} series;

/* It starts as all zeros but for the first three fields, which it borrows. */
typedef struct {
    const plan *plan;    /* May change while no step is queued. */
    slice_queue *slices; /* Takes the jobs. */
    ps_client *servers;  /* The coordinator's links to them. */

    series in_flight[SERIES_IN_FLIGHT]; /* From `oldest` on, round the array. */
    size_t oldest;                      /* The index of the one that ends first. */
    size_t sent;                        /* How many have gone out. */
    bool is_drafting;                   /* The one after those has steps, and will have more. */
    ARRAY(job_draft) drafts;            /* Its jobs. */
    ARRAY(step_report) reports;         /* Of applied steps. */
    size_t taken;                       /* How many of those have been taken. */
    step_progress progress;             /* What the servers said when they were last asked. */
    uint64_t step_ns;                   /* What a step took lately, or 0. */
    size_t steps_that_fit;              /* In a series, by the size of the last one's jobs. */
} step_queue;

/* Forgets every step, as when the servers have been given their shards anew. */
void step_queue_clear(step_queue *self);

/* These four are an executor's `room`, `queue`, `take` and `halt`. */
size_t step_queue_room(const step_queue *self);
MUST_USE muster_status step_queue_add(step_queue *self, const batch_job *job, muster_error *error);
MUST_USE muster_status step_queue_take(step_queue *self, step_report *report, muster_error *error);
MUST_USE muster_status step_queue_halt(step_queue *self, uint64_t *step, muster_error *error);

void step_queue_free(step_queue *self);

#endif
