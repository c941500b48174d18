/* What a run of --model trees needs beside the trainer's stages: its input, and the figures that
 * only its result has. */
#ifndef MUSTER_TRAIN_BOOSTING_H
#define MUSTER_TRAIN_BOOSTING_H

#include "train/train.h"
#include "trees/tree_executor.h"

/* It borrows from its arguments. */
tree_input boosting_input(const train_settings *settings, const training_data *data);

/* For a label, adds to `result` the information values in the checkpoint of `step`. This party's
 * columns go by name, and the partner's features by number. */
MUST_USE muster_status boosting_report_information(const train_settings *settings,
                                                   const training_data *data, uint64_t step,
                                                   json_t *result, muster_error *error);

/* For a label holder: grows up to `trees` trees from its own columns, on the same rows and with the
 * same settings. The caller owns *out: the best of their validations, as a result shows it. */
MUST_USE muster_status boosting_validate_alone(const train_settings *settings,
                                               const training_data *data,
                                               const training_plan *planned, uint64_t trees,
                                               json_t **out, muster_error *error);

#endif
