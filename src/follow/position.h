/* How far a followed run has come, as its checkpoints hold it under "follow". */
#ifndef MUSTER_FOLLOW_POSITION_H
#define MUSTER_FOLLOW_POSITION_H

#include "base/json.h"

/* Starts as all zeros, which is before the first file. */
typedef struct {
    uint64_t files;        /* That have been learned to their end. */
    uint64_t rows;         /* Of those files. */
    uint64_t skipped_rows; /* Their bad rows. */
    uint64_t step;         /* At the end of the last of them. */
    char *last_file;       /* The name of that one, or NULL. Owned. */
    /* In a checkpoint from the middle of a file, the fingerprint of that file's rows. */
    uint64_t fingerprint;
} follow_position;

/* NULL if memory runs out. */
json_t *follow_position_to_json(const follow_position *self);

/* Replaces `self`. `from` is NULL for a run that has no checkpoint. */
MUST_USE muster_status follow_position_read(follow_position *self, const json_t *from,
                                            muster_error *error);

#endif
