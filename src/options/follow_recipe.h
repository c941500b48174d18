/* What differs in the flags of `train --follow`: its defaults, and those that it refuses. */
#ifndef MUSTER_OPTIONS_FOLLOW_RECIPE_H
#define MUSTER_OPTIONS_FOLLOW_RECIPE_H

#include "follow/follow.h"
#include "options/command.h"

/* For any run. Refuses, by name, each flag that cannot apply with --follow, or only with it. */
MUST_USE muster_status follow_recipe_check(const command *cmd, muster_error *error);

/* The refusal of two towers, for when only the model of --init-from has shown them. */
MUST_USE muster_status follow_recipe_refuse_towers(muster_error *error);

/* Sets the defaults that differ. Call it before any others are set or inherited. */
MUST_USE muster_status follow_recipe_fill(options *chosen, muster_error *error);

/* Borrows from `cmd`, but for `column_flags`, which the caller releases. */
follow_settings follow_recipe_settings(const command *cmd);

#endif
