/* Encoded rows by their numbers in the input: segments that hold them, and an index of where each
 * is. Nothing above this header sees how the rows were divided among segments.
 *
 * Rows are counted in blocks, from the first row of the whole input. A piece never crosses the end
 * of a block, so a block is one piece, or a few where writers took turns within it. */
#ifndef MUSTER_DATASET_DATASET_H
#define MUSTER_DATASET_DATASET_H

#include "dataset/segments.h"
#include "feature_store/feature_store.h"

#define DATASET_BLOCK_ROWS ((uint64_t)PIECE_MAX_ROWS)
#define DATASET_BITMAP_ROWS ((uint64_t)64) /* The rows of one word of a bitmap. */

/* After so many rows, the dictionary has the frequent keys or is full. */
#define DATASET_LEARNING_ROWS ((uint64_t)200000)

/* An entry of the index. Its bytes are stored. */
typedef struct {
    piece_place place;
    uint32_t words; /* Of its rows, unpacked. */
    uint32_t rows;
} piece_entry;

/* Starts as all zeros. */
typedef struct dataset {
    row_layout layout;
    uint64_t rows;
    uint64_t skipped_rows;     /* Bad rows, which have no number. */
    uint64_t words;            /* Of all rows, unpacked. */
    uint64_t bytes;            /* Of all segments. */
    uint64_t pooled_row_words; /* If not 0, sizes an order's windows in place of the mean row. */
    uint64_t fingerprint;   /* Of the encoded rows, so the way a file was saved does not count. */
    uint64_t distinct_keys; /* An estimate, within a few percent and never below 4,096. */
    pool *threads;          /* Borrowed, for passes over all the rows. */
    segment_set segments;
    ARRAY(piece_entry) pieces; /* In the order of their rows. */
    u64_array block_pieces;    /* The number of each block's first piece, and one for the end. */
    u64_array labels;          /* A bit for each row, in whole blocks. */
    u64_array marks;           /* Likewise, for a row_set to go by. Empty until they are cleared. */
    spool times;               /* An int64_t for each row, if the rows were loaded with times. */
    bool has_label_sections;   /* Some row has more labels than the bit in its header. */
    bool is_part;              /* Of a dataset that is encoded apart, whose dictionary is fixed. */
    side_matches matches;      /* How many of the rows the side tables knew. */
} dataset;

/* One writer's rows on their way into its segment. Starts as all zeros, and is used again and
 * again: dataset_pack(), dataset_place() and dataset_write(). Only the second takes turns with
 * others. */
typedef struct {
    packed packed;
    ARRAY(row_start) starts;   /* Of each row in `packed`, and one for the end. */
    u64_array labels;          /* A bit for each row. */
    bool has_label_sections;   /* Some of the rows have one. */
    ARRAY(packed_rows) pieces; /* The rows, as they were placed. */
    bool has_segment;          /* The writer has placed rows before. */
    uint32_t segment;          /* The number of its own. */
    byte_array scratch;
} dataset_writer;

/* Takes whole rows, one after another, of which there is at least one. */
MUST_USE muster_status dataset_pack(const dataset *self, const u64_array *words,
                                    dataset_writer *writer, muster_error *error);

/* Gives those rows the next numbers, and enters them in the index. */
MUST_USE muster_status dataset_place(dataset *self, dataset_writer *writer, muster_error *error);

/* Stores them. */
MUST_USE muster_status dataset_write(dataset *self, dataset_writer *writer, muster_error *error);

void dataset_writer_free(dataset_writer *self);

/* Call it after the last rows are written. */
MUST_USE muster_status dataset_seal(dataset *self, muster_error *error);

/* In place of that, for a dataset whose segments and `pieces` were taken from parts that have so
 * many `rows` in all. It reads and checks every piece, for the labels and the fingerprint. */
MUST_USE muster_status dataset_seal_parts(dataset *self, uint64_t rows, const job_events *events,
                                          muster_error *error);

/* Completes a dataset that has only its layout, threads, segments, `pieces` and `labels`, as they
 * were stored. It is MUSTER_DAMAGED unless they fit together. */
MUST_USE muster_status dataset_restore(dataset *self, muster_error *error);

/* Reads and checks every piece. */
MUST_USE muster_status dataset_verify(const dataset *self, const job_events *events,
                                      muster_error *error);

static inline uint64_t dataset_block_count(const dataset *self)
{
    return divide_up(self->rows, DATASET_BLOCK_ROWS);
}

/* The words of a block's rows, unpacked. 0 for a block past the end. */
uint64_t dataset_block_words(const dataset *self, uint64_t block);

/* Unpacks a block into `out`. */
MUST_USE muster_status dataset_read_block(const dataset *self, uint64_t block, byte_array *scratch,
                                          uint64_t *out, muster_error *error);

/* Gets a row and its number. The row lasts until the call returns. */
typedef void (*row_visitor)(void *context, uint64_t number, const uint64_t *row);

/* Calls `visit` for each row in order, on this thread, while all `threads` unpack. It needs memory
 * for 2 MiB of rows, or for one piece. */
MUST_USE muster_status dataset_visit_rows(const dataset *self, row_visitor visit, void *context,
                                          muster_error *error);

/* Gives every row a mark that is not set. */
MUST_USE muster_status dataset_clear_marks(dataset *self, muster_error *error);

static inline void dataset_mark(dataset *self, uint64_t row)
{
    self->marks.at[row / DATASET_BITMAP_ROWS] |= (uint64_t)1 << row % DATASET_BITMAP_ROWS;
}

/* What stays in memory even when the rows are on disk. */
static inline uint64_t dataset_index_bytes(const dataset *self)
{
    return self->pieces.count * sizeof(piece_entry) +
           (self->block_pieces.count + self->labels.count + self->marks.count) * sizeof(uint64_t);
}

static inline uint64_t dataset_row_words(const dataset *self)
{
    return MAX(1, self->words / MAX(1, self->rows));
}

/* The memory that the rows and their times take. */
uint64_t dataset_resident_bytes(const dataset *self);

/* The bytes of rows that are in scratch files. */
uint64_t dataset_spilled_bytes(const dataset *self);

/* Moves the rows out of memory. */
MUST_USE muster_status dataset_spill(dataset *self, const char *directory, muster_error *error);

void dataset_free(dataset *self);

#endif
