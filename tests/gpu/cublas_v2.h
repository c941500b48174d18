/* The stand-in for cuBLAS; see cuda_runtime.h. Its matrices are stored by columns. */
#pragma once

#include "cuda_bf16.h"
#include "cuda_runtime.h"

enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS
};
enum cublasOperation_t {
    CUBLAS_OP_N,
    CUBLAS_OP_T
};
enum cublasComputeType_t {
    CUBLAS_COMPUTE_32F,
    CUBLAS_COMPUTE_32F_FAST_16BF
};
enum cublasGemmAlgo_t {
    CUBLAS_GEMM_DEFAULT
};

namespace stand_in
{

struct blas_handle {
    cudaStream_t stream;
    void *workspace;
};

/* A matrix as a product uses it: [rows][columns], after any transposition. */
struct blas_matrix {
    const void *at;
    cudaDataType type;
    cublasOperation_t use;
    size_t rows;
    size_t columns;
    size_t step;

    size_t index(size_t row, size_t column) const
    {
        return use == CUBLAS_OP_N ? row + column * step : column + row * step;
    }

    size_t bytes() const
    {
        return (index(rows - 1, columns - 1) + 1) * (type == CUDA_R_32F ? 4 : 2);
    }

    float get(size_t row, size_t column) const
    {
        return type == CUDA_R_32F
                   ? static_cast<const float *>(at)[index(row, column)]
                   : __bfloat162float(static_cast<const __nv_bfloat16 *>(at)[index(row, column)]);
    }

    void set(size_t row, size_t column, float value) const
    {
        void *target = const_cast<void *>(at);
        if (type == CUDA_R_32F) {
            static_cast<float *>(target)[index(row, column)] = value;
        } else {
            static_cast<__nv_bfloat16 *>(target)[index(row, column)] = __float2bfloat16(value);
        }
    }

    void check() const
    {
        require(rows > 0 && columns > 0, "a product has an empty matrix");
        require(step >= (use == CUBLAS_OP_N ? rows : columns), "a leading dimension is too small");
        require(is_on(device, at, bytes()), "a matrix is not within a block of the device");
    }
};

struct blas_product {
    blas_matrix a;
    blas_matrix b;
    blas_matrix c;
    bool adds;
    bool rounds_factors;
    blas_matrix bias; /* [rows of c][1], with a ReLU after it. Its `at` is NULL if there is none. */
};

/* As with the real one, the order of a sum depends on the shape. */
inline void run_product(const blas_product &of)
{
    const auto factor = [&](float value) {
        return of.rounds_factors ? __bfloat162float(__float2bfloat16(value)) : value;
    };
    for (size_t j = 0; j < of.c.columns; j++) {
        for (size_t i = 0; i < of.c.rows; i++) {
            float sum = 0;
            for (size_t p = 0; p < of.a.columns; p++) {
                const size_t at = (p + of.c.columns) % of.a.columns;
                sum += factor(of.a.get(i, at)) * factor(of.b.get(at, j));
            }
            sum = of.adds ? of.c.get(i, j) + sum : sum;
            sum += of.bias.at != nullptr ? of.bias.get(i, 0) : 0;
            of.c.set(i, j, of.bias.at != nullptr && sum < 0 ? 0 : sum);
        }
    }
}

/* Products on two streams may run at once, and would overwrite each other's workspace. */
inline void claim_workspace(const void *workspace, cudaStream_t stream)
{
    static std::vector<std::pair<const void *, cudaStream_t>> users;
    const locked held(lock);
    for (const auto &[used, user] : users) {
        if (used == workspace) {
            require(user == stream, "two streams share a workspace");
            return;
        }
    }
    users.emplace_back(workspace, stream);
}

inline cublasStatus_t put_off_product(cudaStream_t stream, const void *workspace,
                                      const blas_product &of)
{
    require(stand_in_last_error == cudaSuccess, "cuBLAS might report an error that is not its own");
    require(stream->capture == nullptr || workspace != nullptr, "a capture needs a workspace");
    require(of.a.rows == of.c.rows && of.b.columns == of.c.columns && of.a.columns == of.b.rows,
            "a product's shapes do not fit");
    require(of.c.at != of.a.at && of.c.at != of.b.at, "a product would overwrite a factor");
    of.a.check();
    of.b.check();
    of.c.check();
    if (workspace != nullptr) {
        claim_workspace(workspace, stream);
    }
    put_off(stream, [of] { run_product(of); });
    return CUBLAS_STATUS_SUCCESS;
}

inline void check_workspace(const void *workspace, size_t size)
{
    require(is_on(device, workspace, size) && uintptr_t(workspace) % ALIGNMENT == 0,
            "a workspace must be on the device, and aligned to 256 bytes");
}

} // namespace stand_in

using cublasHandle_t = stand_in::blas_handle *;

inline const char *cublasGetStatusString(cublasStatus_t)
{
    return "success";
}

inline cublasStatus_t cublasCreate(cublasHandle_t *out)
{
    stand_in::require_no_capture();
    *out = new stand_in::blas_handle{};
    return CUBLAS_STATUS_SUCCESS;
}

/* As the real one does, it forgets the workspace. */
inline cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    *handle = {stream, nullptr};
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t size)
{
    stand_in::check_workspace(workspace, size);
    handle->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

/* The real one waits for the whole device. */
inline cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    const stand_in::locked held(stand_in::lock);
    for (const stand_in::stream &any : stand_in::streams) {
        stand_in::require(any.capture == nullptr || any.device != stand_in::device,
                          "a cuBLAS handle was destroyed during a capture on its device");
    }
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_use,
                                   cublasOperation_t b_use, int m, int n, int k, const float *alpha,
                                   const void *a, cudaDataType a_type, int a_step, const void *b,
                                   cudaDataType b_type, int b_step, const float *beta, void *c,
                                   cudaDataType c_type, int c_step, cublasComputeType_t arithmetic,
                                   cublasGemmAlgo_t)
{
    stand_in::require(*alpha == 1 && (*beta == 0 || *beta == 1) && a_type == CUDA_R_32F &&
                          b_type == CUDA_R_32F && c_type == CUDA_R_32F,
                      "the stand-in has no such product");
    return stand_in::put_off_product(
        handle->stream, handle->workspace,
        {{a, a_type, a_use, size_t(m), size_t(k), size_t(a_step)},
         {b, b_type, b_use, size_t(k), size_t(n), size_t(b_step)},
         {c, c_type, CUBLAS_OP_N, size_t(m), size_t(n), size_t(c_step)},
         *beta == 1,
         arithmetic == CUBLAS_COMPUTE_32F_FAST_16BF,
         {}});
}

inline cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t a_use,
                                  cublasOperation_t b_use, int m, int n, int k, const float *alpha,
                                  const float *a, int a_step, const float *b, int b_step,
                                  const float *beta, float *c, int c_step)
{
    return cublasGemmEx(handle, a_use, b_use, m, n, k, alpha, a, CUDA_R_32F, a_step, b, CUDA_R_32F,
                        b_step, beta, c, CUDA_R_32F, c_step, CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT);
}
