/* Encoded rows in input order, packed, in memory or, when they do not fit, in scratch files.
 *
 * There is no cache to go stale: a rerun must read its input anyway to know that it is the same,
 * and encodes it while it does. */
#ifndef MUSTER_DATASET_DATASET_H
#define MUSTER_DATASET_DATASET_H

#include "base/spool.h"
#include "dataset/packing.h"
#include "feature_store/feature_store.h"

/* Rows are fetched in blocks of this many, counted from the first row. */
#define DATASET_BLOCK_ROWS ((uint64_t)128)

/* Starts as all zeros. */
typedef struct {
    row_layout layout;
    uint64_t rows;
    uint64_t skipped_rows;
    uint64_t words;
    uint64_t pooled_row_words; /* If not 0, sizes an order's windows in place of the mean row. */
    uint64_t fingerprint;     /* Of the encoded rows, so the way a file was saved does not count. */
    uint64_t distinct_keys;   /* An estimate, within a few percent and never below 4,096. */
    u64_array block_starts;   /* In words, and one more for the end. */
    u64_array literal_starts; /* In literals, and one more for the end. */
    byte_array labels;        /* A bit for each row. */
    byte_array marks;         /* A bit for each row that a row_set can go by, or empty. */
    dictionary *dictionary;
    spool codes;
    spool literals;
    spool times;             /* An int64_t for each row, if the plan `keeps_times`. */
    bool has_label_sections; /* Some row has more labels than the bit in its header. */
    side_matches matches;    /* How many of the rows the side tables knew. */
} dataset;

typedef struct {
    encode_scope scope;
    bool keeps_times;       /* The schema has a time, and every row must have one. */
    uint64_t expected_rows; /* Bad ones too; 0 if unknown. */
    uint64_t memory_bytes;  /* More than this go to a scratch file in `directory`. */
    const char *directory;
    row_editor editor;
    /* Called for each chunk in file order, with its rows before they were completed. May be
     * NULL. */
    muster_status (*observe)(void *observer, scan_chunk *chunk, const encoded *rows,
                             muster_error *error);
    void *observer; /* The first argument of `observe`. */
} dataset_plan;

/* How the plan's rows are encoded. */
static inline encoder_settings dataset_encoding(const dataset_plan *of)
{
    return (encoder_settings){.scope = of->scope,
                              .extras = of->editor.columns,
                              .editor = of->editor,
                              .needs_times = of->keeps_times};
}

/* Encodes the input under the main schema of `store`, which completes the rows. The dataset's
 * layout borrows from the store. */
MUST_USE muster_status dataset_load(dataset *self, const input *from, const feature_store *store,
                                    const dataset_plan *plan, muster_error *error);

/* Appends rows, which `rows` holds as the dataset's dictionary packs them. */
MUST_USE muster_status dataset_append(dataset *self, const u64_array *words, const packed *rows,
                                      muster_error *error);

/* Call it after the last rows. */
MUST_USE muster_status dataset_seal(dataset *self, muster_error *error);

/* Unpacks a block into `out`. `scratch` is two arrays. */
MUST_USE muster_status dataset_read_block(const dataset *self, uint64_t block, byte_array *scratch,
                                          uint64_t *out, muster_error *error);

/* Gets a row and its number. The row lasts until the call returns. */
typedef void (*row_visitor)(void *context, uint64_t number, const uint64_t *row);

/* Calls `visit` for each row in order. It needs memory for one row, however long the rows are. */
MUST_USE muster_status dataset_visit_rows(const dataset *self, row_visitor visit, void *context,
                                          muster_error *error);

/* Gives every row a mark that is not set. */
MUST_USE muster_status dataset_clear_marks(dataset *self, muster_error *error);

static inline void dataset_mark(dataset *self, uint64_t row)
{
    ((uint8_t *)self->marks.at)[row / 8] |= (uint8_t)(1 << (row % 8));
}

static inline bool dataset_is_marked(const dataset *self, uint64_t row)
{
    return self->marks.at[row / 8] >> (row % 8) & 1;
}

/* What a run keeps for the columns of `layout`: their fields, and their JSON in its identity. */
uint64_t dataset_schema_bytes(const schema *layout);

/* What stays in memory even when the rows are on disk. */
static inline uint64_t dataset_index_bytes(const dataset *self)
{
    return (self->block_starts.count + self->literal_starts.count) * sizeof(uint64_t) +
           self->labels.count + self->marks.count;
}

static inline bool dataset_label(const dataset *self, uint64_t row)
{
    return self->labels.at[row / 8] >> (row % 8) & 1;
}

static inline uint64_t dataset_row_words(const dataset *self)
{
    return MAX(1, self->words / MAX(1, self->rows));
}

static inline uint64_t dataset_resident_bytes(const dataset *self)
{
    return self->codes.memory.size + self->literals.memory.size + self->times.memory.size;
}

/* 0 if the rows are in memory. */
static inline uint64_t dataset_spilled_bytes(const dataset *self)
{
    return self->codes.disk.is_open ? self->codes.size + self->literals.size : 0;
}

/* Moves the rows out of memory. */
MUST_USE muster_status dataset_spill(dataset *self, const char *directory, muster_error *error);

void dataset_free(dataset *self);

#endif
