/* Rows named by where they are stored, so that whoever can open the segments can read them. A
 * reader needs no index, and knows nothing of the order or of the holdout. */
#ifndef MUSTER_DATASET_ROW_NAMES_H
#define MUSTER_DATASET_ROW_NAMES_H

#include "dataset/segments.h"

#define ROW_READER_SLOTS 8192

/* Some rows of one piece, in ascending order. Its bytes are sent to workers. */
typedef struct {
    piece_place place;
    uint64_t rows;  /* Bit i stands for the piece's row number first + i. It is never 0. */
    uint32_t first; /* Below PIECE_MAX_ROWS. */
    /* Where a reader keeps the piece, below ROW_READER_SLOTS. The pieces of a window have different
     * slots, so a reader reads each once, and holds one window's worth. */
    uint32_t slot;
} row_run;

/* A list of rows. */
typedef struct {
    const segment_set *segments; /* Borrowed. They are published. */
    ARRAY(row_run) runs;
} row_names;

/* How far a list of rows has been taken. Starts as all zeros. */
typedef struct {
    size_t next;   /* The first run that has not been begun. */
    uint64_t rest; /* The rows of the run before it that are left. */
} row_names_cursor;

/* Appends the runs of the next `count` rows to `out`, as bytes. */
MUST_USE muster_status row_names_take(const row_names *self, row_names_cursor *cursor, size_t count,
                                      byte_array *out, muster_error *error);

/* The pieces that one thread has read lately. Starts as all zeros. */
typedef struct {
    ARRAY(struct kept_piece) slots;
} row_reader;

/* Appends the rows of `runs`, which are aligned for words and may come from a peer, to `out`. Each
 * row is as long as its header says, and nothing else of it is checked. */
MUST_USE muster_status row_reader_read(row_reader *self, const segment_set *from, span runs,
                                       byte_array *out, muster_error *error);

void row_reader_free(row_reader *self);

#endif
