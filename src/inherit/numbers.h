/* Gives weights to the bins and knots of a number whose bins a run with --init-from has split
 * (bins_split() in columns/bins.h).
 *
 * A bin's key comes from its number, so every key of such a column gets a new meaning. Each takes
 * the weights that make the column add to a prediction what it added in the parent. */
#ifndef MUSTER_INHERIT_NUMBERS_H
#define MUSTER_INHERIT_NUMBERS_H

#include "model/model.h"

/* Ids whose weights take the place of the parent's. Starts as all zeros. */
typedef struct {
    u64_array keys;    /* In no order, and each once. */
    f32_array weights; /* [keys][1 + dim] */
} replaced_ids;

/* Appends the ids of each number in `layout` whose bins are not the parent's. */
MUST_USE muster_status inherit_numbers(const model *parent, const schema *layout, replaced_ids *out,
                                       muster_error *error);

void replaced_ids_free(replaced_ids *self);

#endif
