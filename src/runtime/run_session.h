/* One process's membership of a run. A thread joins, sends heartbeats and metrics, and receives the
 * outcome, whatever the program is busy with. Every wait of the program's own threads goes through
 * run_session_wait_check(), so that an outcome or a stop ends it. */
#ifndef MUSTER_RUNTIME_RUN_SESSION_H
#define MUSTER_RUNTIME_RUN_SESSION_H

#include "metrics/registry.h"
#include "net/sigpipe.h"
#include "runtime/callbacks.h"
#include "runtime/run_config.h"
#include "runtime/supervisor_channel.h"

#define RUN_SESSION_PAUSE_MS 50
/* After a stop, how long a wait still gives the chief to end it for all ranks alike. */
#define RUN_SESSION_GRACE_MS 1500

/* It must not move. */
typedef struct {
    job_events events;
    event_queue *queue; /* NULL if the program has no listener. */
    interrupts interrupts;
    sigpipe sigpipe;
    supervisor_channel supervisor;
    registry *measures; /* The program's own metrics. */
    int rank;
    short_text name;

    /* These fields are set by the time that `has_joined` is. */
    run_config config;
    secret_key key;
    endpoint chief;
    uint64_t timeout_ms; /* The run's --timeout. */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* Signalled when `has_joined` or `has_ended` is set. */
    atomic_bool has_joined;
    atomic_bool has_ended; /* Then `outcome`, `reason` and `merged_metrics` are final. */
    muster_status outcome;
    muster_error reason;
    muster_bytes merged_metrics; /* JSON, from the chief of a run that has finished. */

    atomic_bool should_quit;   /* Makes the thread hang up. */
    muster_status own_failure; /* From run_session_abandon(), under the lock. */
    muster_error own_reason;   /* The text of `own_failure`, under the lock. */

    /* Only the thread uses these fields while it runs. */
    member_settings member;
    byte_array introduction;
    uint64_t next_ping_ns; /* When next to check that the supervisor is alive. */
    pthread_t thread;
    bool has_thread;
} run_session;

/* Close it even after a failure. */
MUST_USE muster_status run_session_open(run_session *self, const run_settings *settings,
                                        muster_error *error);

/* Starts the thread, and waits for the chief's run_config. The thread reads the settings' strings
 * until then, so after a failure they must outlast the session. */
MUST_USE muster_status run_session_join(run_session *self, const run_settings *settings,
                                        muster_error *error);

/* Fails with the outcome if the run has ended. A run that has finished gives MUSTER_STOPPED. */
MUST_USE muster_status run_session_check(const run_session *self, muster_error *error);

/* One wait of a program's thread. Its clock starts at the first check. */
typedef struct {
    run_session *session;
    uint64_t grace_ms; /* How long the wait may go on after a stop. */
    bool has_begun;
    uint64_t interrupts_before; /* The count of interrupts when the wait began. */
    uint64_t give_up_ns;        /* UINT64_MAX until a stop is asked for. */
} run_session_wait;

/* Call often while waiting. `context` is the run_session_wait. Any failure ends the wait. */
MUST_USE muster_status run_session_wait_check(void *context, muster_error *error);

/* Waits for the outcome, and returns it as it is. */
MUST_USE muster_status run_session_await_end(run_session *self, muster_error *error);

/* For a connection that has closed without a reason, which may be about to come as the outcome.
 * Returns that, or after `patience_ms` MUSTER_LOST with `error` as it was. */
MUST_USE muster_status run_session_explain(run_session *self, uint64_t patience_ms,
                                           muster_error *error);

/* Takes a lock that other threads may hold through a long wait of theirs. */
MUST_USE muster_status run_session_lock(run_session *self, pthread_mutex_t *lock,
                                        muster_error *error);

/* Hangs up, which ends every wait. Unless there is an outcome by then, this is the outcome. */
void run_session_abandon(run_session *self, muster_status status, const char *reason);

/* Leaves the run if it has not ended, and ends the thread. With `expects_outcome` it first waits
 * briefly for the outcome. */
void run_session_leave(run_session *self, bool expects_outcome);
void run_session_close(run_session *self);

#endif
