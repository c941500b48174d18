/* What a worker does with a task: it reads the coordinator's flags as if they were its own, and
 * hands their settings to the code for the task's kind. */
#ifndef MUSTER_OPTIONS_WORKER_TASKS_H
#define MUSTER_OPTIONS_WORKER_TASKS_H

#include "tasks/task_runner.h"

/* A task_function. */
MUST_USE muster_status worker_tasks_run(const task *given, byte_array *out, muster_error *error);

#endif
