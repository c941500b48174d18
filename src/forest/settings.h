/* What decides how trees are grown. */
#ifndef MUSTER_FOREST_SETTINGS_H
#define MUSTER_FOREST_SETTINGS_H

#include <stddef.h>

#define TREES_MODEL "trees" /* For --model. */
#define USUAL_PARTNER_DEPTH 2

/* All zeros in the plan of any other model. */
typedef struct {
    size_t depth;         /* The most splits on the way to a leaf. At least 1. */
    size_t partner_depth; /* The levels that may use the partner's features. 0 with no partner. */
    double rate;          /* A leaf takes this share of Newton's step. */
    double l2;            /* Is added to a leaf's hessian, which pulls its value towards zero. */
} tree_settings;

#endif
