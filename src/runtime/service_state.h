/* What the parts of the chief service share: its state, its replies and the run's failure. The
 * caller of each function holds the service's lock. */
#ifndef MUSTER_RUNTIME_SERVICE_STATE_H
#define MUSTER_RUNTIME_SERVICE_STATE_H

#include "runtime/chief_service.h"
#include "runtime/chief_service.pb-c.h"
#include "runtime/farm.h"

/* What a process's open call is waiting for. */
typedef enum {
    AWAITS_NOTHING,
    AWAITS_SETTING,
    AWAITS_BARRIER,
    AWAITS_SAVERS, /* The other ranks' calls to save. */
    AWAITS_COMMIT, /* The chief's writing of the checkpoint. */
    AWAITS_JOBS,
    AWAITS_END, /* It has finished. */
} awaited;

/* One process of the program. */
typedef struct {
    uint64_t member_id;
    short_text name;
    int rank; /* MUSTER_NO_RANK for an added worker. */
    bool has_gpu;
    bool has_shm_barrier; /* It has mapped the chief's shared-memory barrier. */
    channel *calls;       /* Where its replies go, or NULL. */

    awaited awaits;
    char subject[MUSTER_MAX_NAME + 1]; /* The name of the setting or barrier that it awaits. */
    uint64_t number;     /* The open call's `number`, whose meaning depends on the verb. */
    uint64_t most_jobs;  /* The most jobs that the open call takes. */
    uint64_t since_ms;   /* When the open call came. */
    uint64_t timeout_ms; /* Of the open call. */
    byte_array state;    /* For the checkpoint that it awaits. */

    bool takes_jobs;            /* It is a worker of the farm. */
    bool knows_jobs_ended;      /* It has been told that there are no more jobs. */
    worker_state worker;        /* Its part of the farm, while it takes jobs. */
    muster_error why_sent_away; /* Not empty once it is to be sent away. */
} program_process;

/* What outlasts the processes that have a rank. */
typedef struct {
    program_process *present; /* NULL while no process has the rank. */
    bool is_worker;           /* It takes jobs, so another process can take its place. */
    bool is_bound;            /* If it is no worker, the others depend on where it had got to. */
    bool has_finished;
    uint64_t left_ms; /* When its last process left; 0 if none has. */
} rank_state;

/* Only the control server's thread touches the channels. */
struct chief_service {
    chief_service_settings settings;
    control_handler handler;
    registry *totals;  /* All processes' metrics, merged. */
    char *totals_json; /* The totals, as every process gets them at the end. */

    pthread_mutex_t lock; /* Guards every field below. */
    pthread_cond_t changed;
    control_server *control; /* NULL before the beginning and after the finish. */

    ARRAY(program_process *) processes;
    rank_state *ranks;    /* By rank. */
    byte_array published; /* A record for each setting, whose text is its name. */
    shm_barrier barrier;
    uint64_t barriers; /* Passed, up to the last that went through this service. */
    uint64_t saves;    /* Begun, even those that failed. */

    uint64_t resumed_step;
    byte_array resumed_states; /* A record for each rank, in order. */
    uint64_t saved_step;
    uint64_t saving_step;
    byte_array states;   /* For the checkpoint of `saving_step`, in the form of `resumed_states`. */
    bool has_ended_save; /* The savers are yet to be told `save_status`. */
    muster_status save_status;
    muster_error save_reason;

    farm farm;
    bool has_idle_worker[2]; /* By whether a job needs a GPU. If so, a new job wakes the server. */
    bool has_had_worker[2];  /* By whether a job needs a GPU. */
    byte_array batch;        /* The jobs for the reply that is being made. */

    bool is_closing;      /* The chief has finished. */
    muster_status status; /* The run's first failure. */
    muster_error reason;
};

/* Has the control server act soon, if there is one. */
void service_wake(chief_service *self);

/* How many the ranks have passed, here or in shared memory. */
uint64_t service_count_barriers(const chief_service *self);

/* Whether a stop has been asked for. */
bool service_is_stopping(const chief_service *self);

/* Ends the process's call. `reply` may be NULL for a plain success. */
void service_reply(chief_service *self, program_process *to, Calls__Reply *reply, const span *parts,
                   size_t count);

/* Ends the process's call with a status, and the reason if that is a failure. */
void service_reply_status(chief_service *self, program_process *to, muster_status status,
                          const char *why);

/* The first failure is the run's. After a stop there is none. */
void service_fail(chief_service *self, muster_status status, const char *reason);

/* The run's failure, or its stop. */
MUST_USE muster_status service_check(const chief_service *self, muster_error *error);

/* For the chief's threads: waits a moment, in which a stop may be asked for. */
void service_pause(chief_service *self);

/* Completes "waiting for ..." for the process. */
short_text service_describe_call(const program_process *member);

#endif
