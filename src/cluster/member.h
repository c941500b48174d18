/* A member's side of a run: finding the coordinator, staying in touch, and finding it again.
 *
 * The link runs on the calling thread, and the role's work on threads of its own. So a member that
 * is busy still sends heartbeats. A role keeps nothing from one link to the next. */
#ifndef MUSTER_CLUSTER_MEMBER_H
#define MUSTER_CLUSTER_MEMBER_H

#include "base/job_events.h"
#include "cluster/roster.h"
#include "cluster/wire.h"

/* One link to a coordinator. */
typedef struct session session;

/* What a role is told when a link is up. It is borrowed until the role's `end`. */
typedef struct {
    session *session;
    const secret_key *key;
    const endpoint *coordinator; /* As this process reaches it. */
    const char *directory;       /* The run's, as this process sees it. */
    uint64_t timeout_ms;
    const Wire__Welcome *welcome; /* It lasts only until `begin` returns. */
    const channel *channel;       /* It lasts only until `begin` returns. */
} member_link;

/* What a role tells the coordinator when it is ready. */
typedef struct {
    uint32_t slots;     /* Jobs that a worker takes at once. */
    const char *kernel; /* That a worker computes with. */
    endpoint address;   /* Where a server listens. */
    span introduction;  /* For the control server's handler. */
} role_offer;

/* Called on the link's thread. Only `begin` and `end` may block. */
typedef struct {
    void *context;
    /* Starts the role, once the coordinator has welcomed the member. */
    muster_status (*begin)(void *context, const member_link *link, role_offer *out,
                           muster_error *error);
    /* Takes what all later jobs need. The earlier jobs are cancelled. */
    muster_status (*on_worker_config)(void *context, span body, span payload, muster_error *error);
    /* Each job must get one session_answer(). */
    muster_status (*on_job)(void *context, uint64_t id, span body, span payload,
                            muster_error *error);
    /* Whether a signal to this member should stop the run. If not, the member just leaves. */
    bool (*signal_stops_run)(void *context);
    /* After every `begin`, even one that failed. Returns once the role's threads are gone. */
    void (*end)(void *context);
} role_hooks;

/* What a member does about a run that had finished before it came. The coordinator may be about to
 * start that run again, or the member may be late for its own. */
typedef enum {
    IF_FINISHED_WAIT_BRIEFLY, /* It waits a few seconds for a coordinator, and then succeeds. */
    IF_FINISHED_WAIT,         /* It waits the whole start timeout, and then succeeds. */
    IF_FINISHED_EXPECT_START, /* It cannot be late, so it fails if no coordinator comes. */
} finished_policy;

typedef struct {
    member_role role;
    short_text name;
    const char *run;         /* The run's directory. It may be NULL if `coordinator` is not. */
    const char *coordinator; /* An address to use in place of the one in run.json, or NULL. */
    const char *key_file;    /* The run's key, for use with `coordinator`. */
    uint64_t timeout_ms;     /* 0 to take the coordinator's. */
    uint64_t start_timeout_ms;
    finished_policy if_finished;
    /* From placement_job_id(), for a launcher's task. If it is set, the member heeds only the
     * coordinator of that job, and so needs no `if_finished`. */
    short_text job;
    job_events *events;
    role_hooks hooks;
    /* For a worker that also does tasks, or NULL. It gets the jobs whose ids have TASK_ID_BIT, and
     * has only `begin`, `on_job` and `end`. It begins after `hooks`, and adds to their offer. */
    const role_hooks *tasks;
    /* Asked ten times a second, and at the exit barrier with `is_last`. The metrics that it leaves
     * in `out`, which is empty, go to the coordinator. */
    void (*measure)(void *context, bool is_last, byte_array *out);
    void *measure_context;
    /* A user's program joins only once: it ends with the first link on which it got a config. */
    bool is_program;
    /* Called only for a program, with the hooks' context, when the run or that link has ended. */
    void (*on_run_end)(void *context, span final_payload, bool fell_silent);
    const atomic_bool *should_quit; /* Once set, it closes its link at once. May be NULL. */
} member_settings;

/* The `on_job` of a role that takes no jobs. */
MUST_USE muster_status role_refuse_job(void *context, uint64_t id, span body, span payload,
                                       muster_error *error);

/* Serves until the run ends, and returns its outcome. */
MUST_USE muster_status member_run(const member_settings *settings, muster_error *error);

/* Whether the run was finished by the launcher's job that this process is a task of. */
bool member_job_has_finished(const char *run);

/* Safe from any thread. Copies its arguments. `failure` is read only if `status` is one. */
void session_answer(session *self, uint64_t id, muster_status status, const char *failure,
                    span body, span payload);

#endif
