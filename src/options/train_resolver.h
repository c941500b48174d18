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
    run_origin origin;
    options chosen; /* The values found so far. The run stores them as text. */
} train_resolver;

/* Borrows `cmd`. Free the result's `chosen` with options_free(). */
train_resolver train_resolver_create(command *cmd, bool is_fresh);

#endif
