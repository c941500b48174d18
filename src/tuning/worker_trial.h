/* A trial as a worker's task (tasks/task_queue.h).
 *
 * The worker is sent flags, and no plan. It opens the rows that the run keeps, resolves the flags
 * as the coordinator did, and refuses the trial unless it has come to the same run. It then trains
 * on its own threads, with a table of its own. */
#ifndef MUSTER_TUNING_WORKER_TRIAL_H
#define MUSTER_TUNING_WORKER_TRIAL_H

#include "tasks/task_runner.h"
#include "train/trainer.h"

#define TRIAL_TASK "trial"

/* Makes a task's own bytes, for the trial with `flags` that trains on `most_rows`. `settings` are
 * those of its plan. The bytes that the tasks have in common are the path of the parent model. */
MUST_USE muster_status worker_trial_describe(const trainer *run, json_t *flags, json_t *settings,
                                             uint64_t most_rows, byte_array *out,
                                             muster_error *error);

/* Does the task, whose result is that of trial_result_to_json() as text. `settings` and `resolver`
 * are made from its flags, with this worker's directory, threads and memory. */
MUST_USE muster_status worker_trial_run(const task *given, const train_settings *settings,
                                        settings_resolver *resolver, byte_array *out,
                                        muster_error *error);

#endif
