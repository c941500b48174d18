/* Everything that a step needs to know, fixed before the first one. */
#ifndef MUSTER_TRAIN_PLAN_H
#define MUSTER_TRAIN_PLAN_H

#include "model/compute.h"
#include "table/store.h"

typedef struct {
    compute_plan compute;
    store_plan store;
    float first_bias;
    size_t batch_rows;
    size_t slice_rows;
    uint64_t expected_ids; /* For sizing the table. */
} plan;

/* Sets the dense weights of a store that has just been opened. */
static inline void plan_first_weights(const plan *self, store *fresh)
{
    shape_first_weights(&self->compute.shape, self->compute.seed, self->first_bias,
                        fresh->dense.begin, fresh->dense.end, fresh->weights);
}

/* Slice number `index` of a batch. */
static inline slice_job plan_slice(const plan *self, const row_list *batch, uint64_t step,
                                   size_t index, bool trains)
{
    const size_t first = index * self->slice_rows;
    const slice_tag tag = {step, (uint32_t)index,
                           (uint32_t)divide_up(batch->count, self->slice_rows), trains};
    return (slice_job){tag, batch->at + first, MIN(self->slice_rows, batch->count - first), first};
}

#endif
