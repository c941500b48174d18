/* Compares a run with its parent, the model of --init-from, which was validated on the same rows
 * before the first step. */
#ifndef MUSTER_TRAIN_COMPARISON_H
#define MUSTER_TRAIN_COMPARISON_H

#include "base/job_events.h"
#include "train/schedule.h"

/* Tells the user how the parent has validated. */
void comparison_show_parent(const evaluation *parent, const schema *of, job_events *events);

/* Adds "parent" and "worse_than_parent" to the `result` of a run that has ended, and warns if its
 * model is the worse one. Both are null if the parent was not validated. */
void comparison_report(const stopping *ended, const schema *of, job_events *events, json_t *result);

#endif
