/* The CUDA kernels. Each thread owns one output and adds in a fixed order, with no atomics and no
 * shared memory, so a result does not depend on how threads are scheduled. */
#include "base/random.h"
#include "gpu/module.h"

/* A frequent value is in every row, so its cells are first summed in runs of this many. */
constexpr size_t RUN_CELLS = 64;

/* A slice in the device's memory. Where width is 1 + dim: */
struct pass {
    gpu_sizes sizes;
    gpu_buffers shared;
    float *summed; /* [rows][width] */
    float *terms;  /* [rows][width] what each adds to the logit */
    float *joined; /* [rows][fields * dim], and later their gradients; null with no layers */
    float *runs;   /* [rows * fields / RUN_CELLS][width] */
    float *ones;   /* [rows] */
    float *activations[GPU_MAX_LAYERS];
    float *deltas[GPU_MAX_LAYERS];
};

/* Runs `body` for each index below `count`. Unless it is a grid constant, each thread copies `in`.
 */
template <auto body, typename... Arguments>
__global__ void each(size_t count, const __grid_constant__ pass in, Arguments... given)
{
    const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (index < count) {
        body(index, in, given...);
    }
}

/* For each of [rows][width]. */
__device__ inline void gather(size_t index, const pass &in)
{
    const size_t dim = in.sizes.dim;
    const size_t row = index / (1 + dim);
    const size_t k = index % (1 + dim);
    float sum = 0;
    float squares = 0;
    for (size_t cell = row * in.sizes.fields; cell < (row + 1) * in.sizes.fields; cell++) {
        const float part = in.shared.values[in.shared.refs[cell] * (1 + dim) + k];
        sum += part;
        squares += part * part;
        if (in.joined != nullptr && k > 0) {
            in.joined[cell * dim + k - 1] = part;
        }
    }
    in.summed[index] = sum;
    in.terms[index] = k == 0 ? sum : 0.5f * (sum * sum - squares);
}

/* For each of a hidden layer's [rows][outputs]. Drops the units that the CPU would. */
__device__ inline void activate(size_t index, const pass &in, size_t number, gpu_dropout dropout)
{
    const gpu_layer layer = in.sizes.layers[number];
    const size_t row = index / layer.outputs;
    const size_t j = index % layer.outputs;
    const float sum = in.activations[number][index] + in.shared.dense[layer.biases + j];
    float unit = sum < 0 ? 0 : sum;
    if (dropout.rate > 0) {
        const uint64_t stream =
            random_at(dropout.stream, (dropout.first_row + row) * (GPU_MAX_LAYERS - 1) + number);
        const uint64_t draw = random_at(stream, j - j % 4) >> (j % 4 * 16) & 0xffff;
        unit *= draw < uint32_t(dropout.rate * 65536) ? 0 : 1 / (1 - dropout.rate);
    }
    in.activations[number][index] = unit;
}

/* For each row. With layers, the logits hold the last one's products. */
__device__ inline void finish_logit(size_t row, const pass &in)
{
    float logit = in.sizes.layer_count > 0 ? in.shared.logits[row] : 0;
    for (size_t k = 0; k <= in.sizes.dim; k++) {
        logit += in.terms[row * (1 + in.sizes.dim) + k];
    }
    in.shared.logits[row] = logit + in.shared.dense[in.sizes.dense_count - 1];
    in.ones[row] = 1;
}

/* For each of a hidden layer's [rows][outputs]. */
__device__ inline void gate(size_t index, const pass &in, size_t number, float gain)
{
    const float passed = in.deltas[number][index] * gain;
    in.deltas[number][index] = in.activations[number][index] > 0 ? passed : 0;
}

/* What the cell at `place` of `cells` adds to element k of its value's gradient. */
__device__ inline float cell_gradient(const pass &in, size_t place, size_t k)
{
    const size_t dim = in.sizes.dim;
    const size_t cell = in.shared.cells[place];
    const size_t row = uint32_t(cell) / uint32_t(in.sizes.fields);
    const float slope = in.shared.slopes[row];
    if (k == 0) {
        return slope;
    }
    const float others =
        in.summed[row * (1 + dim) + k] - in.shared.values[in.shared.refs[cell] * (1 + dim) + k];
    return slope * others + (in.joined != nullptr ? in.joined[cell * dim + k - 1] : 0);
}

/* For each of `runs`. Those that span two values are not used. */
__device__ inline void sum_run(size_t index, const pass &in)
{
    const size_t first = index / (1 + in.sizes.dim) * RUN_CELLS;
    float sum = 0;
    for (size_t place = first; place < first + RUN_CELLS; place++) {
        sum += cell_gradient(in, place, index % (1 + in.sizes.dim));
    }
    in.runs[index] = sum;
}

/* For each of [value_count][width]. */
__device__ inline void sum_value(size_t index, const pass &in)
{
    const size_t width = 1 + in.sizes.dim;
    const size_t end = in.shared.starts[index / width + 1];
    float sum = 0;
    for (size_t place = in.shared.starts[index / width]; place < end;) {
        const bool has_run = place % RUN_CELLS == 0 && place + RUN_CELLS <= end;
        sum += has_run ? in.runs[place / RUN_CELLS * width + index % width]
                       : cell_gradient(in, place, index % width);
        place += has_run ? RUN_CELLS : 1;
    }
    in.shared.value_gradients[index] = sum;
}
