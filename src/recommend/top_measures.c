#include "recommend/top_measures.h"

#define BATCH_ROWS_PER_THREAD ((size_t)1536)
#define MANY_ROWS_PERCENT 5 /* A few repeats and new items are expected. */

muster_status top_measures_add(top_measures *self, const measured_row *row, muster_error *error)
{
    const uint32_t item =
        (uint32_t)id_names_find(tower_model_names(self->with->of, SIDE_ITEMS), row->item);
    TRY(query_list_add(&self->pending, row->query, error));
    TRY(ARRAY_APPEND(&self->rows, row, 1, error));
    TRY(ARRAY_APPEND(&self->items, &item, 1, error));
    if (row->segment == self->segments.count) {
        TRY(ARRAY_APPEND(&self->segments, &(top_totals){0}, 1, error));
    }
    return query_list_is_full(&self->pending, BATCH_ROWS_PER_THREAD * pool_threads(self->threads))
               ? top_measures_finish(self, error)
               : MUSTER_OK;
}

void top_sums_add(top_sums *self, uint32_t rank, size_t top, double weight)
{
    if (rank != SEARCH_UNRANKED && rank <= top) {
        self->hits += weight;
        self->gains += weight * search_rank_gain(rank);
    }
}

static void add_to_totals(top_totals *totals, item_rank rank, size_t top, double weight)
{
    totals->rows++;
    totals->weight += weight;
    top_sums_add(&totals->by_model, rank.by_model, top, weight);
    top_sums_add(&totals->by_popularity, rank.by_popularity, top, weight);
}

muster_status top_measures_finish(top_measures *self, muster_error *error)
{
    const user_query *queries = query_list_queries(&self->pending);
    const rank_request request = {.count = self->rows.count,
                                  .queries = queries,
                                  .histories = queries,
                                  .items = self->items.at};
    TRY(ARRAY_RESERVE(&self->ranks, request.count, error));
    TRY(recommend_ranks(self->with, self->settings, request, self->threads, self->ranks.at, error));
    for (size_t i = 0; i < request.count; i++) {
        const measured_row *row = &self->rows.at[i];
        const item_rank rank = self->ranks.at[i];
        const bool is_unknown = request.items[i] == self->with->of.model->catalogue.count;
        add_to_totals(&self->all, rank, self->settings.top, row->weight);
        add_to_totals(&self->segments.at[row->segment], rank, self->settings.top, row->weight);
        self->popular_rows += rank.is_popular;
        self->unknown_item_rows += is_unknown;
        self->seen_rows += !is_unknown && rank.by_popularity == SEARCH_UNRANKED;
    }
    query_list_clear(&self->pending);
    self->rows.count = self->items.count = 0;
    return MUSTER_OK;
}

json_t *top_totals_to_json(const top_totals *of)
{
    return json_pack("{so so so so}", "recall", json_figure(of->by_model.hits / of->weight), "ndcg",
                     json_figure(of->by_model.gains / of->weight), "popularity_recall",
                     json_figure(of->by_popularity.hits / of->weight), "popularity_ndcg",
                     json_figure(of->by_popularity.gains / of->weight));
}

static void warn_if_many(const top_measures *self, uint64_t rows, const char *what,
                         job_events *events)
{
    if (rows * 100 >= self->all.rows * MANY_ROWS_PERCENT) {
        job_events_warn(events, "%s of the %s rows have %s", text_count(rows).text,
                        text_count(self->all.rows).text, what);
    }
}

void top_measures_report(const top_measures *self, job_events *events)
{
    warn_if_many(self, self->seen_rows,
                 "an item that their user has seen, which counts as a miss; --include-seen ranks "
                 "such items too",
                 events);
    warn_if_many(self, self->unknown_item_rows,
                 "an item that the model lacks, which counts as a miss", events);
    warn_if_many(self, self->popular_rows,
                 "a user who is unknown or has no history, and who gets the popular items", events);
    if (self->all.by_popularity.gains > 0 &&
        self->all.by_model.gains <= self->all.by_popularity.gains) {
        job_events_warn(events, "on these rows the model ranks no better than popularity does");
    }
}

void top_measures_free(top_measures *self)
{
    free(self->segments.at);
    query_list_free(&self->pending);
    free(self->rows.at);
    free(self->items.at);
    free(self->ranks.at);
}
