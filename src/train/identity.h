/* What makes two runs the same run: "schema", "settings", "data" and, where the model has them,
 * "feature_store" and "graph". It is stored in checkpoints and in the model, and holds nothing
 * about the machine, the time or where the files are. */
#ifndef MUSTER_TRAIN_IDENTITY_H
#define MUSTER_TRAIN_IDENTITY_H

#include "model/model.h"
#include "training_data/training_data.h"

/* Consumes `settings`, which is text by flag name. `parent` is the model of --init-from, or NULL.
 * `network` is NULL if the model's format implies its graph. The caller owns *out. */
MUST_USE muster_status identity_of(json_t *settings, const training_data *data, const model *parent,
                                   const graph *network, json_t **out, muster_error *error);

/* The text of a flag among stored `settings`, or "". For a flag that a run of recipe 1 leaves out
 * because release 0.1 lacked it, this is the value that asks for what that release did. */
const char *identity_setting(const json_t *settings, const char *name);

/* The version of the defaults that a run has. */
uint64_t identity_recipe(const json_t *identity);

/* Fails, naming each difference, unless `stored` in the directory `run` is the same as `ours`. */
MUST_USE muster_status identity_check(json_t *stored, json_t *ours, const char *run,
                                      muster_error *error);

#endif
