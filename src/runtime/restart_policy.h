/* What a supervisor does about a program's processes, given what they report and how they end. No
 * I/O, and time is an argument.
 *
 * A worker that dies is replaced alone. So is a rank that is killed before the others depend on it.
 * If any other process is killed or falls silent, all begin another attempt, from the last
 * checkpoint. Any other failure is the program's own, and ends the run. */
#ifndef MUSTER_RUNTIME_RESTART_POLICY_H
#define MUSTER_RUNTIME_RESTART_POLICY_H

#include "process/relay.h"
#include "runtime/supervisor.h"
#include "runtime/supervisor_channel.h"

typedef enum {
    SLOT_CHIEF,
    SLOT_RANK,
    SLOT_ADDED, /* A worker of a run that others started. Its end does not end the other workers. */
    SLOT_SERVER,
} slot_kind;

/* A place that one process after another may fill. */
typedef struct {
    slot_kind kind;
    short_text name;
    bool has_worked; /* A process in this slot has been a farm worker during this attempt. */
    bool is_replacement;
    bool wants_start; /* The supervisor is to start a process in it. */

    /* The supervisor's handles on the latest process, which the policy never uses. */
    process process;
    relay outputs[2];
    short_text ticket; /* The process sends this with each report. */

    /* What is known of the latest process. */
    struct {
        bool is_alive;
        bool is_bound;        /* It has sent REPORT_BOUND. */
        bool is_working;      /* It has sent REPORT_WORKING. */
        bool is_finishing;    /* It has sent REPORT_FINISHING. */
        bool has_ended;       /* It has sent REPORT_ENDED. */
        muster_status status; /* From REPORT_ENDED. */
        bool was_terminated;  /* This supervisor has sent it SIGTERM. */
        bool was_killed;      /* This supervisor has sent it SIGKILL. */
        uint64_t kill_at_ms;  /* When it gets SIGKILL, or 0. */
    } now;
} process_slot;

typedef struct {
    const supervisor_plan *plan;
    process_slot *slots; /* The ranks and then the servers, or the CPU and then the GPU workers. */
    size_t count;
    enum {
        ATTEMPT_RUNNING,
        ATTEMPT_FINISHED, /* The run has succeeded, and the processes are on their way out. */
        ATTEMPT_ENDING,   /* The run has failed or been stopped. */
    } phase;
    bool has_listened;        /* The chief has listened during this attempt. */
    bool has_ever_listened;   /* It has in any attempt, with nothing left for --fresh to remove. */
    bool is_stopped;          /* A signal to stop has been passed on. */
    bool wants_rerun;         /* Another attempt is to begin when this one has ended. */
    uint64_t terminate_at_ms; /* When every process gets SIGTERM, or 0. */
    uint64_t restarts;
    muster_status outcome;
    muster_error reason;
} restart_policy;

/* Begins the first attempt, in which every slot but a server's wants a start. The caller frees
 * `slots`. */
MUST_USE muster_status restart_policy_init(restart_policy *self, const supervisor_plan *plan,
                                           muster_error *error);

void restart_policy_on_start(process_slot *started);
void restart_policy_on_report(restart_policy *self, process_slot *from, const report *heard,
                              uint64_t now_ms);
void restart_policy_on_exit(restart_policy *self, process_slot *from, process_end how,
                            uint64_t now_ms);

/* The supervisor could not start a process. */
void restart_policy_fail(restart_policy *self, muster_status status, const char *reason,
                         uint64_t now_ms);

/* The supervisor has passed on a signal to stop. */
void restart_policy_on_stop(restart_policy *self, uint64_t now_ms);

/* The signal that a live process is to get now, or 0. */
int restart_policy_signal_for(restart_policy *self, process_slot *which, uint64_t now_ms);

/* Whether nothing is left to start or wait for. May begin another attempt instead. */
bool restart_policy_is_over(restart_policy *self);

#endif
