/* The measures of a two-tower model on rows of events. Each row's item is ranked among all the
 * items that its user has not seen, by the model and by popularity. The figures are weighted means
 * over the rows, and do not depend on the threads. */
#ifndef MUSTER_RECOMMEND_TOP_MEASURES_H
#define MUSTER_RECOMMEND_TOP_MEASURES_H

#include "recommend/query_list.h"
#include "recommend/recommender.h"

/* One row. */
typedef struct {
    user_query query;
    uint64_t item;  /* Its key. */
    float weight;   /* In the means. */
    size_t segment; /* Numbered from 0, in order of first appearance. */
} measured_row;

/* Weighted sums over some rows. */
typedef struct {
    double hits;  /* Of the rows whose item is within the top. */
    double gains; /* Of 1 / log2(1 + rank) for those rows. */
} top_sums;

typedef struct {
    uint64_t rows;
    double weight;
    top_sums by_model;
    top_sums by_popularity;
} top_totals;

/* Set the first three fields, which are borrowed, and leave the others zero. */
typedef struct {
    const recommender *with;
    recommend_settings settings;
    pool *threads; /* No other caller may be using it while rows are added. */

    top_totals all;
    ARRAY(top_totals) segments;
    uint64_t popular_rows;      /* Whose users get the popular items. */
    uint64_t seen_rows;         /* Whose item was left out, since the user had seen it. */
    uint64_t unknown_item_rows; /* Whose item the model lacks. */

    query_list pending;       /* The queries of the rows that have not been ranked yet. */
    ARRAY(measured_row) rows; /* Those rows. */
    u32_array items;          /* The number of each one's item. */
    ARRAY(item_rank) ranks;   /* Scratch. */
} top_measures;

/* Copies the row. */
MUST_USE muster_status top_measures_add(top_measures *self, const measured_row *row,
                                        muster_error *error);

/* Brings the totals up to date. */
MUST_USE muster_status top_measures_finish(top_measures *self, muster_error *error);

/* Adds a row of that rank and weight. */
void top_sums_add(top_sums *self, uint32_t rank, size_t top, double weight);

/* The recall and the NDCG of the model and of popularity. NULL if memory runs out. */
json_t *top_totals_to_json(const top_totals *of);

/* Warns of the rows that could not be hits, and of a model that is no better than popularity. */
void top_measures_report(const top_measures *self, job_events *events);

void top_measures_free(top_measures *self);

#endif
