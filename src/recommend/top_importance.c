#include "recommend/top_importance.h"

#include "base/random.h"

/* The words of a sampled row, after its header. The keys of its history follow. */
enum {
    SAMPLED_USER = 1,
    SAMPLED_ITEM,
    SAMPLED_TIME,
    SAMPLED_HAS_HISTORY,
    SAMPLED_WORDS,
};

/* One column's result. */
typedef struct {
    const char *name;
    double fall;
} column_fall;

typedef struct {
    const importance *sample;
    const top_measures *of;
    user_query *queries;      /* [rows + 1] in random order, and then the first again */
    uint32_t *items;          /* [rows] */
    item_rank *ranks;         /* [rows] */
    altered_model *copy;      /* Has the table that is shuffled. */
    u64_array starts;         /* Of the shuffled table. */
    u64_array words;          /* Of the shuffled table. */
    float *vectors;           /* [items][dim] under a shuffled table of items */
    float *panels;            /* The same, as a catalogue has them. */
    ARRAY(column_fall) falls; /* With the largest first. */
} measurement;

static void measurement_free(measurement *self)
{
    free(self->queries);
    free(self->items);
    free(self->ranks);
    free(self->copy);
    free(self->starts.at);
    free(self->words.at);
    free(self->vectors);
    free(self->panels);
    free(self->falls.at);
}

muster_status top_importance_add(importance *sample, const measured_row *row, muster_error *error)
{
    const user_query *query = &row->query;
    AUTO_FREE uint64_t *words = NULL;
    TRY(ALLOCATE(&words, SAMPLED_WORDS + query->history_count, error));
    words[0] = row_header(SAMPLED_WORDS + query->history_count, false, row->weight);
    words[SAMPLED_USER] = query->user;
    words[SAMPLED_ITEM] = row->item;
    words[SAMPLED_TIME] = (uint64_t)query->time;
    words[SAMPLED_HAS_HISTORY] = query->has_history;
    for (size_t i = 0; i < query->history_count; i++) {
        words[SAMPLED_WORDS + i] = query->history[i];
    }
    return importance_add(sample, words, error);
}

static const uint64_t *sampled_row(const measurement *self, size_t number)
{
    return self->sample->words.at + self->sample->sampled.at[number].value;
}

static muster_status list_queries(measurement *self, muster_error *error)
{
    const id_names *items = tower_model_names(self->of->with->of, SIDE_ITEMS);
    const size_t count = self->sample->sampled.count;
    TRY(ALLOCATE(&self->queries, count + 1, error));
    TRY(ALLOCATE(&self->items, count, error));
    TRY(ALLOCATE(&self->ranks, count, error));
    for (size_t i = 0; i < count; i++) {
        const uint64_t *row = sampled_row(self, i);
        self->queries[i] = (user_query){.user = row[SAMPLED_USER],
                                        .time = (int64_t)row[SAMPLED_TIME],
                                        .has_history = row[SAMPLED_HAS_HISTORY] != 0,
                                        .history = row + SAMPLED_WORDS,
                                        .history_count = row_words(row) - SAMPLED_WORDS};
        self->items[i] = (uint32_t)id_names_find(items, row[SAMPLED_ITEM]);
    }
    self->queries[count] = self->queries[0];
    return MUSTER_OK;
}

/* The sample's NDCG. With `shuffles_histories`, each row has the history of the next. */
static muster_status measure_ndcg(measurement *self, tower_model of, bool shuffles_histories,
                                  double *out, muster_error *error)
{
    recommender with = *self->of->with;
    with.of = of;
    const rank_request request = {.count = self->sample->sampled.count,
                                  .queries = self->queries,
                                  .histories = self->queries + shuffles_histories,
                                  .items = self->items};
    TRY(recommend_ranks(&with, self->of->settings, request, self->of->threads, self->ranks, error));
    top_sums sums = {0};
    double total = 0;
    for (size_t i = 0; i < request.count; i++) {
        const double weight = row_weight(sampled_row(self, i));
        top_sums_add(&sums, self->ranks[i].by_model, self->of->settings.top, weight);
        total += weight;
    }
    *out = total > 0 ? sums.gains / total : 0;
    return MUSTER_OK;
}

/* Shuffles column number `column` of a side table of the copy. The table is in the order of its
 * keys, which are hashes, so taking each row's cell from a row some places on is a shuffle. */
