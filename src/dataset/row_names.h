/* Rows named by where they are stored, so that whoever can open the segments can read them. A
 * reader needs no index, and knows nothing of the order or of the holdout. */
#ifndef MUSTER_DATASET_ROW_NAMES_H
#define MUSTER_DATASET_ROW_NAMES_H

#include "dataset/segments.h"

#define ROW_READER_SLOTS 8192

#define ROW_RUN_OFFSET_BITS 48

/* Neighbouring rows of one piece. Its bytes are sent to workers, and there is one for each row
 * where single rows are shuffled, so it is kept small. */
typedef struct {
    uint64_t position; /* The piece's offset, and above ROW_RUN_OFFSET_BITS its segment. */
    uint32_t bytes;    /* Of the piece. */
    /* Where a reader keeps the piece, below ROW_READER_SLOTS. The pieces of a window have different
     * slots, so a reader reads each once, and holds one window's worth. */
    uint16_t slot;
    uint8_t first; /* The number of its first row within the piece. */
    uint8_t count; /* Of its rows. It is never 0. */
} row_run;

/* The run of all of a piece's `rows`. */
static inline row_run row_run_of_piece(piece_place place, size_t rows, size_t slot)
{
    return (row_run){.position = (uint64_t)place.segment << ROW_RUN_OFFSET_BITS | place.offset,
                     .bytes = place.bytes,
                     .slot = (uint16_t)(slot % ROW_READER_SLOTS),
                     .count = (uint8_t)rows};
}

/* A list of rows. */
typedef struct {
    const segment_set *segments; /* Borrowed. They are published. */
    ARRAY(row_run) runs;
} row_names;

/* How far a list of rows has been taken. Starts as all zeros. */
typedef struct {
    size_t next;  /* The first run that has rows left. */
    size_t taken; /* How many of its rows have been taken. */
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
