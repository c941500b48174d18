/* The CUDA pairs of the ops on features and on rows. The files graph/ops_*.c say what each
 * computes.
 *
 * Each thread owns one output and adds in a fixed order, with no atomics and no shared memory, so a
 * result does not depend on how threads are scheduled. */
#pragma once

#include "gpu/lane.cuh"
#include "graph/dropout.h"
#include "kernel/softmax_exp.h"

namespace ops
{

inline size_t cell_count(const op_call *call)
{
    return call->rows * call->fields;
}

/* The floats of the first output, which has a row for each row or for each event. */
inline size_t output_count(const op_call *call)
{
    return call->y[0].count * call->y[0].width;
}

__device__ inline void give_gradient(const op_tensor &x, size_t index, float gradient)
{
    x.gradient[index] = x.has_gradient ? x.gradient[index] + gradient : gradient;
}

/* Runs for each of [rows][width]. */
template <size_t input> __device__ void copy_gradient(size_t index, const op_arguments &in)
{
    give_gradient(in.x[input], index, in.y[0].gradient[index]);
}

/* Gives y's gradient unchanged to an input of the same shape. */
template <size_t input> void pass_gradient_to(const op_call *call)
{
    if (call->x[input].gradient != call->y[0].gradient) {
        launch<copy_gradient<input>>(call, output_count(call));
    }
}

/* The gradient of a bias is the sum of y's over the rows. */
inline void find_bias_gradient(const op_call *call)
{
    const size_t width = call->y[0].width;
    const size_t rows = call->y[0].count;
    multiply(call->lane, {call->lane->slice.ones, rows, CUBLAS_OP_N},
             {call->y[0].gradient, width, CUBLAS_OP_N}, call->dweights, 1, rows, width);
}

inline void bias_backward(const op_call *call)
{
    find_bias_gradient(call);
    pass_gradient_to<0>(call);
}

/* lookup and fm_lookup */

/* Runs for each of [cells][1 + dim]. */
template <bool is_fm> __device__ void copy_value(size_t index, const op_arguments &in)
{
    const size_t dim = in.slice.dim;
    const size_t cell = index / (1 + dim);
    const size_t k = index % (1 + dim);
    const float *value = in.slice.values + in.slice.refs[cell] * (1 + dim);
    if (k > 0) {
        in.y[1].value[cell * dim + k - 1] = value[k];
        return;
    }
    float squares = 0;
    for (size_t j = 1; is_fm && j <= dim; j++) {
        squares += value[j] * value[j];
    }
    in.y[0].value[cell] = value[0] - 0.5f * squares;
}

template <bool is_fm> void lookup_forward(const op_call *call)
{
    launch<copy_value<is_fm>>(call, cell_count(call) * (1 + call->y[1].width));
}

/* What the ref at `place` of slice.ordered adds to element k of its value's gradient. */
template <bool is_fm> __device__ float ref_gradient(const op_arguments &in, size_t place, size_t k)
{
    const size_t ref = in.slice.ordered[place];
    const size_t cells = in.rows * in.fields;
    if (ref >= cells) {
        return k > 0 ? in.slice.item_gradients[(ref - cells) * in.slice.dim + k - 1] : 0;
    }
    const float dweight = in.y[0].has_gradient ? in.y[0].gradient[ref] : 0;
    if (k == 0) {
        return dweight;
    }
    const size_t at = ref * in.slice.dim + k - 1;
    const float dembedding = in.y[1].has_gradient ? in.y[1].gradient[at] : 0;
    return is_fm ? dembedding - dweight * in.y[1].value[at] : dembedding;
}

/* Runs for each of slice.runs. Those that span two values are not used. */
template <bool is_fm> __device__ void sum_run(size_t index, const op_arguments &in)
{
    const size_t width = 1 + in.slice.dim;
    const size_t first = index / width * GPU_RUN_REFS;
    float sum = 0;
    for (size_t place = first; place < first + GPU_RUN_REFS; place++) {
        sum += ref_gradient<is_fm>(in, place, index % width);
    }
    in.slice.runs[index] = sum;
}

/* Runs for each of [value_count][1 + dim]. */
template <bool is_fm> __device__ void sum_value(size_t index, const op_arguments &in)
{
    const size_t width = 1 + in.slice.dim;
    const size_t end = in.slice.starts[index / width + 1];
    float sum = 0;
    for (size_t place = in.slice.starts[index / width]; place < end;) {
        const bool has_run = place % GPU_RUN_REFS == 0 && place + GPU_RUN_REFS <= end;
        sum += has_run ? in.slice.runs[place / GPU_RUN_REFS * width + index % width]
                       : ref_gradient<is_fm>(in, place, index % width);
        place += has_run ? GPU_RUN_REFS : 1;
    }
    in.slice.value_gradients[index] = sum;
}

/* The ops that read a sequence must have run backwards already. */
template <bool is_fm> void lookup_backward(const op_call *call)
{
    const gpu_slice &slice = call->lane->slice;
    launch<sum_run<is_fm>>(call, slice.ref_count / GPU_RUN_REFS * (1 + slice.dim));
    launch<sum_value<is_fm>>(call, slice.value_count * (1 + slice.dim));
}

/* sum_fields */

/* Runs for each of [rows][width]. */
__device__ inline void sum_cells(size_t index, const op_arguments &in)
{
    const size_t width = in.x[0].width;
    const float *x = in.x[0].value + index / width * in.fields * width + index % width;
    float sum = 0;
    for (size_t field = 0; field < in.fields; field++) {
        sum += x[field * width];
    }
    in.y[0].value[index] = sum;
}

inline void sum_fields_forward(const op_call *call)
{
    launch<sum_cells>(call, call->rows * call->x[0].width);
}

/* Runs for each of [cells][width]. */
__device__ inline void spread_to_cells(size_t index, const op_arguments &in)
{
    const size_t width = in.x[0].width;
    const size_t row = index / (in.fields * width);
    give_gradient(in.x[0], index, in.y[0].gradient[row * width + index % width]);
}

inline void sum_fields_backward(const op_call *call)
{
    launch<spread_to_cells>(call, cell_count(call) * call->x[0].width);
}

/* concat_fields. A row's cells lie side by side already, so both directions only copy. */

/* Runs for each of [rows][fields * width]. */
__device__ inline void copy_input(size_t index, const op_arguments &in)
{
    in.y[0].value[index] = in.x[0].value[index];
}

inline void concat_fields_forward(const op_call *call)
{
    launch<copy_input>(call, output_count(call));
}

/* linear, logit_linear and field_linear. A row's cells lie side by side, so these differ only in
 * width. */

template <bool is_per_field> size_t input_width(const op_call *call)
{
    return call->x[0].width * (is_per_field ? call->fields : 1);
}

template <bool is_per_field> void linear_forward(const op_call *call)
{
    const size_t width = input_width<is_per_field>(call);
    const size_t units = call->y[0].width;
    multiply(call->lane, {call->x[0].value, width, CUBLAS_OP_N},
             {call->weights, units, CUBLAS_OP_N}, call->y[0].value, call->y[0].count, width, units);
}

template <bool is_per_field> void linear_backward(const op_call *call)
{
    const size_t width = input_width<is_per_field>(call);
    const size_t units = call->y[0].width;
    const matrix dy = {call->y[0].gradient, units, CUBLAS_OP_N};
    multiply(call->lane, {call->x[0].value, width, CUBLAS_OP_T}, dy, call->dweights, width,
             call->y[0].count, units);
    multiply(call->lane, dy, {call->weights, units, CUBLAS_OP_T}, call->x[0].gradient,
             call->y[0].count, units, width, call->x[0].has_gradient);
}

/* bias_relu */

/* What dropout multiplies one unit by. */
__device__ inline float dropout_factor(dropout_draws draws, size_t row, size_t layer, size_t unit)
{
    if (draws.rate == 0) {
        return 1;
    }
    const uint64_t four = dropout_four_draws(dropout_stream(draws, row, layer), unit);
    return (four >> (unit % 4 * 16) & 0xffff) < dropout_threshold(draws) ? 0 : dropout_gain(draws);
}

/* Events have no dropout. */
__device__ inline dropout_draws dropout_of(const op_arguments &in)
{
    return {in.is_per_event ? 0 : in.dropout.rate,
            in.header != nullptr ? in.header->dropout_stream : in.dropout.stream,
            in.dropout.first_row};
}

/* Runs for each of [rows][width]. */
__device__ inline void relu_and_dropout(size_t index, const op_arguments &in)
{
    const size_t j = index % in.y[0].width;
    const float sum = in.x[0].value[index] + in.weights[j];
    const float factor = dropout_factor(dropout_of(in), index / in.y[0].width, in.ordinal, j);
    in.y[0].value[index] = (sum < 0 ? 0 : sum) * factor;
}

inline void bias_relu_forward(const op_call *call)
{
    launch<relu_and_dropout>(call, output_count(call));
}

/* Runs for each of [rows][width]. */
__device__ inline void relu_gradient(size_t index, const op_arguments &in)
{
    const float passed = in.y[0].gradient[index] * dropout_gain(dropout_of(in));
    in.y[0].gradient[index] = in.y[0].value[index] > 0 ? passed : 0;
}

inline void bias_relu_backward(const op_call *call)
{
    launch<relu_gradient>(call, output_count(call));
    bias_backward(call);
}

/* bias and logit_bias */

/* Runs for each of [rows][width]. */
__device__ inline void add_bias(size_t index, const op_arguments &in)
{
    in.y[0].value[index] = in.x[0].value[index] + in.weights[index % in.y[0].width];
}

inline void bias_forward(const op_call *call)
{
    launch<add_bias>(call, output_count(call));
}

/* half_squared_norm */

__device__ inline void sum_squares(size_t row, const op_arguments &in)
{
    const float *x = in.x[0].value + row * in.x[0].width;
    float squares = 0;
    for (size_t k = 0; k < in.x[0].width; k++) {
        squares += x[k] * x[k];
    }
    in.y[0].value[row] = 0.5f * squares;
}

inline void half_squared_norm_forward(const op_call *call)
{
    launch<sum_squares>(call, call->y[0].count);
}

/* Runs for each of [rows][width]. */
__device__ inline void square_gradient(size_t index, const op_arguments &in)
{
    give_gradient(in.x[0], index, in.y[0].gradient[index / in.x[0].width] * in.x[0].value[index]);
}

inline void half_squared_norm_backward(const op_call *call)
{
    launch<square_gradient>(call, call->x[0].count * call->x[0].width);
}

/* add */

/* Runs for each of [rows][width]. */
__device__ inline void add_inputs(size_t index, const op_arguments &in)
{
    in.y[0].value[index] = in.x[0].value[index] + in.x[1].value[index];
}

inline void add_forward(const op_call *call)
{
    launch<add_inputs>(call, output_count(call));
}

inline void add_backward(const op_call *call)
{
    pass_gradient_to<0>(call);
    pass_gradient_to<1>(call);
}

/* multiply */

/* Runs for each of [rows][width]. */
__device__ inline void multiply_inputs(size_t index, const op_arguments &in)
{
    in.y[0].value[index] = in.x[0].value[index] * in.x[1].value[index];
}

inline void multiply_forward(const op_call *call)
{
    launch<multiply_inputs>(call, output_count(call));
}

/* Runs for each of [rows][width]. */
__device__ inline void product_gradients(size_t index, const op_arguments &in)
{
    give_gradient(in.x[0], index, in.y[0].gradient[index] * in.x[1].value[index]);
    give_gradient(in.x[1], index, in.y[0].gradient[index] * in.x[0].value[index]);
}

inline void multiply_backward(const op_call *call)
{
    launch<product_gradients>(call, output_count(call));
}

/* pairwise_dots */

/* Where the pair of two different fields is in its row of y. */
__device__ inline size_t pair_index(size_t i, size_t j)
{
    return i > j ? i * (i - 1) / 2 + j : j * (j - 1) / 2 + i;
}

/* Runs for each of [rows][fields][fields]. */
__device__ inline void dot_pair(size_t index, const op_arguments &in)
{
    const size_t row = index / (in.fields * in.fields);
    const size_t i = index / in.fields % in.fields;
    const size_t j = index % in.fields;
    if (j >= i) {
        return;
    }
    const size_t width = in.x[0].width / in.fields;
    const float *e = in.x[0].value + row * in.x[0].width;
    float sum = 0;
    for (size_t k = 0; k < width; k++) {
        sum += e[i * width + k] * e[j * width + k];
    }
    in.y[0].value[row * in.y[0].width + pair_index(i, j)] = sum;
}

inline void pairwise_dots_forward(const op_call *call)
{
    launch<dot_pair>(call, call->rows * call->fields * call->fields);
}

/* Runs for each of [rows][fields][width]. */
__device__ inline void dots_gradient(size_t index, const op_arguments &in)
{
    const size_t width = in.x[0].width / in.fields;
    const size_t row = index / in.x[0].width;
    const size_t i = index / width % in.fields;
    const float *e = in.x[0].value + row * in.x[0].width + index % width;
    const float *dy = in.y[0].gradient + row * in.y[0].width;
    float sum = 0;
    for (size_t j = 0; j < in.fields; j++) {
        sum += j != i ? dy[pair_index(i, j)] * e[j * width] : 0;
    }
    give_gradient(in.x[0], index, sum);
}

inline void pairwise_dots_backward(const op_call *call)
{
    launch<dots_gradient>(call, call->rows * call->x[0].width);
}

/* cross */

/* Runs for each of [rows][width]. */
__device__ inline void cross_inputs(size_t index, const op_arguments &in)
{
    const float factor = in.x[1].value[index] + in.weights[index % in.y[0].width] + 1;
    in.y[0].value[index] = in.x[0].value[index] * factor;
}

inline void cross_forward(const op_call *call)
{
    launch<cross_inputs>(call, output_count(call));
}

/* Runs for each of [rows][width]. It leaves what the bias gets in y's gradient. */
__device__ inline void cross_gradients(size_t index, const op_arguments &in)
{
    const float factor = in.x[1].value[index] + in.weights[index % in.y[0].width] + 1;
    give_gradient(in.x[0], index, in.y[0].gradient[index] * factor);
    in.y[0].gradient[index] *= in.x[0].value[index];
    give_gradient(in.x[1], index, in.y[0].gradient[index]);
}

inline void cross_backward(const op_call *call)
{
    launch<cross_gradients>(call, output_count(call));
    find_bias_gradient(call);
}

/* scale */

/* Runs for each of [rows][width]. */
__device__ inline void scale_input(size_t index, const op_arguments &in)
{
    in.y[0].value[index] = float(in.factor) * in.x[0].value[index];
}

inline void scale_forward(const op_call *call)
{
    launch<scale_input>(call, output_count(call));
}

/* Runs for each of [rows][width]. */
__device__ inline void scale_gradient(size_t index, const op_arguments &in)
{
    give_gradient(in.x[0], index, float(in.factor) * in.y[0].gradient[index]);
}

inline void scale_backward(const op_call *call)
{
    launch<scale_gradient>(call, output_count(call));
}

/* dot */

__device__ inline void dot_row(size_t row, const op_arguments &in)
{
    const size_t width = in.x[0].width;
    float sum = 0;
    for (size_t k = row * width; k < (row + 1) * width; k++) {
        sum += in.x[0].value[k] * in.x[1].value[k];
    }
    in.y[0].value[row] = sum;
}

inline void dot_forward(const op_call *call)
{
    launch<dot_row>(call, call->y[0].count);
}

/* Runs for each of [rows][width]. */
__device__ inline void dot_gradients(size_t index, const op_arguments &in)
{
    const float dy = in.y[0].gradient[index / in.x[0].width];
    give_gradient(in.x[0], index, dy * in.x[1].value[index]);
    give_gradient(in.x[1], index, dy * in.x[0].value[index]);
}

inline void dot_backward(const op_call *call)
{
    launch<dot_gradients>(call, call->x[0].count * call->x[0].width);
}

/* grouped_linear */

inline void grouped_linear_forward(const op_call *call)
{
    const op_tensor &x = call->x[0];
    const op_tensor &y = call->y[0];
    const size_t width = x.width / call->groups;
    const size_t units = y.width / call->groups;
    for (size_t group = 0; group < call->groups; group++) {
        multiply(call->lane, {x.value + group * width, x.width, CUBLAS_OP_N},
                 {call->weights + group * width * units, units, CUBLAS_OP_N},
                 y.value + group * units, call->rows, width, units, false, y.width);
    }
}

inline void grouped_linear_backward(const op_call *call)
{
    const op_tensor &x = call->x[0];
    const op_tensor &y = call->y[0];
    const size_t width = x.width / call->groups;
    const size_t units = y.width / call->groups;
    for (size_t group = 0; group < call->groups; group++) {
        const size_t block = group * width * units;
        const matrix dy = {y.gradient + group * units, y.width, CUBLAS_OP_N};
        multiply(call->lane, {x.value + group * width, x.width, CUBLAS_OP_T}, dy,
                 call->dweights + block, width, call->rows, units);
        multiply(call->lane, dy, {call->weights + block, units, CUBLAS_OP_T},
                 x.gradient + group * width, call->rows, units, width, x.has_gradient, x.width);
    }
}

/* softmax */

/* One softmax, over the floats from `begin` up to `end`. There may be none. */
__device__ inline void softmax_between(const op_arguments &in, size_t begin, size_t end)
{
    const float *x = in.x[0].value;
    float *y = in.y[0].value;
    float most = -INFINITY;
    for (size_t k = begin; k < end; k++) {
        most = x[k] > most ? x[k] : most;
    }
    float sum = 0;
    for (size_t k = begin; k < end; k++) {
        y[k] = softmax_exp(x[k] - most);
        sum += y[k];
    }
    const float scale = 1 / sum;
    for (size_t k = begin; k < end; k++) {
        y[k] *= scale;
    }
}

/* Runs for each of [rows][groups]. */
__device__ inline void softmax_group(size_t index, const op_arguments &in)
{
    const size_t width = in.x[0].width / in.groups;
    softmax_between(in, index * width, (index + 1) * width);
}

inline void softmax_forward(const op_call *call)
{
    launch<softmax_group>(call, call->rows * call->groups);
}

__device__ inline void softmax_gradients_between(const op_arguments &in, size_t begin, size_t end)
{
    const op_tensor &y = in.y[0];
    float mean = 0;
    for (size_t k = begin; k < end; k++) {
        mean += y.value[k] * y.gradient[k];
    }
    for (size_t k = begin; k < end; k++) {
        give_gradient(in.x[0], k, y.value[k] * (y.gradient[k] - mean));
    }
}

/* Runs for each of [rows][groups]. */
__device__ inline void softmax_gradients(size_t index, const op_arguments &in)
{
    const size_t width = in.y[0].width / in.groups;
    softmax_gradients_between(in, index * width, (index + 1) * width);
}

inline void softmax_backward(const op_call *call)
{
    launch<softmax_gradients>(call, call->rows * call->groups);
}

/* mix. Its groups are the experts. */

/* Runs for each of [rows][heads][width]. */
__device__ inline void mix_experts(size_t index, const op_arguments &in)
{
    const size_t width = in.x[1].width / in.groups;
    const float *gates = in.x[0].value + index / width * in.groups;
    const float *x = in.x[1].value + index / in.y[0].width * in.x[1].width + index % width;
    float sum = 0;
    for (size_t expert = 0; expert < in.groups; expert++) {
        sum += gates[expert] * x[expert * width];
    }
    in.y[0].value[index] = sum;
}

inline void mix_forward(const op_call *call)
{
    launch<mix_experts>(call, output_count(call));
}

/* Runs for each of [rows][heads][experts]. */
__device__ inline void gate_gradient(size_t index, const op_arguments &in)
{
    const size_t width = in.x[1].width / in.groups;
    const float *dy = in.y[0].gradient + index / in.groups * width;
    const float *x =
        in.x[1].value + index / in.x[0].width * in.x[1].width + index % in.groups * width;
    float sum = 0;
    for (size_t k = 0; k < width; k++) {
        sum += dy[k] * x[k];
    }
    give_gradient(in.x[0], index, sum);
}

/* Runs for each of [rows][experts][width]. */
__device__ inline void expert_gradient(size_t index, const op_arguments &in)
{
    const size_t width = in.x[1].width / in.groups;
    const size_t row = index / in.x[1].width;
    const float *gates = in.x[0].value + row * in.x[0].width + index / width % in.groups;
    const float *dy = in.y[0].gradient + row * in.y[0].width + index % width;
    float sum = 0;
    for (size_t head = 0; head < in.x[0].width / in.groups; head++) {
        sum += gates[head * in.groups] * dy[head * width];
    }
    give_gradient(in.x[1], index, sum);
}

inline void mix_backward(const op_call *call)
{
    launch<gate_gradient>(call, call->rows * call->x[0].width);
    launch<expert_gradient>(call, call->rows * call->x[1].width);
}

} // namespace ops
