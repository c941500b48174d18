/* The logits and their loss, or the loss of two towers. */
#pragma once

#include "gpu/step_perceptron.cuh"
#include "graph/loss.h"

namespace step
{

__device__ inline void add_loss(const step_arguments &in, double loss)
{
    add_fixed(&in.header->loss, float(loss) * GPU_LOSS_SCALE, in.table.counters);
}

/* The head. A block has some rows, and each row has a warp for its dot products. */

constexpr unsigned HEAD_LANES = 32;
constexpr unsigned HEAD_ROWS = BLOCK_THREADS / HEAD_LANES;
constexpr unsigned HEAD_STEP = HEAD_LANES + 1; /* So that the rows lie in different banks. */
static_assert(HEAD_ROWS * HEAD_STEP <= SHARED_FLOATS && HEAD_ROWS * MAX_HEADS <= BLOCK_THREADS);

/* Each thread shares its part of the perceptron's output and of the squared norm. A model has these
 * only if it has one head. */
__device__ inline void multiply_head(float *shared, const step_arguments &in)
{
    const unsigned row = blockIdx.x * HEAD_ROWS + threadIdx.x / HEAD_LANES;
    const unsigned lane = threadIdx.x % HEAD_LANES;
    if (row >= in.rows) {
        return;
    }
    float sum = 0;
    if (in.perceptron.layer_count > 0) {
        const gpu_layer &last = in.perceptron.layers[in.perceptron.layer_count - 1];
        const float *weights = dense_weights(in) + in.perceptron.output_weights;
        for (unsigned j = lane; j < last.units; j += HEAD_LANES) {
            sum += load(in, last.y, row * last.units + j) * weights[j];
        }
    }
    for (unsigned j = lane; in.head.squares_summed && j < in.dim; j += HEAD_LANES) {
        const float summed = in.bottom.summed[row * in.dim + j];
        sum += 0.5f * summed * summed;
    }
    shared[threadIdx.x / HEAD_LANES * HEAD_STEP + lane] = sum;
}

/* Gives one logit's gradient to all that it is the sum of. */
__device__ inline void give_dlogit(const step_arguments &in, unsigned row, unsigned number,
                                   float dlogit)
{
    const gpu_head &head = in.head;
    head.dlogits[row * head.heads + number] = dlogit;
    for (unsigned term = 0; term < head.term_count; term++) {
        head.dterms[term][row * head.heads + number] = dlogit;
    }
    if (head.has_bias) {
        add_fixed(&in.dense.sums[head.bias + number], dlogit, in.table.counters);
    }
}

__device__ inline void find_head_loss(const step_arguments &in, unsigned row, unsigned number,
                                      float logit)
{
    const gpu_head &head = in.head;
    const uint64_t *words = in.row_at[row];
    const float truth = row_truth(words, head.heads, number);
    float dlogit = 0;
    if (!isnan(truth)) {
        const float weight = row_weight(words) * in.weight_scale;
        const row_loss found = head_loss(&head.rules[number], logit, truth, head.flip);
        dlogit = weight * found.dlogit;
        add_loss(in, weight * found.loss);
    }
    if (head.centred_rows > 0) {
        head.dlogits[row] = dlogit; /* It is given once it has been centred. */
    } else {
        give_dlogit(in, row, number, dlogit);
    }
    if (in.header->wants_sample && row < PAIRS_MAX_ROWS) {
        in.result->row_headers[row] = words[0];
        in.result->logits[row] = logit;
    }
}

/* A thread for each of the block's [rows][heads]. */
__device__ inline void finish_head(const float *shared, const step_arguments &in)
{
    const gpu_head &head = in.head;
    const unsigned in_block = threadIdx.x / head.heads;
    const unsigned number = threadIdx.x % head.heads;
    const unsigned row = blockIdx.x * HEAD_ROWS + in_block;
    if (in_block >= HEAD_ROWS || row >= in.rows) {
        return;
    }
    float logit = 0;
    for (unsigned lane = 0; lane < HEAD_LANES; lane++) {
        logit += shared[in_block * HEAD_STEP + lane];
    }
    for (unsigned term = 0; term < head.term_count; term++) {
        logit += head.terms[term][row * head.heads + number];
    }
    logit += head.has_bias ? dense_weights(in)[head.bias + number] : 0;
    head.logits[row * head.heads + number] = logit;
    if (in.trains) {
        find_head_loss(in, row, number, logit);
        return;
    }
    float *truths = head.truths + row * (1 + head.heads);
    truths[1 + number] = row_truth(in.row_at[row], head.heads, number);
    if (number == 0) {
        truths[0] = row_weight(in.row_at[row]);
    }
}

/* Centring, as centre_gradients() in graph/compute.c. A block has one slice, and its threads take
 * the rows in turn. */

__device__ inline unsigned slice_end(const step_arguments &in)
{
    return MIN((blockIdx.x + 1) * in.head.centred_rows, in.rows);
}

__device__ inline float counted_weight(const step_arguments &in, unsigned row)
{
    const uint64_t *words = in.row_at[row];
    return isnan(row_truth(words, 1, 0)) ? 0 : row_weight(words) * in.weight_scale;
}

__device__ inline void sum_dlogits(float *shared, const step_arguments &in)
{
    float sum = 0;
    float weight = 0;
    for (unsigned row = blockIdx.x * in.head.centred_rows + threadIdx.x; row < slice_end(in);
         row += BLOCK_THREADS) {
        sum += in.head.dlogits[row];
        weight += counted_weight(in, row);
    }
    shared[threadIdx.x] = sum;
    shared[BLOCK_THREADS + threadIdx.x] = weight;
}

__device__ inline void centre_dlogits(const float *shared, const step_arguments &in)
{
    const float offset =
        sum_of_block(shared) / (sum_of_block(shared + BLOCK_THREADS) + CENTRING_SPARE_WEIGHT);
    for (unsigned row = blockIdx.x * in.head.centred_rows + threadIdx.x; row < slice_end(in);
         row += BLOCK_THREADS) {
        give_dlogit(in, row, 0, in.head.dlogits[row] - counted_weight(in, row) * offset);
    }
}

inline void run_head(gpu_lane *lane)
{
    const gpu_step &of = lane->step;
    launch_blocks<multiply_head, finish_head>(lane, (of.rows + HEAD_ROWS - 1) / HEAD_ROWS,
                                              arguments_of(lane));
    if (of.trains && of.head.centred_rows > 0) {
        const size_t slices = (of.rows + of.head.centred_rows - 1) / of.head.centred_rows;
        launch_blocks<sum_dlogits, centre_dlogits>(lane, slices, arguments_of(lane));
    }
}

/* Two towers. graph/slice_softmax.h has the mathematics. */

/* The first column that has an item in the slice which begins at `first_row`, or GPU_NONE. */
__device__ inline uint32_t find_column(const step_arguments &in, unsigned first_row, uint32_t item)
{
    const gpu_lineup &lineup = in.lineup;
    const uint32_t *slots =
        lineup.columns + first_row / in.towers.slice_rows * (size_t{lineup.slot_mask} + 1);
    uint32_t at = gpu_first_slot(item) & lineup.slot_mask;
    while (slots[at] != 0 && lineup.rows[first_row + slots[at] - 1].item != item) {
        at = (at + 1) & lineup.slot_mask;
    }
    return slots[at] != 0 ? slots[at] - 1 : GPU_NONE;
}

/* Runs for each of [rows][BLOCK_THREADS], which take the row's masked events in turn. It writes to
 * the uploaded row, whose mask the host has left empty. */
__device__ inline void fill_mask(size_t index, const step_arguments &in)
{
    const gpu_towers &towers = in.towers;
    const unsigned row = unsigned(index / BLOCK_THREADS);
    const unsigned first_row = row - row % towers.slice_rows;
    const lineup_run masked = in.lineup.rows[row].masked;
    uint64_t *mask = const_cast<uint64_t *>(in.row_at[row]) + towers.rows[row].mask_word;
    for (unsigned i = index % BLOCK_THREADS; i < masked.count; i += BLOCK_THREADS) {
        const uint32_t column = find_column(in, first_row, in.lineup.items[masked.first + i]);
        if (column != GPU_NONE) {
            const uint32_t candidate = towers.rows[first_row + column].candidate;
            atomicOr(reinterpret_cast<unsigned long long *>(&mask[candidate / 64]),
                     1ull << candidate % 64);
        }
    }
}

/* Whether a column is a negative for the user whose first row is `row`. If so, sets its logit. */
__device__ inline bool find_negative(const step_arguments &in, unsigned row, unsigned column,
                                     float *logit)
{
    const gpu_towers &towers = in.towers;
    const unsigned item_row = row - row % towers.slice_rows + column;
    if (item_row >= in.rows || towers.rows[item_row].candidate == GPU_NONE) {
        return false;
    }
    const gpu_tower_row &item = towers.rows[item_row];
    const uint64_t *mask = in.row_at[row] + towers.rows[row].mask_word;
    *logit = towers.scores[row * towers.slice_rows + column] - item.log_chance;
    return (mask[item.candidate / 64] >> item.candidate % 64 & 1) == 0;
}

__device__ inline float own_score(const gpu_towers &towers, unsigned user_row, unsigned row)
{
    return towers.scores[user_row * towers.slice_rows + towers.rows[row].target];
}

/* A block has one row. Each thread shares the largest logit of its columns, and the sum of their
 * exponentials relative to that. */
__device__ inline void sum_negatives(float *shared, const step_arguments &in)
{
    const gpu_towers &towers = in.towers;
    const unsigned row = blockIdx.x;
    if (towers.rows[row].user_rows == 0) {
        return;
    }
    float largest = own_score(towers, row, row);
    float sum = 0;
    float logit = 0;
    for (unsigned column = threadIdx.x; column < towers.slice_rows; column += BLOCK_THREADS) {
        largest = find_negative(in, row, column, &logit) && logit > largest ? logit : largest;
    }
    for (unsigned column = threadIdx.x; column < towers.slice_rows; column += BLOCK_THREADS) {
        sum += find_negative(in, row, column, &logit) ? softmax_exp(logit - largest) : 0;
    }
    shared[threadIdx.x] = largest;
    shared[BLOCK_THREADS + threadIdx.x] = sum;
}

/* The block's first thread finds the loss and the shares of all the user's rows. */
__device__ inline void find_user_loss(const float *shared, const step_arguments &in)
{
    const gpu_towers &towers = in.towers;
    const unsigned first = blockIdx.x;
    if (threadIdx.x > 0 || towers.rows[first].user_rows == 0) {
        return;
    }
    float largest = shared[0];
    for (unsigned i = 1; i < BLOCK_THREADS; i++) {
        largest = MAX(largest, shared[i]);
    }
    float negatives = 0;
    for (unsigned i = 0; i < BLOCK_THREADS; i++) {
        negatives += shared[BLOCK_THREADS + i] * softmax_exp(shared[i] - largest);
    }
    double loss = 0;
    double negatives_scale = 0;
    for (unsigned row = first; row < first + towers.rows[first].user_rows; row++) {
        const double weight = double(row_weight(in.row_at[row])) * in.weight_scale;
        const float lead = own_score(towers, first, row) - largest;
        const double own = repeatable_exp(lead);
        const double total = negatives + own;
        loss += weight * (repeatable_log(total) - lead);
        negatives_scale += weight / total;
        towers.shares[row].own_gradient = float(weight * (own / total - 1));
    }
    towers.shares[first].largest = largest;
    towers.shares[first].negatives_scale = float(negatives_scale);
    add_loss(in, loss);
}

/* Runs for each of [rows][slice_rows], and replaces that one score by its gradient. */
__device__ inline void score_gradient(size_t index, const step_arguments &in)
{
    const gpu_towers &towers = in.towers;
    const unsigned first = unsigned(index) / towers.slice_rows;
    const unsigned column = unsigned(index) % towers.slice_rows;
    const unsigned end = first + towers.rows[first].user_rows;
    float gradient = 0;
    float logit = 0;
    if (end > first && find_negative(in, first, column, &logit)) {
        const gpu_tower_share &share = towers.shares[first];
        gradient = share.negatives_scale * softmax_exp(logit - share.largest);
    }
    for (unsigned row = first; row < end; row++) {
        gradient += towers.rows[row].target == column ? towers.shares[row].own_gradient : 0;
    }
    towers.scores[index] = gradient;
}

inline void run_tower_loss(gpu_lane *lane)
{
    const gpu_towers &towers = lane->step.towers;
    const size_t rows = lane->step.rows;
    const size_t width = towers.width;
    const size_t slice = towers.slice_rows;
    if (lane->step.lineup.rows != nullptr) {
        launch_each<fill_mask>(lane, lane->stream, rows * BLOCK_THREADS, arguments_of(lane));
    }
    for (size_t first = 0; first < rows; first += slice) {
        const size_t count = MIN(slice, rows - first);
        const float *users = towers.vectors + first * 2 * width;
        multiply(lane, {users, 2 * width, CUBLAS_OP_N}, {users + width, 2 * width, CUBLAS_OP_T},
                 towers.scores + first * slice, count, width, count, false, slice);
    }
    launch_blocks<sum_negatives, find_user_loss>(lane, rows, arguments_of(lane));
    launch_each<score_gradient>(lane, lane->stream, rows * slice, arguments_of(lane));
    for (size_t first = 0; first < rows; first += slice) {
        const size_t count = MIN(slice, rows - first);
        const float *users = towers.vectors + first * 2 * width;
        const float *dscores = towers.scores + first * slice;
        float *dusers = towers.gradients + first * 2 * width;
        multiply(lane, {dscores, slice, CUBLAS_OP_N}, {users + width, 2 * width, CUBLAS_OP_N},
                 dusers, count, count, width, false, 2 * width);
        multiply(lane, {dscores, slice, CUBLAS_OP_T}, {users, 2 * width, CUBLAS_OP_N},
                 dusers + width, count, count, width, false, 2 * width);
    }
}

} // namespace step
