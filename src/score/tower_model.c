#include "score/tower_model.h"

#include "search/search.h"

#define ROWS_AT_ONCE ((size_t)256)
#define ITEMS_PER_TASK ((size_t)4096)

tower_model tower_model_alter(tower_model of, altered_model *copy)
{
    copy->model = *of.model;
    copy->plan = *of.plan;
    if (copy->plan.layout.items != NULL) {
        copy->plan.layout.items = &copy->model.store.sides[SIDE_ITEMS].table;
    }
    return (tower_model){.model = &copy->model, .plan = &copy->plan, .kernel = of.kernel};
}

user_query tower_model_query(tower_model of, const encoded *rows, size_t number,
                             const uint64_t *row)
{
    const row_event event =
        rows->events.count > 0 ? rows->events.at[number] : (row_event){.time = ENCODE_NO_TIME};
    user_query out = {.user = row[of.model->store.id_words[SIDE_USERS]],
                      .time = event.time,
                      .has_history = event.has_history};
    if (event.has_history) {
        const row_layout *layout = &of.model->schema.layout;
        const uint64_t *cell = row + row_fixed_words(layout);
        for (size_t i = 0; i < layout->multis; i++) {
            cell += 1 + *cell;
        }
        out.history = cell + 1;
        out.history_count = *cell - 1; /* The last key is that of the row's own item. */
    }
    return out;
}

muster_status tower_model_events(tower_model of, const user_query *query, event_span *out,
                                 muster_error *error)
{
    /* A model's log is in memory, so the events are borrowed and the scratch stays empty. */
    SCOPED(byte_array_free) byte_array scratch = {0};
    return event_log_before(&of.model->store.events, query->user, query->time, SIZE_MAX, &scratch,
                            out, error);
}

static towers *towers_for(tower_model of, tower_workspace *work)
{
    work->towers.store = &of.model->store;
    work->towers.plan = of.plan;
    work->towers.source = (params *)&of.model->params; /* Pulling from a model changes nothing. */
    work->towers.kernel = of.kernel;
    return &work->towers;
}

muster_status tower_model_users(tower_model of, const user_query *queries,
                                const user_query *histories, size_t count, tower_workspace *work,
                                muster_error *error)
{
    size_t given = 0;
    for (size_t i = 0; i < count; i++) {
        given += histories[i].history_count;
    }
    TRY(ARRAY_RESERVE(&work->given, given, error));
    TRY(ARRAY_RESERVE(&work->users, count, error));
    TRY(ARRAY_RESERVE(&work->vectors, count * tower_model_dim(of), error));
    user_event *next = work->given.at;
    for (size_t i = 0; i < count; i++) {
        const user_query *from = &histories[i];
        tower_user *user = &work->users.at[i];
        *user = (tower_user){.key = queries[i].user,
                             .history = {.at = next, .count = from->history_count}};
        for (size_t event = 0; event < from->history_count; event++) {
            *next++ = (user_event){.item = from->history[event]};
        }
        TRY(from->has_history ? MUSTER_OK : tower_model_events(of, from, &user->history, error));
    }
    return towers_of_users(towers_for(of, work), work->users.at, count, work->vectors.at, error);
}

muster_status tower_model_item(tower_model of, uint64_t key, tower_workspace *work, float *out,
                               muster_error *error)
{
    return towers_of_items(towers_for(of, work), &key, 1, out, error);
}

/* A call of tower_model_items(), as its tasks see it. */
typedef struct {
    tower_model of;
    float *out;
} items_job;

static muster_status compute_items(void *context, size_t task, size_t thread, muster_error *error)
{
    const items_job *job = context;
    const id_names *items = tower_model_names(job->of, SIDE_ITEMS);
    const size_t first = task * ITEMS_PER_TASK;
    SCOPED(tower_workspace_free) tower_workspace work = {0};
    return towers_of_items(towers_for(job->of, &work), items->keys + first,
                           MIN(ITEMS_PER_TASK, items->count - first),
                           job->out + first * tower_model_dim(job->of), error);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the tasks write to `out`. */
muster_status tower_model_items(tower_model of, pool *threads, float *out, muster_error *error)
{
    items_job job = {.of = of, .out = out};
    return pool_run(threads, divide_up(tower_model_names(of, SIDE_ITEMS)->count, ITEMS_PER_TASK),
                    compute_items, &job, error);
}

static bool is_same_user(const user_query *one, const user_query *other)
{
    return one->user == other->user && one->time == other->time &&
           one->has_history == other->has_history && one->history_count == other->history_count &&
           (one->history_count == 0 ||
            memcmp(one->history, other->history, one->history_count * sizeof *one->history) == 0);
}

muster_status tower_model_score(tower_model of, const encoded *rows, tower_workspace *work,
                                float *scores, muster_error *error)
{
    const id_names *names = tower_model_names(of, SIDE_ITEMS);
    const uint64_t *row = rows->words.at;
    for (size_t first = 0; first < rows->count; first += ROWS_AT_ONCE) {
        const size_t count = MIN(ROWS_AT_ONCE, rows->count - first);
        user_query queries[ROWS_AT_ONCE];
        size_t row_queries[ROWS_AT_ONCE];
        size_t row_items[ROWS_AT_ONCE];
        size_t users = 0;
        for (size_t i = 0; i < count; i++, row += row_words(row)) {
            queries[users] = tower_model_query(of, rows, first + i, row);
            users += users == 0 || !is_same_user(&queries[users - 1], &queries[users]);
            row_queries[i] = users - 1;
            row_items[i] = id_names_find(names, tower_model_row_item(of, row));
        }
        TRY(tower_model_users(of, queries, queries, users, work, error));
        for (size_t i = 0; i < count; i++) {
            const float *user = work->vectors.at + row_queries[i] * tower_model_dim(of);
            scores[first + i] =
                row_items[i] < names->count
                    ? search_score(&of.model->catalogue, of.kernel, user, (uint32_t)row_items[i])
                    : 0;
        }
    }
    return MUSTER_OK;
}

void tower_workspace_free(tower_workspace *self)
{
    free(self->users.at);
    free(self->vectors.at);
    free(self->given.at);
    towers_free(&self->towers);
}
