/* Scores rows that have some columns in common, and does those columns' share of the work once.
 *
 * The bottom half of a graph gives sums over the fields, or the fields side by side. So the shared
 * fields are run for one row, every row starts from that result, and only the other fields are
 * looked up and added for each row. The sums are then taken in another order than the engine's,
 * which may change a logit's last bits. */
#ifndef MUSTER_SCORE_SHARED_PASS_H
#define MUSTER_SCORE_SHARED_PASS_H

#include "score/engine.h"

/* The memory in which one thread does that. Starts as all zeros, and can be reused. */
typedef struct {
    byte_array is_shared; /* For each of the engine's columns, whether all rows have one cell. */
    row_layout layout;    /* Of a row that has only the other columns. */
    ARRAY(numeric_field) numerics; /* What `layout` points at. */
    u32_array fields;              /* For each field of `layout`, its number in the graph. */
    float scales[GRAPH_MAX_SCALED_FIELDS]; /* Their scales, if the graph has any. */
    f32_array shares; /* What the shared fields give each output of the bottom. */
    u64_array words;  /* The current rows, in `layout`. */
} shared_pass;

/* Does the shared columns' work. The caller has filled `is_shared`, in which no sequence may be
 * set, since it ends with the row's own item. `row` is any one of the completed rows. */
MUST_USE muster_status shared_pass_begin(shared_pass *self, const engine *with,
                                         engine_workspace *work, const uint64_t *row,
                                         muster_error *error);

/* Sets the logits of `work` to those of the completed rows in `words`, as one slice. */
MUST_USE muster_status shared_pass_compute(shared_pass *self, const engine *with,
                                           engine_workspace *work, const u64_array *words,
                                           muster_error *error);

void shared_pass_free(shared_pass *self);

#endif
