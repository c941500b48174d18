/* What the hub's files share. Both threads hold `lock` whenever they use it, and only the hub's own
 * thread touches the loop, channels and children. */
#ifndef MUSTER_CLUSTER_HUB_STATE_H
#define MUSTER_CLUSTER_HUB_STATE_H

#include "base/machine.h"
#include "cluster/barrier.h"
#include "cluster/children.h"
#include "cluster/hub.h"
#include "cluster/leases.h"
#include "cluster/wire.h"
#include "net/events.h"
#include "net/listener.h"

#define HUB_PAUSE_MS 100

/* A guest that has said hello. */
typedef struct {
    guest *guest;
    member_role role;
    phrase name;
    phrase host;
    uint64_t pid;
    endpoint address;
    uint64_t seat; /* 0 until it is ready. */
    uint64_t briefing;
    bool is_summoned;
    bool wants_to_leave;
    void *tenancy; /* What the tenant calls it, or NULL. */
    guest *line;   /* Its `user` is this peer too. */
} peer;

typedef struct {
    byte_array body;
    byte_array payload;
} queued_job;

/* Entries past `count` keep their arrays for reuse. */
typedef struct {
    size_t count;
    job_result at[LEASES_WINDOW];
} result_list;

typedef enum {
    HUB_SERVING,
    HUB_MEETING, /* At the exit barrier. */
    HUB_PARTING, /* The verdict is out; local processes are exiting. */
    HUB_CLOSED,
} hub_phase;

struct hub {
    hub_settings settings;
    run_record record;
    run_record previous; /* Generation 0 if there was none. */
    secret_key key;
    path directory;
    strings child_arguments;

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    events events;
    listener listener;
    children children;
    bool has_started_children;
    muster_status start_status;
    muster_error start_error;

    roster roster;
    size_t servers_starting; /* Local ones that have no seat, or whose death is not yet known. */
    strings names_seen;
    char lost_server[256];
    char activity[256];

    leases leases;
    queued_job jobs[LEASES_WINDOW];
    struct {
        size_t count;
        queued_job at[LEASES_WINDOW];
    } spare; /* Arrays of finished jobs. */
    byte_array briefing;
    uint64_t briefing_number; /* 0 before the first. */
    result_list results[2];   /* One fills while the caller reads the other. */
    size_t filling;
    collect_goal goal;
    size_t most_jobs; /* 0 for no limit. */
    bool is_collecting;
    bool has_promised_room;    /* For a job that the caller is about to submit. */
    muster_error last_failure; /* Of a job. */

    hub_phase phase;
    uint64_t phase_deadline_ms;
    barrier exit;
    muster_status outcome;
    muster_error reason;
};

/* hub.c: waits for a change, or a moment in which a stop may have been asked for. */
void hub_pause(hub *self);

/* hub_members.c */
void hub_on_hello(hub *self, guest *from, const Wire__Hello *hello);
void hub_on_ready(hub *self, peer *from, const Wire__Ready *ready);
void hub_on_lost(hub *self, peer *lost, const char *why);
void hub_count_starting(hub *self);
/* Lets go of those that want to leave and are not needed for a job any more. */
void hub_release_leavers(hub *self);
/* Tells a member why it must go, and forgets it. */
void hub_dismiss(hub *self, peer *member, muster_status status, const char *reason);

/* hub_jobs.c */
void hub_on_result(hub *self, peer *from, const Wire__Result *result, span payload);
void hub_dispatch(hub *self);
bool hub_is_collected(const hub *self);

/* hub_tenant.c */
/* Whether the message was one for a line. */
bool hub_on_line_message(hub *self, guest *from, const Wire__ToCoordinator *message, span payload);
void hub_close_line(hub *self, peer *member);
void hub_let_tenant_act(hub *self);

/* hub_status.c */
void hub_on_ask_status(const hub *self, guest *from);

#endif
