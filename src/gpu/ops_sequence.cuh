/* The CUDA pairs of the ops that read a sequence (graph/ops_sequence.c).
 *
 * A graph's shapes are frozen, so a tensor of events has spare rows after the batch's own. Each op
 * here gives those a value of zero, and a gradient of zero. The ops in between then find no
 * gradient there either, so the spare rows add nothing to any weight. */
#pragma once

#include "gpu/ops.cuh"

namespace ops
{

__device__ inline bool is_spare(const op_arguments &in, size_t event)
{
    return event >= in.list.starts[in.rows];
}

/* Element k of the embedding of the item at `ref`, which is one of slice.item_refs. */
__device__ inline float item_value(const op_arguments &in, const uint32_t *ref, size_t k)
{
    return in.slice.values[*ref * (1 + in.slice.dim) + 1 + k];
}

__device__ inline float &item_gradient(const op_arguments &in, const uint32_t *ref, size_t k)
{
    return in.slice.item_gradients[size_t(ref - in.slice.item_refs) * in.slice.dim + k];
}

/* event_lookup and item_lookup */

/* The ref that a row of y stands for, or NULL if it is spare. */
__device__ inline const uint32_t *ref_of(const op_arguments &in, size_t row)
{
    if (!in.is_per_event) {
        return &in.list.own_items[row];
    }
    return is_spare(in, row) ? nullptr : &in.list.items[row];
}

/* Runs for each of [events or rows][dim]. */
__device__ inline void copy_item(size_t index, const op_arguments &in)
{
    const uint32_t *ref = ref_of(in, index / in.slice.dim);
    in.y[0].value[index] = ref != nullptr ? item_value(in, ref, index % in.slice.dim) : 0;
}

inline void items_forward(const op_call *call)
{
    launch<copy_item>(call, output_count(call));
}

/* Runs for each of [events or rows][dim]. */
__device__ inline void add_to_item(size_t index, const op_arguments &in)
{
    const uint32_t *ref = ref_of(in, index / in.slice.dim);
    if (ref != nullptr) {
        item_gradient(in, ref, index % in.slice.dim) += in.y[0].gradient[index];
    }
}

inline void items_backward(const op_call *call)
{
    launch<add_to_item>(call, output_count(call));
}

/* repeat */

/* Runs for each of [events][width]. */
__device__ inline void copy_from_row(size_t index, const op_arguments &in)
{
    const size_t width = in.y[0].width;
    const size_t event = index / width;
    in.y[0].value[index] =
        is_spare(in, event) ? 0 : in.x[0].value[in.list.rows[event] * width + index % width];
}

inline void repeat_forward(const op_call *call)
{
    launch<copy_from_row>(call, output_count(call));
}

/* Runs for each of [rows][width]. */
__device__ inline void sum_over_events(size_t index, const op_arguments &in)
{
    const size_t width = in.y[0].width;
    const uint32_t *starts = in.list.starts + index / width;
    float sum = 0;
    for (size_t event = starts[0]; event < starts[1]; event++) {
        sum += in.y[0].gradient[event * width + index % width];
    }
    give_gradient(in.x[0], index, sum);
}

inline void repeat_backward(const op_call *call)
{
    launch<sum_over_events>(call, call->rows * call->x[0].width);
}

/* positions */

/* The weight of element `index` of y, whose event is not spare. */
__device__ inline size_t position_weight(const op_arguments &in, size_t index)
{
    const size_t units = in.y[0].width;
    const size_t event = index / units;
    const size_t later = in.list.starts[in.list.rows[event] + 1] - 1 - event;
    return MIN(later, size_t{SEQUENCE_MAX_EVENTS - 1}) * units + index % units;
}

/* Runs for each of [events][units]. */
__device__ inline void copy_position(size_t index, const op_arguments &in)
{
    in.y[0].value[index] =
        is_spare(in, index / in.y[0].width) ? 0 : in.weights[position_weight(in, index)];
}

inline void positions_forward(const op_call *call)
{
    launch<copy_position>(call, output_count(call));
}

/* A block has one weight, and its threads take the rows in turn. The last position is also that of
 * every older event. */
__device__ inline void sum_position(float *shared, const op_arguments &in)
{
    const size_t units = in.y[0].width;
    const size_t later = blockIdx.x / units;
    float sum = 0;
    for (size_t row = threadIdx.x; row < in.rows; row += BLOCK_THREADS) {
        const size_t end = in.list.starts[row + 1];
        const size_t events = end - in.list.starts[row];
        const size_t most = later + 1 < SEQUENCE_MAX_EVENTS ? MIN(later + 1, events) : events;
        for (size_t age = later; age < most; age++) {
            sum += in.y[0].gradient[(end - 1 - age) * units + blockIdx.x % units];
        }
    }
    shared[threadIdx.x] = sum;
}

__device__ inline void finish_position(const float *shared, const op_arguments &in)
{
    if (threadIdx.x == 0) {
        in.dweights[blockIdx.x] = sum_of_block(shared);
    }
}

inline void positions_backward(const op_call *call)
{
    launch_blocks<sum_position, finish_position>(call->lane, SEQUENCE_MAX_EVENTS * call->y[0].width,
                                                 arguments_of(call));
}

/* event_softmax. Its kernels run for each row, and then for each event in case it is spare. */

__device__ inline void softmax_events(size_t index, const op_arguments &in)
{
    if (index < in.rows) {
        softmax_between(in, in.list.starts[index], in.list.starts[index + 1]);
    } else if (is_spare(in, index - in.rows)) {
        in.y[0].value[index - in.rows] = 0;
    }
}

inline void event_softmax_forward(const op_call *call)
{
    launch<softmax_events>(call, call->rows + call->y[0].count);
}

__device__ inline void event_softmax_gradients(size_t index, const op_arguments &in)
{
    if (index < in.rows) {
        softmax_gradients_between(in, in.list.starts[index], in.list.starts[index + 1]);
    } else if (is_spare(in, index - in.rows)) {
        in.x[0].gradient[index - in.rows] = 0;
    }
}

inline void event_softmax_backward(const op_call *call)
{
    launch<event_softmax_gradients>(call, call->rows + call->y[0].count);
}

/* weighted_sum */

/* Runs for each of [rows][width]. */
__device__ inline void sum_weighted_events(size_t index, const op_arguments &in)
{
    const size_t width = in.y[0].width;
    const uint32_t *starts = in.list.starts + index / width;
    float sum = 0;
    for (size_t event = starts[0]; event < starts[1]; event++) {
        sum += in.x[0].value[event] * in.x[1].value[event * width + index % width];
    }
    in.y[0].value[index] = sum;
}

inline void weighted_sum_forward(const op_call *call)
{
    launch<sum_weighted_events>(call, output_count(call));
}

/* Runs for each event. */
__device__ inline void event_weight_gradient(size_t event, const op_arguments &in)
{
    const size_t width = in.y[0].width;
    float sum = 0;
    if (!is_spare(in, event)) {
        const float *dy = in.y[0].gradient + in.list.rows[event] * width;
        for (size_t k = 0; k < width; k++) {
            sum += dy[k] * in.x[1].value[event * width + k];
        }
    }
    give_gradient(in.x[0], event, sum);
}

/* Runs for each of [events][width]. */
__device__ inline void weighted_event_gradient(size_t index, const op_arguments &in)
{
    const size_t width = in.y[0].width;
    const size_t event = index / width;
    give_gradient(in.x[1], index,
                  is_spare(in, event)
                      ? 0
                      : in.x[0].value[event] *
                            in.y[0].gradient[in.list.rows[event] * width + index % width]);
}

inline void weighted_sum_backward(const op_call *call)
{
    launch<event_weight_gradient>(call, call->x[0].count);
    launch<weighted_event_gradient>(call, call->x[1].count * call->x[1].width);
}

/* event_mean */

__device__ inline float event_share(const uint32_t *starts)
{
    return 1 / float(MAX(starts[1] - starts[0], 1u));
}

/* Runs for each of [rows][dim]. */
__device__ inline void average_events(size_t index, const op_arguments &in)
{
    const uint32_t *starts = in.list.starts + index / in.y[0].width;
    const size_t k = index % in.y[0].width;
    float sum = 0;
    for (size_t event = starts[0]; event < starts[1]; event++) {
        sum += item_value(in, &in.list.items[event], k);
    }
    in.y[0].value[index] = sum * event_share(starts);
}

inline void event_mean_forward(const op_call *call)
{
    launch<average_events>(call, output_count(call));
}

/* Runs for each of [rows][dim]. */
__device__ inline void spread_to_events(size_t index, const op_arguments &in)
{
    const uint32_t *starts = in.list.starts + index / in.y[0].width;
    const float term = in.y[0].gradient[index] * event_share(starts);
    for (size_t event = starts[0], end = starts[1]; event < end; event++) {
        item_gradient(in, &in.list.items[event], index % in.y[0].width) += term;
    }
}

inline void event_mean_backward(const op_call *call)
{
    launch<spread_to_events>(call, output_count(call));
}

} // namespace ops
