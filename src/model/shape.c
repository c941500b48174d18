#include "model/shape.h"

#include "base/random.h"

#include <math.h>

layer shape_layer(const shape *self, size_t index)
{
    layer at = {.outputs = self->layer_count > 0 ? shape_fields(self) * self->dim : 0};
    for (size_t i = 0, end = 0; i <= index; i++, end = at.biases + at.outputs) {
        at.inputs = at.outputs;
        at.outputs = i < self->layer_count ? self->widths[i] : 1;
        at.weights = end;
        at.biases = end + at.inputs * at.outputs;
    }
    return at;
}

size_t shape_dense_count(const shape *self)
{
    return shape_layer(self, self->layer_count).biases + 1;
}

void shape_first_weights(const shape *self, uint64_t seed, float bias, size_t begin, size_t end,
                         float *out)
{
    for (size_t index = 0; index <= self->layer_count; index++) {
        const layer at = shape_layer(self, index);
        const uint64_t stream = random_stream(seed, RANDOM_LAYER, index);
        const size_t inputs = at.inputs + (index == 0 ? self->other_fields * self->dim : 0);
        const float deviation = sqrtf(2 / (float)(inputs + at.outputs)); /* Glorot's. */
        const float first_bias = index == self->layer_count ? bias : 0;
        for (size_t i = MAX(begin, at.weights); i < MIN(end, at.biases + at.outputs); i++) {
            out[i - begin] = i < at.biases
                                 ? deviation * random_centred(random_at(stream, i - at.weights))
                                 : first_bias;
        }
    }
}
