/* The coordinator's side of a run's links: who is in the run, `muster status` and `muster stop`,
 * the local members' processes, and the run's end.
 *
 * It has a thread of its own, so heartbeats and `muster status` do not wait for the caller's work.
 * Its functions are for one other thread at a time, unless they say otherwise. */
#ifndef MUSTER_CLUSTER_CONTROL_SERVER_H
#define MUSTER_CLUSTER_CONTROL_SERVER_H

#include "cluster/activity.h"
#include "cluster/control_handler.h"
#include "cluster/roster.h"
#include "cluster/run_file.h"

typedef struct control_server control_server;

/* Strings and pointers are borrowed until control_server_close(). */
typedef struct {
    job_events *events;    /* Its registry also gets what the members measure. */
    bool is_new_run;       /* The run gets a new id. */
    bool takes_members;    /* If not, the control server only answers `status` and `stop`. */
    endpoint bind;         /* With no host, there is only a Unix socket. */
    const char *advertise; /* The address that members are to use, or NULL. */
    uint64_t timeout_ms;   /* A member that is silent for so long is lost. */

    const char *kernel;            /* The name of the run's kernel, for workers to take. */
    uint32_t threads;              /* For each member; 0 leaves it to them. */
    uint32_t local_server_threads; /* In place of `threads`, for local servers. */
    uint64_t max_memory;           /* For each server; 0 leaves it to them. */

    const char *program;  /* The muster command, with which local members are started. */
    size_t local_servers; /* To start as child processes. */
    size_t local_workers; /* To start as child processes. */
    size_t local_gpus;    /* So many of the local workers get a GPU. */
    uint64_t max_restarts;
    size_t launched; /* Members that a launcher starts, which must all hear how the run ends. */
} control_server_settings;

/* The run that a control server serves. All is borrowed until control_server_close(). */
typedef struct {
    const claim *owner;
    control_handlers handlers;
    const activity *activity;
    const _Atomic uint64_t *step;
} served_run;

/* Which members to wait for. */
typedef struct {
    size_t servers;
    size_t workers;
    size_t least_servers; /* So many will do after `patience_ms`. */
    size_t least_workers; /* So many will do after `patience_ms`. */
    uint64_t patience_ms;
    uint64_t deadline_ms;      /* After which the wait fails. */
    const char *deadline_flag; /* The option that set the deadline, for the message. */
} control_server_quorum;

/* Listens, writes run.key and run.json, and starts the local members. They are killed if the
 * calling thread ends. If *out is set, close it even after a failure. */
MUST_USE muster_status control_server_open(const control_server_settings *settings,
                                           const served_run *run, control_server **out,
                                           muster_error *error);

const secret_key *control_server_key(const control_server *self);
const char *control_server_run_id(const control_server *self);

/* Where it listens, with the host that it bound. */
const endpoint *control_server_address(const control_server *self);

/* Safe from any thread. */
control_server_figures control_server_count(control_server *self);

/* A monitor's hook, which records the members' and the handler's figures. Safe from any thread. */
void control_server_measure(void *server, registry *into);

/* A monitor's hook, which sets "members" as `muster status` shows them. Safe from any thread. */
void control_server_describe(void *server, json_t *state);

/* Has the handler act soon. Safe from any thread, and takes no lock. */
void control_server_wake(control_server *self);

/* Also waits for every local server that is being started. MUSTER_TIMEOUT says who is missing. */
MUST_USE muster_status control_server_await(control_server *self,
                                            const control_server_quorum *wanted,
                                            muster_error *error);

/* Makes up to `capacity` of the servers present the holders of shards, and the others spares. Lists
 * the holders, and returns their count. An empty host in an address is the coordinator's. */
size_t control_server_choose_servers(control_server *self, short_text *names, endpoint *addresses,
                                     size_t capacity);

/* Whether a chosen server has been lost. Safe from any thread, and takes no lock. */
bool control_server_has_lost_shards(const control_server *self);

/* Whether the run can go on: MUSTER_BUSY once the claim is lost, and MUSTER_LOST once a chosen
 * server is. Takes no lock. */
MUST_USE muster_status control_server_check(const control_server *self, muster_error *error);

/* Sends `config` and its `payload` to every worker, now and as they join, before the handler next
 * acts. */
MUST_USE muster_status control_server_configure_workers(control_server *self, span config,
                                                        span payload, muster_error *error);

/* Meets the members at the exit barrier, tells them the run's outcome, records it in run.json, and
 * ends the local processes. If `was_refused`, the run never began, and run.json keeps its last
 * state. Consumes `self`. Accepts NULL. */
void control_server_close(control_server *self, muster_status outcome, const char *reason,
                          bool was_refused);

#endif
