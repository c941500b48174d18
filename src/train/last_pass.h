/* The last pass: once training has stopped, the best checkpoint learns the held-out rows.
 *
 * With --time those are the latest rows, which matter most. If the best step came after the first
 * epoch, one pass would teach them less than the others. So a run that is short enough is refitted:
 * it trains again from the start, on all rows, for as many epochs.
 *
 * The model is exported from the result, which is never a checkpoint. The run's
 * checkpoints are therefore those of a run without the pass, and a longer run goes on from them as
 * if it had never stopped. A pass that is cut short is made again from its start. */
#ifndef MUSTER_TRAIN_LAST_PASS_H
#define MUSTER_TRAIN_LAST_PASS_H

#include "train/train.h"

/* Everything is borrowed. */
typedef struct {
    const train_settings *settings;
    const training_data *data;
    const training_plan *plan;
    const claim *owner;
    executor *executor;   /* Its parameters are replaced. */
    const manifest *best; /* The checkpoint that the pass starts from. */
    bool is_at_best;      /* The executor has just been given that checkpoint. */
    bool stays_in_memory; /* The caller takes the result from the executor, and needs no draft. */
} last_pass;

/* Makes the pass, and writes its shards in a new draft, whose directory the caller removes. After a
 * failure there is none. It may be called again after MUSTER_LOST. */
MUST_USE muster_status last_pass_run(const last_pass *self, manifest *draft, muster_error *error);

#endif
