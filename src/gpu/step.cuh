/* The order of a step's fused kernels, on the two streams that a graph records. For deepfm:
 *
 *   main  find_member  gather_row  layers  head  relu_backward, product ...  scatter  step_entries
 *   side  round_weight ----------^                 '--> weights' gradients ...  step_dense ----^
 */
#pragma once

#include "gpu/step_bottom.cuh"
#include "gpu/step_loss.cuh"

namespace step
{

constexpr size_t MOST_UPDATE_BLOCKS = 2048; /* Enough to fill any GPU. */

inline void forward(gpu_lane *lane, const gpu_step *step, float *ones)
{
    lane->step = *step;
    lane->slice = {};
    lane->slice.dim = step->dim;
    lane->slice.values = step->listed.values;
    lane->slice.item_refs = step->listed.refs;
    lane->slice.item_gradients = step->listed.gradients;
    lane->slice.ones = ones;
    if (step->perceptron.is_bf16) {
        order_streams(lane, lane->stream, lane->side);
        launch_each<round_weight>(lane, lane->side, step->dense.count, arguments_of(lane));
    }
    bottom_forward(lane);
    if (step->perceptron.is_bf16) {
        order_streams(lane, lane->side, lane->stream);
    }
    perceptron_forward(lane);
}

inline void head(gpu_lane *lane)
{
    if (lane->step.head.heads > 0) {
        run_head(lane);
    } else if (lane->step.trains) {
        run_tower_loss(lane);
    }
    if (lane->step.trains) {
        perceptron_backward(lane);
    }
}

/* By now the main stream has read the dense weights for the last time. */
inline void update(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    order_streams(lane, lane->stream, lane->side);
    launch_each<step_dense>(lane, lane->side, of.dense.count, arguments_of(lane));
    bottom_backward(lane);
    const size_t blocks = blocks_for(size_t{of.members.room} * of.table.width);
    launch_each<step_entries>(lane, lane->stream, MIN(blocks, MOST_UPDATE_BLOCKS) * BLOCK_THREADS,
                              arguments_of(lane));
    order_streams(lane, lane->side, lane->stream);
}

} // namespace step
