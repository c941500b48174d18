/* How much each column moved a row's score, for any model.
 *
 * The baseline is the score of the blank row (score/row_columns.h). The row's cells are put into it
 * one at a time, first in order and then in reverse order, and a column's contribution is the mean
 * of the two changes that it makes. Contributions therefore add up to the row's score less the
 * baseline. Where columns interact only in pairs, as in lr and fm, they are the Shapley values.
 *
 * The score is on the scale on which a model adds: the log-odds of a label, the prediction of a
 * target under squared loss, and the logarithm of the prediction under the other losses. A
 * two-tower model's score is taken as it is. */
#ifndef MUSTER_SCORE_EXPLANATION_H
#define MUSTER_SCORE_EXPLANATION_H

#include "score/engine.h"
#include "score/tower_mixer.h"

/* The memory in which one thread explains rows. Starts as all zeros, and can be reused. */
typedef struct {
    f32_array contributions; /* [rows][heads][columns + 1], with the baseline last */
    engine_workspace mixed;  /* The rows between the blank row and the one that is explained. */
    f32_array scores;        /* [2 * columns][heads] of those rows */
    tower_mixer towers;      /* Takes the place of `mixed` for a two-tower model. */
} explanation;

/* The floats that `contributions` has for each row and head. */
static inline size_t explanation_width(const engine *of)
{
    return of->columns.all.count + 1;
}

/* Sets `contributions` for the rows of `work`, with a whole model. Each row costs two scores a
 * column. */
MUST_USE muster_status explanation_compute(explanation *self, const engine *with,
                                           const engine_workspace *work, muster_error *error);

/* Writes the contributions of rows that are given as engine_score_cells() takes them. Any thread
 * may call it, in any locale and floating-point mode. */
MUST_USE muster_status explanation_of_cells(const engine *with, const char *const *cells,
                                            size_t rows, float *contributions, muster_error *error);

void explanation_free(explanation *self);

#endif
