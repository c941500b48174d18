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

/* Whether a sum or a term is less than `bound` units from zero. */
__device__ inline bool is_within(gpu_fixed value, gpu_fixed bound)
{
    return value + bound < 2 * bound;
}

/* No sum wraps unnoticed. It has fewer than GPU_MOST_TERMS terms, so the small ones come to less
 * than half of its range, and every other term checks that it leaves the sum within the other half.
 * Small terms are the usual ones, and their threads need not wait for the sum's old value. */
__device__ inline void add_units(gpu_fixed *sum, gpu_fixed units, gpu_counters *counters)
{
    constexpr gpu_fixed HALF_RANGE = gpu_fixed{1} << 62;
    if (is_within(units, HALF_RANGE / GPU_MOST_TERMS)) {
        atomicAdd(sum, units);
    } else if (!is_within(atomicAdd(sum, units) + units, HALF_RANGE)) {
        counters->has_diverged = 1;
    }
}

__device__ inline void add_fixed(gpu_fixed *sum, float term, gpu_counters *counters)
{
    add_units(sum, to_fixed(term, counters), counters);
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
