/* Loops for attention over events and for gates over experts. Part of loops.h. */
#include "kernel/softmax_exp.h"

/* Four running sums, whatever the width of a vector. */
INLINE float dot_of(const float *a, const float *b, size_t width)
{
    four_floats sums = {0};
    size_t k = 0;
    for (; k + 4 <= width; k += 4) {
        four_floats parts[2];
        memcpy(&parts[0], a + k, sizeof *parts);
        memcpy(&parts[1], b + k, sizeof *parts);
        sums += parts[0] * parts[1];
    }
    sums += __builtin_shufflevector(sums, sums, 2, 3, 2, 3);
    float sum = sums[0] + sums[1];
    for (; k < width; k++) {
        sum += a[k] * b[k];
    }
    return sum;
}

INLINE void add_scaled(float *restrict to, float scale, const float *restrict from, size_t width)
{
    EACH (k, width) {
        to[k] += scale * from[k];
    }
}

static void dot_rows(float *dots, const float *a, const float *b, size_t rows, size_t width)
{
#define DOT_ROWS(dim)                                                                              \
    for (size_t i = 0; i < rows; i++)                                                              \
    dots[i] = dot_of(a + i * (dim), b + i * (dim), dim)
    WITH_DIM(width, DOT_ROWS);
}

static void add_scaled_rows(float *to, const float *scales, const float *from, size_t rows,
                            size_t width)
{
#define ADD_SCALED_ROWS(dim)                                                                       \
    for (size_t i = 0; i < rows; i++)                                                              \
    add_scaled(to + i * (dim), scales[i], from + i * (dim), dim)
    WITH_DIM(width, ADD_SCALED_ROWS);
}

static void take_chosen(kernel_choice chosen, const float *matrix, float *rows)
{
#define TAKE_VALUES(dim)                                                                           \
    for (size_t i = 0; i < chosen.count; i++)                                                      \
    copy_row(rows + i * ((dim) + 1), matrix + chosen.numbers[i] * chosen.step, dim)
    if (chosen.width % 2 == 1) { /* Most likely a linear weight and an embedding. */
        WITH_DIM(chosen.width - 1, TAKE_VALUES);
        return;
    }
#define TAKE_CHOSEN(dim)                                                                           \
    for (size_t i = 0; i < chosen.count; i++)                                                      \
    copy_floats(rows + i * (dim), matrix + chosen.numbers[i] * chosen.step, dim)
    WITH_DIM(chosen.width, TAKE_CHOSEN);
}

static void add_to_chosen(kernel_choice chosen, const float *rows, float *matrix)
{
    if (chosen.width == 1) { /* A loop over each single float would be slow. */
        for (size_t i = 0; i < chosen.count; i++) {
            matrix[chosen.numbers[i] * chosen.step] += rows[i];
        }
        return;
    }
#define ADD_TO_CHOSEN(dim)                                                                         \
    for (size_t i = 0; i < chosen.count; i++)                                                      \
    add(matrix + chosen.numbers[i] * chosen.step, rows + i * (dim), dim)
    WITH_DIM(chosen.width, ADD_TO_CHOSEN);
}

/* Where run number `index` begins, which is also where the one before it ends. */
INLINE size_t run_start(kernel_runs runs, size_t index)
{
    return runs.starts != NULL ? runs.starts[index] : index * runs.length;
}

/* One running maximum or sum would make each step of a long run wait for the one before. */
#define LONG_RUN 64
#define RUN_LANES 16

INLINE float largest_of(const float *x, size_t count)
{
    float most = -INFINITY;
    size_t i = 0;
    if (count > LONG_RUN) {
        float lanes[RUN_LANES];
        memcpy(lanes, x, sizeof lanes);
        for (; i + RUN_LANES <= count; i += RUN_LANES) {
            EACH (k, RUN_LANES) {
                lanes[k] = x[i + k] > lanes[k] ? x[i + k] : lanes[k];
            }
        }
        for (size_t k = 0; k < RUN_LANES; k++) {
            most = lanes[k] > most ? lanes[k] : most;
        }
    }
    for (; i < count; i++) {
        most = x[i] > most ? x[i] : most;
    }
    return most;
}

