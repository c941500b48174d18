/* A lane, and the two ways to queue work on it: a kernel, or a matrix product.
 *
 * Each lane has its own stream, so one's copies overlap another's work, and its own cuBLAS handle,
 * without which cuBLAS does not promise the same bits twice. */
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include "gpu/module.h"
#include "graph/event_list.h"

constexpr unsigned BLOCK_THREADS = 256;

struct gpu_lane {
    int device;
    cudaStream_t stream;
    cublasHandle_t blas;
    const char *failure; /* The first. After one, nothing more is queued. */

    gpu_slice slice;
    cudaEvent_t marks[GPU_MARKS];

    /* The fields below are set only in a lane that records steps. */
    bool is_bf16;
    cudaStream_t side; /* For the work that the way back to the table need not wait for. */
    cudaEvent_t link;  /* Orders the two streams. */
    cublasLtHandle_t blas_lt;
    char *workspaces; /* Two, since products that run at once may not share one. */
    gpu_step step;    /* The one that is being recorded. */
};

inline const char *text_of(cudaError_t status)
{
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

inline const char *text_of(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? nullptr : cublasGetStatusString(status);
}

#define ATTEMPT(lane, call) ((lane)->failure = (lane)->failure ? (lane)->failure : text_of(call))

/* Later work on `then` waits for the work so far on `first`. */
inline void order_streams(gpu_lane *lane, cudaStream_t first, cudaStream_t then)
{
    ATTEMPT(lane, cudaEventRecord(lane->link, first));
    ATTEMPT(lane, cudaStreamWaitEvent(then, lane->link, 0));
}

/* Every kernel is one of the two below. Unless `in` is a grid constant, each thread copies it. */

template <auto body, typename Arguments>
__global__ void __launch_bounds__(BLOCK_THREADS)
    each(size_t count, const __grid_constant__ Arguments in)
{
    const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (index < count) {
        body(index, in);
    }
}

/* The floats that a block's threads share between its two phases. */
constexpr unsigned SHARED_FLOATS = 2 * (BLOCK_THREADS + 8);
extern __shared__ float shared_floats[];

/* This is the module's only barrier, so no thread can miss one. */
template <auto first, auto second, typename Arguments>
__global__ void __launch_bounds__(BLOCK_THREADS) in_two_phases(const __grid_constant__ Arguments in)
{
    first(shared_floats, in);
    __syncthreads();
    second(shared_floats, in);
}

/* The sum of one float from each of a block's threads. Four at once shorten the chain. */
__device__ inline float sum_of_block(const float *parts)
{
    float sum = 0;
    for (unsigned i = 0; i < BLOCK_THREADS; i += 4) {
        sum += (parts[i] + parts[i + 1]) + (parts[i + 2] + parts[i + 3]);
    }
    return sum;
}

inline size_t blocks_for(size_t threads)
{
    return (threads + BLOCK_THREADS - 1) / BLOCK_THREADS;
}

inline cudaLaunchConfig_t launch_config(cudaStream_t stream, size_t blocks, size_t shared_count)
{
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned(blocks));
    config.blockDim = dim3(BLOCK_THREADS);
    config.dynamicSmemBytes = shared_count * sizeof(float);
    config.stream = stream;
    return config;
}

/* Queues body(index, in) for each index below `count`. */
template <auto body, typename Arguments>
void launch_each(gpu_lane *lane, cudaStream_t stream, size_t count, const Arguments &in)
{
    const cudaLaunchConfig_t config = launch_config(stream, blocks_for(count), 0);
    if (count > 0) {
        ATTEMPT(lane, cudaLaunchKernelEx(&config, each<body, Arguments>, count, in));
    }
}

/* Queues so many blocks. All threads of a block run `first`, which may write shared memory, before
 * any runs `second`, which may read it. */
