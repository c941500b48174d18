/* From the table to the lookup's tensors, and from their gradients back to each key's sums. */
#pragma once

#include "gpu/step_perceptron.cuh"
#include "gpu/step_table.cuh"

namespace step
{

/* Listed values. Their kernels run for each of [room][width], once for each level `in.part`. */

__device__ inline bool is_in_level(const step_arguments &in, unsigned value)
{
    const uint32_t *ends = in.header->level_ends;
    return value < ends[in.part] && (in.part == 0 || value >= ends[in.part - 1]);
}

/* Where a pooled value's members begin. They end where the next one's do. */
__device__ inline unsigned pool_start(const step_arguments &in, unsigned value)
{
    const unsigned pool = value - in.header->level_ends[0];
    return pool > 0 ? in.listed.pool_ends[pool - 1] : 0;
}

/* A history has no linear weight where it has an embedding, as in slice_weigh_fields(). */
__device__ inline bool is_cleared(const step_arguments &in, unsigned k)
{
    return in.part + 1 == GPU_POOL_LEVELS && k == 0 && in.dim > 0;
}

/* The member that a value of the first level is. */
__device__ inline unsigned listed_member(const step_arguments &in, unsigned value)
{
    return in.rows * in.members.per_row + value;
}

__device__ inline void pool_value(size_t index, const step_arguments &in)
{
    const gpu_listed &listed = in.listed;
    const unsigned width = in.table.width;
    const unsigned value = unsigned(index) / width;
    const unsigned k = unsigned(index) % width;
    if (!is_in_level(in, value)) {
        return;
    }
    if (in.part == 0) {
        listed.values[index] = member_value(in, listed_member(in, value), k);
        return;
    }
    float sum = 0;
    for (unsigned i = pool_start(in, value), end = pool_start(in, value + 1); i < end; i++) {
        sum += listed.weights[i] * listed.values[listed.members[i] * width + k];
    }
    listed.values[index] = is_cleared(in, k) ? 0 : sum;
}

/* A value's members are all of earlier levels, so no thread adds to a sum that another takes. */
__device__ inline void unpool_value(size_t index, const step_arguments &in)
{
    const gpu_listed &listed = in.listed;
    const unsigned width = in.table.width;
    const unsigned value = unsigned(index) / width;
    const unsigned k = unsigned(index) % width;
    if (!is_in_level(in, value)) {
        return;
    }
    const float gradient = take_fixed(&listed.sums[index]);
    if (in.part == 0) {
        const uint32_t slot = in.members.slots[listed_member(in, value)];
        if (slot != GPU_NONE) {
            add_fixed(key_sum(in, slot, k), gradient, in.table.counters);
        }
    } else if (!is_cleared(in, k)) {
        for (unsigned i = pool_start(in, value), end = pool_start(in, value + 1); i < end; i++) {
            add_fixed(&listed.sums[listed.members[i] * width + k], listed.weights[i] * gradient,
                      in.table.counters);
        }
    }
}

/* Forwards, a block has one row. Its threads form teams with a thread for each element of an
 * embedding, and the teams take the fields in turn. */

__device__ inline unsigned team_count(const step_arguments &in)
{
    return MIN(BLOCK_THREADS / in.dim, in.fields);
}

/* The value of the listed field `field` in a row. */
__device__ inline uint32_t listed_cell(const step_arguments &in, unsigned row, unsigned field)
{
    return in.listed.refs[row * in.listed.fields + field - (in.fields - in.listed.fields)];
}

/* Element k of a cell's value. Its linear weight is element 0. */
__device__ inline float cell_value(const step_arguments &in, unsigned row, unsigned field,
                                   unsigned k)
{
    const gpu_field of = in.members.fields[field];
    if (of.member_count == 0) {
        return of.scale * in.listed.values[listed_cell(in, row, field) * in.table.width + k];
    }
    const unsigned first = row * in.members.per_row + of.first_member;
    float sum = 0;
    for (unsigned member = first; member < first + of.member_count; member++) {
        sum += in.members.weights[member] * member_value(in, member, k);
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
        const float *parts = shared + BLOCK_THREADS;
        float sum = 0;
        for (unsigned i = 0; i < BLOCK_THREADS; i += 4) { /* Four at once shorten the chain. */
            sum += (parts[i] + parts[i + 1]) + (parts[i + 2] + parts[i + 3]);
        }
        bottom.linear[blockIdx.x] = sum;
    }
}

inline void bottom_forward(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    launch_each<find_member>(lane, lane->stream, of.members.room, arguments_of(lane));
    for (unsigned level = 0; level < of.listed.levels; level++) {
        launch_each<pool_value>(lane, lane->stream, size_t{of.listed.room} * of.table.width,
                                arguments_of(lane, level));
    }
    if (of.fields > 0) {
        launch_blocks<gather_row, sum_row>(lane, of.rows, arguments_of(lane));
    }
}

/* Backwards. */

/* The gradient of element k of a cell's value, after its field's scale. */
__device__ inline float cell_gradient(const step_arguments &in, unsigned row, unsigned field,
                                      unsigned k)
{
    const gpu_bottom &bottom = in.bottom;
    const unsigned cell = row * in.fields + field;
    const float dweight = (bottom.dlinear != nullptr ? bottom.dlinear[row] : 0) +
                          (bottom.dweights != nullptr ? bottom.dweights[cell] : 0);
    if (k == 0) {
        return dweight;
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
    return sum;
}

/* A frequent key is in most rows. So a thread adds up its terms for each key among this many rows
 * before it touches the shared sums, which changes no bit. */
constexpr unsigned MERGED_ROWS = 8;

/* A row's members, and then its listed cells. */
ANYWHERE inline unsigned scatter_columns(const gpu_step &of)
{
    return of.members.per_row + of.listed.fields;
}

/* Runs for each of [rows / MERGED_ROWS][columns][width]. A member adds to its key's sums, and a
 * listed cell to its value's. */
__device__ inline void scatter(size_t index, const step_arguments &in)
{
    const gpu_members &members = in.members;
    const unsigned k = unsigned(index) % in.table.width;
    const unsigned column = unsigned(index) / in.table.width % scatter_columns(in);
    const unsigned first = unsigned(index) / in.table.width / scatter_columns(in) * MERGED_ROWS;
    const bool is_member = column < members.per_row;
    const unsigned field =
        is_member ? members.rules[column].field : in.fields - (scatter_columns(in) - column);
    const float scale = members.fields[field].scale;
    uint32_t targets[MERGED_ROWS];
    float gradients[MERGED_ROWS];
#pragma unroll
    for (unsigned i = 0; i < MERGED_ROWS; i++) { /* All loads come first, so that they overlap. */
        const unsigned row = MIN(first + i, in.rows - 1);
        const unsigned member = row * members.per_row + column;
        const uint32_t target = is_member ? members.slots[member] : listed_cell(in, row, field);
        targets[i] = first + i < in.rows ? target : GPU_NONE;
        gradients[i] =
            (is_member ? members.weights[member] : 1) * (scale * cell_gradient(in, row, field, k));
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
        sums[i] = targets[i] == GPU_NONE ? nullptr
                  : is_member            ? key_sum(in, targets[i], k)
                                         : &in.listed.sums[targets[i] * in.table.width + k];
    }
#pragma unroll
    for (unsigned i = 0; i < MERGED_ROWS; i++) {
        if (sums[i] != nullptr) {
            atomicAdd(sums[i], terms[i]);
        }
    }
}

inline void bottom_backward(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    const size_t groups = (of.rows + MERGED_ROWS - 1) / MERGED_ROWS;
    launch_each<scatter>(lane, lane->stream, groups * scatter_columns(of) * of.table.width,
                         arguments_of(lane));
    for (unsigned level = of.listed.levels; level-- > 0;) {
        launch_each<unpool_value>(lane, lane->stream, size_t{of.listed.room} * of.table.width,
                                  arguments_of(lane, level));
    }
}

} // namespace step
