/* The module's own functions: devices, lanes, memory, copies and graphs. */
#include "gpu/op_table.cuh"
#include "gpu/scan.cuh"
#include "gpu/step.cuh"

#include <cstring>
#include <mutex>
#include <new>

namespace
{

/* Held while a graph is recorded, while memory is freed and while a lane closes. The last two wait
 * for the whole device, which may ruin another thread's recording in any capture mode. */
std::mutex recording;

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

const char *find_generation(int device, int *out)
{
    return text_of(cudaDeviceGetAttribute(out, cudaDevAttrComputeCapabilityMajor, device));
}

const char *open_lane(int device, gpu_lane **out)
{
    gpu_lane *self = *out = new (std::nothrow) gpu_lane{};
    if (self == nullptr) {
        return GPU_OUT_OF_MEMORY;
    }
    self->device = device;
    ATTEMPT(self, cudaSetDevice(device));
    ATTEMPT(self, cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
    for (cudaEvent_t &mark : self->marks) {
        ATTEMPT(self, cudaEventCreateWithFlags(&mark, cudaEventDisableTiming));
    }
    ATTEMPT(self, cublasCreate(&self->blas));
    return ATTEMPT(self, cublasSetStream(self->blas, self->stream));
}

void set_slice(gpu_lane *self, const gpu_slice *slice)
{
    self->slice = *slice;
}

const char *wait_for_lane(gpu_lane *self)
{
    return ATTEMPT(self, cudaStreamSynchronize(self->stream));
}

const char *allocate(gpu_lane *self, gpu_memory_kind kind, size_t size, char **out)
{
    *out = nullptr;
    if (ATTEMPT(self, cudaSetDevice(self->device)) != nullptr) {
        return self->failure;
    }
    const cudaError_t status =
        kind == GPU_MEMORY_PINNED ? cudaMallocHost(out, size) : cudaMalloc(out, size);
    if (status == cudaErrorMemoryAllocation) {
        *out = nullptr;
        cudaGetLastError(); /* Otherwise cuBLAS might take it for a failure of its own. */
        return GPU_OUT_OF_MEMORY;
    }
    return ATTEMPT(self, status);
}

/* A thread that has chosen no device would start a context on GPU 0, which may be another's. */
void release(int device, gpu_memory_kind kind, char *at)
{
    const std::lock_guard<std::mutex> held(recording);
    cudaSetDevice(device);
    kind == GPU_MEMORY_PINNED ? cudaFreeHost(at) : cudaFree(at);
}

const char *measure(gpu_lane *self, size_t *free_bytes)
{
    size_t total;
    ATTEMPT(self, cudaSetDevice(self->device));
    return ATTEMPT(self, cudaMemGetInfo(free_bytes, &total));
}

/* A lane may pass from thread to thread, and a thread's work on it begins with one of these two. */

void clear(gpu_lane *self, void *device, size_t size)
{
    ATTEMPT(self, cudaSetDevice(self->device));
    ATTEMPT(self, cudaMemsetAsync(device, 0, size, self->stream));
}

void copy(gpu_lane *self, void *to, const void *from, size_t size)
{
    ATTEMPT(self, cudaSetDevice(self->device));
    ATTEMPT(self, cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, self->stream));
}

void mark(gpu_lane *self, size_t number)
{
    ATTEMPT(self, cudaEventRecord(self->marks[number], self->stream));
}

void follow(gpu_lane *self, const gpu_lane *other, size_t number)
{
    self->failure = self->failure != nullptr ? self->failure : other->failure;
    ATTEMPT(self, cudaStreamWaitEvent(self->stream, other->marks[number], 0));
}

const char *wait_for_mark(gpu_lane *self, size_t number)
{
    return ATTEMPT(self, cudaEventSynchronize(self->marks[number]));
}

/* With a workspace of its own, cuBLAS allocates nothing while a graph is recorded. */
const char *prepare_steps(gpu_lane *self, bool is_bf16, char *workspaces)
{
    self->workspaces = workspaces;
    self->is_bf16 = is_bf16;
    ATTEMPT(self, cudaStreamCreateWithFlags(&self->side, cudaStreamNonBlocking));
    ATTEMPT(self, cudaEventCreateWithFlags(&self->link, cudaEventDisableTiming));
    ATTEMPT(self, cublasLtCreate(&self->blas_lt));
    return ATTEMPT(self, cublasSetWorkspace(self->blas, workspaces, GPU_WORKSPACE_BYTES));
}

/* The relaxed mode lets a checkpoint's thread copy meanwhile, and cuBLAS load its kernels. */
void begin_graph(gpu_lane *self)
{
    recording.lock();
    ATTEMPT(self, cudaSetDevice(self->device));
    ATTEMPT(self, cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeRelaxed));
}

const char *end_graph(gpu_lane *self, gpu_graph **out)
{
    cudaGraph_t recorded = nullptr;
    cudaGraphExec_t ready = nullptr;
    /* A capture must be ended even after a failure. */
    const cudaError_t ended = cudaStreamEndCapture(self->stream, &recorded);
    recording.unlock();
    ATTEMPT(self, ended);
    ATTEMPT(self, cudaGraphInstantiateWithFlags(&ready, recorded, 0));
    if (recorded != nullptr) {
        cudaGraphDestroy(recorded);
    }
    *out = self->failure == nullptr ? reinterpret_cast<gpu_graph *>(ready) : nullptr;
    return self->failure;
}

void run_graph(gpu_lane *self, gpu_graph *recorded)
{
    ATTEMPT(self, cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(recorded), self->stream));
}

void free_graph(gpu_graph *recorded)
{
    cudaGraphExecDestroy(reinterpret_cast<cudaGraphExec_t>(recorded));
}

void destroy_event(cudaEvent_t event)
{
    if (event != nullptr) {
        cudaEventDestroy(event);
    }
}

void close_lane(gpu_lane *self)
{
    if (self == nullptr) {
        return;
    }
    const std::lock_guard<std::mutex> held(recording);
    cudaSetDevice(self->device);
    if (self->blas != nullptr) {
        cublasDestroy(self->blas);
    }
    if (self->stream != nullptr) {
        cudaStreamSynchronize(self->stream);
        cudaStreamDestroy(self->stream);
    }
    if (self->side != nullptr) {
        cudaStreamDestroy(self->side);
    }
    if (self->blas_lt != nullptr) {
        cublasLtDestroy(self->blas_lt);
    }
    for (cudaEvent_t mark : self->marks) {
        destroy_event(mark);
    }
    destroy_event(self->link);
    delete self;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const gpu_module muster_gpu_module = {
    .version = GPU_MODULE_VERSION,
    .count = count_devices,
    .describe = describe,
    .generation = find_generation,
    .open = open_lane,
    .ops = ops::TABLE.pairs,
    .set_slice = set_slice,
    .wait = wait_for_lane,
    .close = close_lane,
    .allocate = allocate,
    .release = release,
    .measure = measure,
    .clear = clear,
    .copy = copy,
    .mark = mark,
    .follow = follow,
    .wait_for_mark = wait_for_mark,
    .prepare_steps = prepare_steps,
    .begin_graph = begin_graph,
    .end_graph = end_graph,
    .run_graph = run_graph,
    .free_graph = free_graph,
    .step_forward = step::forward,
    .step_head = step::head,
    .step_update = step::update,
    .index_entries = step::index_entries,
    .collect_changes = step::collect_changes,
    .scan_top = scan::top,
    .scan_ranks = scan::ranks,
};
