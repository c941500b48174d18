/* Scores encoded rows with a forest, or with one party's half of it.
 *
 * The partner's answers to all the questions take the place of a graph's cut, so they cross the
 * link as that does: a bit for each question, in as many 32-bit words as a row needs. */
#ifndef MUSTER_FOREST_SCORING_H
#define MUSTER_FOREST_SCORING_H

#include "forest/forest.h"
#include "graph/compute.h"

/* The words of a row's answers. `has_labels` says which party's half this is. */
static inline size_t forest_cut_width(const forest *half, bool has_labels)
{
    return MAX(divide_up(has_labels ? half->questions : half->trees.count, 32), 1);
}

/* Does a job that scores: SLICE_WHOLE, SLICE_PARTNER_FORWARD or SLICE_HOLDER_WHOLE. `scratch`
 * starts as all zeros, and can be reused. */
MUST_USE muster_status forest_score(const forest *self, const row_layout *layout,
                                    const slice_job *job, byte_array *scratch, muster_error *error);

#endif
