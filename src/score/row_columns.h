/* The columns of a completed row, which are the model's own and its side tables', and new rows that
 * are mixed from the columns of two. Explanations and importance are measured on such rows. */
#ifndef MUSTER_SCORE_ROW_COLUMNS_H
#define MUSTER_SCORE_ROW_COLUMNS_H

#include "feature_store/feature_store.h"

typedef struct {
    const field *field; /* Borrowed from its schema. */
    side_role side;     /* The side table that has the column, or SIDE_COUNT for the main data. */
    size_t words;       /* That its cell takes, or 0 if the cell begins with a count of keys. */
    size_t item_word;   /* For a sequence, where the row has its own item's key. Otherwise 0. */
} row_column;

/* Starts as all zeros. */
typedef struct {
    ARRAY(row_column) all; /* In the order of a row's cells. */
    /* One for each column. Where an earlier table has the same name, a side table's column is
     * called users.NAME or items.NAME. */
    strings names;
    size_t heads;
    u64_array blank; /* A row to which no cell adds anything, as if no value had been learned. */
} row_columns;

/* Borrows from `store`. Free `self` even after a failure. */
MUST_USE muster_status row_columns_open(row_columns *self, const feature_store *store,
                                        muster_error *error);

/* The same for the rows of one side table alone. */
MUST_USE muster_status row_columns_of_side(row_columns *self, const side_data *side,
                                           muster_error *error);

/* Appends a row to `out` that has the cells of `inner` for the columns from `first` up to `end`,
 * and the other cells, the labels and the weight of `outer`. Each sequence ends with the new row's
 * item. */
MUST_USE muster_status row_columns_mix(const row_columns *self, const uint64_t *outer,
                                       const uint64_t *inner, size_t first, size_t end,
                                       u64_array *out, muster_error *error);

void row_columns_free(row_columns *self);

#endif
