/* Tells when a column's numbers have shifted within their range, which columns/drift.h does not
 * see. It compares how two files' rows are divided among the column's bins. */
#ifndef MUSTER_FOLLOW_BIN_SHARES_H
#define MUSTER_FOLLOW_BIN_SHARES_H

#include "dataset/dataset.h"

/* Sets *out to an object that has, under the name of each column of numbers, how many of a sample
 * of `rows` are in each of its bins. The caller releases it, even after a failure. */
MUST_USE muster_status bin_shares_count(const dataset *rows, const schema *columns, json_t **out,
                                        muster_error *error);

/* Warns of each column whose counts in the file `name` are far from those of the run's first. */
void bin_shares_compare(json_t *first, const json_t *later, const char *name, job_events *events);

#endif
