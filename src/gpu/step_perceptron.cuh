/* The fused perceptron. cuBLASLt adds each layer's bias and takes its ReLU within the product, and
 * under --precision bf16 every matrix between the layers is stored in bf16. */
#pragma once

#include "gpu/fixed_point.cuh"
#include "gpu/ops.cuh"

#include <cuda_bf16.h>

namespace step
{

/* Reads an element of one of the perceptron's matrices. */
__device__ inline float load(const step_arguments &in, const void *matrix, size_t index)
{
    return in.perceptron.is_bf16
               ? __bfloat162float(static_cast<const __nv_bfloat16 *>(matrix)[index])
               : static_cast<const float *>(matrix)[index];
}

__device__ inline void store(const step_arguments &in, void *matrix, size_t index, float value)
{
    if (in.perceptron.is_bf16) {
        static_cast<__nv_bfloat16 *>(matrix)[index] = __float2bfloat16(value);
    } else {
        static_cast<float *>(matrix)[index] = value;
    }
}

/* The dense weights that a step reads. */
ANYWHERE inline const float *dense_weights(const gpu_step &of)
{
    return of.averages ? of.dense.averages : of.dense.weights;
}

/* Runs for each dense weight. */
__device__ inline void round_weight(size_t index, const step_arguments &in)
{
    store(in, in.dense.rounded, index, dense_weights(in)[index]);
}

/* The dense weights from `offset` on, in the perceptron's type. */
inline const void *factors_at(const gpu_step &of, size_t offset)
{
    if (of.perceptron.is_bf16) {
        return static_cast<const __nv_bfloat16 *>(of.dense.rounded) + offset;
    }
    return dense_weights(of) + offset;
}

/* A matrix of the perceptron's type, stored by rows and used as it is or transposed. */
struct factor {
    const void *at;
    cublasOperation_t use;
};

/* c[m][n] = a[m][k] x b[k][n]. Every matrix begins at a multiple of 256 bytes, as cuBLASLt's
 * heuristic assumes. */
struct product {
    size_t m;
    size_t k;
    size_t n;
    factor a;
    factor b;
    void *c;
    bool is_weight_gradient; /* Then c is of floats, and the product runs on the side stream. */
    const void *biases;      /* If not NULL, c is the ReLU of the product plus these [n]. */
};

/* cuBLASLt stores by columns, so it sees each matrix transposed. */
inline void describe_matrix(gpu_lane *lane, cublasLtMatrixLayoutOpaque_t *out, cudaDataType type,
                            size_t rows, size_t columns, cublasOperation_t use)
{
    const size_t stored_rows = use == CUBLAS_OP_N ? rows : columns;
    const size_t stored_columns = use == CUBLAS_OP_N ? columns : rows;
    ATTEMPT(lane, cublasLtMatrixLayoutInit(out, type, stored_columns, stored_rows,
                                           int64_t(stored_columns)));
}

/* The algorithm is the heuristic's first. One that was picked by timing would change the bytes from
 * run to run, and so would one that adds parts of a sum in the order in which they finish. */
inline void multiply_fused(gpu_lane *lane, const product &of)
{
    const cudaDataType type = lane->step.perceptron.is_bf16 ? CUDA_R_16BF : CUDA_R_32F;
    cublasLtMatmulDescOpaque_t how{};
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
        ATTEMPT(lane, cublasLtMatmulDescSetAttribute(&how, name, &value, sizeof value));
    };
    ATTEMPT(lane, cublasLtMatmulDescInit(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{of.b.use});
    set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{of.a.use});
    if (of.biases != nullptr) {
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_RELU_BIAS});
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, of.biases);
    }
    cublasLtMatrixLayoutOpaque_t a{};
    cublasLtMatrixLayoutOpaque_t b{};
    cublasLtMatrixLayoutOpaque_t c{};
    describe_matrix(lane, &a, type, of.m, of.k, of.a.use);
    describe_matrix(lane, &b, type, of.k, of.n, of.b.use);
    describe_matrix(lane, &c, of.is_weight_gradient ? CUDA_R_32F : type, of.m, of.n, CUBLAS_OP_N);

    cublasLtMatmulPreferenceOpaque_t limits{};
    const auto limit = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
        ATTEMPT(lane, cublasLtMatmulPreferenceSetAttribute(&limits, name, &value, sizeof value));
    };
    ATTEMPT(lane, cublasLtMatmulPreferenceInit(&limits));
    limit(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{GPU_WORKSPACE_BYTES});
    limit(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    ATTEMPT(lane, cublasLtMatmulAlgoGetHeuristic(lane->blas_lt, &how, &b, &a, &c, &c, &limits, 1,
                                                 &best, &found));
    if (lane->failure == nullptr && found == 0) {
        lane->failure = "cuBLASLt has no algorithm for one of the layers";
    }
    const float one = 1;
    const float zero = 0;
    ATTEMPT(lane,
            cublasLtMatmul(lane->blas_lt, &how, &one, of.b.at, &b, of.a.at, &a, &zero, of.c, &c,
                           of.c, &c, &best.algo,
                           lane->workspaces + (of.is_weight_gradient ? GPU_WORKSPACE_BYTES : 0),
                           GPU_WORKSPACE_BYTES, of.is_weight_gradient ? lane->side : lane->stream));
}

