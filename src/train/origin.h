/* The parameters at step 0 of a run that does not start empty: the model of --init-from, and the
 * ids that --min-count admits. They are written as a checkpoint, one shard at a time, so that a
 * crew needs only one way to begin and nobody holds the whole table. */
#ifndef MUSTER_TRAIN_ORIGIN_H
#define MUSTER_TRAIN_ORIGIN_H

#include "checkpoint/manifest.h"
#include "model/model.h"
#include "train/corpus.h"
#include "train/plan.h"

/* Writes every shard in draft->directory, and fills draft->shards. `parent` may be NULL. */
MUST_USE muster_status origin_write(task *job, const corpus *data, const model *parent,
                                    const plan *steps, manifest *draft, muster_error *error);

#endif
