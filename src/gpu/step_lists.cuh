/* The values of the rows' lists: of their multi cells, and of their sequences' items. The host says
 * only how many events each row has. Everything else is read from the rows where they lie.
 *
 * A list's keys keep no note of their slots. Finding a slot again costs no more loads than that. */
#pragma once

#include "gpu/step_table.cuh"

namespace step
{

/* Where list number `number` of a row begins, with its count. The multi cells come first. */
__device__ inline const uint64_t *list_of(const step_arguments &in, unsigned row, unsigned number)
{
    const uint64_t *word = in.row_at[row] + in.listed.first_word;
    for (unsigned i = 0; i < number; i++) {
        word += 1 + *word;
    }
    return word;
}

/* How many of `count` ascending numbers are at most `sought`. */
template <typename Number>
__device__ unsigned count_up_to(const Number *numbers, unsigned count, Number sought)
{
    unsigned low = 0;
    for (unsigned high = count; low < high;) {
        const unsigned middle = low + (high - low) / 2;
        if (numbers[middle] <= sought) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

__device__ inline bool is_multi(const step_arguments &in, unsigned value)
{
    return value < in.rows * in.listed.multis;
}

/* The number of the sequence that has a value which is no multi cell's. */
__device__ inline unsigned sequence_of(const gpu_listed &listed, unsigned value)
{
    unsigned number = listed.sequence_count - 1;
    while (value < listed.sequences[number].first_value) {
        number--;
    }
    return number;
}

/* The value of a sequence's first event. */
__device__ inline unsigned first_event(const step_arguments &in, const gpu_sequence &of)
{
    return of.first_value + in.rows;
}

/* The members of the item whose key is at `key`. */
__device__ inline gpu_pool item_pool(const gpu_item_members &items, const uint64_t *key)
{
    const unsigned end = count_up_to(items.keys, items.count, *key);
    if (end == 0 || items.keys[end - 1] != *key) {
        return {key, nullptr, 1};
    }
    const uint64_t first = items.starts[end - 1];
    return {items.members + first, items.weights + first, uint32_t(items.starts[end] - first)};
}

/* Where the key of a row's event number `number` is, in sequence number `sequence`. */
__device__ inline const uint64_t *event_key(const step_arguments &in, unsigned row,
                                            unsigned sequence, unsigned number)
{
    if (in.lineup.rows == nullptr) {
        return list_of(in, row, in.listed.multis + sequence) + 1 + number;
    }
    const lineup_run *runs = in.lineup.rows[row].history;
    const unsigned place =
        number < runs[0].count ? runs[0].first + number : runs[1].first + number - runs[0].count;
    return &in.lineup.keys[in.lineup.items[place]];
}

/* Finds a value's members, and sets *row to its row unless it is spare. */
__device__ inline gpu_pool find_pool(const step_arguments &in, unsigned value, uint32_t *row)
{
    const gpu_listed &listed = in.listed;
    if (is_multi(in, value)) {
        *row = value / listed.multis;
        const uint64_t *cell = list_of(in, *row, value % listed.multis);
        return {cell + 1, nullptr, uint32_t(*cell)};
    }
    const unsigned number = sequence_of(listed, value);
    const gpu_sequence &sequence = listed.sequences[number];
    if (value < first_event(in, sequence)) {
        *row = value - sequence.first_value;
        const uint64_t *cell = list_of(in, *row, listed.multis + number);
        return item_pool(listed.items, cell + *cell);
    }
    const uint32_t event = value - first_event(in, sequence);
    if (event >= sequence.starts[in.rows]) {
        return {nullptr, nullptr, 0};
    }
    *row = count_up_to(sequence.starts, in.rows, event) - 1;
    return item_pool(listed.items, event_key(in, *row, number, event - sequence.starts[*row]));
}

/* Runs for each value. */
__device__ inline void list_value(size_t value, const step_arguments &in)
{
    uint32_t row = GPU_NONE;
    in.listed.pools[value] = find_pool(in, unsigned(value), &row);
    in.listed.rows[value] = row;
    in.listed.refs[value] = uint32_t(value);
}

constexpr unsigned POOL_LANES = 8; /* The threads that take a value's keys in turn. */

/* Runs for each of [count][POOL_LANES]. */
__device__ inline void enter_pool(size_t index, const step_arguments &in)
{
    const gpu_pool pool = in.listed.pools[index / POOL_LANES];
    for (unsigned i = index % POOL_LANES; i < pool.count; i += POOL_LANES) {
        enter_key(in, pool.keys[i]);
    }
}

__device__ inline float member_weight(const gpu_pool &pool, unsigned number)
{
    return pool.weights != nullptr ? pool.weights[number] : 1 / sqrtf(float(pool.count));
}

/* Runs for each of [count][width]. */
__device__ inline void pool_value(size_t index, const step_arguments &in)
{
    const gpu_pool pool = in.listed.pools[unsigned(index) / in.table.width];
    const unsigned k = unsigned(index) % in.table.width;
    float sum = 0;
    for (unsigned i = 0; i < pool.count; i++) {
        sum += member_weight(pool, i) * slot_value(in, find_slot(in.table, pool.keys[i], false), k);
    }
    in.listed.values[index] = sum;
}

inline void lists_forward(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    const size_t count = of.listed.count;
    launch_each<list_value>(lane, lane->stream, count, arguments_of(lane));
    launch_each<enter_pool>(lane, lane->stream, of.trains ? count * POOL_LANES : 0,
                            arguments_of(lane));
    launch_each<pool_value>(lane, lane->stream, count * of.table.width, arguments_of(lane));
}

/* The listed fields are numbered from 0 here. After the multi cells, each sequence has two unless
 * the model has towers: the mean of a row's events, and the latest. */

/* A history has no linear weight where it has an embedding, as in slice_weigh_fields(). */
__device__ inline bool history_has_element(const step_arguments &in, unsigned k)
{
    return in.listed.fields > in.listed.multis && (k > 0 || in.dim == 0);
}

/* Element k of a row's cell in a listed field. */
__device__ inline float listed_cell(const step_arguments &in, unsigned row, unsigned field,
                                    unsigned k)
{
    const gpu_listed &listed = in.listed;
    if (field < listed.multis) {
        return listed.values[(row * listed.multis + field) * in.table.width + k];
    }
    const gpu_sequence &sequence = listed.sequences[(field - listed.multis) / 2];
    const unsigned begin = first_event(in, sequence) + sequence.starts[row];
    const unsigned end = first_event(in, sequence) + sequence.starts[row + 1];
    if (begin == end || !history_has_element(in, k)) {
        return 0;
    }
    if ((field - listed.multis) % 2 == 1) {
        return LATEST_WEIGHT * listed.values[(end - 1) * in.table.width + k];
    }
    const float share = 1 / float(end - begin);
    float sum = 0;
    for (unsigned value = begin; value < end; value++) {
        sum += share * listed.values[value * in.table.width + k];
    }
    return sum;
}

/* What the listed fields give element k of a value. cell_gradient() takes a row, a field among all
 * and k. */
template <auto cell_gradient>
__device__ float gradient_from_cells(const step_arguments &in, unsigned value, unsigned k)
{
    const gpu_listed &listed = in.listed;
    const unsigned row = listed.rows[value];
    const unsigned first_field = in.fields - listed.fields;
    if (is_multi(in, value)) {
        return cell_gradient(in, row, first_field + value % listed.multis, k);
    }
    const unsigned number = sequence_of(listed, value);
    const gpu_sequence &sequence = listed.sequences[number];
    if (value < first_event(in, sequence) || !history_has_element(in, k)) {
        return 0;
    }
    const unsigned field = first_field + listed.multis + 2 * number;
    const uint32_t *starts = sequence.starts + row;
    const bool is_latest = value + 1 == first_event(in, sequence) + starts[1];
    return cell_gradient(in, row, field, k) / float(starts[1] - starts[0]) +
           (is_latest ? LATEST_WEIGHT * cell_gradient(in, row, field + 1, k) : 0);
}

/* Runs for each of [count][width], and adds to the sums of the value's keys. */
template <auto cell_gradient> __device__ void unpool_value(size_t index, const step_arguments &in)
{
    const unsigned value = unsigned(index) / in.table.width;
    const unsigned k = unsigned(index) % in.table.width;
    const gpu_pool pool = in.listed.pools[value];
    if (pool.count == 0) {
        return;
    }
    float gradient = gradient_from_cells<cell_gradient>(in, value, k);
    if (k > 0) {
        float *from_ops = &in.listed.gradients[value * in.dim + k - 1];
        gradient += *from_ops;
        *from_ops = 0;
    }
    for (unsigned i = 0; gradient != 0 && i < pool.count; i++) {
        const uint32_t slot = find_slot(in.table, pool.keys[i], false);
        if (slot != GPU_NONE) {
            add_fixed(key_sum(in, slot, k), member_weight(pool, i) * gradient, in.table.counters);
        }
    }
}

} // namespace step
