/* The public functions of a loaded two-tower model, over recommend/recommender.h. */
#include <muster/recommend.h>

#include "api/arguments.h"
#include "api/model.h"
#include "recommend/query_list.h"

/* Where the name of id number `number` begins, once a NUL follows each earlier one. */
static size_t name_start(const id_names *names, size_t number)
{
    return names->starts[number] + number;
}

muster_status model_prepare_recommending(muster_model *self, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const id_names *names = &self->file.store.names[role];
        TRY(ALLOCATE(&self->names[role], name_start(names, names->count), error));
        for (size_t i = 0; i < names->count; i++) {
            const span name = id_names_at(names, i);
            memcpy(self->names[role] + name_start(names, i), name.data, name.size);
        }
    }
    return recommender_open(&self->recommender, engine_towers(&self->engine), error);
}

static const char *name_at(const muster_model *self, side_role role, size_t index)
{
    const id_names *names = &self->file.store.names[role];
    return index < names->count ? self->names[role] + name_start(names, index) : NULL;
}

bool muster_model_recommends(const muster_model *self)
{
    return self->file.schema.is_retrieval;
}

size_t muster_model_item_count(const muster_model *self)
{
    return self->file.store.names[SIDE_ITEMS].count;
}

const char *muster_model_item_at(const muster_model *self, size_t index)
{
    return name_at(self, SIDE_ITEMS, index);
}

size_t muster_model_user_count(const muster_model *self)
{
    return self->file.store.names[SIDE_USERS].count;
}

const char *muster_model_user_at(const muster_model *self, size_t index)
{
    return name_at(self, SIDE_USERS, index);
}

static span text_or_empty(const char *text)
{
    return span_of(text != NULL ? text : "");
}

static muster_status find_list(const muster_model *self, const muster_query *query,
                               recommend_workspace *work, muster_error *error)
{
    const recommend_settings settings = {
        .top = query->top, .includes_seen = query->include_seen, .is_exact = query->exact};
    if ((query->like != NULL) == (query->user != NULL || query->history != NULL)) {
        return FAIL(error, MUSTER_INVALID, "give a user, a history or both, or else `like`");
    }
    SCOPED(query_list_free) query_list asked = {0};
    query_list_prepare(&asked, &self->file.schema);
    if (query->like != NULL) {
        uint64_t key;
        TRY(query_list_key(&asked, SIDE_ITEMS, span_of(query->like), &key, error));
        return recommend_like(&self->recommender, settings, key, span_of(query->like), work, error);
    }
    TRY(query_list_add_user(&asked, text_or_empty(query->user), ENCODE_NO_TIME, error));
    asked.queries.at[0].has_history = query->history != NULL;
    for (size_t i = 0; query->history != NULL && i < query->history_count; i++) {
        TRY(query_list_add_item(&asked, text_or_empty(query->history[i]), error));
    }
    return recommend_top(&self->recommender, settings, query_list_queries(&asked), 1, work, error);
}

muster_status muster_model_recommend(const muster_model *self, const muster_query *query,
                                     muster_recommendation *found, size_t *count,
                                     muster_error *error)
{
    error = OR_UNREAD(error);
    *count = 0;
    muster_query asked;
    TRY(argument_options(query, &asked, sizeof asked, error));
    TRY(recommender_check(&self->file, error));
    if (found == NULL && asked.top > 0) {
        return FAIL(error, MUSTER_INVALID, "the array for the recommendations is NULL");
    }
    SCOPED(recommend_workspace_free) recommend_workspace work = {0};
    const locale_t callers = uselocale(self->engine.c_locale);
    const muster_status status = find_list(self, &asked, &work, error);
    uselocale(callers);
    TRY(status);
    const recommend_list list = recommend_list_at(&work, 0);
    for (; *count < MIN(list.count, asked.top); ++*count) {
        const search_hit hit = list.hits[*count];
        found[*count] = (muster_recommendation){.item = name_at(self, SIDE_ITEMS, hit.item),
                                                .score = hit.score};
    }
    return MUSTER_OK;
}

const muster_recommendations *muster_job_recommendations(const muster_job *job)
{
    const muster_recommendations *lists = &job->cmd.lists.view;
    return job->result != NULL && lists->top > 0 ? lists : NULL;
}
