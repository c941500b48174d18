/* Resolves the flags of `train` that shape the model. Each takes the first value that it finds in:
 * the user's flags, the other party's, the settings of the model of --init-from, and the defaults
 * of its recipe (recipe.h). */
#ifndef MUSTER_OPTIONS_TRAIN_RESOLVER_H
#define MUSTER_OPTIONS_TRAIN_RESOLVER_H

#include "options/command.h"
#include "train/train.h"

typedef struct {
    settings_resolver base;
    command *cmd;
    bool is_fresh;
    /* The run makes a label holder's own model (party/fallback.h). So it may go on from a half,
     * needs no column but the label, and flips no labels. */
    bool is_own_model;
    run_origin origin;    /* As choose_input() was last given it. */
    const json_t *agreed; /* Borrowed: the users' flags, as choose_input() was last given them. */
} train_resolver;

/* Borrows `cmd`. */
train_resolver train_resolver_create(command *cmd, bool is_fresh);

#endif
