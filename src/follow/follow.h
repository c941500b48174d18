/* `train --follow`: a run that learns each file of a directory as it arrives, and has no end.
 *
 * A file goes through these stages, and a kill at any point costs only work:
 *
 *   found     finder.h        it is listed, and its name is after that of the last file taken
 *   read      file_source.h   its rows are encoded (file_rows.h), or it proves to be bad
 *   kept      kept_store.h    its events are on the disk, with any side table that has changed
 *   decided   cursor.h        RUN/follow.json says that it is taken, or set aside
 *   learned   train/loop.h    as one epoch
 *   saved     position.h      a checkpoint has its end
 *   exported  export/         the model in RUN has it. In one process, a delta precedes the save
 *   consumed  cursor.h        RUN/follow.json says so, and the file is never read again
 *
 * Which files are learned is settled by the cursor alone, and what a file does to the model by its
 * rows, its number and the side tables that were kept with it. So the bytes do not depend on when
 * anything was killed. */
#ifndef MUSTER_FOLLOW_FOLLOW_H
#define MUSTER_FOLLOW_FOLLOW_H

#include "train/train.h"

/* Everything is borrowed. */
typedef struct {
    const char *directory; /* On a disk or in S3. */
    const char *marker;    /* That of --wait-for-marker, or NULL. */
    uint64_t max_steps;    /* The run ends with the file that reaches this step, or UINT64_MAX. */
    json_t *column_flags;  /* The flags that shape the schema, as given: text by flag name. */
} follow_settings;

/* Returns MUSTER_STOPPED once it is stopped. Only at `max_steps` does it succeed, and set *result
 * as train_alone() does. */
MUST_USE muster_status train_following(const train_settings *settings,
                                       const follow_settings *followed, settings_resolver *resolver,
                                       json_t **result, muster_error *error);

#endif
