/* How wide a table is for learning: its columns, each counted by how many values it has. */
#ifndef MUSTER_DATASET_WIDTH_H
#define MUSTER_DATASET_WIDTH_H

#include "dataset/dataset.h"

/* The width of a column with 256 values or more. Widths are whole numbers, so two parties' add up
 * to exactly that of their pooled table. */
#define FULL_COLUMN_WIDTH 100

/* Adds up the widths of all fields, from a few thousand rows that are spread over `data`. A
 * column's width grows with the logarithm of the number of its values. A number's values are its
 * bins.
 *
 * Unless `values` is NULL, it gets each field's number of values, up to 256. A vector and the
 * fields of a sequence count as having that many. */
MUST_USE muster_status dataset_width(const dataset *data, size_t *values, uint64_t *width,
                                     muster_error *error);

#endif
