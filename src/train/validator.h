/* Scores the validation rows with the parameters that an executor holds. */
#ifndef MUSTER_TRAIN_VALIDATOR_H
#define MUSTER_TRAIN_VALIDATOR_H

#include "status/plots.h"
#include "train/feed.h"

/* Everything is borrowed. */
typedef struct {
    const train_settings *settings;
    const training_data *data;
    const plan *steps;
    executor *executor; /* It has been drained. */
    uint64_t step;      /* Steps applied so far. */
    bool stops_at_once; /* A request to stop ends the validation. */
    /* One for each head, which gets the rows' logits. With NULL, the validation is not
     * shown at all, nor is its progress. */
    plots *plots;
} validation_job;

/* The memory that validations use. Starts as all zeros. */
typedef struct {
    feed rows;
    evaluator evaluator;
    f32_array logits; /* Of the rows that are being scored. */
    f32_array truths; /* Their weights and truths: of all if workers read them, or else of some. */
    ARRAY(row_loss) losses; /* Of some of them, for each head. */
} validator;

/* A party without labels computes its part, and leaves *out as it is. */
MUST_USE muster_status validator_run(validator *self, const validation_job *job, evaluation *out,
                                     muster_error *error);

/* The parts of validator_run(), for rows that were scored elsewhere: forgets any rows, and prepares
 * for about so many. evaluator_finish() comes after the last. */
void validator_reset(validator *self, const validation_job *job, uint64_t rows);

/* Adds a row with its logits to the evaluator and to the job's plots. */
MUST_USE muster_status validator_add(validator *self, const validation_job *job,
                                     const uint64_t *row, const float *logits, muster_error *error);

void validator_free(validator *self);

#endif
