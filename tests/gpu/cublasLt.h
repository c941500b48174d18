/* The stand-in for cuBLASLt; see cuda_runtime.h. It takes only the products whose support is
 * certain: aligned matrices, leading dimensions that are multiples of 8, and the usual types. */
#pragma once

#include "cublas_v2.h"

enum cublasLtMatmulDescAttributes_t {
    CUBLASLT_MATMUL_DESC_TRANSA,
    CUBLASLT_MATMUL_DESC_TRANSB,
    CUBLASLT_MATMUL_DESC_EPILOGUE,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER
};
enum cublasLtMatmulPreferenceAttributes_t {
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
};
enum cublasLtEpilogue_t {
    CUBLASLT_EPILOGUE_RELU_BIAS = 6
};
enum cublasLtReductionScheme_t {
    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2
};

struct cublasLtMatmulDescOpaque_t {
    int32_t uses[2];
    uint32_t epilogue;
    const void *bias;
};

struct cublasLtMatrixLayoutOpaque_t {
    cudaDataType type;
    uint64_t rows;
    uint64_t columns;
    int64_t step;
};

struct cublasLtMatmulPreferenceOpaque_t {
    uint64_t workspace_bytes;
    uint32_t reductions;
};

struct cublasLtMatmulAlgo_t {
    uint64_t workspace_bytes;
};

struct cublasLtMatmulHeuristicResult_t {
    cublasLtMatmulAlgo_t algo;
};

using cublasLtHandle_t = int *;

namespace stand_in
{

template <typename Attribute>
cublasStatus_t set_attribute(Attribute *to, const void *from, size_t size)
{
    require(size == sizeof *to, "an attribute has another size than cuBLASLt takes");
    memcpy(to, from, size);
    return CUBLAS_STATUS_SUCCESS;
}

inline blas_matrix matrix_of(const void *at, const cublasLtMatrixLayoutOpaque_t *layout,
                             int32_t use)
{
    require(uintptr_t(at) % ALIGNMENT == 0 && layout->step % 8 == 0, "a matrix is not aligned");
    return {at,
            layout->type,
            cublasOperation_t(use),
            use == CUBLAS_OP_N ? layout->rows : layout->columns,
            use == CUBLAS_OP_N ? layout->columns : layout->rows,
            size_t(layout->step)};
}

} // namespace stand_in

inline cublasStatus_t cublasLtCreate(cublasLtHandle_t *out)
{
    stand_in::require_no_capture();
    *out = new int;
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDescOpaque_t *out,
                                             cublasComputeType_t arithmetic, cudaDataType scale)
{
    stand_in::require(arithmetic == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F,
                      "the stand-in has no such product");
    *out = {};
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDescOpaque_t *of,
                                                     cublasLtMatmulDescAttributes_t name,
                                                     const void *value, size_t size)
{
    if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) {
        return stand_in::set_attribute(&of->bias, value, size);
    }
    return name == CUBLASLT_MATMUL_DESC_EPILOGUE
               ? stand_in::set_attribute(&of->epilogue, value, size)
               : stand_in::set_attribute(&of->uses[name], value, size);
}

inline cublasStatus_t cublasLtMatrixLayoutInit(cublasLtMatrixLayoutOpaque_t *out, cudaDataType type,
                                               uint64_t rows, uint64_t columns, int64_t step)
{
    *out = {type, rows, columns, step};
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulPreferenceInit(cublasLtMatmulPreferenceOpaque_t *out)
{
    *out = {0, UINT32_MAX};
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t
cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreferenceOpaque_t *of,
                                     cublasLtMatmulPreferenceAttributes_t name, const void *value,
                                     size_t size)
{
    return name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
               ? stand_in::set_attribute(&of->workspace_bytes, value, size)
               : stand_in::set_attribute(&of->reductions, value, size);
}

inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t, const cublasLtMatmulDescOpaque_t *, const cublasLtMatrixLayoutOpaque_t *a,
    const cublasLtMatrixLayoutOpaque_t *b, const cublasLtMatrixLayoutOpaque_t *c,
    const cublasLtMatrixLayoutOpaque_t *d, const cublasLtMatmulPreferenceOpaque_t *limits, int,
    cublasLtMatmulHeuristicResult_t *out, int *count)
{
    stand_in::require(limits->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
                      "another reduction might add in the order in which parts finish");
    *out = {{limits->workspace_bytes}};
    *count =
        a->type == b->type && c->type == d->type && (c->type == a->type || c->type == CUDA_R_32F);
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t
cublasLtMatmul(cublasLtHandle_t, const cublasLtMatmulDescOpaque_t *how, const float *alpha,
               const void *a, const cublasLtMatrixLayoutOpaque_t *a_layout, const void *b,
               const cublasLtMatrixLayoutOpaque_t *b_layout, const float *beta, const void *c,
               const cublasLtMatrixLayoutOpaque_t *, void *d,
               const cublasLtMatrixLayoutOpaque_t *d_layout, const cublasLtMatmulAlgo_t *algorithm,
               void *workspace, size_t workspace_bytes, cudaStream_t stream)
{
    using namespace stand_in;
    require(*alpha == 1 && *beta == 0 && c == d, "the stand-in has no such product");
    require(workspace_bytes >= algorithm->workspace_bytes, "the workspace is too small");
    check_workspace(workspace, workspace_bytes);
    blas_matrix bias{};
    if (how->epilogue == CUBLASLT_EPILOGUE_RELU_BIAS) { /* The bias has the type of the result. */
        const cublasLtMatrixLayoutOpaque_t layout{d_layout->type, d_layout->rows, 1,
                                                  d_layout->step};
        bias = matrix_of(how->bias, &layout, CUBLAS_OP_N);
        bias.check();
    }
    return put_off_product(stream, workspace,
                           {matrix_of(a, a_layout, how->uses[0]),
                            matrix_of(b, b_layout, how->uses[1]),
                            matrix_of(d, d_layout, CUBLAS_OP_N), false, false, bias});
}
