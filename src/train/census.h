/* Counts, for --min-count, the training rows that each id is in. */
#ifndef MUSTER_TRAIN_CENSUS_H
#define MUSTER_TRAIN_CENSUS_H

#include "table/params.h"
#include "train/corpus.h"

/* Appends to admitted[shard] the keys that are in at least `least` rows. Takes as many passes over
 * the rows as it needs to count within `max_bytes`. */
MUST_USE muster_status census_admit(task *job, const corpus *data, uint64_t least,
                                    uint64_t max_bytes, u64_array *admitted, muster_error *error);

#endif
