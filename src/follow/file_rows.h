/* Reads a later file of a followed run, under the schema that its first file has fixed. */
#ifndef MUSTER_FOLLOW_FILE_ROWS_H
#define MUSTER_FOLLOW_FILE_ROWS_H

#include "listing/listing.h"
#include "train/train.h"

/* Everything is borrowed. */
typedef struct {
    const data_settings *reading; /* Its `train` is not used. */
    const training_plan *plan;
    const listing *found; /* The file. */
    uint32_t number;      /* That it will have among the run's files, from 1. */
    monitor *sinks;       /* For --sample-events. */
    json_t *first_bins;   /* What bin_shares_count() gave for the first file. */
    /* An object, in which each warning of drift has the number of the file that it was last given
     * for. A drift goes on, and would otherwise be told of for every file. */
    json_t *warned;
} file_job;

/* Replaces the rows of `data` by the file's. Its store's `events`, which are empty, become those
 * of the file that its layers lack. Warns of drift. After a failure `data` has neither. */
MUST_USE muster_status file_rows_read(training_data *data, const file_job *job,
                                      muster_error *error);

#endif
