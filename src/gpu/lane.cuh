/* A lane, and the two ways to queue work on it: a kernel, or a matrix product.
 *
 * Each lane has its own stream, so one's copies overlap another's work, and its own cuBLAS handle,
 * without which cuBLAS does not promise the same bits twice. */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include "gpu/module.h"

struct gpu_lane {
    int device;
    cudaStream_t stream;
    cublasHandle_t blas;
    const char *failure; /* The first. After one, nothing more is queued. */

    char *pinned;
    size_t pinned_size;
    char *memory;
    size_t memory_size;
    gpu_slice slice;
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

/* What a kernel's threads are given. */
struct op_arguments : op_call {
    gpu_slice slice;
};

/* Unless `in` is a grid constant, each thread copies it. */
template <auto body> __global__ void each(size_t count, const __grid_constant__ op_arguments in)
{
    const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (index < count) {
        body(index, in);
    }
}

/* Queues body(index, arguments) for each index below `count`. */
template <auto body> void launch(const op_call *call, size_t count)
{
    constexpr unsigned BLOCK_THREADS = 256;
    gpu_lane *lane = call->lane;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned((count + BLOCK_THREADS - 1) / BLOCK_THREADS));
    config.blockDim = dim3(BLOCK_THREADS);
    config.stream = lane->stream;
    if (count > 0) {
        ATTEMPT(lane,
                cudaLaunchKernelEx(&config, each<body>, count, op_arguments{*call, lane->slice}));
    }
}

/* Stored by rows, with so many columns, and used as it is or transposed. */
struct matrix {
    const float *at;
    size_t columns;
    cublasOperation_t use;
};

/* Queues c[m][n] = a[m][k] x b[k][n], or adds that to c. If c is a part of a wider matrix,
 * `c_columns` is that one's width. cuBLAS stores by columns, so it is asked for the transpose. */
inline void multiply(gpu_lane *lane, matrix a, matrix b, float *c, size_t m, size_t k, size_t n,
                     bool adds = false, size_t c_columns = 0)
{
    const float one = 1;
    const float kept = adds ? 1 : 0;
    ATTEMPT(lane, cublasSgemm(lane->blas, b.use, a.use, int(n), int(m), int(k), &one, b.at,
                              int(b.columns), a.at, int(a.columns), &kept, c,
                              int(c_columns > 0 ? c_columns : n)));
}
