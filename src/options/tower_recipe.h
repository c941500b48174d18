/* What differs in the flags of a two-tower model: its defaults, and those that it refuses. As in
 * recipe.h, a function sets only the flags that are still unset. */
#ifndef MUSTER_OPTIONS_TOWER_RECIPE_H
#define MUSTER_OPTIONS_TOWER_RECIPE_H

#include "options/recipe.h"

/* Whether the flags and the model of --init-from, which may be NULL, ask for two towers. */
bool tower_recipe_applies(const options *given, const model *parent);

/* Refuses, by name, each flag that cannot apply to two towers. */
MUST_USE muster_status tower_recipe_check(const options *given, const model *parent,
                                          muster_error *error);

/* Sets the defaults that are known before the input is read. Call it before recipe_fill_model(). */
MUST_USE muster_status tower_recipe_fill_model(options *chosen, bool has_times,
                                               muster_error *error);

/* Takes the place of recipe_fill_steps(). */
MUST_USE muster_status tower_recipe_fill_steps(options *chosen, const training_data *data,
                                               recipe_extras *extras, muster_error *error);

#endif
