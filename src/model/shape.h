/* The sizes of a model, and where each dense weight lies.
 *
 * Logistic regression has no embedding and no layers; FM has an embedding; DeepFM has both. */
#ifndef MUSTER_MODEL_SHAPE_H
#define MUSTER_MODEL_SHAPE_H

#include "data/row.h"

#define SHAPE_MAX_LAYERS 8
#define SHAPE_MAX_WIDTH 8192

typedef struct {
    row_layout layout;
    size_t dim;
    size_t layer_count; /* Hidden layers. The output layer comes after them. */
    size_t widths[SHAPE_MAX_LAYERS];
    size_t other_fields; /* Another party's, which also feed the first layer. */
} shape;

/* Offsets in the dense weights: first weights[inputs][outputs], then biases[outputs]. */
typedef struct {
    size_t inputs;
    size_t outputs;
    size_t weights;
    size_t biases;
} layer;

static inline size_t shape_fields(const shape *self)
{
    return self->layout.singles + self->layout.multis;
}

/* The units of the first hidden layer, if there is one. */
static inline size_t shape_first_width(const shape *self)
{
    return self->layer_count > 0 ? self->widths[0] : 0;
}

/* Index `layer_count` is the output layer. With no hidden layers, it is only the model's bias. */
layer shape_layer(const shape *self, size_t index);
size_t shape_dense_count(const shape *self);

/* Writes the first values of dense weights `begin` to `end`, from out[0]. */
void shape_first_weights(const shape *self, uint64_t seed, float bias, size_t begin, size_t end,
                         float *out);

#endif
