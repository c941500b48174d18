/* What differs in the flags of --model trees: its defaults, and those that it refuses. As in
 * recipe.h, a function sets only the flags that are still unset. */
#ifndef MUSTER_OPTIONS_TREE_RECIPE_H
#define MUSTER_OPTIONS_TREE_RECIPE_H

#include "options/recipe.h"

static inline bool tree_recipe_applies(const options *chosen)
{
    return option_is(chosen->model, TREES_MODEL);
}

/* For any model. Refuses, by name, each flag that cannot apply to trees, or that applies only to
 * them. `chosen` has the flags that two parties agree on, and `given` this party's others. */
MUST_USE muster_status tree_recipe_check(const options *given, const options *chosen,
                                         muster_error *error);

/* Sets the defaults that are known before the input is read. */
MUST_USE muster_status tree_recipe_fill_model(options *chosen, bool has_link, muster_error *error);

/* Sets the rest, and makes the whole plan. */
MUST_USE muster_status tree_recipe_make_plan(options *chosen, const training_data *data,
                                             size_t peer_heads, training_plan *out,
                                             muster_error *error);

#endif
