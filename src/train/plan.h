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
    size_t pipeline;       /* Batches in flight to another party. 0 if there is none. */
    bool has_stages;       /* Whether its slices are computed in them. Only threads can. */
    uint64_t expected_ids; /* For sizing the table. */
} plan;

/* Sets the dense weights of a store that has just been opened. */
static inline void plan_first_weights(const plan *self, store *fresh)
{
    shape_first_weights(&self->compute.shape, self->compute.seed, self->first_bias,
                        fresh->dense.begin, fresh->dense.end, fresh->weights);
}

/* Between its stages, each slice keeps a computer. */
static inline size_t plan_computers(const plan *self, size_t threads)
{
    return MAX(threads, self->has_stages ? divide_up(self->batch_rows, self->slice_rows) : 0);
}

/* One pass over a batch of at most STORE_MAX_SLICES slices: a slice_job for all its rows. */
typedef struct {
    uint64_t step; /* Steps applied so far. */
    const row_list *batch;
    bool trains;
    slice_part part;
    const float *received;
    float *made;
    slice_stage stage; /* Only under a plan that has_stages. */
} batch_job;

static inline size_t plan_slice_count(const plan *self, const batch_job *of)
{
    return divide_up(of->batch->count, self->slice_rows);
}

/* Slice number `index` of a batch. */
static inline slice_job plan_slice(const plan *self, const batch_job *of, size_t index)
{
    const shape *sizes = &self->compute.shape;
    const size_t first = index * self->slice_rows;
    return (slice_job){
        .tag = {of->step, (uint32_t)index, (uint32_t)plan_slice_count(self, of), of->trains},
        .rows = of->batch->at + first,
        .count = MIN(self->slice_rows, of->batch->count - first),
        .first_row = first,
        .part = of->part,
        .stage = of->stage,
        .received = of->received ? of->received + first * part_received(of->part, sizes) : NULL,
        .made = of->made ? of->made + first * part_made(of->part, of->trains, sizes) : NULL};
}

#endif
