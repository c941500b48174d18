/* A slice's forward and backward pass on an NVIDIA GPU.
 *
 * Each lane has its own stream, so one's copies overlap another's work, and its own cuBLAS handle,
 * without which cuBLAS does not promise the same bits twice. */
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include "gpu/kernels.cuh"

#include <cstring>
#include <new>

struct gpu_lane {
    int device;
    cudaStream_t stream;
    cublasHandle_t blas;
    const char *failure; /* The first. After one, nothing more is queued. */

    char *pinned;
    size_t pinned_size;
    char *memory;
    size_t memory_size;
    gpu_buffers host;
    pass on_device;
    float dropout_gain;
};

namespace
{

constexpr unsigned BLOCK_THREADS = 256;
constexpr size_t ALIGNMENT =
    256; /* cuBLAS chooses its method by alignment, so that never varies. */

const char *text_of(cudaError_t status)
{
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

const char *text_of(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? nullptr : cublasGetStatusString(status);
}

#define ATTEMPT(lane, call) ((lane)->failure = (lane)->failure ? (lane)->failure : text_of(call))

/* Hands out parts of a block. From a base of 0, it only measures. */
struct carver {
    uintptr_t next;

    template <typename T> void take(T **part, size_t count)
    {
        *part = reinterpret_cast<T *>(next);
        next += (count * sizeof(T) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
};

uintptr_t lay_out(const gpu_sizes &of, const char *base, gpu_buffers *out)
{
    carver block{reinterpret_cast<uintptr_t>(base)};
    block.take(&out->values, of.value_count * (1 + of.dim));
    block.take(&out->dense, of.dense_count);
    block.take(&out->refs, of.rows * of.fields);
    block.take(&out->logits, of.rows);
    block.take(&out->slopes, of.rows);
    block.take(&out->cells, of.rows * of.fields);
    block.take(&out->starts, of.value_count + 1);
    block.take(&out->value_gradients, of.value_count * (1 + of.dim));
    block.take(&out->dense_gradients, of.dense_count);
    return block.next;
}

uintptr_t lay_out(const gpu_sizes &of, const char *base, pass *out)
{
    *out = pass{};
    out->sizes = of;
    carver block{lay_out(of, base, &out->shared)};
    block.take(&out->summed, of.rows * (1 + of.dim));
    block.take(&out->terms, of.rows * (1 + of.dim));
    block.take(&out->runs, of.rows * of.fields / RUN_CELLS * (1 + of.dim));
    block.take(&out->ones, of.rows);
    if (of.layer_count > 0) {
        block.take(&out->joined, of.rows * of.fields * of.dim);
    }
    for (size_t i = 0; i < of.layer_count; i++) {
        block.take(&out->activations[i], of.rows * of.layers[i].outputs);
        block.take(&out->deltas[i], of.rows * of.layers[i].outputs);
    }
    out->activations[of.layer_count] = out->shared.logits;
    out->deltas[of.layer_count] = out->shared.slopes;
    return block.next;
}

template <auto body, typename... Arguments>
void launch(gpu_lane *self, size_t count, Arguments... given)
{
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned((count + BLOCK_THREADS - 1) / BLOCK_THREADS));
    config.blockDim = dim3(BLOCK_THREADS);
    config.stream = self->stream;
    if (count > 0) {
        ATTEMPT(self, cudaLaunchKernelEx(&config, each<body, Arguments...>, count, self->on_device,
                                         given...));
    }
}

/* Copies the buffers from `first` up to `end`, which lie alike on both sides. */
void copy(gpu_lane *self, const void *first, const void *end, cudaMemcpyKind kind)
{
    const size_t offset = size_t(static_cast<const char *>(first) - self->pinned);
    const size_t size = size_t(static_cast<const char *>(end) - static_cast<const char *>(first));
    char *host = self->pinned + offset;
    char *device = self->memory + offset;
    ATTEMPT(self, kind == cudaMemcpyHostToDevice
                      ? cudaMemcpyAsync(device, host, size, kind, self->stream)
                      : cudaMemcpyAsync(host, device, size, kind, self->stream));
}

/* Stored by rows, with so many columns. */
struct matrix {
    const float *at;
    size_t columns;
    cublasOperation_t use;
};

/* c[m][n] = a[m][k] x b[k][n]. cuBLAS stores by columns, so it is asked for the transpose. */
void multiply(gpu_lane *self, matrix a, matrix b, float *c, size_t m, size_t k, size_t n)
{
    const float one = 1;
    const float zero = 0;
    ATTEMPT(self, cublasSgemm(self->blas, b.use, a.use, int(n), int(m), int(k), &one, b.at,
                              int(b.columns), a.at, int(a.columns), &zero, c, int(n)));
}

const char *count_devices(int *devices)
{
    return text_of(cudaGetDeviceCount(devices));
}

const char *describe(int device, char name[GPU_NAME_SIZE])
{
    cudaDeviceProp facts{};
    static_assert(sizeof facts.name == GPU_NAME_SIZE);
    const char *failure = text_of(cudaGetDeviceProperties(&facts, device));
    memcpy(name, facts.name, GPU_NAME_SIZE);
    return failure;
}

const char *open_lane(int device, gpu_lane **out)
{
    gpu_lane *self = *out = new (std::nothrow) gpu_lane{};
    if (self == nullptr) {
        return "out of memory";
    }
    self->device = device;
    ATTEMPT(self, cudaSetDevice(device));
    ATTEMPT(self, cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
    ATTEMPT(self, cublasCreate(&self->blas));
    return ATTEMPT(self, cublasSetStream(self->blas, self->stream));
}

const char *begin(gpu_lane *self, const gpu_sizes *sizes, gpu_buffers *out)
{
    ATTEMPT(self, cudaSetDevice(self->device)); /* The thread may be another than last time. */
    const size_t pinned_size = lay_out(*sizes, nullptr, &self->host);
    const size_t memory_size = lay_out(*sizes, nullptr, &self->on_device);
    if (pinned_size >
        self->pinned_size) { /* With room to spare, since freeing stalls every lane. */
        ATTEMPT(self, cudaFreeHost(self->pinned));
        self->pinned = nullptr;
        self->pinned_size = pinned_size + pinned_size / 4;
        ATTEMPT(self, cudaMallocHost(&self->pinned, self->pinned_size));
    }
    if (memory_size > self->memory_size) {
        ATTEMPT(self, cudaFree(self->memory));
        self->memory = nullptr;
        self->memory_size = memory_size + memory_size / 4;
        ATTEMPT(self, cudaMalloc(&self->memory, self->memory_size));
    }
    lay_out(*sizes, self->pinned, &self->host);
    lay_out(*sizes, self->memory, &self->on_device);
    *out = self->host;
    return self->failure;
}

const float *inputs_of(const pass &in, size_t number)
{
    return number > 0 ? in.activations[number - 1] : in.joined;
}

const char *forward(gpu_lane *self, gpu_dropout dropout)
{
    const pass &in = self->on_device;
    const gpu_sizes &of = in.sizes;
    self->dropout_gain = 1 / (1 - dropout.rate);
    copy(self, self->host.values, self->host.logits, cudaMemcpyHostToDevice);
    launch<gather>(self, of.rows * (1 + of.dim));
    for (size_t i = 0; of.layer_count > 0 && i <= of.layer_count; i++) {
        const gpu_layer at = of.layers[i];
        multiply(self, {inputs_of(in, i), at.inputs, CUBLAS_OP_N},
                 {in.shared.dense + at.weights, at.outputs, CUBLAS_OP_N}, in.activations[i],
                 of.rows, at.inputs, at.outputs);
        if (i < of.layer_count) {
            launch<activate>(self, of.rows * at.outputs, i, dropout);
        }
    }
    launch<finish_logit>(self, of.rows);
    copy(self, self->host.logits, self->host.slopes, cudaMemcpyDeviceToHost);
    return self->failure;
}

const char *backward(gpu_lane *self)
{
    const pass &in = self->on_device;
    const gpu_sizes &of = in.sizes;
    float *found = in.shared.dense_gradients;
    copy(self, self->host.slopes, self->host.value_gradients, cudaMemcpyHostToDevice);
    for (size_t i = of.layer_count + 1; i-- > 0;) {
        const gpu_layer at = of.layers[i];
        const matrix delta = {in.deltas[i], at.outputs, CUBLAS_OP_N};
        multiply(self, {in.ones, of.rows, CUBLAS_OP_N}, delta, found + at.biases, 1, of.rows,
                 at.outputs);
        if (at.inputs == 0) {
            continue;
        }
        multiply(self, {inputs_of(in, i), at.inputs, CUBLAS_OP_T}, delta, found + at.weights,
                 at.inputs, of.rows, at.outputs);
        multiply(self, delta, {in.shared.dense + at.weights, at.outputs, CUBLAS_OP_T},
                 i > 0 ? in.deltas[i - 1] : in.joined, of.rows, at.outputs, at.inputs);
        if (i > 0) {
            launch<gate>(self, of.rows * at.inputs, i - 1, self->dropout_gain);
        }
    }
    launch<sum_run>(self, of.rows * of.fields / RUN_CELLS * (1 + of.dim));
    launch<sum_value>(self, of.value_count * (1 + of.dim));
    copy(self, self->host.value_gradients, self->host.dense_gradients + of.dense_count,
         cudaMemcpyDeviceToHost);
    return self->failure;
}

const char *wait_for_lane(gpu_lane *self)
{
    return ATTEMPT(self, cudaStreamSynchronize(self->stream));
}

void close_lane(gpu_lane *self)
{
    if (self == nullptr) {
        return;
    }
    cudaSetDevice(self->device);
    if (self->blas != nullptr) {
        cublasDestroy(self->blas);
    }
    if (self->stream != nullptr) {
        cudaStreamSynchronize(self->stream);
        cudaStreamDestroy(self->stream);
    }
    cudaFree(self->memory);
    cudaFreeHost(self->pinned);
    delete self;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const gpu_module muster_gpu_module = {
    GPU_MODULE_VERSION, count_devices, describe,  open_lane, begin, forward,
    backward,           wait_for_lane, close_lane};
