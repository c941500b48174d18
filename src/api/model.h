/* A loaded model as the public functions see it. */
#ifndef MUSTER_API_MODEL_H
#define MUSTER_API_MODEL_H

#include <muster/model.h>

#include "recommend/recommender.h"
#include "score/engine.h"

struct muster_model {
    model file;
    engine engine;
    muster_column_info *columns; /* One for each field. */
    muster_output_info outputs[MAX_HEADS];

    /* Only a two-tower model has the fields below. */
    recommender recommender;
    char *names[SIDE_COUNT]; /* The text of the store's names, with a NUL after each. */
};

/* Sets the fields that only a two-tower model has. */
MUST_USE muster_status model_prepare_recommending(muster_model *self, muster_error *error);

#endif
