/* Queries that wait to be answered together. The list owns their histories, and reads ids from text
 * as the encoder reads cells. */
#ifndef MUSTER_RECOMMEND_QUERY_LIST_H
#define MUSTER_RECOMMEND_QUERY_LIST_H

#include "score/tower_model.h"

/* Starts as all zeros. Only the functions that take text need query_list_prepare(). */
typedef struct {
    ARRAY(user_query) queries;        /* Their `history` is set by query_list_queries(). */
    u64_array keys;                   /* The histories, one after another. */
    field_hasher hashers[SIDE_COUNT]; /* Of the user's column and the item's. */
    cell_scratch scratch;
} query_list;

/* Borrows `layout`, which is a two-tower model's schema. */
void query_list_prepare(query_list *self, const schema *layout);

/* Sets *key to that of a user's or an item's id. Refuses text that could not be a cell. */
MUST_USE muster_status query_list_key(query_list *self, side_role role, span id, uint64_t *key,
                                      muster_error *error);

/* Appends a copy of `query` and of its history. */
MUST_USE muster_status query_list_add(query_list *self, user_query query, muster_error *error);

/* Appends a query for the user `id`, which may be empty. */
MUST_USE muster_status query_list_add_user(query_list *self, span id, int64_t time,
                                           muster_error *error);

/* Gives the last query a history, and appends the item `id` to that unless it is missing. */
MUST_USE muster_status query_list_add_item(query_list *self, span id, muster_error *error);

/* The same for each item of a list's cell, such as a|b. */
MUST_USE muster_status query_list_add_items(query_list *self, span cell, muster_error *error);

/* Whether it has `most` queries, or histories so long that no more should be added. */
bool query_list_is_full(const query_list *self, size_t most);

/* The queries, which are valid until the list changes. */
const user_query *query_list_queries(query_list *self);

static inline void query_list_clear(query_list *self)
{
    self->queries.count = self->keys.count = 0;
}

void query_list_free(query_list *self);

#endif
