/* A stand-in for the part of CUDA's runtime that the GPU module uses, so that the module's own
 * kernels are tested where there is no GPU. It says nothing of speed, of a real driver, or of
 * threads that interleave within a kernel's phase.
 *
 * It is as strict as it cheaply can be, and the three files that it includes say how. A call that
 * breaks one of CUDA's rules ends the process.
 *
 *   STAND_IN_GPUS      the devices' models, a letter for each. A T is too old for bf16.
 *   STAND_IN_BYTES     the memory of each device
 *   STAND_IN_FREE      the most memory that a device reports as free, though it will give more
 *   STAND_IN_ORDER     a number that chooses among the orders in which work may run
 *   STAND_IN_LAUNCHES  the device is lost after so many graphs have been launched
 *   STAND_IN_LOG       gets the device's number for each stream that has done work
 *   STAND_IN_GRAPHS    gets, for each launch of a graph, its nodes and the bytes uploaded for it */
#pragma once

#include "stand_in_kernels.h"

#include <algorithm>

enum cudaError_t {
    cudaSuccess,
    cudaErrorMemoryAllocation,
    cudaErrorNoDevice,
    cudaErrorLaunchFailure
};
enum cudaMemcpyKind {
    cudaMemcpyDefault
};
enum cudaDataType {
    CUDA_R_32F,
    CUDA_R_16BF
};
enum cudaDeviceAttr {
    cudaDevAttrComputeCapabilityMajor
};
enum cudaStreamCaptureMode {
    cudaStreamCaptureModeRelaxed
};
constexpr unsigned cudaStreamNonBlocking = 1;
constexpr unsigned cudaEventDisableTiming = 2;

struct cudaDeviceProp {
    char name[256];
};

struct stand_in_ready_graph {
    stand_in::graph copy;
    size_t under_way; /* Its launches that have yet to run. */
};

using cudaStream_t = stand_in::stream *;
using cudaEvent_t = stand_in::event *;
using cudaGraph_t = stand_in::graph *;
using cudaGraphExec_t = stand_in_ready_graph *;

struct cudaLaunchConfig_t {
    dim3 gridDim;
    dim3 blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

/* Devices and errors. */

inline thread_local cudaError_t stand_in_last_error;

inline cudaError_t cudaGetLastError()
{
    const cudaError_t last = stand_in_last_error;
    stand_in_last_error = cudaSuccess;
    return last;
}

inline const char *cudaGetErrorString(cudaError_t status)
{
    const char *const texts[] = {"no error", "out of memory", "no CUDA-capable device is detected",
                                 "unspecified launch failure"};
    return texts[status];
}

inline cudaError_t cudaGetDeviceCount(int *count)
{
    *count = int(strlen(stand_in::setting("STAND_IN_GPUS", "A")));
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

inline cudaError_t cudaSetDevice(int device)
{
    int count;
    cudaGetDeviceCount(&count);
    stand_in::device = device;
    return device < count ? cudaSuccess : cudaErrorNoDevice;
}

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int device)
{
    snprintf(out->name, sizeof out->name, "Model %c",
             stand_in::setting("STAND_IN_GPUS", "A")[device]);
    return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr, int device)
{
    *out = stand_in::setting("STAND_IN_GPUS", "A")[device] == 'T' ? 7 : 9;
    return cudaSuccess;
}

/* Memory. */

inline cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total)
{
    *total = stand_in::free_bytes();
    *free_bytes = std::min(*total, stand_in::number_setting("STAND_IN_FREE", "-1"));
    return cudaSuccess;
}

inline cudaError_t cudaMalloc(char **out, size_t size)
{
    stand_in::require_no_capture();
    if (size > stand_in::free_bytes()) {
        return stand_in_last_error = cudaErrorMemoryAllocation;
    }
    *out = stand_in::allocate(size, stand_in::device);
    return cudaSuccess;
}

inline cudaError_t cudaMallocHost(char **out, size_t size)
{
    stand_in::require_no_capture();
    *out = stand_in::allocate(size, stand_in::PINNED);
    return cudaSuccess;
}

inline cudaError_t cudaFree(char *block)
{
    stand_in::require_no_capture();
    stand_in::release(block, false);
    return cudaSuccess;
}

inline cudaError_t cudaFreeHost(char *block)
{
    stand_in::require_no_capture();
    stand_in::release(block, true);
    return cudaSuccess;
}

