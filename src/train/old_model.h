/* The model that is in the run directory when training starts, and whether an export may replace
 * it.
 *
 * The checkpoints usually tell. Two cases are recorded in RUN/.old-model.json until the export,
 * because the new run's own checkpoints would hide them from a rerun after a kill. */
#ifndef MUSTER_TRAIN_OLD_MODEL_H
#define MUSTER_TRAIN_OLD_MODEL_H

#include "checkpoint/claim.h"
#include "train/schedule.h"

typedef enum {
    OLD_MODEL_OF_THIS_RUN, /* Training further replaces it. Also if there is none. */
    OLD_MODEL_DISCARDED,   /* --fresh has given it up, and it stays only until the export. */
    OLD_MODEL_PROTECTED,   /* Its checkpoints were gone, so nothing but --fresh replaces it. */
} old_model;

/* Fails if the model's name, or its record's, is taken by a file of the user's. */
MUST_USE muster_status old_model_check_names(const char *run, bool is_fresh, muster_error *error);

/* For a start without --fresh. Fails if the run of `identity` and `planned`, which goes on from
 * `newest` or has no checkpoint, is sure to end in a model that may not replace the old one. Sets
 * *needs_protection if only the export can tell. Changes nothing. */
MUST_USE muster_status old_model_check(const char *run, json_t *identity, const schedule *planned,
                                       const manifest *newest, bool *needs_protection,
                                       muster_error *error);

/* Sets *out to the identity of the run that a start without --fresh would resume: that of its
 * newest checkpoint, or else of its model. It is NULL if there is neither. The caller owns it. */
MUST_USE muster_status old_model_read_identity(const char *run, json_t **out, muster_error *error);

/* Gives `out` the version of the encoding rules of that same run, if there is one. */
MUST_USE muster_status old_model_read_rules(const char *run, schema *out, muster_error *error);

MUST_USE muster_status old_model_read(const char *run, old_model *out, muster_error *error);
MUST_USE muster_status old_model_record(const claim *owner, old_model standing,
                                        muster_error *error);

/* The refusal to replace a model of `old_step` by one of `new_step`. */
MUST_USE muster_status old_model_refuse(const char *run, uint64_t old_step, uint64_t new_step,
                                        muster_error *error);

#endif