__device__ inline dropout_draws dropout_of(const step_arguments &in)
{
    return {in.perceptron.dropout, in.header->dropout_stream, 0};
}

/* Runs for each of [rows][units] of the layer `in.part`. */
__device__ inline void drop_unit(size_t index, const step_arguments &in)
{
    const gpu_layer &layer = in.perceptron.layers[in.part];
    const unsigned at = unsigned(index);
    const float factor =
        ops::dropout_factor(dropout_of(in), at / layer.units, layer.ordinal, at % layer.units);
    store(in, layer.y, index, load(in, layer.y, index) * factor);
}

inline void perceptron_forward(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    const void *x = of.perceptron.x;
    for (unsigned i = 0; i < of.perceptron.layer_count; i++) {
        const gpu_layer &layer = of.perceptron.layers[i];
        multiply_fused(lane, {.m = of.rows,
                              .k = layer.inputs,
                              .n = layer.units,
                              .a = {x, CUBLAS_OP_N},
                              .b = {factors_at(of, layer.weights), CUBLAS_OP_N},
                              .c = layer.y,
                              .is_weight_gradient = false,
                              .biases = factors_at(of, layer.biases)});
        if (of.perceptron.dropout > 0) {
            launch_each<drop_unit>(lane, lane->stream, size_t{of.rows} * layer.units,
                                   arguments_of(lane, i));
        }
        x = layer.y;
    }
}

/* A block goes back through the ReLU for a tile of a layer. Each thread has one column of it, and
 * some rows. */
constexpr unsigned TILE_COLUMNS = 32;
constexpr unsigned TILE_STRIPS = BLOCK_THREADS / TILE_COLUMNS;
constexpr unsigned STRIP_ROWS = 4; /* With more, their values would not fit in registers. */
constexpr unsigned TILE_ROWS = TILE_STRIPS * STRIP_ROWS;

ANYWHERE inline unsigned tiles_across(const gpu_layer &layer)
{
    return (layer.units + TILE_COLUMNS - 1) / TILE_COLUMNS;
}

__device__ inline unsigned tile_column(const gpu_layer &layer)
{
    return blockIdx.x % tiles_across(layer) * TILE_COLUMNS + threadIdx.x % TILE_COLUMNS;
}

__device__ inline bool is_last_layer(const step_arguments &in)
{
    return in.part + 1 == in.perceptron.layer_count;
}

/* Takes dy back through the ReLU, and shares the strip's part of the bias's gradient. The last
 * layer first makes dy from the logits' gradients, and does the same for the output's weights. */
