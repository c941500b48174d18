#include "graph/op.h"

#include <string.h>

const op_definition *const OPS[OP_COUNT] = {
    [OP_LOOKUP] = &LOOKUP,
    [OP_FM_LOOKUP] = &FM_LOOKUP,
    [OP_SUM_FIELDS] = &SUM_FIELDS,
    [OP_FIELD_LINEAR] = &FIELD_LINEAR,
    [OP_CONCAT_FIELDS] = &CONCAT_FIELDS,
    [OP_LINEAR] = &LINEAR,
    [OP_BIAS] = &BIAS,
    [OP_BIAS_RELU] = &BIAS_RELU,
    [OP_LOGIT_BIAS] = &LOGIT_BIAS,
    [OP_HALF_SQUARED_NORM] = &HALF_SQUARED_NORM,
    [OP_ADD] = &ADD,
    [OP_MULTIPLY] = &MULTIPLY,
    [OP_PAIRWISE_DOTS] = &PAIRWISE_DOTS,
    [OP_LOGIT_LINEAR] = &LOGIT_LINEAR,
    [OP_DOT] = &DOT,
    [OP_CROSS] = &CROSS,
    [OP_SCALE] = &SCALE,
    [OP_GROUPED_LINEAR] = &GROUPED_LINEAR,
    [OP_SOFTMAX] = &SOFTMAX,
    [OP_MIX] = &MIX,
    [OP_EVENT_LOOKUP] = &EVENT_LOOKUP,
    [OP_ITEM_LOOKUP] = &ITEM_LOOKUP,
    [OP_REPEAT] = &REPEAT,
    [OP_POSITIONS] = &POSITIONS,
    [OP_EVENT_SOFTMAX] = &EVENT_SOFTMAX,
    [OP_WEIGHTED_SUM] = &WEIGHTED_SUM,
    [OP_EVENT_MEAN] = &EVENT_MEAN,
    [OP_RESIDUAL] = &RESIDUAL,
    [OP_USER_VECTOR] = &USER_VECTOR,
    [OP_ITEM_VECTOR] = &ITEM_VECTOR,
    [OP_TOWERS] = &TOWERS,
};

float *op_gradient_to_add_to(const op_tensor *x, size_t count)
{
    if (!x->has_gradient) {
        memset(x->gradient, 0, count * x->width * sizeof(float));
    }
    return x->gradient;
}
