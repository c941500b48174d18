/* --tune: a search for the best settings, which the run then trains as if it had been given them.
 *
 * A trial saves no weights. Each round trains its trials from the start, and only their results are
 * recorded (tuning_record.h). So a search takes no room on disk, and a kill costs the trials that
 * were in progress. */
#ifndef MUSTER_TRAIN_TUNING_H
#define MUSTER_TRAIN_TUNING_H

#include "train/trainer.h"

/* Takes the place of trainer_accept_plan() in a run with --tune, whose plan so far has the default
 * settings. Searches, or finds the winner in the record, and accepts the winner's plan. It takes
 * the directory if it has to search. */
MUST_USE muster_status tuning_choose_plan(trainer *run, muster_error *error);

/* Adds the winner to the run's result. */
void tuning_report(trainer *run);

#endif
