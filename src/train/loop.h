/* The step loop: train, validate, save, and decide when to stop.
 *
 * The step number is the whole data position, and all that happens at a step is decided by it and
 * by `stopping`. So a run that returns to any checkpoint repeats itself exactly. */
#ifndef MUSTER_TRAIN_LOOP_H
#define MUSTER_TRAIN_LOOP_H

#include "checkpoint/claim.h"
#include "train/corpus.h"
#include "train/meters.h"
#include "train/stopping.h"

#define LOOP_NEVER UINT64_MAX

typedef struct {
    uint64_t steps_per_epoch;
    uint64_t last_step; /* These three may be LOOP_NEVER. */
    uint64_t validate_every;
    uint64_t patience;
    double least_gain;
} schedule;

/* The caller sets the first group, all borrowed but the schedule, and zeros the rest. */
typedef struct {
    task *job;
    const corpus *data;
    const plan *plan;
    json_t *identity;
    const claim *owner;
    meters *meters;
    schedule schedule;

    crew *crew;
    uint64_t step;
    stopping stopping;
    uint64_t saved_step;
    uint64_t saved_at_ns;
    order train_rows;
    order valid_rows;
    scores scores;
    f32_array logits;
} loop;

schedule schedule_of(const options *given, const corpus *data, const plan *steps);

/* Fails if the run in `saved` has gone past where `planned` would have stopped it. */
MUST_USE muster_status schedule_check(const schedule *planned, const manifest *saved,
                                      const char *run, muster_error *error);

/* A manifest's state for the loop as it stands. NULL if memory runs out. */
json_t *loop_state(const loop *self);

/* Trains from a checkpoint, or from the start if it is NULL, to the end of the schedule. Then the
 * last step is saved, and stopping.best_step is the checkpoint to export. A stop is saved too. */
MUST_USE muster_status loop_run(loop *self, crew *hands, const manifest *from, muster_error *error);

void loop_free(loop *self);

#endif
