/* The CUDA pairs of the ops that make a user's and an item's vector (graph/ops_towers.c). */
#pragma once

#include "gpu/ops.cuh"

namespace ops
{

/* residual */

inline void residual_forward(const op_call *call)
{
    const size_t width = call->x[0].width;
    launch<copy_input>(call, output_count(call));
    multiply(call->lane, {call->x[0].value, width, CUBLAS_OP_N},
             {call->weights, width, CUBLAS_OP_N}, call->y[0].value, call->rows, width, width, true);
}

inline void residual_backward(const op_call *call)
{
    op_call onto_gradient = *call;
    onto_gradient.x[0].has_gradient = true;
    pass_gradient_to<0>(call);
    linear_backward<false>(&onto_gradient);
}

/* user_vector and item_vector. Their kernels run for each row. */

/* The dot product of two rows' directions, which are all their floats but the last. */
__device__ inline float dot_directions(const float *a, const float *b, size_t last)
{
    float sum = 0;
    for (size_t k = 0; k < last; k++) {
        sum += a[k] * b[k];
    }
    return sum;
}

template <bool is_user> __device__ float padded_square(float square)
{
    return square + (is_user ? USER_LENGTH_PADDING : ITEM_LENGTH_PADDING);
}

template <bool is_user> __device__ void make_vector(size_t row, const op_arguments &in)
{
    const size_t last = in.x[0].width - 1;
    const float factor = is_user ? float(in.factor) : 1;
    const float *x = in.x[0].value + row * (last + 1);
    float *y = in.y[0].value + row * (last + 1);
    const float square = dot_directions(x, x, last);
    const float scale = factor / sqrtf(padded_square<is_user>(square));
    for (size_t k = 0; k < last; k++) {
        y[k] = scale * x[k];
    }
    y[last] = is_user ? (square > 0 ? factor : 0) : x[last];
}

template <bool is_user> void vectors_forward(const op_call *call)
{
    launch<make_vector<is_user>>(call, call->rows);
}

template <bool is_user> __device__ void vector_gradient(size_t row, const op_arguments &in)
{
    const size_t last = in.x[0].width - 1;
    const size_t first = row * (last + 1);
    const float factor = is_user ? float(in.factor) : 1;
    const float *x = in.x[0].value + first;
    const float *dy = in.y[0].gradient + first;
    const float square = dot_directions(x, x, last);
    const float along = dot_directions(x, dy, last) / padded_square<is_user>(square);
    const float scale = is_user && square == 0 ? 0 : factor / sqrtf(padded_square<is_user>(square));
    for (size_t k = 0; k < last; k++) {
        give_gradient(in.x[0], first + k, scale * (dy[k] - along * x[k]));
    }
    give_gradient(in.x[0], first + last, is_user ? 0 : dy[last]);
}

template <bool is_user> void vectors_backward(const op_call *call)
{
    launch<vector_gradient<is_user>>(call, call->rows);
}

/* towers. Its kernels run for each of [rows][width]. */

/* Where element `index` of the user's vectors is in y. The item's is a width further on. */
__device__ inline size_t user_at(const op_arguments &in, size_t index)
{
    return index + index / in.x[0].width * in.x[0].width;
}

__device__ inline void join_vectors(size_t index, const op_arguments &in)
{
    in.y[0].value[user_at(in, index)] = in.x[0].value[index];
    in.y[0].value[user_at(in, index) + in.x[0].width] = in.x[1].value[index];
}

inline void towers_forward(const op_call *call)
{
    launch<join_vectors>(call, call->rows * call->x[0].width);
}

__device__ inline void split_gradients(size_t index, const op_arguments &in)
{
    give_gradient(in.x[0], index, in.y[0].gradient[user_at(in, index)]);
    give_gradient(in.x[1], index, in.y[0].gradient[user_at(in, index) + in.x[0].width]);
}

inline void towers_backward(const op_call *call)
{
    launch<split_gradients>(call, call->rows * call->x[0].width);
}

} // namespace ops
