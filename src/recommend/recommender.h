/* Finds users' best items with a two-tower model. Every way to recommend goes through it: the
 * command, `eval`, the server, C and Python. Any number of threads may use one recommender.
 *
 * Items are ordered by falling score, and then by rising number, which is the order of their keys.
 * A user's list does not depend on the other users of a call. The items that a user has seen are
 * those of the user's stored events and of a history that was given.
 *
 * A user whose history has no item that the model knows gets the popular items instead
 * (search/popularity.h), whose scores are NaN. */
#ifndef MUSTER_RECOMMEND_RECOMMENDER_H
#define MUSTER_RECOMMEND_RECOMMENDER_H

#include "gpu/gpu_scorer.h"
#include "gpu/gpu_search.h"
#include "score/tower_model.h"
#include "search/popularity.h"

#define RECOMMEND_USUAL_TOP 10

/* Starts as all zeros. */
typedef struct {
    tower_model of;
    popular_order popular;
    gpu_search *gpu;        /* Owned. If it is not NULL, it finds the lists, and always exactly. */
    gpu_scorer *gpu_towers; /* Owned. If it is not NULL, it computes the users' vectors. */
} recommender;

typedef struct {
    size_t top;         /* The most items in a list. It may exceed the number of items. */
    bool includes_seen; /* Leaves no item out. */
    bool is_exact;      /* Scans every item, even if the catalogue has an index. */
} recommend_settings;

/* The memory in which one thread recommends. Starts as all zeros, and can be reused.
 *
 * Each query has a slot. The queries that are searched have the first slots, in their order, and
 * those that get popular items have the rest. */
typedef struct {
    tower_workspace towers;              /* Its vectors are those of the searched slots. */
    u32_array slots;                     /* The slot of each query. */
    size_t searched;                     /* How many slots are searched. */
    u32_array seen;                      /* The items that `exclusions` point to. */
    ARRAY(search_exclusions) exclusions; /* For each slot. */
    size_t top;                          /* The places that each slot has in `hits`. */
    ARRAY(search_hit) hits;              /* [slots][top] */
    u32_array counts;                    /* For each slot, its hits or its target's rank. */
    u32_array targets;                   /* For each slot, the item whose rank is wanted. */
} recommend_workspace;

/* One query's result. It borrows from the workspace. */
typedef struct {
    const search_hit *hits; /* [count] best first */
    size_t count;           /* Below `top` only if there are no more items to give. */
    bool is_popular;        /* The items are the popular ones. */
} recommend_list;

/* Refuses a model that has no towers, and says how to train one that has. */
MUST_USE muster_status recommender_check(const model *of, muster_error *error);

/* Borrows what `of` does. Close `self` even after a failure. */
MUST_USE muster_status recommender_open(recommender *self, tower_model of, muster_error *error);
void recommender_close(recommender *self);

/* From now on a GPU computes the users' vectors and finds the lists, which may have up to
 * `settings.top` items. Borrows `events`, for a warning. */
MUST_USE muster_status recommender_use_gpu(recommender *self, recommend_settings settings,
                                           job_events *events, muster_error *error);

/* The places that a list needs. */
static inline size_t recommender_list_size(const recommender *self, recommend_settings settings)
{
    return MIN(settings.top, tower_model_names(self->of, SIDE_ITEMS)->count);
}

/* How many of `count` queries a thread should take at once. It keeps all threads busy, and bounds
 * the memory that the lists of `list_size` places take. */
size_t recommend_block_size(size_t count, size_t list_size, const pool *threads);

/* Finds the lists of `count` queries. */
MUST_USE muster_status recommend_top(const recommender *self, recommend_settings settings,
                                     const user_query *queries, size_t count,
                                     recommend_workspace *work, muster_error *error);

/* Finds one list: the other items that are nearest to the item with `key`, exactly. An item that
 * the model has learned nothing of is MUSTER_INVALID, and the message calls it `name`. */
MUST_USE muster_status recommend_like(const recommender *self, recommend_settings settings,
                                      uint64_t key, span name, recommend_workspace *work,
                                      muster_error *error);

/* The list of query number `query` of the last call. */
recommend_list recommend_list_at(const recommend_workspace *work, size_t query);

/* The vectors of the queries that would be searched, and the items that they leave out. The result
 * borrows from `work`. It needs no catalogue, so an index can be built from it. */
MUST_USE muster_status recommend_searches(tower_model of, const user_query *queries, size_t count,
                                          recommend_workspace *work, search_queries *out,
                                          muster_error *error);

/* Where an item stands in a user's list of all items. Places count from 1. An item that is unknown
 * or is left out has SEARCH_UNRANKED. */
typedef struct {
    uint32_t by_model;      /* In what recommend_top() gives with `is_exact`. */
    uint32_t by_popularity; /* Among the popular items. */
    bool is_popular;        /* The user gets the popular items, so the two are equal. */
} item_rank;

/* Some users, each with one item. All borrowed. */
typedef struct {
    size_t count;
    const user_query *queries;
    const user_query *histories; /* As in tower_model_users(). Seen items follow `queries`. */
    const uint32_t *items;       /* Each item's number, or the number of items if it is unknown. */
} rank_request;

/* Fills out[count], on all threads of a pool. */
MUST_USE muster_status recommend_ranks(const recommender *self, recommend_settings settings,
                                       rank_request request, pool *threads, item_rank *out,
                                       muster_error *error);

void recommend_workspace_free(recommend_workspace *self);

#endif
