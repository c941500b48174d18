/* Scores a user and an item with only some of their columns, for the explanations of a two-tower
 * model. Its rows hold no cells of the side tables, so the mixer replaces those tables instead. */
#ifndef MUSTER_SCORE_TOWER_MIXER_H
#define MUSTER_SCORE_TOWER_MIXER_H

#include "score/row_columns.h"
#include "score/tower_model.h"

/* One thread's, for one model. Starts as all zeros. */
typedef struct {
    altered_model *copy;           /* NULL until the first score. */
    tower_model altered;           /* Reads `copy`. */
    row_columns sides[SIDE_COUNT]; /* The columns of each side table. */
    u64_array mixed;               /* The one row of a replaced table. */
    f32_array item;                /* The item's vector. */
    tower_workspace work;
} tower_mixer;

/* The row that is explained. */
typedef struct {
    user_query query;
    uint64_t item; /* Its key. */
} tower_pair;

/* Sets *score to what the pair gets with its own cells in the columns `kept` of `all`, and blank
 * ones in the others. The user and the time only find the other cells, so they change nothing. */
MUST_USE muster_status tower_mixer_score(tower_mixer *self, tower_model of, const row_columns *all,
                                         range kept, const tower_pair *pair, float *score,
                                         muster_error *error);

void tower_mixer_free(tower_mixer *self);

#endif
