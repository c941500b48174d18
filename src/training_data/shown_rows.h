/* The few rows of a split that the coordinator must see for itself.
 *
 * Profiles and warnings (columns/drift.h, columns/label_spellings.h) depend on the order of the
 * rows, so each split cannot make its own. But they look at few rows: some thousands that are
 * chosen by their numbers, and the first with each spelling of a label. A split's reader writes
 * those down, and the coordinator shows them to the usual observer in order. */
#ifndef MUSTER_TRAINING_DATA_SHOWN_ROWS_H
#define MUSTER_TRAINING_DATA_SHOWN_ROWS_H

#include "dataset/load.h"
#include "training_data/splits.pb-c.h"

/* Set the first four fields, which are borrowed, and leave the rest zero. */
typedef struct {
    const schema *layout;   /* That encodes the rows. */
    const uint64_t *wanted; /* The numbers of the rows to show that are yet to come, ascending. */
    size_t wanted_count;    /* How many those are. */
    const file *out;        /* Gets a SplitSummary for each row. */

    size_t file;                    /* The number of the file that is being read. */
    u64_array spellings[MAX_HEADS]; /* The hashes of the labels that it has had. */
    byte_array cells;               /* Scratch, as are the next two. */
    u32_array sizes;
    byte_array message;
} row_recorder;

/* A dataset_plan's `observe`, for a row_recorder. No row may be bad. */
MUST_USE muster_status row_recorder_observe(void *recorder, scan_chunk *chunk, const encoded *rows,
                                            muster_error *error);

void row_recorder_free(row_recorder *self);

/* Gives the plan's observer each row of `summary`, as a chunk of its own. `from` is the split, and
 * `encoding` an encoder for the plan. */
MUST_USE muster_status shown_rows_replay(const Wire__SplitSummary *summary, const input *from,
                                         const encoder *encoding, const dataset_plan *plan,
                                         muster_error *error);

#endif
