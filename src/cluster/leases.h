/* Which worker has which job, and until when. No I/O, and time is an argument.
 *
 * Jobs are numbered in order, and a number is never used again. Each job is finished exactly once,
 * by the first result for it. That may come from a worker whose lease has ended: jobs are pure or
 * guard their own effects, and a job that is slower than any lease still gets done. Only a deadline
 * ends a lease on a live worker; nothing extends it. */
#ifndef MUSTER_CLUSTER_LEASES_H
#define MUSTER_CLUSTER_LEASES_H

#include "base/error.h"

/* The newest job is always less than this far from the oldest unfinished one. */
#define LEASES_WINDOW 2048

typedef struct {
    enum {
        LEASE_FINISHED,
        LEASE_WAITING,
        LEASE_HELD,
    } phase;
    uint64_t holder;
    uint64_t deadline_ms;
} lease;

/* Starts as {.ttl_ms = ...}. */
typedef struct {
    uint64_t ttl_ms;
    uint64_t oldest; /* All jobs below it are finished. */
    uint64_t next;
    size_t unfinished;
    size_t waiting;
    uint64_t reissued; /* Leases that ended without a result. */
    lease window[LEASES_WINDOW];
} leases;

static inline bool leases_have_room(const leases *self)
{
    return self->next - self->oldest < LEASES_WINDOW;
}

/* Returns the new job's number. There must be room. */
uint64_t leases_add(leases *self);

/* Leases the oldest waiting job, of which there must be one, and returns its number. */
uint64_t leases_grant(leases *self, uint64_t holder, uint64_t now_ms);

/* NULL unless the job is unfinished. */
const lease *leases_find(const leases *self, uint64_t job);

/* Whether this is the job's first result, which finishes it. */
bool leases_finish(leases *self, uint64_t job);

/* These three make jobs wait again: one that its holder gives back, all of a lost holder's, and
 * those whose time is up. */
void leases_return(leases *self, uint64_t job, uint64_t holder);
void leases_revoke(leases *self, uint64_t holder);
void leases_expire(leases *self, uint64_t now_ms);

/* Drops every job. Results that still come for them are not first results. */
void leases_cancel(leases *self);

#endif
