/* An even sample of the input's rows, from which column kinds and bins are chosen.
 *
 * Whether a row is in it depends only on the row's number and on how much there is, so a sorted
 * file is sampled as fairly as a shuffled one, and the same on any number of threads. */
#ifndef MUSTER_COLUMNS_SAMPLE_H
#define MUSTER_COLUMNS_SAMPLE_H

#include "features/schema.h"
#include "input/scan.h"

/* Cells are trimmed and cut to this length. */
#define SAMPLE_CELL_BYTES 48

typedef struct {
    uint64_t draw; /* Random; the rows with the lowest stay. */
    size_t offset; /* Of its cells in `text`. */
    number_style style;
    bool is_copy; /* An earlier row in the sample has the same cells. */
} sample_row;

/* Starts as all zeros. */
typedef struct {
    uint64_t total_rows; /* In the whole input, bad ones too. */
    size_t columns;
    ARRAY(sample_row) rows;
    size_t heads; /* 0 if the labels were not read. */
    /* [rows][heads], with NaN where a head was not observed. A target is given as its rank, so that
     * a long tail does not decide what is inferred. */
    f32_array truths;
    byte_array text;  /* Each cell is a byte of length and the text. */
    u32_array starts; /* [columns][rows] offsets in `text`. */
} sample;

/* Reads the whole input, and checks some of its rows and labels. The first `columns` wanted names
 * are the sample's columns. If more follow, they are the heads of `layout`. */
MUST_USE muster_status sample_take(sample *self, const input *from, const wanted_columns *wanted,
                                   size_t columns, const schema *layout, muster_error *error);

/* Also asks for a later row's, since a column is read from top to bottom. */
static inline span sample_cell(const sample *self, size_t column, size_t row)
{
    const uint32_t *starts = self->starts.at + column * self->rows.count;
    __builtin_prefetch(self->text.at + starts[MIN(row + 16, self->rows.count - 1)]);
    const char *cell = self->text.at + starts[row];
    return (span){cell + 1, (uint8_t)cell[0]};
}

/* A number's bits, arranged so that they sort as it does. */
static inline uint64_t sample_sortable(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
}

void sample_free(sample *self);

#endif