static muster_status shuffle_column(measurement *self, side_role role, size_t column,
                                    muster_error *error)
{
    side_data *side = &self->copy->model.store.sides[role];
    const side_table from = side->table;
    SCOPED(row_columns_free) row_columns own = {0};
    TRY(row_columns_of_side(&own, side, error));
    const uint64_t draw = random_stream(self->sample->seed, RANDOM_IMPORTANCE, 1);
    const size_t shift = 1 + random_below(draw, MAX(from.count, 1) - 1);
    TRY(ARRAY_RESERVE(&self->starts, from.count + 1, error));
    self->starts.at[0] = self->words.count = 0;
    for (size_t i = 0; i < from.count; i++) {
        TRY(row_columns_mix(&own, from.words + from.starts[i],
                            from.words + from.starts[(i + shift) % from.count], column, column + 1,
                            &self->words, error));
        self->starts.at[i + 1] = self->words.count;
    }
    side->table.starts = self->starts.at;
    side->table.words = self->words.at;
    return MUSTER_OK;
}

/* Gives the copy the catalogue that follows from its table of items. */
static muster_status remake_catalogue(measurement *self, tower_model altered, muster_error *error)
{
    catalogue *items = &self->copy->model.catalogue;
    if (self->vectors == NULL) {
        TRY(ALLOCATE(&self->vectors, items->count * items->dim, error));
        TRY(ALLOCATE(&self->panels, catalogue_floats(items->count, items->dim), error));
    }
    TRY(tower_model_items(altered, self->of->threads, self->vectors, error));
    catalogue_pack(self->vectors, items->count, items->dim, NULL, self->panels);
    *items = (catalogue){.count = items->count, .dim = items->dim, .panels = self->panels};
    return MUSTER_OK;
}

static muster_status measure_side_column(measurement *self, const row_column *column, double *ndcg,
                                         muster_error *error)
{
    const tower_model of = self->of->with->of;
    const side_role role = column->side;
    const tower_model altered = tower_model_alter(of, self->copy);
    const field *first = of.model->store.sides[role].schema.fields.at;
    TRY(shuffle_column(self, role, (size_t)(column->field - first), error));
    TRY(role == SIDE_ITEMS ? remake_catalogue(self, altered, error) : MUSTER_OK);
    return measure_ndcg(self, altered, false, ndcg, error);
}

/* Inserts a result after those that are at least as large. */
static muster_status add_fall(measurement *self, column_fall added, muster_error *error)
{
    TRY(ARRAY_APPEND(&self->falls, &added, 1, error));
    column_fall *place = self->falls.at + self->falls.count - 1;
    for (; place > self->falls.at && place[-1].fall < added.fall; place--) {
        place[0] = place[-1];
    }
    *place = added;
    return MUSTER_OK;
}

muster_status top_importance_measure(importance *sample, const top_measures *of,
                                     const row_columns *columns, job_events *events, json_t **out,
                                     muster_error *error)
{
    assert(sample->sampled.count > 0);
    TRY(sort_pairs(sample->sampled.at, sample->sampled.count, error));
    sample->sampled.count = MIN(sample->sampled.count, TOP_IMPORTANCE_MAX_ROWS);
    SCOPED(measurement_free) measurement self = {.sample = sample, .of = of};
    TRY(list_queries(&self, error));
    TRY(ALLOCATE(&self.copy, 1, error));
    double usual;
    double shuffled;
    TRY(measure_ndcg(&self, of->with->of, false, &usual, error));
    TRY(measure_ndcg(&self, of->with->of, true, &shuffled, error));
    TRY(add_fall(&self, (column_fall){.name = SCHEMA_HISTORY, .fall = usual - shuffled}, error));
    for (size_t i = 0; i < columns->all.count; i++) {
        if (columns->all.at[i].side != SIDE_COUNT) {
            TRY(job_events_check(events, error));
            TRY(measure_side_column(&self, &columns->all.at[i], &shuffled, error));
            const column_fall found = {.name = columns->names.items[i], .fall = usual - shuffled};
            TRY(add_fall(&self, found, error));
        }
    }
    *out = json_object();
    for (size_t i = 0; i < self.falls.count; i++) {
        json_object_set_new(*out, self.falls.at[i].name, json_figure(self.falls.at[i].fall));
    }
    return MUSTER_OK;
}
