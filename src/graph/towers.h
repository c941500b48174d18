/* The vectors that a two-tower model gives users and items. An item's score for a user is the dot
 * product of their vectors. Validation, the export and every command get them here.
 *
 * The last float of an item's vector is its bias, and the others have a length below 1. How alike
 * two items are is the dot product of their vectors without that float. */
#ifndef MUSTER_GRAPH_TOWERS_H
#define MUSTER_GRAPH_TOWERS_H

#include "feature_store/feature_store.h"
#include "graph/compute.h"

#define TOWERS_USUAL_BATCH_ROWS ((size_t)256) /* That go through a tower at once. */

/* A user whose vector is wanted. */
typedef struct {
    uint64_t key; /* Finds the user's columns in --users. An unknown user's are missing. */
    /* The user's items, of which the times are not read. A model that has a time reads the last
     * SEQUENCE_MAX_EVENTS of them, so the oldest comes first. Any other model reads each distinct
     * item once, in whatever order they come, up to ROW_MAX_TOWER_EVENTS of them. */
    event_span history;
} tower_user;

/* Fills outputs[rows->count][graph_output_width()] as a slice_job that does not train would. */
typedef muster_status (*tower_runner)(void *context, const row_list *rows, float *outputs,
                                      muster_error *error);

/* One thread's means of computing vectors. Set the fields down to `context` that apply, and leave
 * the rest zero. Everything that is set is borrowed. */
typedef struct {
    const feature_store *store; /* The model's. */
    const compute_plan *plan;   /* Only its graph and its layout matter. */
    size_t batch_rows;          /* How many vectors are computed at once, or 0 for one slice's. */
    params *source;             /* The parameters, unless `run` is set. */
    const cpu_kernel *kernel;   /* Needed with `source`. */
    tower_runner run;           /* Has the rows computed elsewhere, such as by an executor. */
    void *context;              /* The first argument of `run`. */

    u64_array words;           /* The rows of one batch. */
    row_list rows;             /* Where each of them begins. */
    pair_array sorted;         /* Scratch that puts one history in order. */
    u64_array history;         /* The keys of one row's history. */
    f32_array outputs;         /* Of one batch. */
    slice_workspace workspace; /* Used with `source`. */
} towers;

/* Fills out[count][graph_tower_width()]. A user with no item that the model has learned, and with
 * no columns, gets zeros. A vector does not depend on the other users of the call. */
MUST_USE muster_status towers_of_users(towers *self, const tower_user *users, size_t count,
                                       float *out, muster_error *error);

/* Fills out[count][graph_tower_width()] for the items that have `keys`. An item that the model has
 * not learned gets its vector from its columns in --items, and zeros if it has none. */
MUST_USE muster_status towers_of_items(towers *self, const uint64_t *keys, size_t count, float *out,
                                       muster_error *error);

void towers_free(towers *self);

#endif
