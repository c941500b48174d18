/* A worker's side of tasks (task_queue.h). It runs one at a time, on a thread of its own, and keeps
 * nothing from one to the next. What a task means is up to the caller's function. */
#ifndef MUSTER_TASKS_TASK_RUNNER_H
#define MUSTER_TASKS_TASK_RUNNER_H

#include "executor/roles.h"
#include "table/params.h"

/* A task, and what this worker has to do it with. It is borrowed until the function returns. */
typedef struct {
    const char *kind;    /* As its batch names it. */
    span common;         /* What all tasks of its batch have. */
    span own;            /* What only this one has. */
    strings flags;       /* The coordinator's, each as --NAME=VALUE or --NAME. */
    const char *run;     /* The run's directory, as this worker sees it. */
    const char *scratch; /* Where to write. The coordinator removes it after the batch. */

    size_t threads;           /* The worker's count. */
    const cpu_kernel *kernel; /* That it computes with on the CPU. */
    range gpus;               /* The numbers of its devices: one or none. */
    /* In bytes: --max-memory, or this worker's share of its host's memory if that is less. */
    uint64_t max_memory;
    job_events *events; /* Nobody hears them. They are asked to stop if the task is cancelled. */
} task;

/* Does a task, and appends its result, which may not be empty, to `out`. */
typedef muster_status (*task_function)(const task *given, byte_array *out, muster_error *error);

/* role_run_worker(), for a worker that also does tasks. */
MUST_USE muster_status task_runner_serve(const role_settings *given, task_function run,
                                         muster_error *error);

#endif
