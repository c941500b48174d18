/* What a run's workers do is up to the control server's handler. The trainer's handler is the slice
 * queue, and a program's is the chief service. The trainer has a second one, for tasks.
 *
 * The control server calls the hooks while it holds its lock, so a handler must not call a function
 * that takes that lock while it holds a lock of its own. A hook that names a `worker` gets what
 * `admit` made for it. */
#ifndef MUSTER_CLUSTER_CONTROL_HANDLER_H
#define MUSTER_CLUSTER_CONTROL_HANDLER_H

#include "cluster/wire.h"
#include "metrics/registry.h"

/* A worker that asks to be admitted. Only the control server's thread may use its link. */
typedef struct {
    uint64_t id; /* No other process of this run has it, or has had it. */
    short_text name;
    channel *link;
} joining_worker;

/* Why a member is no longer in the run. */
typedef struct {
    const char *name;
    const char *why;
    bool fell_silent; /* Its heartbeats stopped while its link was open. */
    bool asked_to_leave;
} departure;

/* A completion of "waiting for ...", for `muster status`. */
typedef struct {
    char text[256];
} wait_text;

typedef struct {
    size_t workers;
    size_t servers;
    size_t slots;             /* Jobs that the workers take at once. */
    uint64_t leases_reissued; /* Slices that were given out again. */
    uint64_t restarts;        /* Of local members. */
} control_server_figures;

typedef struct {
    void *context;
    /* Its workers are a user's program. Each has a second channel for calls, which belongs to the
     * thread that does the work, so that a call needs no handover between threads. The handler,
     * and not the server, tells the user who joins and goes. A worker that is sent away with
     * MUSTER_LOST may join again. */
    bool takes_programs;
    uint64_t max_payload; /* Of a message from a member. */

    /* Takes a worker in and sets *worker, or fails with the reason to refuse it. */
    muster_status (*admit)(void *context, const joining_worker *joining, const Wire__Ready *ready,
                           void **worker, muster_error *error);
    /* The worker's channel for calls has opened or, if `calls` is NULL, closed. */
    void (*on_call_channel)(void *context, void *worker, channel *calls);
    /* Takes a result, a call or metrics. A failure sends the worker away with that reason. */
    muster_status (*on_message)(void *context, void *worker, const Wire__ToCoordinator *message,
                                span payload, muster_error *error);
    /* Whether a worker that has asked to leave can be spared now. */
    bool (*may_leave)(void *context, void *worker);
    /* `worker` is NULL for a server that held shards. `lost` is NULL for a worker that the control
     * server sent away. */
    void (*on_leave)(void *context, void *worker, const departure *lost);
    /* Called after every event. Returns 0, or the id of a worker to send away with that status and
     * reason, after which it is called again. */
    uint64_t (*act)(void *context, muster_status *status, muster_error *reason);
    /* Amends what a worker, or for NULL the coordinator, is waiting for. A worker with an empty
     * text is not listed. Called on any thread. */
    void (*describe_wait)(void *context, void *worker, wait_text *text);
    /* Amends the figures with what only the handler knows. Called on any thread. */
    void (*count)(void *context, control_server_figures *figures);
    /* Records the handler's own metrics. Called on any thread, and without the server's lock. */
    void (*measure)(void *context, registry *into);
    /* What every member gets with the run's outcome, after the exit barrier. */
    span (*final_payload)(void *context);
} control_handler;

/* A run's handlers, which are borrowed. */
typedef struct {
    const control_handler *jobs; /* Has every hook. */
    /* May be NULL. It gets the results whose ids have TASK_ID_BIT, and has only `admit`,
     * `on_message`, `on_leave`, `act`, `describe_wait` and `count`. */
    const control_handler *tasks;
} control_handlers;

#endif
