/* The CUDA pairs of the ops that read a sequence (graph/ops_sequence.c).
 *
 * A graph's shapes are frozen, so a tensor of events has spare rows after the batch's own. Each op
 * here gives those a value of zero, and a gradient of zero. The ops in between then find no
 * gradient there either, so the spare rows add nothing to any weight. */
#pragma once

#include "gpu/fixed_point.cuh"
#include "gpu/ops.cuh"

namespace ops
{

__device__ inline bool is_spare(const op_arguments &in, size_t event)
{
    return event >= in.list.starts[in.rows];
}

/* Where element k of a listed value's embedding is, among the values or among their sums. */
__device__ inline size_t embedding_at(const op_arguments &in, size_t value, size_t k)
{
    return value * (1 + in.y[0].width) + 1 + k;
}

/* event_lookup and item_lookup */

/* The value that a row of y stands for, or GPU_NONE. */
__device__ inline uint32_t item_of(const op_arguments &in, size_t row)
{
    if (!in.is_per_event) {
        return in.list.own_items[row];
    }
    return is_spare(in, row) ? GPU_NONE : in.list.items[row];
}

/* Runs for each of [events or rows][dim]. */
__device__ inline void copy_item(size_t index, const op_arguments &in)
{
    const uint32_t item = item_of(in, index / in.y[0].width);
    in.y[0].value[index] =
        item != GPU_NONE ? in.listed.values[embedding_at(in, item, index % in.y[0].width)] : 0;
}

inline void items_forward(const op_call *call)
{
    launch<copy_item>(call, output_count(call));
}

/* Runs for each of [events or rows][dim]. */
__device__ inline void add_to_item(size_t index, const op_arguments &in)
{
    const uint32_t item = item_of(in, index / in.y[0].width);
    if (item != GPU_NONE) {
        add_fixed(&in.listed.sums[embedding_at(in, item, index % in.y[0].width)],
                  in.y[0].gradient[index], in.counters);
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

/* Runs for each of [events][units]. */
__device__ inline void add_to_position(size_t index, const op_arguments &in)
{
    if (!is_spare(in, index / in.y[0].width)) {
        add_fixed(&in.weight_sums[position_weight(in, index)], in.y[0].gradient[index],
                  in.counters);
    }
}

inline void positions_backward(const op_call *call)
{
    launch<add_to_position>(call, output_count(call));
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
        sum += in.listed.values[embedding_at(in, in.list.items[event], k)];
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
    const size_t k = index % in.y[0].width;
    const gpu_fixed term = to_fixed(in.y[0].gradient[index] * event_share(starts), in.counters);
    for (size_t event = starts[0], end = starts[1]; event < end; event++) {
        atomicAdd(&in.listed.sums[embedding_at(in, in.list.items[event], k)], term);
    }
}

inline void event_mean_backward(const op_call *call)
{
    launch<spread_to_events>(call, output_count(call));
}

} // namespace ops
