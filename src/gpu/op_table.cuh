/* The CUDA pair of each op, by op_kind. */
#pragma once

#include "gpu/ops_sequence.cuh"
#include "gpu/ops_towers.cuh"

namespace ops
{

/* C++ cannot name the indices of an array's initializers, so a constructor fills the table. */
struct table {
    op_pair pairs[OP_COUNT]{};

    constexpr table()
    {
        pairs[OP_LOOKUP] = {lookup_forward<false>, lookup_backward<false>};
        pairs[OP_FM_LOOKUP] = {lookup_forward<true>, lookup_backward<true>};
        pairs[OP_SUM_FIELDS] = {sum_fields_forward, sum_fields_backward};
        pairs[OP_FIELD_LINEAR] = {linear_forward<true>, linear_backward<true>};
        pairs[OP_CONCAT_FIELDS] = {concat_fields_forward, pass_gradient_to<0>};
        pairs[OP_LINEAR] = {linear_forward<false>, linear_backward<false>};
        pairs[OP_BIAS_RELU] = {bias_relu_forward, bias_relu_backward};
        pairs[OP_LOGIT_BIAS] = {bias_forward, bias_backward};
        pairs[OP_BIAS] = {bias_forward, bias_backward};
        pairs[OP_HALF_SQUARED_NORM] = {half_squared_norm_forward, half_squared_norm_backward};
        pairs[OP_ADD] = {add_forward, add_backward};
        pairs[OP_MULTIPLY] = {multiply_forward, multiply_backward};
        pairs[OP_PAIRWISE_DOTS] = {pairwise_dots_forward, pairwise_dots_backward};
        pairs[OP_LOGIT_LINEAR] = {linear_forward<false>, linear_backward<false>};
        pairs[OP_CROSS] = {cross_forward, cross_backward};
        pairs[OP_DOT] = {dot_forward, dot_backward};
        pairs[OP_GROUPED_LINEAR] = {grouped_linear_forward, grouped_linear_backward};
        pairs[OP_SOFTMAX] = {softmax_forward, softmax_backward};
        pairs[OP_MIX] = {mix_forward, mix_backward};
        pairs[OP_SCALE] = {scale_forward, scale_backward};
        pairs[OP_EVENT_LOOKUP] = {items_forward, items_backward};
        pairs[OP_ITEM_LOOKUP] = {items_forward, items_backward};
        pairs[OP_REPEAT] = {repeat_forward, repeat_backward};
        pairs[OP_POSITIONS] = {positions_forward, positions_backward};
        pairs[OP_EVENT_SOFTMAX] = {event_softmax_forward, event_softmax_backward};
        pairs[OP_WEIGHTED_SUM] = {weighted_sum_forward, weighted_sum_backward};
        pairs[OP_EVENT_MEAN] = {event_mean_forward, event_mean_backward};
        pairs[OP_RESIDUAL] = {residual_forward, residual_backward};
        pairs[OP_USER_VECTOR] = {vectors_forward<true>, vectors_backward<true>};
        pairs[OP_ITEM_VECTOR] = {vectors_forward<false>, vectors_backward<false>};
        pairs[OP_TOWERS] = {towers_forward, towers_backward};
    }

    constexpr bool is_complete() const
    {
        for (const op_pair &pair : pairs) {
            if (pair.forward == nullptr || pair.backward == nullptr) {
                return false;
            }
        }
        return true;
    }
};

constexpr table TABLE;
static_assert(TABLE.is_complete(), "every op needs its CUDA pair");

} // namespace ops
