/* Tells whether files are those that an earlier run read, without reading them again. It goes by
 * their names, sizes and times of modification, and by the first and last megabyte of each that is
 * on a disk. */
#ifndef MUSTER_INPUT_STAMP_H
#define MUSTER_INPUT_STAMP_H

#include "input/input.h"

/* Starts as all zeros. */
typedef struct {
    strings paths;    /* Of the files that are on a disk. */
    uint64_t bytes;   /* Of all the files. */
    uint64_t listing; /* A hash of the files' names, sizes and times. */
    bool has_stream;  /* Some of the input is a pipe or a table in memory, or cannot be listed. */
} input_stamp;

/* Adds the files that `operands` name. Call it before they are read, so that a change during the
 * reading shows later. It says nothing of faults, which the reading will meet. */
MUST_USE muster_status input_stamp_add(input_stamp *self, const strings *operands,
                                       input_settings settings, muster_error *error);

/* Sets *out to a hash of both ends of every file. */
MUST_USE muster_status input_stamp_hash_ends(const input_stamp *self, pool *threads,
                                             const job_events *events, uint64_t *out,
                                             muster_error *error);

void input_stamp_free(input_stamp *self);

#endif
