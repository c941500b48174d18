/* --tune: a search for the best settings, which the run then trains as if it had been given them.
 *
 * A trial saves no weights. Each round trains its trials from the start, and only their results are
 * recorded (train/tuning_record.h). So a search takes no room on disk, and a kill costs the trials
 * that were in progress.
 *
 * Trials run side by side, each with a table of its own: on threads and GPUs of this process, or
 * one to a worker (worker_trial.h). Those that no worker takes run one after another on the whole
 * cluster. */
#ifndef MUSTER_TUNING_TUNING_H
#define MUSTER_TUNING_TUNING_H

#include "train/trainer.h"

extern const tuner SUCCESSIVE_HALVING;

#endif
