/* A loaded two-tower model: the vectors of its users and items, and the score of a pair, which is
 * their dot product. */
#ifndef MUSTER_SCORE_TOWER_MODEL_H
#define MUSTER_SCORE_TOWER_MODEL_H

#include "graph/towers.h"
#include "model/model.h"

/* All borrowed. Any number of threads may use it. */
typedef struct {
    const model *model;
    const compute_plan *plan; /* Has the model's graph and layout. */
    const cpu_kernel *kernel;
} tower_model;

/* A user, as a row or a request describes one. */
typedef struct {
    uint64_t user;           /* The key of the user, who may be unknown. */
    int64_t time;            /* Only stored events before it count. ENCODE_NO_TIME is after all. */
    bool has_history;        /* `history` takes the place of the stored events. */
    const uint64_t *history; /* [history_count] borrowed keys of items, oldest first */
    size_t history_count;    /* May be 0. */
} user_query;

/* The memory in which one thread finds users' vectors. Starts as all zeros, and can be reused. */
typedef struct {
    ARRAY(tower_user) users; /* What the tower reads for each query. */
    f32_array vectors;       /* [users][tower_model_dim()] */
    ARRAY(user_event) given; /* The histories that came with the queries. */
    towers towers;
} tower_workspace;

/* A copy of a model whose side tables and catalogue may be replaced, to find what they contribute.
 * It owns nothing, and must not move. */
typedef struct {
    model model;
    compute_plan plan;
} altered_model;

/* The floats in a user's or an item's vector. */
static inline size_t tower_model_dim(tower_model of)
{
    return graph_tower_width(&of.plan->graph);
}

/* The users or the items that the model has names for. */
static inline const id_names *tower_model_names(tower_model of, side_role role)
{
    return &of.model->store.names[role];
}

/* Makes `copy` a copy of `of`, and gives the model that reads it. */
tower_model tower_model_alter(tower_model of, altered_model *copy);

/* The user of `row`, which is number `number` of `rows`. It borrows from the row. */
user_query tower_model_query(tower_model of, const encoded *rows, size_t number,
                             const uint64_t *row);

/* The key of the item of an encoded row. */
static inline uint64_t tower_model_row_item(tower_model of, const uint64_t *row)
{
    return row[of.model->store.id_words[SIDE_ITEMS]];
}

/* Finds the stored events of the query's user that are before its time. */
MUST_USE muster_status tower_model_events(tower_model of, const user_query *query, event_span *out,
                                          muster_error *error);

/* Sets work->users and work->vectors. Query number i has its own columns, and the history of
 * histories[i]. Only a measure of importance makes those two arrays differ. */
MUST_USE muster_status tower_model_users(tower_model of, const user_query *queries,
                                         const user_query *histories, size_t count,
                                         tower_workspace *work, muster_error *error);

/* Computes the vector of one item, as out[dim]. */
MUST_USE muster_status tower_model_item(tower_model of, uint64_t key, tower_workspace *work,
                                        float *out, muster_error *error);

/* Computes the vectors of all the items that have names, as out[items][dim]. */
MUST_USE muster_status tower_model_items(tower_model of, pool *threads, float *out,
                                         muster_error *error);

/* Sets a score for each of the encoded rows. It is 0 if the item is unknown. Neighbouring rows that
 * describe the same user share the work of the user's tower. */
MUST_USE muster_status tower_model_score(tower_model of, const encoded *rows, tower_workspace *work,
                                         float *scores, muster_error *error);

void tower_workspace_free(tower_workspace *self);

#endif
