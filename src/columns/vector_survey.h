/* Finds the length, centre and scale of the columns of vectors. The sample keeps only the start of
 * each cell, so this reads some of its rows again, in a pass of its own. */
#ifndef MUSTER_COLUMNS_VECTOR_SURVEY_H
#define MUSTER_COLUMNS_VECTOR_SURVEY_H

#include "columns/infer.h"

/* Sets the `vector` of each of the sample's `columns` that is a vector and has no length yet. The
 * caller frees each one's centre, even after a failure. The length is the most frequent one, so
 * that the encoder blames the right rows. A column with no vector in it is refused. */
MUST_USE muster_status vector_survey(const input *from, const sample *taken, cell_rules rules,
                                     inference *columns, muster_error *error);

#endif
