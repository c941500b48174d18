/* Encodes one split of the input into a directory of its own, on a thread or as a worker's task.
 *
 * The directory has the split's segment, its SPLIT_SUMMARY (splits.proto) and perhaps SPLIT_TIMES.
 * No two attempts share one, so a worker that was given up can harm nothing when it wakes. */
#ifndef MUSTER_TRAINING_DATA_SPLIT_ENCODER_H
#define MUSTER_TRAINING_DATA_SPLIT_ENCODER_H

#include "dataset/load.h"
#include "tasks/task_runner.h"

#define SPLIT_TASK "split"
#define SPLIT_SUMMARY "summary"
#define SPLIT_TIMES "times" /* An int64_t for each row. */

/* Everything is borrowed. */
typedef struct {
    const feature_store *store; /* It has only a main schema. */
    /* Its scope, keeps_times and name count, and its expected_rows are the split's. */
    dataset_plan plan;
    dataset_part part;
    const uint64_t *shown_rows; /* The numbers of those that the coordinator wants to see. */
    size_t shown_count;         /* How many those are. */
    const char *scratch;        /* Where to make the directory. */
    short_text *made;           /* Gets the directory's name. */
} split_encoding;

/* A split_reader, for a split_encoding. */
MUST_USE muster_status split_encode(void *encoding, size_t number, const input *part,
                                    muster_error *error);

/* Makes the bytes that all splits' tasks have in common. */
MUST_USE muster_status split_task_write_common(const split_encoding *any, const input *whole,
                                               byte_array *out, muster_error *error);

/* Makes those of one task. */
MUST_USE muster_status split_task_write(const split_encoding *encoding, const input *part,
                                        byte_array *out, muster_error *error);

/* Does the task. `reading` is made from its flags, with this worker's threads and memory. */
MUST_USE muster_status split_task_run(const task *given, input_settings reading, byte_array *out,
                                      muster_error *error);

#endif
