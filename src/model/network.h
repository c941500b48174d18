/* The three pure phases of a slice: share, head and backward.
 *
 * All that `head` knows of the features is three sums per row, each of which adds up over fields:
 *
 *     logit = scalar + |summed|^2 / 2 + layers(hidden)
 *
 * So whoever holds other columns of the same rows can add its sums between `share` and `head`, and
 * needs only their gradients to run its own `backward`. */
#ifndef MUSTER_MODEL_NETWORK_H
#define MUSTER_MODEL_NETWORK_H

#include "kernel/kernel.h"
#include "model/slice.h"
#include "model/sums.h"

/* How `head` trains. */
typedef struct {
    float weight_scale; /* Multiplies each row's weight. */
    float dropout;
    uint64_t dropout_stream;
    size_t first_row; /* Of the slice within its batch. */
    float flip;       /* The chance that each label was flipped. */
} head_training;

/* One thread's pass over a slice. Starts as {.shape = ..., .loops = ...}, and can be reused. */
typedef struct {
    const shape *shape;
    const kernel *loops;

    const slice *slice;
    const float *dense; /* The caller sets these two, and fills the keys' values, before `share`. */
    float *values;      /* [slice_value_count()][1 + dim] */
    sums sums;
    sums sum_gradients;
    float *logits;

    f32_array memory;
    sums terms;        /* What some fields' terms add to the sums, or the gradients of that, */
    float *embeddings; /* and beside the gradients, the terms' embeddings. */
    float *activations[SHAPE_MAX_LAYERS];
    float *deltas[SHAPE_MAX_LAYERS];
} network;

/* Makes room for a pass over `rows`, which it borrows. */
MUST_USE muster_status network_begin(network *self, const slice *rows, muster_error *error);

/* From values to `sums`. */
void network_share(network *self);

/* In place of `share`, when only `backward` follows. */
void network_recall(network *self);

/* From `sums` to `logits`. With `training`, also to `sum_gradients` and all of `dense_gradients`
 * but the first layer's weights; returns the rows' weighted loss. */
double network_head(network *self, const head_training *training, float *dense_gradients);

/* The part of `head` from the logits to the slopes of the loss. Returns the loss. */
double network_judge(const slice *rows, const head_training *training, const float *logits,
                     float *slopes);

/* From `sum_gradients` to the gradients of the values, which take the values' place, and to the
 * first layer's weights in `dense_gradients`. */
void network_backward(network *self, float *dense_gradients);

/* Floats that a pass over so many rows uses, apart from the values. */
size_t network_floats(const shape *of, size_t rows);

void network_free(network *self);

#endif
