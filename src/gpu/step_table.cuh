/* The table on the device: finding and adding keys, and the optimizers' steps.
 *
 * No thread ever waits for another. Of the threads that hold one key, the first to claim its slot
 * does all the work for that key. The others note only the slot, which later kernels read. */
#pragma once

#include "features/smooth.h"
#include "gpu/fixed_point.cuh"

namespace step
{

__device__ inline uint32_t *entry_words(const gpu_table &table, uint32_t number)
{
    return table.entries + size_t{number} * table.stride;
}

__device__ inline float *entry_floats(const gpu_table &table, uint32_t number)
{
    return reinterpret_cast<float *>(entry_words(table, number) + GPU_ENTRY_FLOATS);
}

/* An entry is aligned to only four bytes, so its key and its mass are moved in halves. */
template <typename Wide> __device__ Wide load_wide(const uint32_t *halves)
{
    const uint64_t bits = uint64_t{halves[1]} << 32 | halves[0];
    Wide value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename Wide> __device__ void store_wide(uint32_t *halves, Wide value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    halves[0] = uint32_t(bits);
    halves[1] = uint32_t(bits >> 32);
}

/* The mass of an entry's average. */
__device__ inline uint32_t *entry_mass(const gpu_table &table, uint32_t number)
{
    return entry_words(table, number) + GPU_ENTRY_FLOATS + table.average_offset + table.width;
}

/* The slot of a key, or GPU_NONE if it has none and `adds` is false. A slot's key never changes
 * once it is set, so a thread that reads a stale zero learns the truth from its compare-and-swap.
 */
__device__ inline uint32_t find_slot(const gpu_table &table, uint64_t key, bool adds)
{
    if (key == 0) {
        const uint32_t own = table.slot_mask + 1;
        return adds || table.slots[own].entry != 0 ? own : GPU_NONE;
    }
    for (uint32_t at = uint32_t(key) & table.slot_mask;; at = (at + 1) & table.slot_mask) {
        unsigned long long *stored = &table.slots[at].key;
        unsigned long long found = *static_cast<volatile unsigned long long *>(stored);
        if (found == 0 && !adds) {
            return GPU_NONE;
        }
        found = found != 0 ? found : atomicCAS(stored, 0ull, static_cast<unsigned long long>(key));
        if (found == 0 || found == key) {
            return at;
        }
    }
}

/* As entry_start(). The host has made room for every key of the batch. */
__device__ inline uint32_t add_entry(const gpu_table &table, uint64_t key)
{
    const uint32_t number = atomicAdd(&table.counters->entries, 1u);
    const uint64_t stream = random_stream(table.seed, RANDOM_EMBEDDING, key);
    float *floats = entry_floats(table, number);
    store_wide(entry_words(table, number), key);
    entry_words(table, number)[GPU_ENTRY_AGE] = 0;
    for (unsigned k = 0; k < table.width; k++) {
        const unsigned j = k - 1; /* In the embedding. */
        const float weight =
            k == 0 ? 0
                   : table.deviation * random_centred(random_at(stream, j - j % 4) >> j % 4 * 16);
        floats[k] = weight;
        floats[table.width + k] = table.accumulator;
        if (table.is_ftrl) {
            floats[2 * table.width + k] = ftrl_dual_of(weight, table.accumulator, table.rates);
        }
        if (table.average_offset > 0) {
            floats[table.average_offset + k] = 0;
        }
    }
    if (table.average_offset > 0) {
        store_wide(entry_mass(table, number), 0.0);
    }
    return number;
}

/* If this thread is the first with the slot's key, gives the key an entry and a place, and makes
 * those changes to the entry that belong to no single weight. */
__device__ inline void claim_slot(const step_arguments &in, uint32_t at, uint64_t key)
{
    const gpu_table &table = in.table;
    gpu_slot *slot = &table.slots[at];
    if (*static_cast<volatile uint32_t *>(&slot->place) != 0 ||
        atomicCAS(&slot->place, 0u, GPU_NONE) != 0) {
        return;
    }
    const uint32_t number = slot->entry != 0 ? slot->entry - 1 : add_entry(table, key);
    const uint32_t place = atomicAdd(&in.header->places, 1u);
    slot->entry = number + 1;
    atomicExch(&slot->place, place + 1);
    table.changed[number] = 1;
    uint32_t *age = entry_words(table, number) + GPU_ENTRY_AGE;
    if (in.header->age != 0 && *age != in.header->age) {
        limit_accumulators(entry_floats(table, number), table.width, table.is_ftrl, table.ceiling,
                           table.rates);
    }
    *age = in.header->age;
    float kept = 0;
    if (table.average_offset > 0) {
        const double mass = in.header->mass;
        kept = float(load_wide<double>(entry_mass(table, number)) * (mass > 0 ? 1 / mass : 0));
        store_wide(entry_mass(table, number), mass);
    }
    in.members.places[place] = {at, number, kept};
}

/* Reads one member of a row. It is false for one that a missing number does not have. */
__device__ inline bool read_member(const uint64_t *row, const gpu_member_rule &rule, uint64_t *key,
                                   float *weight)
{
    if (rule.kind == GPU_MEMBER_KEY) {
        *key = row[rule.word];
        *weight = 1;
        return true;
    }
    if (rule.kind == GPU_MEMBER_VECTOR) {
        const uint32_t bits = uint32_t(row[rule.word + rule.index / 2] >> rule.index % 2 * 32);
        *key = random_at(rule.seed, rule.index);
        memcpy(weight, &bits, sizeof bits);
        return true;
    }
    uint64_t keys[SMOOTH_MEMBERS] = {};
    float weights[SMOOTH_MEMBERS] = {};
    const size_t count = smooth_members(row[rule.word], rule.seed, keys, weights);
    /* With a variable index, the arrays could not stay in registers. */
    for (unsigned i = 0; i < SMOOTH_MEMBERS; i++) {
        *key = i == rule.index ? keys[i] : *key;
        *weight = i == rule.index ? weights[i] : *weight;
    }
    return rule.index < count;
}

/* The slot of one of the batch's keys, or GPU_NONE. A step that trains also claims it. */
__device__ inline uint32_t enter_key(const step_arguments &in, uint64_t key)
{
    const uint32_t slot = find_slot(in.table, key, in.trains && !in.table.is_closed);
    if (in.trains && slot != GPU_NONE) {
        claim_slot(in, slot, key);
    }
    return slot;
}

/* Runs for each of [rows][per_row]. */
__device__ inline void find_member(size_t index, const step_arguments &in)
{
    const gpu_members &members = in.members;
    const unsigned member = unsigned(index);
    uint64_t key = 0;
    float weight = 0;
    const bool exists = read_member(in.row_at[member / members.per_row],
                                    members.rules[member % members.per_row], &key, &weight);
    members.weights[member] = weight;
    members.slots[member] = exists ? enter_key(in, key) : GPU_NONE;
}

/* Weight number k of a slot's key, as a pull would give it. */
__device__ inline float slot_value(const step_arguments &in, uint32_t slot, unsigned k)
{
    if (slot == GPU_NONE) {
        return 0;
    }
    const uint32_t number = in.table.slots[slot].entry - 1;
    const float *floats = entry_floats(in.table, number);
    if (!in.averages) {
        return floats[k];
    }
    const float kept = float(load_wide<double>(entry_mass(in.table, number)) / in.header->mass);
    return average_with(floats[in.table.average_offset + k], floats[k], kept);
}

/* The sum of the gradients of weight number k of a slot's key. */
__device__ inline gpu_fixed *key_sum(const step_arguments &in, uint32_t slot, unsigned k)
{
    return &in.members.sums[(in.table.slots[slot].place - 1) * in.table.width + k];
}

__device__ inline void step_entry_weight(const step_arguments &in, const gpu_place &place,
                                         unsigned k, float gradient)
{
    const gpu_table &table = in.table;
    const kernel_rates rates = in.header->rates;
    float *weight = entry_floats(table, place.entry) + k;
    float *accumulator = weight + table.width;
    if (table.average_offset > 0) {
        float *average = weight + table.average_offset;
        *average = average_with(*average, *weight, place.kept);
    }
    if (!table.is_ftrl) {
        adagrad_step(weight, accumulator, gradient, rates);
        return;
    }
    float *dual = accumulator + table.width;
    ftrl_step(weight, accumulator, dual, gradient, rates);
    if (k == 0) {
        *weight = ftrl_sparse_weight(*accumulator, *dual, rates);
    }
}

/* Runs for each thread of whole blocks, which stride over [places][width], since only the device
 * knows how many places there are. Every sum is finished by now, so it also writes the result. */
__device__ inline void step_entries(size_t thread, const step_arguments &in)
{
    const unsigned width = in.table.width;
    const unsigned end = in.header->places * width;
    for (unsigned i = unsigned(thread); i < end; i += gridDim.x * BLOCK_THREADS) {
        const gpu_place place = in.members.places[i / width];
        step_entry_weight(in, place, i % width, take_fixed(&in.members.sums[i]));
        if (i % width == 0) {
            in.table.slots[place.slot].place = 0;
        }
    }
    if (thread == 0) {
        in.result->loss = in.header->loss;
        in.result->counters = *in.table.counters;
    }
}

/* Runs for each dense weight. The gaps between the nodes have no gradient, and stay zero. */
__device__ inline void step_dense(size_t i, const step_arguments &in)
{
    const gpu_dense &dense = in.dense;
    const float gradient = dense.gradients[i] + take_fixed(&dense.sums[i]);
    adam_step(&dense.weights[i], &dense.means[i], &dense.squares[i], gradient, in.header->adam);
    if (dense.averages != nullptr) {
        dense.averages[i] = average_with(dense.averages[i], dense.weights[i], in.header->kept);
    }
}

/* Runs for each entry. Their keys all differ. */
__device__ inline void index_entry(size_t number, const gpu_table &table)
{
    const uint64_t key = load_wide<uint64_t>(entry_words(table, uint32_t(number)));
    table.slots[find_slot(table, key, true)].entry = uint32_t(number) + 1;
}

inline void index_entries(gpu_lane *lane, const gpu_table *table, size_t count)
{
    launch_each<index_entry>(lane, lane->stream, count, *table);
}

struct collection {
    gpu_table table;
    uint32_t *out;
    size_t room;
};

/* Runs for each entry. */
__device__ inline void collect_entry(size_t number, const collection &in)
{
    const gpu_table &table = in.table;
    if (table.changed[number] == 0) {
        return;
    }
    const size_t place = atomicAdd(&table.counters->collected, 1u);
    if (place < in.room) {
        const uint32_t *words = entry_words(table, uint32_t(number));
        for (unsigned i = 0; i < table.stride; i++) {
            in.out[place * table.stride + i] = words[i];
        }
        table.changed[number] = 0;
    }
}

inline void collect_changes(gpu_lane *lane, const gpu_table *table, size_t count, uint32_t *out,
                            size_t room)
{
    launch_each<collect_entry>(lane, lane->stream, count, collection{*table, out, room});
}

} // namespace step
