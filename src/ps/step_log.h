/* How a server knows that a step is complete, and what it remembers of the steps that it applied.
 * No I/O, and time is an argument.
 *
 * A worker confirms a slice to each server once all of them have its gradients, and a server
 * applies the step when every slice is confirmed. So if any server has applied a step, the others
 * have all that they need to do the same. And until one has, a slice that is computed again still
 * finds its step's parameters everywhere. */
#ifndef MUSTER_PS_STEP_LOG_H
#define MUSTER_PS_STEP_LOG_H

#include "graph/compute.h"
#include "table/store.h"

#define STEP_LOG_STEPS 512 /* The records of so many steps are kept. */

/* What a worker says of a slice as it confirms it. Its bytes are sent. */
typedef struct {
    slice_result result; /* Its loss and times. */
    uint64_t rows;       /* That it has. */
} slice_outcome;

/* One step that a server has applied. Its bytes are sent. */
typedef struct {
    slice_outcome slices; /* The sum, in slice order, of those that were confirmed to the server. */
    uint64_t ids;         /* The entries that the server had afterwards. */
    uint64_t apply_ns;    /* The time that applying took. */
    uint64_t duration_ns; /* From the end of the step before. */
} step_record;

/* How far a server has got. Its bytes are sent. */
typedef struct {
    uint64_t step;                          /* Steps applied. */
    uint8_t is_confirmed[STORE_MAX_SLICES]; /* Whether each slice of the next step is. */
} step_progress;

/* Starts as all zeros. */
typedef struct {
    _Atomic uint32_t slices;                    /* Of this step, or 0 until one is confirmed. */
    _Atomic uint32_t confirmed;                 /* How many are. */
    atomic_bool is_confirmed[STORE_MAX_SLICES]; /* Whether each is. */
    slice_outcome outcomes[STORE_MAX_SLICES];   /* Of those that are. */
    uint64_t applied_at_ns;                     /* When the last step ended. */
    step_record records[STEP_LOG_STEPS];        /* By step, modulo their count. */
} step_log;

/* Takes a slice's first confirmation, and ignores a repeat. Several threads may call it at once.
 * Returns true to the one whose slice was the last of the step. */
bool step_log_confirm(step_log *self, slice_tag tag, const slice_outcome *outcome);

/* Whether every slice of the step is confirmed. */
static inline bool step_log_is_complete(const step_log *self)
{
    return self->slices > 0 && self->confirmed == self->slices;
}

/* Records a step of so many slices that was applied from `start_ns` until `end_ns`, and begins the
 * next. */
void step_log_end_step(step_log *self, uint64_t step, size_t slices, uint64_t ids,
                       uint64_t start_ns, uint64_t end_ns);

/* Adds one more slice to a sum. */
static inline void slice_outcome_add(slice_outcome *self, const slice_outcome *added)
{
    self->rows += added->rows;
    self->result.loss += added->result.loss;
    pairs_add(&self->result.pairs, added->result.pairs);
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        self->result.phase_ns[i] += added->result.phase_ns[i];
    }
}

#endif
