/* Permutation importance for a two-tower model: how far its NDCG falls when the histories are
 * shuffled among the rows, or a side table's column among that table's rows. It is measured on a
 * sample, which score/importance.h draws. */
#ifndef MUSTER_RECOMMEND_TOP_IMPORTANCE_H
#define MUSTER_RECOMMEND_TOP_IMPORTANCE_H

#include "recommend/top_measures.h"
#include "score/importance.h"

/* Each row is ranked among all items for each column, so fewer are taken than for other models. */
#define TOP_IMPORTANCE_MAX_ROWS ((size_t)20000)

/* Offers the next row to the sample. */
MUST_USE muster_status top_importance_add(importance *sample, const measured_row *row,
                                          muster_error *error);

/* Sets *out to an object that has the fall for the history and for each side table's column in
 * `columns`, with the largest first. It leaves the rows that it used in `sample->sampled`. */
MUST_USE muster_status top_importance_measure(importance *sample, const top_measures *of,
                                              const row_columns *columns, job_events *events,
                                              json_t **out, muster_error *error);

#endif