__device__ inline void relu_backward(float *shared, const step_arguments &in)
{
    const gpu_layer &layer = in.perceptron.layers[in.part];
    const unsigned column = tile_column(layer);
    const unsigned first =
        blockIdx.x / tiles_across(layer) * TILE_ROWS + threadIdx.x / TILE_COLUMNS * STRIP_ROWS;
    if (column >= layer.units) {
        return;
    }
    const bool is_last = is_last_layer(in);
    float y[STRIP_ROWS];
    float dy[STRIP_ROWS];
    for (unsigned i = 0; i < STRIP_ROWS; i++) { /* All loads come first, so that they overlap. */
        const unsigned row = MIN(first + i, in.rows - 1);
        const bool exists = first + i < in.rows;
        y[i] = exists ? load(in, layer.y, row * layer.units + column) : 0;
        dy[i] = !exists   ? 0
                : is_last ? in.head.dlogits[row]
                          : load(in, layer.dy, row * layer.units + column);
    }
    const float scale = dropout_gain(dropout_of(in)) *
                        (is_last ? in.dense.weights[in.perceptron.output_weights + column] : 1);
    float bias_sum = 0;
    float output_sum = 0;
    for (unsigned i = 0; i < STRIP_ROWS; i++) {
        const float gradient = y[i] > 0 ? dy[i] * scale : 0;
        if (first + i < in.rows) {
            store(in, layer.dy, (first + i) * layer.units + column, gradient);
        }
        bias_sum += gradient;
        output_sum += dy[i] * y[i];
    }
    shared[threadIdx.x] = bias_sum;
    shared[BLOCK_THREADS + threadIdx.x] = output_sum;
}

/* The first strip's threads add up the biases' columns, and the second's the output's. */
__device__ inline void sum_tile_columns(const float *shared, const step_arguments &in)
{
    const gpu_layer &layer = in.perceptron.layers[in.part];
    const unsigned column = tile_column(layer);
    const unsigned strip = threadIdx.x / TILE_COLUMNS;
    if (column >= layer.units || strip > (is_last_layer(in) ? 1 : 0)) {
        return;
    }
    float sum = 0;
    for (unsigned i = 0; i < TILE_STRIPS; i++) {
        sum += shared[strip * BLOCK_THREADS + i * TILE_COLUMNS + threadIdx.x % TILE_COLUMNS];
    }
    const size_t offset = strip == 0 ? layer.biases : in.perceptron.output_weights;
    add_fixed(&in.dense.sums[offset + column], sum, in.table.counters);
}

/* The way back to the embeddings is on the main stream. The weights' gradients are on the side
 * stream, which reads only what the main one no longer writes. */
inline void perceptron_backward(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    for (unsigned i = of.perceptron.layer_count; i-- > 0;) {
        const gpu_layer &layer = of.perceptron.layers[i];
        const void *x = i > 0 ? of.perceptron.layers[i - 1].y : of.perceptron.x;
        const size_t tiles = size_t{tiles_across(layer)} * ((of.rows + TILE_ROWS - 1) / TILE_ROWS);
        launch_blocks<relu_backward, sum_tile_columns>(lane, tiles, arguments_of(lane, i));
        order_streams(lane, lane->stream, lane->side);
        multiply_fused(lane, {.m = of.rows,
                              .k = layer.units,
                              .n = layer.inputs,
                              .a = {layer.dy, CUBLAS_OP_N},
                              .b = {factors_at(of, layer.weights), CUBLAS_OP_T},
                              .c = i > 0 ? of.perceptron.layers[i - 1].dy : of.perceptron.dx,
                              .is_weight_gradient = false,
                              .biases = nullptr});
        multiply_fused(lane, {.m = layer.inputs,
                              .k = of.rows,
                              .n = layer.units,
                              .a = {x, CUBLAS_OP_T},
                              .b = {layer.dy, CUBLAS_OP_N},
                              .c = of.dense.gradients + layer.weights,
                              .is_weight_gradient = true,
                              .biases = nullptr});
    }
}

} // namespace step
