/* The kernels of an exact search.
 *
 * The best k items are found without a sort. The k-th best of the stripes' leaders is a bound that
 * at least k items reach, and seldom many more. Those few are ranked by counting. */
#pragma once

#include "gpu/lane.cuh"

namespace scan
{

constexpr unsigned QUERIES_AT_ONCE = 8; /* A thread reads an item's vector once for so many. */

/* Runs for each of [queries / QUERIES_AT_ONCE][count]. A matrix product's order of sums would
 * depend on its shape, and so a user's scores on the other users. */
__device__ inline void score_slot(size_t index, const gpu_scan &in)
{
    const unsigned slot = unsigned(index % in.count);
    const unsigned first = unsigned(index / in.count) * QUERIES_AT_ONCE;
    const float *item =
        in.panels + size_t{slot - slot % GPU_SCAN_PANEL} * in.dim + slot % GPU_SCAN_PANEL;
    float sums[QUERIES_AT_ONCE] = {};
    for (unsigned k = 0; k < in.dim; k++) {
        const float factor = item[k * GPU_SCAN_PANEL];
        for (unsigned i = 0; i < QUERIES_AT_ONCE; i++) {
            sums[i] =
                fmaf(in.vectors[MIN(first + i, in.queries - 1) * in.dim + k], factor, sums[i]);
        }
    }
    for (unsigned i = 0; i < QUERIES_AT_ONCE; i++) {
        if (first + i < in.queries) {
            in.scores[size_t{first + i} * in.count + slot] = sums[i];
        }
    }
}

/* Runs for each exclusion. */
__device__ inline void exclude(size_t index, const gpu_scan &in)
{
    in.scores[size_t{in.exclusions[index].query} * in.count + in.exclusions[index].slot] = NAN;
}

inline void score(gpu_lane *lane, const gpu_scan &job)
{
    const size_t groups = (job.queries + QUERIES_AT_ONCE - 1) / QUERIES_AT_ONCE;
    launch_each<score_slot>(lane, lane->stream, groups * job.count, job);
    launch_each<exclude>(lane, lane->stream, job.exclusion_count, job);
}

__device__ inline uint64_t hit_at(const gpu_scan &in, size_t query, size_t slot)
{
    const float score = in.scores[query * in.count + slot];
    return isnan(score) ? 0
                        : gpu_hit_of(score, in.items != nullptr ? in.items[slot] : unsigned(slot));
}

/* Runs for each of [queries][stripes]. The target counts itself, so ranks begin at 1. */
__device__ inline void count_better(size_t index, const gpu_scan &in)
{
    const size_t query = index / in.stripes;
    const uint64_t own = in.targets[query] != GPU_NONE ? hit_at(in, query, in.targets[query]) : 0;
    unsigned count = 0;
    for (size_t slot = index % in.stripes; own != 0 && slot < in.count; slot += in.stripes) {
        count += hit_at(in, query, slot) >= own;
    }
    if (count > 0) {
        atomicAdd(&in.ranks[query], count);
    }
}

inline void ranks(gpu_lane *lane, const gpu_scan *job)
{
    score(lane, *job);
    launch_each<count_better>(lane, lane->stream, size_t{job->queries} * job->stripes, *job);
}

/* Runs for each of [queries][stripes]. */
__device__ inline void find_leader(size_t index, const gpu_scan &in)
{
    uint64_t leader = 0;
    for (size_t slot = index % in.stripes; slot < in.count; slot += in.stripes) {
        const uint64_t hit = hit_at(in, index / in.stripes, slot);
        leader = MAX(leader, hit);
    }
    in.leaders[index] = leader;
}

/* If hits[own] is among the best k of `count`, writes it to its place in `best`. */
__device__ inline void place_hit(const uint64_t *hits, unsigned count, size_t own, unsigned k,
                                 uint64_t *best)
{
    const uint64_t hit = hits[own];
    unsigned better = 0;
    for (unsigned i = 0; i < count && better < k; i++) {
        better += hits[i] > hit;
    }
    if (hit != 0 && better < k) {
        best[better] = hit;
    }
}

/* Runs for each of [queries][stripes]. */
__device__ inline void place_leader(size_t index, const gpu_scan &in)
{
    const size_t query = index / in.stripes;
    place_hit(in.leaders + query * in.stripes, in.stripes, index % in.stripes, in.k,
              in.best_leaders + query * in.k);
}

/* Runs for each of [queries][stripes]. At most k stripes have a candidate. */
__device__ inline void list_candidates(size_t index, const gpu_scan &in)
{
    const size_t query = index / in.stripes;
    const uint64_t bound = MAX(in.best_leaders[query * in.k + in.k - 1], uint64_t{1});
    if (in.leaders[index] < bound) {
        return;
    }
    for (size_t slot = index % in.stripes; slot < in.count; slot += in.stripes) {
        const uint64_t hit = hit_at(in, query, slot);
        if (hit >= bound) {
            in.candidates[query * in.candidate_room + atomicAdd(&in.candidate_counts[query], 1u)] =
                hit;
        }
    }
}

/* Runs for each of [queries][candidate_room]. */
__device__ inline void place_candidate(size_t index, const gpu_scan &in)
{
    const size_t query = index / in.candidate_room;
    if (index % in.candidate_room < in.candidate_counts[query]) {
        place_hit(in.candidates + query * in.candidate_room, in.candidate_counts[query],
                  index % in.candidate_room, in.k, in.best + query * in.k);
    }
}

inline void top(gpu_lane *lane, const gpu_scan *job)
{
    const size_t stripes = size_t{job->queries} * job->stripes;
    score(lane, *job);
    launch_each<find_leader>(lane, lane->stream, stripes, *job);
    launch_each<place_leader>(lane, lane->stream, stripes, *job);
    launch_each<list_candidates>(lane, lane->stream, stripes, *job);
    launch_each<place_candidate>(lane, lane->stream, size_t{job->queries} * job->candidate_room,
                                 *job);
}

} // namespace scan