template <auto first, auto second, typename Arguments>
void launch_blocks(gpu_lane *lane, size_t blocks, const Arguments &in)
{
    const cudaLaunchConfig_t config = launch_config(lane->stream, blocks, SHARED_FLOATS);
    ATTEMPT(lane, cudaLaunchKernelEx(&config, in_two_phases<first, second, Arguments>, in));
}

/* What the threads of an op are given. */
struct op_arguments : op_call {
    gpu_slice slice;
    event_list list; /* A copy of *events, which is on the host. */
    /* Within a step it has the dropout's stream, which a graph must not freeze. Otherwise NULL. */
    const gpu_batch_header *header;
};

inline op_arguments arguments_of(const op_call *call)
{
    op_arguments in{*call, call->lane->slice, *call->events, call->lane->step.header};
    in.events = nullptr; /* These two point into the host's memory. */
    in.lane = nullptr;
    return in;
}

template <auto body> void launch(const op_call *call, size_t count)
{
    launch_each<body>(call->lane, call->lane->stream, count, arguments_of(call));
}

/* What the threads of a step's fused kernels are given. */
struct step_arguments : gpu_step {
    unsigned part; /* The layer or the level that the kernel works on. */
};

inline step_arguments arguments_of(const gpu_lane *lane, unsigned part = 0)
{
    return {lane->step, part};
}

/* Stored by rows, with so many columns, and used as it is or transposed. */
struct matrix {
    const float *at;
    size_t columns;
    cublasOperation_t use;
};

__device__ inline float element_of(const matrix &of, size_t row, size_t column)
{
    return of.at[of.use == CUBLAS_OP_N ? row * of.columns + column : column * of.columns + row];
}

/* As the arguments of multiply(). */
struct plain_product {
    matrix a;
    matrix b;
    float *c;
    size_t k;
    size_t n;
    size_t c_columns;
    bool adds;
};

/* Runs for each of [m][n]. Unlike cuBLAS, it adds in an order that does not depend on m. */
__device__ inline void multiply_element(size_t index, const plain_product &in)
{
    const size_t row = index / in.n;
    const size_t column = index % in.n;
    float sum = 0;
    for (size_t i = 0; i < in.k; i++) {
        sum = fmaf(element_of(in.a, row, i), element_of(in.b, i, column), sum);
    }
    float *c = &in.c[row * in.c_columns + column];
    *c = in.adds ? *c + sum : sum;
}

/* Queues c[m][n] = a[m][k] x b[k][n], or adds that to c. If c is a part of a wider matrix,
 * `c_columns` is that one's width. cuBLAS stores by columns, so it is asked for the transpose. */
inline void multiply(gpu_lane *lane, matrix a, matrix b, float *c, size_t m, size_t k, size_t n,
                     bool adds = false, size_t c_columns = 0)
{
    const size_t c_step = c_columns > 0 ? c_columns : n;
    if (lane->step.keeps_rows_apart) {
        launch_each<multiply_element>(lane, lane->stream, m * n,
                                      plain_product{a, b, c, k, n, c_step, adds});
        return;
    }
    const float one = 1;
    const float kept = adds ? 1 : 0;
    if (lane->is_bf16 && m > 1 && k > 1 && n > 1) { /* A sum of rows, or a logit, stays exact. */
        ATTEMPT(lane, cublasGemmEx(lane->blas, b.use, a.use, int(n), int(m), int(k), &one, b.at,
                                   CUDA_R_32F, int(b.columns), a.at, CUDA_R_32F, int(a.columns),
                                   &kept, c, CUDA_R_32F, int(c_step), CUBLAS_COMPUTE_32F_FAST_16BF,
                                   CUBLAS_GEMM_DEFAULT));
        return;
    }
    ATTEMPT(lane, cublasSgemm(lane->blas, b.use, a.use, int(n), int(m), int(k), &one, b.at,
                              int(b.columns), a.at, int(a.columns), &kept, c, int(c_step)));
}
