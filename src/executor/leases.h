/* Which worker has which job, and until when. No I/O, and time is an argument.
 *
 * Jobs are numbered in order, and a number is never used again. Each job is finished exactly once,
 * by the first result for it. That may come from a worker whose lease has ended: jobs are pure or
 * guard their own effects, and a job that is slower than any lease still gets done.
 *
 * A job of one slice waits for a free slot, and has a deadline that nothing extends. A job that
 * spans steps goes out at once, even to a busy worker, since the other workers wait for it. It has
 * no deadline, because it may itself be waiting: it ends when its holder is found to be overdue. */
#ifndef MUSTER_EXECUTOR_LEASES_H
#define MUSTER_EXECUTOR_LEASES_H

#include "base/error.h"

/* The newest job is always less than this far from the oldest unfinished one. */
#define LEASES_WINDOW 2048
#define LEASES_MAX_FAILURES 5 /* A worker that fails so often in a row is given up. */
#define LEASES_REST_MS 200    /* A worker gets no job for so long after a failure. */

typedef struct lease_worker {
    struct lease_worker *next; /* In order of joining. */
    uint64_t id;
    uint32_t slots;    /* Jobs that it takes at once. */
    uint32_t busy;     /* Jobs sent and not answered, even those whose lease has ended. */
    uint32_t failures; /* In a row. */
    uint64_t rests_until_ms;
    uint64_t last_picked; /* The count of picks when it last got a job. */
    bool is_leaving;      /* It gets no more jobs, and is left out of the counts. */
    bool is_overdue;      /* It has held up a step. It is a last resort until it answers again. */
    double row_ns;        /* What a row has lately taken it, or 0 if that is not known. */
    uint32_t shares[2]; /* Its slices of even and odd steps, as leases_share_out() last set them. */
} lease_worker;

typedef struct {
    enum {
        LEASE_FINISHED,
        LEASE_WAITING,
        LEASE_HELD,
    } phase;
    uint64_t holder; /* A worker's id. */
    uint64_t deadline_ms;
} lease;

typedef struct {
    uint64_t ttl_ms; /* How long a lease lasts. */
    lease_worker *workers;
    uint64_t picks;
    uint64_t oldest; /* All jobs below it are finished. */
    uint64_t next;   /* The number of the next job. */
    size_t unfinished;
    size_t waiting;    /* Unfinished jobs that no worker holds. */
    uint64_t reissued; /* Leases that ended without a result. */
    lease window[LEASES_WINDOW];
} leases;

void leases_init(leases *self, uint64_t ttl_ms);

/* `worker` has its id and slots, and must stay in place until it is removed. */
void leases_add_worker(leases *self, lease_worker *worker);

/* Its jobs wait again. */
void leases_remove_worker(leases *self, const lease_worker *worker);

size_t leases_count_workers(const leases *self);
size_t leases_count_slots(const leases *self);

/* The least busy worker that can take a job, or NULL. It then counts as having one more. */
lease_worker *leases_pick_worker(leases *self, uint64_t now_ms);

/* Notes an answer to a job. A worker that failed rests, so that others get the job. Returns false
 * once it has failed too often to be kept. */
bool leases_note_answer(lease_worker *worker, bool has_failed, uint64_t now_ms);

static inline bool leases_have_room(const leases *self)
{
    return self->next - self->oldest < LEASES_WINDOW;
}

/* Returns the new job's number. There must be room. */
uint64_t leases_add(leases *self);

/* Leases the oldest waiting job, of which there must be one, and returns its number. */
uint64_t leases_grant(leases *self, uint64_t holder, uint64_t now_ms);

/* Leases a waiting job that spans steps. */
void leases_grant_spanning(leases *self, uint64_t job, uint64_t holder);

/* Sets every worker's `shares` of so many slices, so that a step ends as soon as it can. If they do
 * not divide evenly, the extra ones go to different workers in even and odd steps, so that each can
 * prepare them in its idle time. Returns how many slices are computed at once, which is 0 if no
 * worker can take any. */
size_t leases_share_out(leases *self, size_t slices, uint64_t now_ms);

/* Who should take a waiting job that spans steps, or NULL. That is the worker whose id is
 * `preferred` if it can, and otherwise whoever holds the fewest jobs, and among those has gone
 * longest without a new one. */
lease_worker *leases_pick_for_spanning(leases *self, uint64_t job, uint64_t preferred,
                                       uint64_t now_ms);

/* Marks a job's holder as overdue, and makes all of its jobs wait again. NULL if none holds it.
 */
const lease_worker *leases_note_overdue(leases *self, uint64_t job);

/* NULL unless the job is unfinished. */
const lease *leases_find(const leases *self, uint64_t job);

/* Whether this is the job's first result, which finishes it. */
bool leases_finish(leases *self, uint64_t job);

/* Makes a job wait again, if `holder` still holds it. */
void leases_return(leases *self, uint64_t job, uint64_t holder);

/* Makes the jobs whose time is up wait again. */
void leases_expire(leases *self, uint64_t now_ms);

/* Drops every job, and forgets the workers' failures. A result for a dropped job does not count. */
void leases_cancel(leases *self);

#endif
