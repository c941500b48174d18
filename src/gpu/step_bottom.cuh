/* From the table to the lookup's tensors, and from their gradients back to each key's sums. */
#pragma once

#include "gpu/step_lists.cuh"
#include "gpu/step_perceptron.cuh"

namespace step
{

/* Forwards, a block has one row. Its threads form teams with a thread for each element of an
 * embedding, and the teams take the fields in turn. */

__device__ inline unsigned team_count(const step_arguments &in)
{
    return MIN(BLOCK_THREADS / in.dim, in.fields);
}

/* Element k of a cell's value. Its linear weight is element 0. */
__device__ inline float cell_value(const step_arguments &in, unsigned row, unsigned field,
                                   unsigned k)
{
    const gpu_field of = in.members.fields[field];
    if (of.member_count == 0) {
        return of.scale * listed_cell(in, row, field - (in.fields - in.listed.fields), k);
    }
    const unsigned first = row * in.members.per_row + of.first_member;
    float sum = 0;
    for (unsigned member = first; member < first + of.member_count; member++) {
        sum += in.members.weights[member] * slot_value(in, in.members.slots[member], k);
    }
    return of.scale * sum;
}

/* Each thread shares its part of the summed embeddings. */
__device__ inline void gather_embeddings(float *shared, const step_arguments &in, float *linear)
{
    const gpu_bottom &bottom = in.bottom;
    const unsigned row = blockIdx.x;
    const unsigned j = threadIdx.x % in.dim;
    float sum = 0;
    for (unsigned field = threadIdx.x / in.dim; field < in.fields; field += team_count(in)) {
        const float value = cell_value(in, row, field, 1 + j);
        const unsigned at = (row * in.fields + field) * in.dim + j;
        if (bottom.embeddings != nullptr) {
            bottom.embeddings[at] = value;
        }
        if (in.perceptron.is_bf16) {
            store(in, in.perceptron.x, at, value);
        }
        sum += value;
        *linear -= bottom.is_fm ? 0.5f * value * value : 0;
    }
    shared[threadIdx.x] = sum;
}

/* The lookup's first output for one cell, which only a graph that does more than sum it needs. */
__device__ inline float cell_weight(const step_arguments &in, unsigned row, unsigned field)
{
    float squares = 0;
    for (unsigned k = 1; in.bottom.is_fm && k <= in.dim; k++) {
        const float value = cell_value(in, row, field, k);
        squares += value * value;
    }
    return cell_value(in, row, field, 0) - 0.5f * squares;
}

/* For the linear weights, the threads take the fields in turn, from the last thread down. The last
 * teams have the fewest embeddings. Each thread shares its part of their sum. */
__device__ inline void gather_row(float *shared, const step_arguments &in)
{
    const unsigned row = blockIdx.x;
    float linear = 0;
    if (in.dim > 0 && threadIdx.x < team_count(in) * in.dim) {
        gather_embeddings(shared, in, &linear);
    }
    for (unsigned field = BLOCK_THREADS - 1 - threadIdx.x; field < in.fields;
         field += BLOCK_THREADS) {
        linear += cell_value(in, row, field, 0);
        if (in.bottom.weights != nullptr) {
            in.bottom.weights[row * in.fields + field] = cell_weight(in, row, field);
        }
    }
    shared[BLOCK_THREADS + threadIdx.x] = linear;
}

__device__ inline void sum_row(const float *shared, const step_arguments &in)
{
    const gpu_bottom &bottom = in.bottom;
    if (bottom.summed != nullptr && threadIdx.x < in.dim) {
        float sum = 0;
        for (unsigned team = 0; team < team_count(in); team++) {
            sum += shared[team * in.dim + threadIdx.x];
        }
        bottom.summed[blockIdx.x * in.dim + threadIdx.x] = sum;
    }
    if (bottom.linear != nullptr && threadIdx.x == BLOCK_THREADS - 1) {
        bottom.linear[blockIdx.x] = sum_of_block(shared + BLOCK_THREADS);
    }
}

inline void bottom_forward(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    launch_each<find_member>(lane, lane->stream, size_t{of.rows} * of.members.per_row,
                             arguments_of(lane));
    lists_forward(lane);
    if (of.fields > 0) {
        launch_blocks<gather_row, sum_row>(lane, of.rows, arguments_of(lane));
    }
}

/* Backwards. */

/* The gradient of element k of a cell's value, as that is before its field's scale. */
__device__ inline float cell_gradient(const step_arguments &in, unsigned row, unsigned field,
                                      unsigned k)
{
    const gpu_bottom &bottom = in.bottom;
    const unsigned cell = row * in.fields + field;
    const float dweight = (bottom.dlinear != nullptr ? bottom.dlinear[row] : 0) +
                          (bottom.dweights != nullptr ? bottom.dweights[cell] : 0);
    const float scale = in.members.fields[field].scale;
    if (k == 0) {
        return scale * dweight;
    }
    const unsigned at = cell * in.dim + k - 1;
    const unsigned in_sum = row * in.dim + k - 1;
    float sum = bottom.dembeddings != nullptr ? bottom.dembeddings[at] : 0;
    sum += in.perceptron.layer_count > 0 ? load(in, in.perceptron.dx, at) : 0;
    sum += bottom.dsummed != nullptr ? bottom.dsummed[in_sum] : 0;
    sum += in.head.squares_summed ? in.head.dlogits[row] * bottom.summed[in_sum] : 0;
    if (bottom.is_fm) {
        sum -= dweight * (bottom.embeddings != nullptr ? bottom.embeddings[at]
                                                       : load(in, in.perceptron.x, at));
    }
    return scale * sum;
}

/* A frequent key is in most rows. So a thread adds up its terms for each key among this many rows
 * before it touches the shared sums, which changes no bit. */
constexpr unsigned MERGED_ROWS = 8;

/* Runs for each of [rows / MERGED_ROWS][per_row][width], and adds to the sums of a member's keys.
 */
__device__ inline void scatter(size_t index, const step_arguments &in)
{
    const gpu_members &members = in.members;
    const unsigned k = unsigned(index) % in.table.width;
    const unsigned column = unsigned(index) / in.table.width % members.per_row;
    const unsigned first = unsigned(index) / in.table.width / members.per_row * MERGED_ROWS;
    const unsigned field = members.rules[column].field;
    uint32_t targets[MERGED_ROWS];
    float gradients[MERGED_ROWS];
#pragma unroll
    for (unsigned i = 0; i < MERGED_ROWS; i++) { /* All loads come first, so that they overlap. */
        const unsigned row = MIN(first + i, in.rows - 1);
        const unsigned member = row * members.per_row + column;
        const uint32_t slot = members.slots[member];
        targets[i] = first + i < in.rows ? slot : GPU_NONE;
        gradients[i] = members.weights[member] * cell_gradient(in, row, field, k);
    }
    gpu_fixed terms[MERGED_ROWS];
#pragma unroll
    for (unsigned i = 0; i < MERGED_ROWS; i++) {
        terms[i] = to_fixed(gradients[i], in.table.counters);
#pragma unroll
        for (unsigned earlier = 0; earlier < i; earlier++) {
            const bool is_same = targets[earlier] == targets[i];
            terms[i] += is_same ? terms[earlier] : 0;
            targets[earlier] = is_same ? GPU_NONE : targets[earlier];
        }
    }
    gpu_fixed *sums[MERGED_ROWS];
#pragma unroll
    for (unsigned i = 0; i < MERGED_ROWS; i++) {
        sums[i] = targets[i] != GPU_NONE ? key_sum(in, targets[i], k) : nullptr;
    }
#pragma unroll
    for (unsigned i = 0; i < MERGED_ROWS; i++) {
        if (sums[i] != nullptr) {
            add_units(sums[i], terms[i], in.table.counters);
        }
    }
}

inline void bottom_backward(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    const size_t groups = (of.rows + MERGED_ROWS - 1) / MERGED_ROWS;
    launch_each<scatter>(lane, lane->stream, groups * of.members.per_row * of.table.width,
                         arguments_of(lane));
    launch_each<unpool_value<cell_gradient>>(
        lane, lane->stream, size_t{of.listed.count} * of.table.width, arguments_of(lane));
}

} // namespace step
