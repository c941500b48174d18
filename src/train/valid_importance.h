/* The importance of each column, for the report: score/importance.h on a sample of the validation
 * rows, with the parameters of the best step. The sample is sized so that it adds little to the
 * run. */
#ifndef MUSTER_TRAIN_VALID_IMPORTANCE_H
#define MUSTER_TRAIN_VALID_IMPORTANCE_H

#include "train/train.h"

/* Everything is borrowed. */
typedef struct {
    const train_settings *settings;
    const training_data *data;
    const plan *steps;
    executor *executor;     /* It holds the parameters of `step`, and none is changed. */
    uint64_t step;          /* The best step. */
    uint64_t trained_steps; /* All the steps of the run, which decide the size of the sample. */
} valid_importance;

/* Whether it can be measured: the model is whole, has heads and has validation rows, and the run
 * was long enough for its number of columns. The executor is not used. */
bool valid_importance_is_due(const valid_importance *self);

/* Sets *out to the fields of the event "importance" (docs/watching.md). */
MUST_USE muster_status valid_importance_measure(const valid_importance *self, json_t **out,
                                                muster_error *error);

#endif
