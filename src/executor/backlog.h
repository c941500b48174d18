/* A worker's jobs, and which of their slices comes next. No I/O, and the caller does the locking.
 *
 * The slice of the earliest step always comes first, whichever job it is in. A worker can then take
 * over another's job while it has its own, though each job waits for the other's slices. */
#ifndef MUSTER_EXECUTOR_BACKLOG_H
#define MUSTER_EXECUTOR_BACKLOG_H

#include "executor/slice_wire.h"

/* A job that has not been answered. */
typedef struct held_job {
    struct held_job *next; /* In order of arrival. */
    uint64_t id;           /* For its answer. */
    uint64_t serial;       /* Tells it from an earlier copy of the same job. */
    received_job given;    /* It borrows from `payload`. */
    bool *is_begun;        /* For each slice: whether it is done, or a thread has it. */
    size_t first_waiting;  /* The first slice that is not begun, or their count. */
    size_t in_hand;        /* How many of its slices threads have. */
    slice_outcome sum;     /* Of the slices that were computed. */
    /* Its first failure, after which no slice of it is begun. It may be read without the lock. */
    _Atomic muster_status status;
    muster_error error; /* Why it failed. */
    uint64_t payload[]; /* A copy of the message's. */
} held_job;

/* Makes a job of a message. If *out is set, free it even after a failure. */
MUST_USE muster_status held_job_create(uint64_t id, span body, span payload, held_job **out,
                                       muster_error *error);

/* Keeps the failure if it is the job's first. */
void held_job_fail(held_job *self, muster_status status, const muster_error *why);

/* Accepts NULL. */
void held_job_free(held_job *self);

/* One slice that a thread has taken. */
typedef struct {
    held_job *job;         /* That it is of, or NULL for no slice. */
    received_slice *slice; /* One of the job's. */
} taken_slice;

/* Starts as all zeros. */
typedef struct {
    held_job *jobs; /* Owned. */
    uint64_t added; /* How many there have ever been. */
} backlog;

/* Consumes the job. */
void backlog_add(backlog *self, held_job *added);

/* The step of the slice that comes next, or UINT64_MAX if none waits. */
uint64_t backlog_next_step(const backlog *self);

/* Takes the slice that comes next, if any waits. */
taken_slice backlog_take(backlog *self);

/* Takes a slice out of a thread's hands. Unless it `is_done`, it waits again. */
void backlog_release(taken_slice released, bool is_done);

/* Removes a job that is done or has failed, and of which no thread has a slice. The caller answers
 * and frees it. NULL if there is none. */
held_job *backlog_remove_ended(backlog *self);

#endif
