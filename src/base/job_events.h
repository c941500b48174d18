/* How a job talks with whoever runs it: events go out, and a request to stop comes in. */
#ifndef MUSTER_BASE_JOB_EVENTS_H
#define MUSTER_BASE_JOB_EVENTS_H

#include "base/json.h"

#include <pthread.h>
#include <stdatomic.h>

/* Made by job_events_make(). Every function is safe from any thread. */
typedef struct {
    muster_listener listener; /* Gets each event. May be NULL. */
    void *user;               /* Passed to `listener`. */
    atomic_bool stop_wanted;
    atomic_uint signals; /* A bit for each one that is yet to be passed on to a program. */
    /* Runs before each job_events_check(), and may ask for the stop. May be NULL. */
    void (*poll)(void *context);
    void *poll_context;
    pthread_mutex_t lock;
    uint64_t next_progress_ns; /* Progress events before this time are skipped. */

    /* Where the job's parts record what they measure, or NULL. Cleared only when no other thread
     * could be recording. */
    struct registry *_Atomic metrics;
    /* Also gets each event, or is NULL. Cleared only when no other thread could be sending one. */
    void (*tap)(void *context, const char *kind, const json_t *fields);
    void *tap_context;
} job_events;

/* `listener` may be NULL, for work whose events nobody is to see. */
static inline job_events job_events_make(muster_listener listener, void *user)
{
    return (job_events){.listener = listener, .user = user, .lock = PTHREAD_MUTEX_INITIALIZER};
}

/* Consumes `fields`, a JSON object. */
void job_events_event(job_events *self, const char *kind, json_t *fields);
/* Sends an event whose one field is a formatted "text". */
PRINTF_LIKE(3) void job_events_say(job_events *self, const char *kind, const char *format, ...);
#define job_events_note(self, ...) job_events_say(self, "note", __VA_ARGS__)
#define job_events_warn(self, ...) job_events_say(self, "warning", __VA_ARGS__)

/* Says that `done` of `total` rows of a stage are through; a total of 0 is unknown. Cheap to call
 * often: at most ten a second get out. */
void job_events_progress(job_events *self, const char *stage, uint64_t done, uint64_t total);

/* MUSTER_STOPPED once a stop has been asked for. */
MUST_USE muster_status job_events_check(const job_events *self, muster_error *error);

#endif
