/* The stand-in's memory; see cuda_runtime.h.
 *
 * A device's memory is mapped only while queued work runs, so the host crashes if it reads any. New
 * memory is all ones, which is NaN as a float and far out of range as an index. A block is followed
 * by an unmapped page, and the address of a freed one is never used again. */
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include <sys/mman.h>

namespace stand_in
{

constexpr int PINNED = -1; /* In place of a device's number. */
constexpr size_t PAGE = 4096;
constexpr size_t ALIGNMENT = 256;
constexpr size_t LEAST_WORKSPACE = 64 << 20; /* Nothing reads one here, so it is not poisoned. */

struct block {
    char *at;
    size_t size;
    int where;
    char *mapping;
    size_t mapped; /* Without the page after it. */
    bool is_freed;
};

inline std::recursive_mutex lock; /* Guards everything, so only one kernel runs at a time. */
using locked = std::lock_guard<std::recursive_mutex>;
inline std::vector<block> blocks;
inline thread_local int device;

/* Ends the process if the module has broken one of CUDA's rules. */
inline void require(bool holds, const char *rule)
{
    if (!holds) {
        fprintf(stderr, "CUDA stand-in: %s\n", rule);
        abort();
    }
}

inline const char *setting(const char *name, const char *otherwise)
{
    return getenv(name) != nullptr ? getenv(name) : otherwise;
}

inline size_t number_setting(const char *name, const char *otherwise)
{
    return strtoull(setting(name, otherwise), nullptr, 10);
}

/* The block, freed or not, that holds all these bytes. */
inline const block *block_of(const void *start, size_t size)
{
    const char *at = static_cast<const char *>(start);
    for (const block &each : blocks) {
        if (at >= each.at && at + size <= each.at + each.size) {
            return &each;
        }
    }
    return nullptr;
}

inline bool is_on(int where, const void *start, size_t size)
{
    const locked held(lock);
    const block *found = block_of(start, size);
    return found != nullptr && !found->is_freed && found->where == where;
}

inline size_t free_bytes()
{
    const locked held(lock);
    size_t left = number_setting("STAND_IN_BYTES", "80000000000");
    for (const block &each : blocks) {
        left -= each.where == device && !each.is_freed ? each.size : 0;
    }
    return left;
}

inline char *allocate(size_t size, int where)
{
    const locked held(lock);
    const size_t aligned = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    const size_t mapped = (aligned + PAGE - 1) / PAGE * PAGE;
    void *start = mmap(nullptr, mapped + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "the host has no memory left to stand in with");
    char *mapping = static_cast<char *>(start);
    char *at = mapping + mapped - aligned;
    mprotect(mapping, mapped, PROT_READ | PROT_WRITE);
    memset(at, 0xff, size < LEAST_WORKSPACE ? size : 0);
    mprotect(mapping, mapped, where == PINNED ? PROT_READ | PROT_WRITE : PROT_NONE);
    blocks.push_back({at, size, where, mapping, mapped, false});
    return at;
}

inline void release(const char *at, bool is_pinned)
{
    const locked held(lock);
    for (block &each : blocks) {
        if (each.at == at && !each.is_freed && (each.where == PINNED) == is_pinned) {
            require(is_pinned || each.where == device, "a thread freed another device's memory");
            mprotect(each.mapping, each.mapped, PROT_NONE);
            madvise(each.mapping, each.mapped, MADV_DONTNEED);
            each.is_freed = true;
            return;
        }
    }
    require(at == nullptr, "only a live block of that kind may be freed");
}

inline void protect_devices(int access)
{
    for (const block &each : blocks) {
        if (each.where != PINNED && !each.is_freed) {
            mprotect(each.mapping, each.mapped, access);
        }
    }
}

} // namespace stand_in
