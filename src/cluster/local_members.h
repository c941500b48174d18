/* The workers and servers that a process starts on its own host, and the trainer's restart policy:
 * a member that is killed is restarted alone, and one that exits has said why, and is not.
 *
 * Every function is for the thread that has the loop. A member dies with the thread that started
 * it. */
#ifndef MUSTER_CLUSTER_LOCAL_MEMBERS_H
#define MUSTER_CLUSTER_LOCAL_MEMBERS_H

#include "base/job_events.h"
#include "cluster/roster.h"
#include "process/process.h"

#include <uv.h>

/* Every pointer is borrowed. */
typedef struct {
    uv_loop_t *loop; /* It is woken when a member exits. */
    const char *program;
    const strings *arguments; /* They follow the role's name, which is the command. */
    const char *name_prefix;
    bool signal_stops_run; /* A signal to a member stops the whole run. */
    uint64_t max_restarts; /* Of all members together. */
    uint64_t patience_ms;  /* How long a member waits for this process; 0 if it does not need it. */
    size_t gpus;           /* So many of the workers are each told to use a GPU. */
    size_t first_gpu;      /* The number of the first such GPU, from 0. */
    job_events *events;
} local_members_settings;

/* It must not move. It holds nothing once `processes` is 0 and the loop has closed. */
typedef struct {
    local_members_settings settings;
    bool is_ending; /* The owner sets this to have nobody restarted. */
    _Atomic uint64_t restarts;
    size_t alive[ROLE_SERVER + 1]; /* By role, without those that were replaced for silence. */
    size_t processes;              /* All that have yet to be reaped. */
    int worst_exit;                /* The highest exit status of those that were not restarted. */
    size_t named[ROLE_SERVER + 1]; /* By role, how many names have been given out. */
    uint64_t polled_ms;            /* The time of the last local_members_poll(). */
    uint64_t next_reap_ms;         /* When next to look for exits. */
    struct local_member *first;
} local_members;

void local_members_init(local_members *self, const local_members_settings *settings);

MUST_USE muster_status local_members_start(local_members *self, member_role role, size_t count,
                                           muster_error *error);

/* Reaps and restarts members. Call it after every turn of the loop. After a gap between two calls
 * that is longer than the patience, a member that exits with a failure is restarted too. */
void local_members_poll(local_members *self);

/* Starts another in place of the silent member with that name and pid, if it is one of these. A
 * server is killed, for its memory; a worker may yet wake, and rejoin. */
void local_members_replace(local_members *self, const char *name, uint64_t pid);

/* Another thread may call this too, under a lock that the loop's thread holds for its own calls. */
bool local_members_contain(const local_members *self, const char *name, uint64_t pid);

void local_members_signal(local_members *self, int signal_number);

/* What a local member is told through its environment. */
typedef struct {
    short_text name; /* Empty if this process was started by hand. */
    bool signal_stops_run;
    size_t gpu; /* From 1; 0 for none. */
} local_identity;

/* Appends the variables that tell a child of this process who it is. */
MUST_USE muster_status local_identity_write(const local_identity *identity, strings *variables,
                                            muster_error *error);

/* What this process has been told. */
local_identity local_identity_read(void);

#endif
