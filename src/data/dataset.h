/* Encoded rows in input order, in memory or, when they do not fit, in a scratch file.
 *
 * The scratch file has no name and dies with the process. So there is no cache to go stale: a rerun
 * must read its input anyway to know that it is the same, and encodes it while it does. */
#ifndef MUSTER_DATA_DATASET_H
#define MUSTER_DATA_DATASET_H

#include "base/pages.h"
#include "data/encode.h"

/* Rows are fetched in blocks of this many, counted from the first row. */
#define DATASET_BLOCK_ROWS ((uint64_t)128)

/* Starts as all zeros. */
typedef struct {
    row_layout layout;
    uint64_t rows;
    uint64_t skipped_rows;
    uint64_t words;
    uint64_t fingerprint;   /* Of the encoded rows, so the way a file was saved does not count. */
    uint64_t distinct_keys; /* An estimate, within a few percent and never below 4,096. */
    u64_array block_starts; /* In words, and one more for the end. */
    pages memory;
    file spill; /* Holds the rows if it is open. */
} dataset;

typedef struct {
    encode_scope scope;
    uint64_t expected_rows; /* Bad ones too; 0 if unknown. */
    uint64_t memory_bytes;  /* More than this go to a scratch file in `directory`. */
    const char *directory;
} dataset_plan;

MUST_USE muster_status dataset_load(dataset *self, const input *from, const schema *layout,
                                    const dataset_plan *plan, muster_error *error);

/* Moves the rows out of memory. */
MUST_USE muster_status dataset_spill(dataset *self, const char *directory, muster_error *error);

void dataset_free(dataset *self);

#endif
