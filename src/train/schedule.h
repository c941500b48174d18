/* When a run validates, which validation was best, and when the run ends. No I/O. */
#ifndef MUSTER_TRAIN_SCHEDULE_H
#define MUSTER_TRAIN_SCHEDULE_H

#include "checkpoint/manifest.h"
#include "train/figures.h"

#define SCHEDULE_NEVER UINT64_MAX

typedef struct {
    uint64_t first_step; /* At which the first epoch begins. It is 0 except with --follow. */
    uint64_t steps_per_epoch;
    uint64_t last_step;      /* Or SCHEDULE_NEVER, if only early stopping ends the run. */
    uint64_t validate_every; /* In steps, or SCHEDULE_NEVER with no rows to validate on. */
    /* The count of steps to the next validation starts again at each multiple of this, or never if
     * it is SCHEDULE_NEVER. So several validations in an epoch include one at its end. */
    uint64_t validation_cycle;
    uint64_t patience;     /* Validations with no gain that end the run, or SCHEDULE_NEVER. */
    double least_gain;     /* In the loss. A smaller one does not renew patience. */
    uint64_t pause_every;  /* In steps. More than 1 only with a pipeline. */
    bool validates_parent; /* Step 0, which is the model of --init-from, is validated too. */
} schedule;

/* Whether a validation is due when so many steps have been applied. */
static inline bool schedule_validates_at(const schedule *self, uint64_t step)
{
    return step % self->validation_cycle % self->validate_every == 0;
}

/* How many steps it is from `step` to the next validation after it, or to the last step. */
static inline uint64_t schedule_steps_to_validation(const schedule *self, uint64_t step)
{
    const uint64_t in_cycle = step % self->validation_cycle;
    const uint64_t scheduled = MIN(self->validation_cycle - in_cycle,
                                   self->validate_every - in_cycle % self->validate_every);
    return MIN(scheduled, self->last_step - MIN(step, self->last_step));
}

/* Whether no batch is in flight at this step. Only then can a run validate, save or stop. */
static inline bool schedule_pauses_at(const schedule *self, uint64_t step)
{
    return step % self->pause_every == 0 || schedule_validates_at(self, step) ||
           (step - self->first_step) % self->steps_per_epoch == 0 || step >= self->last_step;
}

/* Fails if the run in `saved` has gone past where `planned` would have stopped it. The message
 * names `length_flag`, from plan_length_flag(). */
MUST_USE muster_status schedule_check(const schedule *planned, const char *length_flag,
                                      const manifest *saved, const char *run, muster_error *error);

/* The state of early stopping. */
typedef struct {
    uint64_t best_step;  /* With the lowest loss so far, or MANIFEST_NO_STEP. */
    evaluation best;     /* The validation of that step. */
    double plateau;      /* The loss at the last gain that was worth going on for. */
    uint64_t stale;      /* Validations since then. */
    uint64_t most_stale; /* The highest `stale` after which training went on. */
    evaluation parent; /* The validation of step 0, which is never the best. Its loss may be NaN. */
} stopping;

#define STOPPING_START                                                                             \
    ((stopping){.best_step = MANIFEST_NO_STEP,                                                     \
                .best = figures_none(),                                                            \
                .plateau = NAN,                                                                    \
                .parent = figures_none()})

/* A gain of less than `least_gain` may be the best, but does not renew patience. */
void stopping_record(stopping *self, uint64_t step, const evaluation *scored, double least_gain);

/* Whether training ends at this step. */
static inline bool schedule_is_over(const schedule *self, uint64_t step, const stopping *so_far)
{
    return step >= self->last_step || so_far->stale >= self->patience;
}

/* Call before each step. */
static inline void stopping_go_on(stopping *self)
{
    self->most_stale = MAX(self->most_stale, self->stale);
}

/* All but best_step, which a manifest holds itself. */
json_t *stopping_to_json(const stopping *self);
stopping stopping_from_json(const json_t *from, uint64_t best_step);
stopping stopping_in_checkpoint(const manifest *saved);

#endif