/* In an odd order, an upload that has nothing to wait for overtakes the work of other streams. */
inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind,
                                   cudaStream_t stream)
{
    using namespace stand_in;
    const locked held(lock);
    const bool is_to_host = is_on(PINNED, to, size);
    const bool is_from_host = is_on(PINNED, from, size);
    require((is_to_host || is_on(stream->device, to, size)) &&
                (is_from_host || is_on(stream->device, from, size)),
            "a copy must be within blocks that are the device's or pinned");
    const bool overtakes = order() % 2 == 1 && is_from_host && !is_to_host && stream->queue.empty();
    uploaded_bytes += is_from_host ? size : 0;
    put_off(stream, [=] { memcpy(to, from, size); });
    if (overtakes) {
        wait_until(stream, end_of(stream));
    }
    return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream)
{
    stand_in::require(stand_in::is_on(stream->device, to, size), "a memset is outside the device");
    stand_in::put_off(stream, [=] { memset(to, value, size); });
    return cudaSuccess;
}

/* Streams and events. */

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned)
{
    const stand_in::locked held(stand_in::lock);
    *out = &stand_in::streams.emplace_back();
    (*out)->device = stand_in::device;
    return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    const stand_in::locked held(stand_in::lock);
    stand_in::require(stream->capture == nullptr, "a stream was awaited during its capture");
    stand_in::wait_until(stream, stand_in::end_of(stream));
    return stand_in::is_lost() ? cudaErrorLaunchFailure : cudaSuccess;
}

inline cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return cudaStreamSynchronize(stream);
}

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned)
{
    *out = new stand_in::event{};
    return cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    const stand_in::locked held(stand_in::lock);
    *event = {stream, stand_in::end_of(stream), stream->capture != nullptr, stream->capture,
              stream->last};
    return cudaSuccess;
}

inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    stand_in::wait_for_event(stream, *event);
    return cudaSuccess;
}

inline cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    const stand_in::locked held(stand_in::lock);
    stand_in::require(event->on != nullptr && !event->is_captured,
                      "the host may wait only for an event that was recorded outside a capture");
    stand_in::wait_until(event->on, event->position);
    return stand_in::is_lost() ? cudaErrorLaunchFailure : cudaSuccess;
}

inline cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    delete event;
    return cudaSuccess;
}

/* Graphs. Their nodes keep copies of the arguments that they were recorded with. */

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode)
{
    const stand_in::locked held(stand_in::lock);
    stand_in::require_no_capture();
    stream->capture = new stand_in::graph{{}, stream, {stream}};
    stand_in::is_capturing = true;
    return cudaSuccess;
}

inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out)
{
    const stand_in::locked held(stand_in::lock);
    if (!stand_in::is_capturing) {
        return cudaErrorLaunchFailure;
    }
    *out = stand_in::end_capture(stream);
    return cudaSuccess;
}

inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph,
                                                 unsigned long long)
{
    *out = new stand_in_ready_graph{*graph, 0};
    return cudaSuccess;
}

inline cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    delete graph;
    return cudaSuccess;
}

inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream)
{
    using namespace stand_in;
    const locked held(lock);
    require_no_capture();
    FILE *log = fopen(setting("STAND_IN_GRAPHS", "/dev/null"), "a");
    fprintf(log, "%zu %zu\n", graph->copy.nodes.size(), uploaded_bytes);
    fclose(log);
    uploaded_bytes = 0;
    graph_launches++;
    graph->under_way++;
    put_off(stream, [graph] {
        run_graph(graph->copy);
        graph->under_way--;
    });
    return cudaSuccess;
}

inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph)
{
    const stand_in::locked held(stand_in::lock);
    stand_in::require(graph->under_way == 0 || stand_in::is_lost(), "a graph was destroyed in use");
    delete graph;
    return cudaSuccess;
}

/* Kernels. */

/* Not a template, which would be compiled again for each kernel. */
inline cudaError_t stand_in_launch(const cudaLaunchConfig_t &how, std::function<void()> body)
{
    using namespace stand_in;
    require(how.gridDim.x > 0 && how.gridDim.x <= INT32_MAX, "a grid has no blocks, or too many");
    require(how.blockDim.x > 0 && how.blockDim.x <= 1024, "a block has no threads, or too many");
    require(how.dynamicSmemBytes < STAND_IN_SHARED_BYTES, "a block has too much shared memory");
    put_off(how.stream, [how, body = std::move(body)] {
        run_kernel(how.gridDim, how.blockDim, how.dynamicSmemBytes, body);
    });
    return cudaSuccess;
}

template <typename... Expected, typename... Given>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *how, void (*kernel)(Expected...),
                               const Given &...given)
{
    static_assert((sizeof(Expected) + ...) <= 4096, "a kernel's arguments are too large");
    return stand_in_launch(*how, [kernel, given...] { kernel(given...); });
}