/* A long run is summed in RUN_LANES running sums, and then come the floats that are left over. */
INLINE float sum_of(const float *x, size_t count)
{
    float sum = 0;
    size_t i = 0;
    if (count > LONG_RUN) {
        float lanes[RUN_LANES] = {0};
        for (; i + RUN_LANES <= count; i += RUN_LANES) {
            EACH (k, RUN_LANES) {
                lanes[k] += x[i + k];
            }
        }
        for (size_t k = 0; k < RUN_LANES; k++) {
            sum += lanes[k];
        }
    }
    for (; i < count; i++) {
        sum += x[i];
    }
    return sum;
}

/* Most runs are short, so the exponentials have a loop of their own over all of them. */
static void softmax_forward(kernel_runs runs, const float *restrict x, float *restrict y)
{
    for (size_t run = 0; run < runs.count; run++) {
        const size_t end = run_start(runs, run + 1);
        const float most = largest_of(x + run_start(runs, run), end - run_start(runs, run));
        for (size_t i = run_start(runs, run); i < end; i++) {
            y[i] = x[i] - most;
        }
    }
    const size_t count = run_start(runs, runs.count);
    for (size_t i = 0; i < count; i++) {
        y[i] = softmax_exp(y[i]);
    }
    for (size_t run = 0; run < runs.count; run++) {
        const size_t end = run_start(runs, run + 1);
        const float sum = sum_of(y + run_start(runs, run), end - run_start(runs, run));
        for (size_t i = run_start(runs, run); i < end; i++) {
            y[i] *= 1 / sum;
        }
    }
}

static void softmax_backward(kernel_runs runs, const float *y, const float *dy, float *restrict dx)
{
    for (size_t run = 0; run < runs.count; run++) {
        const size_t end = run_start(runs, run + 1);
        float mean = 0;
        for (size_t i = run_start(runs, run); i < end; i++) {
            mean += y[i] * dy[i];
        }
        for (size_t i = run_start(runs, run); i < end; i++) {
            dx[i] += y[i] * (dy[i] - mean);
        }
    }
}

INLINE void sum_runs(kernel_sums of, float *restrict y, size_t width)
{
    for (size_t run = 0; run < of.runs.count; run++) {
        const size_t end = run_start(of.runs, run + 1);
        for (size_t sum = 0; sum < of.sums; sum++, y += width) {
            memset(y, 0, width * sizeof *y);
            for (size_t i = run_start(of.runs, run); i < end; i++) {
                add_scaled(y, *of.weights++, of.rows + i * width, width);
            }
        }
    }
}

static void weighted_sums_forward(const kernel_sums *of, float *y)
{
#define SUM_RUNS(dim) sum_runs(*of, y, dim)
    WITH_DIM(of->width, SUM_RUNS);
}

INLINE void spread_over_runs(kernel_sums of, const float *dy, float *dweights, float *drows,
                             size_t width)
{
    for (size_t run = 0; run < of.runs.count; run++) {
        const size_t end = run_start(of.runs, run + 1);
        for (size_t sum = 0; sum < of.sums; sum++, dy += width) {
            for (size_t i = run_start(of.runs, run); i < end; i++) {
                *dweights++ += dot_of(dy, of.rows + i * width, width);
                add_scaled(drows + i * width, *of.weights++, dy, width);
            }
        }
    }
}

static void weighted_sums_backward(const kernel_sums *of, const float *dy, float *dweights,
                                   float *drows)
{
#define SPREAD_OVER_RUNS(dim) spread_over_runs(*of, dy, dweights, drows, dim)
    WITH_DIM(of->width, SPREAD_OVER_RUNS);
}
