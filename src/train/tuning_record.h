/* RUN/tuning.json: what --tune has found so far. A trial's result is a pure function of its flags
 * and its round, so the record is all that a search needs to resume.
 *
 *   identity  of the run with the default settings (identity.h)
 *   given     the flags that the user gave, which decide the trials, as text by name
 *   trials    for each, its "flags" and the "results" of the rounds that it has finished
 *   winner    the index of the best trial, once the search is over */
#ifndef MUSTER_TRAIN_TUNING_RECORD_H
#define MUSTER_TRAIN_TUNING_RECORD_H

#include "checkpoint/claim.h"
#include "train/train.h"

/* Sets *out to the record of a run that is resumed, or to NULL if it has none that is whole. With
 * --tune, fails if a file of the user's has the record's name. */
MUST_USE muster_status tuning_record_read(const train_settings *settings, json_t **out,
                                          muster_error *error);

/* Makes the record of a new search, which has no trials yet. */
MUST_USE muster_status tuning_record_create(const train_settings *settings,
                                            const training_plan *defaults, json_t **out,
                                            muster_error *error);

/* Adds a trial that has not run. Consumes `flags`, which is NULL if memory ran out. */
MUST_USE muster_status tuning_record_add_trial(json_t *record, json_t *flags, muster_error *error);

/* Fails, naming each difference, unless the record is of the search that `settings` ask for. */
MUST_USE muster_status tuning_record_check(const json_t *record, const train_settings *settings,
                                           const training_plan *defaults, muster_error *error);

MUST_USE muster_status tuning_record_write(json_t *record, const claim *owner, muster_error *error);

/* Removes the directory's record, if it has one. */
MUST_USE muster_status tuning_record_remove(const claim *owner, muster_error *error);

/* The member `key` of trial number `index`. */
static inline json_t *tuning_record_trial(const json_t *record, size_t index, const char *key)
{
    return json_object_get(json_array_get(json_object_get(record, "trials"), index), key);
}

static inline bool tuning_record_is_over(const json_t *record)
{
    return json_object_get(record, "winner") != NULL;
}

#endif
