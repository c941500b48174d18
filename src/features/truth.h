/* Reads what the heads are to predict, the labels and the targets, from a row's cells. */
#ifndef MUSTER_FEATURES_TRUTH_H
#define MUSTER_FEATURES_TRUTH_H

#include "features/schema.h"
#include "input/chunk.h"

#define TRUTH_MAX_TARGET 1e18 /* The square of a target must fit in a float. */

typedef struct {
    float value; /* NaN if the head was not observed. */
    /* LABEL_UNKNOWN for a probability, a target, and a head that was not observed. */
    cell_label label;
} truth;

/* The values that --positive or --positives has named for a head, if any. They are borrowed. */
static inline strings truth_positives(const schema *layout, size_t head)
{
    return head == 0 && layout->positive != NULL
               ? (strings){.items = (char **)&layout->positive, .count = 1}
               : layout->heads.at[head].positives;
}

/* The class of a trimmed cell of the label that is head number `head`. A cell that is missing, a
 * probability or wrong is LABEL_UNKNOWN. */
cell_label truth_read_class(const schema *layout, size_t head, span text, number_style style);

/* Reads one truth for each head, from the chunk's wanted columns from `first_column` on. A wrong
 * cell marks the row bad where that is allowed, and otherwise fails. */
MUST_USE muster_status truth_read_row(const schema *layout, scan_chunk *chunk, size_t row,
                                      size_t first_column, truth out[MAX_HEADS],
                                      muster_error *error);

#endif
