/* Finds the latest rows of a dataset by their times, in a few passes and little memory. */
#ifndef MUSTER_DATASET_LATEST_ROWS_H
#define MUSTER_DATASET_LATEST_ROWS_H

#include "dataset/dataset.h"

/* Marks about `fraction` of the rows of `data`, which has times, so that every marked row is later
 * than every other. Sets *is_marked to false, and marks nothing, if so many rows share a time that
 * no cut comes near that fraction. */
MUST_USE muster_status latest_rows_mark(dataset *data, double fraction, bool *is_marked,
                                        muster_error *error);

#endif
