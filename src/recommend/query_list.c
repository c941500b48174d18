#include "recommend/query_list.h"

#define MOST_KEYS ((size_t)1 << 22)

void query_list_prepare(query_list *self, const schema *layout)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        hasher_prepare(&self->hashers[role], layout,
                       schema_find(layout, side_id_column(layout, role)));
    }
}

static muster_status check_text(span text, const char *what, muster_error *error)
{
    if (text.size > CSV_MAX_CELL) {
        return FAIL(error, MUSTER_INVALID, "the %s is longer than the limit of %s", what,
                    text_size(CSV_MAX_CELL).text);
    }
    return text_valid_prefix(text) == text.size
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "the %s is not UTF-8 text, or holds a NUL", what);
}

muster_status query_list_key(query_list *self, side_role role, span id, uint64_t *key,
                             muster_error *error)
{
    TRY(check_text(id, side_id_flag(role), error));
    return hasher_category_key(&self->hashers[role], cell_trim(id), &self->scratch, key, error);
}

muster_status query_list_add(query_list *self, user_query query, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->keys, self->keys.count, error));
    if (query.history_count > 0) {
        TRY(ARRAY_APPEND(&self->keys, query.history, query.history_count, error));
    }
    return ARRAY_APPEND(&self->queries, &query, 1, error);
}

muster_status query_list_add_user(query_list *self, span id, int64_t time, muster_error *error)
{
    user_query query = {.time = time};
    TRY(query_list_key(self, SIDE_USERS, id, &query.user, error));
    return query_list_add(self, query, error);
}

muster_status query_list_add_item(query_list *self, span id, muster_error *error)
{
    user_query *last = &self->queries.at[self->queries.count - 1];
    uint64_t key;
    TRY(query_list_key(self, SIDE_ITEMS, id, &key, error));
    const bool is_present = key != self->hashers[SIDE_ITEMS].missing_key;
    TRY(ARRAY_APPEND(&self->keys, &key, is_present, error));
    last->has_history = true;
    last->history_count += is_present;
    return MUSTER_OK;
}

muster_status query_list_add_items(query_list *self, span cell, muster_error *error)
{
    TRY(check_text(cell, SCHEMA_HISTORY, error));
    self->queries.at[self->queries.count - 1].has_history = true;
    list_reader list = list_open(cell_trim(cell), self->hashers[SIDE_ITEMS].rules);
    while (list.rest.size > 0) {
        span id;
        TRY(list_next(&list, &id, &self->scratch.unquoted, error));
        TRY(query_list_add_item(self, id, error));
    }
    return MUSTER_OK;
}

bool query_list_is_full(const query_list *self, size_t most)
{
    return self->queries.count >= most || self->keys.count >= MOST_KEYS;
}

const user_query *query_list_queries(query_list *self)
{
    const uint64_t *next = self->keys.at;
    for (size_t i = 0; i < self->queries.count; i++) {
        self->queries.at[i].history = next;
        next += self->queries.at[i].history_count;
    }
    return self->queries.at;
}

void query_list_free(query_list *self)
{
    free(self->queries.at);
    free(self->keys.at);
    cell_scratch_free(&self->scratch);
}
