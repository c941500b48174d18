/* How the stand-in runs a kernel; see cuda_runtime.h.
 *
 * Threads run one at a time, each to its end or to its barrier. STAND_IN_ORDER chooses the order of
 * the blocks and of their threads, so a result that depends on either differs between two runs. */
#pragma once

#include "stand_in_streams.h"

#include <cmath>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(threads)

using std::isnan;

struct dim3 {
    unsigned x;
    dim3(unsigned count = 1) : x(count)
    {
    }
};

inline dim3 gridDim, blockIdx, blockDim, threadIdx;

/* The module declares this as its dynamic shared memory. It is as large as any GPU allows. */
constexpr size_t STAND_IN_SHARED_BYTES = 48 << 10;
alignas(16) float shared_floats[STAND_IN_SHARED_BYTES / sizeof(float)];

namespace stand_in
{

/* The block that is running. */
inline const std::function<void()> *kernel;
inline unsigned started_threads;
inline unsigned arrived_threads;

/* Which of `count` comes at `turn`: backwards, forwards, or scattered by a prime. */
inline unsigned in_order(unsigned turn, unsigned count)
{
    if (order() < 2) {
        return order() == 0 ? count - 1 - turn : turn;
    }
    return unsigned((turn + order()) * size_t{2654435761} % count);
}

inline void start_next_thread()
{
    threadIdx.x = in_order(started_threads++, blockDim.x);
    (*kernel)();
}

inline void run_kernel(dim3 grid, dim3 threads, size_t shared_bytes,
                       const std::function<void()> &body)
{
    constexpr size_t GUARD_BYTES = 256;
    char *const shared = reinterpret_cast<char *>(shared_floats);
    gridDim = grid;
    blockDim = threads;
    kernel = &body;
    for (unsigned turn = 0; turn < grid.x; turn++) {
        blockIdx.x = in_order(turn, grid.x);
        memset(shared, 0xff, shared_bytes + GUARD_BYTES);
        for (started_threads = arrived_threads = 0; started_threads < threads.x;) {
            start_next_thread();
        }
        for (size_t i = 0; shared_bytes > 0 && i < GUARD_BYTES; i++) {
            require(shared[shared_bytes + i] == char(0xff),
                    "a kernel wrote beyond its shared memory");
        }
    }
}

} // namespace stand_in

/* A thread that waits here runs the next one within the call. When the last has arrived, they all
 * go on in reverse. That takes no stack of its own for a thread, and allows a kernel one barrier.
 */
inline void __syncthreads()
{
    using namespace stand_in;
    const dim3 own = threadIdx;
    require(++arrived_threads == started_threads, "a thread missed the barrier, or met a second");
    if (started_threads < blockDim.x) {
        start_next_thread();
    }
    require(arrived_threads == blockDim.x, "a thread missed the barrier");
    threadIdx = own;
}

template <typename Integer> Integer atomicExch(Integer *at, Integer value)
{
    static_assert(std::is_integral_v<Integer>, "atomics on floats would not give equal bytes");
    const Integer old = *at;
    *at = value;
    return old;
}

template <typename Integer> Integer atomicAdd(Integer *at, Integer added)
{
    return atomicExch(at, Integer(*at + added));
}

template <typename Integer> Integer atomicOr(Integer *at, Integer bits)
{
    return atomicExch(at, Integer(*at | bits));
}

template <typename Integer> Integer atomicCAS(Integer *at, Integer expected, Integer value)
{
    return atomicExch(at, *at == expected ? value : *at);
}

inline long long __float2ll_rn(float value)
{
    return llrintf(value);
}
