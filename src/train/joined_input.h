/* Joined directories among a job's input. */
#ifndef MUSTER_TRAIN_JOINED_INPUT_H
#define MUSTER_TRAIN_JOINED_INPUT_H

#include "train/task.h"

/* Refuses one that is unfinished or damaged. If the job `trains`, adds its id column to --ignore;
 * if not, the first operand is the model. */
MUST_USE muster_status joined_input_check(task *job, bool trains, muster_error *error);

#endif
