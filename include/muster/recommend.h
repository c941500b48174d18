/* Recommendations from a loaded two-tower model. They are those of `muster recommend`, bit for bit.
 *
 *     muster_recommendation found[10];
 *     size_t count;
 *     const muster_query query = {.size = sizeof query, .user = "u17", .top = 10};
 *     muster_model_recommend(model, &query, found, &count, &error);
 *
 * Ids are UTF-8, and are read as cells are, so " 7.0" names the id 7. Any number of threads may use
 * one model at once. */
#ifndef MUSTER_RECOMMEND_H
#define MUSTER_RECOMMEND_H

#include <muster/model.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_NO_ITEM UINT32_MAX

/* What to recommend for. Give `user`, `history` or both, or else `like`. */
typedef struct {
    size_t size;      /* sizeof(muster_query), so that later releases may append fields. */
    const char *user; /* The user's id, or NULL. */
    /* [history_count] items, oldest first, in place of the user's stored ones. NULL stands for the
     * stored ones, and any other pointer with a count of 0 for an empty history. */
    const char *const *history;
    size_t history_count; /* Of `history`. */
    const char *like;     /* An item whose nearest items are wanted, or NULL. */
    size_t top;           /* The most items to give. */
    bool include_seen;    /* Also gives the items of the user's events and of `history`. */
    bool exact;           /* Scores every item, even if the model has an index. */
} muster_query;

/* One recommended item. */
typedef struct {
    const char *item; /* Its id as the training data had it. Owned by the model. */
    /* A difference of 1 is a factor of about e in likelihood. It is NaN if the model knows nothing
     * of the user's history, and the item is given for being popular. */
    float score;
} muster_recommendation;

/* Whether the model is a two-tower model. For any other, the counts below are 0. */
MUSTER_API bool muster_model_recommends(const muster_model *self);

/* The items that the model chooses among. */
MUSTER_API size_t muster_model_item_count(const muster_model *self);

/* The id of item number `index`, or NULL past the last. Owned by the model. */
MUSTER_API const char *muster_model_item_at(const muster_model *self, size_t index);

/* The users whose events the model keeps. */
MUSTER_API size_t muster_model_user_count(const muster_model *self);

/* The id of user number `index`, or NULL past the last. Owned by the model. */
MUSTER_API const char *muster_model_user_at(const muster_model *self, size_t index);

/* Writes *count items to `found`, best first, on the calling thread. `found` has room for the
 * query's `top`, or for all of the model's items if those are fewer. An unknown `like` is
 * MUSTER_INVALID. */
MUSTER_API MUSTER_MUST_USE muster_status muster_model_recommend(const muster_model *self,
                                                                const muster_query *query,
                                                                muster_recommendation *found,
                                                                size_t *count, muster_error *error);

/* The lists of a "recommend" job. Owned by the job; later releases may append fields. */
typedef struct {
    /* One for each row of USERS in input order, or else one for each user. With "like" it is 1. */
    size_t lists;
    size_t top; /* The places in each list: the option "top", or the items if those are fewer. */
    /* [lists] numbers for muster_model_user_at(). NULL if the job had USERS or "like". */
    const uint32_t *users;
    /* [lists][top] numbers for muster_model_item_at(), best first. MUSTER_NO_ITEM fills a list that
     * is short, and that of a row that "skip-bad-rows" left out. */
    const uint32_t *items;
    const float *scores; /* [lists][top] as in muster_recommendation */
} muster_recommendations;

/* After a "recommend" job from muster_model_command() has succeeded without the option "out": its
 * lists, which all cores computed. Otherwise NULL. */
MUSTER_API const muster_recommendations *muster_job_recommendations(const muster_job *job);

#ifdef __cplusplus
}
#endif

#endif
