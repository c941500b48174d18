/* Takes a followed run to where it can learn. A new run is made from its first file as any run is
 * made from its input, and so is one that was stopped within that file. After that, all that the
 * file has fixed comes from the checkpoint, and neither it nor the model of --init-from
 * is needed. */
#ifndef MUSTER_FOLLOW_START_H
#define MUSTER_FOLLOW_START_H

#include "follow/file_source.h"
#include "follow/follow.h"
#include "follow/side_watch.h"
#include "train/trainer.h"

/* The members that a followed run adds to a checkpoint's state. */
#define STATE_POSITION "follow"
#define STATE_CONSTANTS "follow_constants"

/* Starts as all zeros but for `followed` and an open trainer, and must not move. */
typedef struct {
    const follow_settings *followed;
    trainer trainer;
    file_source files;
    data_settings reading; /* For every file. */
    kept_store kept;
    side_watch sides;
    json_t *constants; /* What the first file has fixed that is not in the run's identity. */
    bool has_rows;     /* trainer.data has those of the file after the last that was learned. */
} followed_run;

/* Afterwards the loop stands at trainer.start, and the run has been announced. */
MUST_USE muster_status followed_run_start(followed_run *self, muster_error *error);

#endif
