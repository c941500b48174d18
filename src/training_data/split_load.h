/* Encodes an input split by split (splits/split.h), on a cluster's workers or on lanes of threads,
 * into the same dataset that dataset_load() would make.
 *
 * Each split becomes one segment. This process learns the dictionary from the first rows, and at
 * the end joins the splits' indexes, observes the rows that they show, and reads every row once for
 * the fingerprint. */
#ifndef MUSTER_TRAINING_DATA_SPLIT_LOAD_H
#define MUSTER_TRAINING_DATA_SPLIT_LOAD_H

#include "dataset/load.h"
#include "splits/split.h"
#include "tasks/task_queue.h"

/* A cluster's workers. All zeros if there are none. */
typedef struct {
    /* Sets *out to how many workers there are, or to 0 unless they have more threads than this
     * process. It may wait for them. */
    muster_status (*count)(void *context, size_t *out, muster_error *error);
    /* As task_queue_run(). */
    muster_status (*run)(void *context, const task_batch *batch, muster_error *error);
    void *context; /* The first argument of both. */
} split_workers;

/* How an input is divided, and who encodes it. Starts as all zeros. */
typedef struct {
    split_list splits;            /* Empty if the input is to be read in order. */
    const split_workers *workers; /* NULL if lanes of this process's threads do. */
} split_plan;

static inline void split_plan_free(split_plan *self)
{
    split_list_free(&self->splits);
}

/* Divides an input that has been marked, if it can be read by splits and that is likely to be
 * faster. It borrows `workers`. */
MUST_USE muster_status split_plan_choose(split_plan *self, const input *from,
                                         const feature_store *store, const dataset_plan *plan,
                                         const split_workers *workers, muster_error *error);

/* As dataset_load() for named segments, but the plan's observer gets only `shown_rows`, which
 * ascend, and a few more. It works in the claim `owner`, and a failure leaves no segment. */
MUST_USE muster_status split_load(dataset *self, const input *from, const feature_store *store,
                                  const dataset_plan *plan, const split_plan *divided,
                                  const u64_array *shown_rows, const claim *owner,
                                  muster_error *error);

#endif
