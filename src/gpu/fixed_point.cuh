/* Sums that many threads add to. Floats would round differently for each order of their terms, so
 * the terms become integers first. */
#pragma once

#include "gpu/lane.cuh"

/* An integer cannot be NaN, so a term that is out of range raises a flag. */
__device__ inline gpu_fixed to_fixed(float term, gpu_counters *counters)
{
    if (!(fabsf(term) < GPU_FIXED_LIMIT)) {
        counters->has_diverged = 1;
        return 0;
    }
    return gpu_fixed(__float2ll_rn(term * (1 / GPU_FIXED_UNIT)));
}

__device__ inline void add_fixed(gpu_fixed *sum, float term, gpu_counters *counters)
{
    atomicAdd(sum, to_fixed(term, counters));
}

/* Reads a sum that an earlier kernel has finished, and leaves zero for the next step. */
__device__ inline float take_fixed(gpu_fixed *sum)
{
    const long long units = static_cast<long long>(*sum);
    if (units != 0) {
        *sum = 0;
    }
    return float(units) * GPU_FIXED_UNIT;
}
