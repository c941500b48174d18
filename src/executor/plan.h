/* Everything that a step needs to know, fixed before the first one. */
#ifndef MUSTER_EXECUTOR_PLAN_H
#define MUSTER_EXECUTOR_PLAN_H

#include "epoch/order_place.h"
#include "forest/settings.h"
#include "graph/compute.h"
#include "graph/initial_weights.h"
#include "table/store.h"

typedef struct {
    compute_plan compute;
    store_plan store;
    weight_initializer initializer;
    size_t batch_rows;
    size_t slice_rows;
    size_t scored_rows;    /* How many rows a validation computes at once. */
    size_t pipeline;       /* Batches in flight to another party. 0 if there is none. */
    bool has_stages;       /* Slices keep their activations between calls. Only threads can. */
    uint64_t expected_ids; /* For sizing the table. */
    tree_settings trees;   /* With trees, the graph is empty and there is no store. */
} plan;

static inline bool plan_has_trees(const plan *self)
{
    return self->trees.depth > 0;
}

/* For messages: the flag that says how long such a model trains. */
static inline const char *plan_length_flag(const plan *self)
{
    return plan_has_trees(self) ? "--trees" : "--epochs";
}

/* Sets the dense weights of a store that has just been opened. */
static inline void plan_first_weights(const plan *self, store *fresh)
{
    graph_initial_weights(&self->compute.graph, self->initializer, fresh->dense, fresh->weights);
}

/* Between its stages, each slice keeps a workspace. */
static inline size_t plan_workspaces(const plan *self, size_t threads)
{
    return MAX(threads, self->has_stages ? divide_up(self->batch_rows, self->slice_rows) : 0);
}

/* One pass over a batch of at most STORE_MAX_SLICES slices: a slice_job for all its rows. */
typedef struct {
    uint64_t step; /* Steps applied so far. */
    const row_list *batch;
    /* If it has an order, this stands for the rows, and `batch` has only its count. Only a
     * cluster's executor takes it. */
    order_place place;
    /* If not NULL, these numbers among executor.held_rows stand for the rows in the same way. */
    const uint64_t *numbers;
    /* If not NULL, it has the histories and masks that these rows of two towers lack. Only an
     * executor that `holds_lineup` takes them. */
    const struct lineup_batch *lineup;
    bool trains;
    /* If not NULL, the rows that the next step will train on, which may be prepared meanwhile. */
    const row_list *next;
    slice_kind kind;       /* It may be a staged one only under a plan that has_stages. */
    const float *received; /* What the other party sent for these rows, or NULL. */
    float *made;           /* Room for their logits, cut or gradients, or NULL. */
    /* With a `place` or `numbers`, a job that scores also tells what its rows say. This is then
     * room for each row's weight and every head's truth. */
    float *truths;
    aging aging;         /* What applying it does about the entries' age. */
    bool precedes_pause; /* The run pauses after this step, so no batch may stay in flight. */
    bool validates;      /* The batch is some of the validation rows, in their order. */
    size_t first_row;    /* The place of its first among those. */
} batch_job;

static inline size_t plan_slice_count(const plan *self, const batch_job *of)
{
    return divide_up(of->batch->count, self->slice_rows);
}

/* Slice number `index` of a batch. */
static inline slice_job plan_slice(const plan *self, const batch_job *of, size_t index)
{
    const graph *network = &self->compute.graph;
    const size_t first = index * self->slice_rows;
    return (slice_job){
        .tag = {.step = of->step,
                .index = (uint32_t)index,
                .count = (uint32_t)plan_slice_count(self, of),
                .trains = of->trains},
        .rows = of->place.order == NULL ? of->batch->at + first : NULL,
        .count = MIN(self->slice_rows, of->batch->count - first),
        .first_row = first,
        .kind = of->kind,
        .received =
            of->received ? of->received + first * slice_received_width(of->kind, network) : NULL,
        .made =
            of->made ? of->made + first * slice_made_width(of->kind, of->trains, network) : NULL};
}

#endif
