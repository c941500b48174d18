/* Joined directories among a training run's input. */
#ifndef MUSTER_TRAIN_JOINED_INPUT_H
#define MUSTER_TRAIN_JOINED_INPUT_H

#include "train/task.h"

/* Refuses one that is unfinished or damaged, and adds its id column to --ignore. */
MUST_USE muster_status joined_input_check(task *job, muster_error *error);

#endif
