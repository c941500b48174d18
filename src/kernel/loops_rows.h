/* Loops over rows of values and optimizer state. Part of loops.h.
 *
 * Each works element by element, so the compiler can vectorise it without reordering a sum. */
#include <math.h>
#include <string.h>

#define ROWS_AHEAD 12

/* Runs `body` with `dim` as a constant where it is a usual one, which removes the loops' tails. */
#define WITH_DIM(value, body)                                                                      \
    do {                                                                                           \
        const size_t dim = (value);                                                                \
        if (dim == 0) {                                                                            \
            body(0);                                                                               \
        } else if (dim == 8) {                                                                     \
            body(8);                                                                               \
        } else if (dim == 16) {                                                                    \
            body(16);                                                                              \
        } else if (dim == 64) {                                                                    \
            body(64);                                                                              \
        } else {                                                                                   \
            body(dim);                                                                             \
        }                                                                                          \
    } while (0)

/* Loops over one embedding stay loops until they are vectorised; unrolled first, they are not. */
#define EACH(k, count)                                                                             \
    UNROLL(4)                                                                                      \
    for (size_t k = 0; (k) < (count); (k)++)

/* Compilers copy in 16-byte pieces unless they are given vectors. */
INLINE void copy_floats(float *restrict to, const float *restrict from, size_t count)
{
    if (__builtin_constant_p(count) && count % LANES == 0) {
        for (size_t k = 0; k < count; k += LANES) {
            store_vector(to + k, load_vector(from + k));
        }
    } else {
        memcpy(to, from, count * sizeof *to);
    }
}

INLINE void copy_row(float *restrict to, const float *restrict from, size_t dim)
{
    to[0] = from[0];
    copy_floats(to + 1, from + 1, dim);
}

static void copy_rows(float *to, const float *const *from, size_t count, size_t width)
{
#define COPY_ROWS(dim)                                                                             \
    for (size_t i = 0; i < count; i++)                                                             \
    copy_row(to + i * ((dim) + 1), from[i], dim)
    WITH_DIM(width - 1, COPY_ROWS);
}

INLINE void add(float *restrict to, const float *restrict from, size_t count)
{
    EACH (k, count) {
        to[k] += from[k];
    }
}

/* Asks for a value of 1 + dim floats, which another core may have written, in order to write it. */
INLINE void prefetch_value(const float *value, size_t dim)
{
    for (size_t k = 0; k < dim; k += LINE_FLOATS) {
        __builtin_prefetch(value + k, 1);
    }
    __builtin_prefetch(value + dim, 1);
}

/* It asks for as many rows again after `from`, where a slice's gradients for the next shard are. */
static void add_rows(float *to, const uint32_t *index, const float *from, size_t count,
                     size_t width)
{
#define ADD_ROWS(dim)                                                                              \
    for (size_t i = 0; i < count; i++) {                                                           \
        prefetch_value(from + (i + count) * ((dim) + 1), dim);                                     \
        add(to + index[i] * ((dim) + 1), from + i * ((dim) + 1), (dim) + 1);                       \
    }
    WITH_DIM(width - 1, ADD_ROWS);
}

INLINE void add_scaled_row(float *restrict to, const float *restrict from, float scale, size_t dim)
{
    to[0] += scale * from[0];
    EACH (k, dim) {
        to[1 + k] += scale * from[1 + k];
    }
}

INLINE void pool_rows(kernel_pools pools, float *values, size_t dim)
{
    for (size_t i = 0, at = pools.start; i < pools.count; i++) {
        float sum[1 + KERNEL_MAX_DIM];
        memset(sum, 0, (dim + 1) * sizeof *sum);
        for (; at < pools.ends[i]; at++) {
            add_scaled_row(sum, values + pools.members[at] * (dim + 1), pools.weights[at], dim);
        }
        copy_row(values + (pools.first_value + i) * (dim + 1), sum, dim);
    }
}

static void pool(kernel_pools pools, float *values, size_t width)
{
#define POOL(dim) pool_rows(pools, values, dim)
    WITH_DIM(width - 1, POOL);
}

INLINE void unpool_rows(kernel_pools pools, float *gradients, size_t dim)
{
    for (size_t i = 0, at = pools.start; i < pools.count; i++) {
        const float *pooled = gradients + (pools.first_value + i) * (dim + 1);
        for (; at < pools.ends[i]; at++) {
            add_scaled_row(gradients + pools.members[at] * (dim + 1), pooled, pools.weights[at],
                           dim);
        }
    }
}

static void unpool(kernel_pools pools, float *gradients, size_t width)
{
#define UNPOOL(dim) unpool_rows(pools, gradients, dim)
    WITH_DIM(width - 1, UNPOOL);
}

INLINE void adagrad_row(float *restrict row, const float *restrict gradients, size_t width,
                        kernel_rates rates)
{
    EACH (k, width) {
        adagrad_step(&row[k], &row[width + k], gradients[k], rates);
    }
}

/* Asks for rows `first` to `end`, of `floats` each. */
INLINE void prefetch_rows(float *const *rows, size_t first, size_t end, size_t floats)
{
    for (size_t i = first; i < end; i++) {
        for (size_t k = 0; k < floats - 1; k += 16) {
            __builtin_prefetch(rows[i] + k, 1);
        }
        if (floats > 3) {
            __builtin_prefetch(rows[i] + floats - 1, 1);
        }
    }
}

/* Calls `step` for each row, while the rows after it are on their way from memory. */
#define STEP_ROWS(step, dim, floats_per_weight)                                                    \
    for (size_t i = 0; i < count; i++) {                                                           \
        prefetch_rows(rows, i > 0 ? i + ROWS_AHEAD - 1 : 0, MIN(count, i + ROWS_AHEAD),            \
                      ((size_t)(dim) + 1) * (floats_per_weight));                                  \
        step(rows[i], gradients + i * ((dim) + 1), (dim) + 1, rates);                              \
    }

/* Steps LANES rows of one weight each as one wide row, since a root and a division take as long for
 * one float as for a vector. */
INLINE void adagrad_scalars(float *const *rows, const float *gradients, kernel_rates rates)
{
    vector weights = {0};
    vector accumulators = {0};
    UNROLL(16)
    for (size_t i = 0; i < LANES; i++) {
        weights[i] = rows[i][0];
        accumulators[i] = rows[i][1];
    }
    float wide[2 * LANES];
    store_vector(wide, weights);
    store_vector(wide + LANES, accumulators);
    adagrad_row(wide, gradients, LANES, rates);
    UNROLL(16)
    for (size_t i = 0; i < LANES; i++) {
        rows[i][0] = wide[i];
        rows[i][1] = wide[LANES + i];
    }
}

static void adagrad(float *const *rows, const float *gradients, size_t count, size_t width,
                    kernel_rates rates)
{
    prefetch_rows(rows, 0, width == 1 ? MIN(count, 2 * LANES) : 0, 2);
    for (; width == 1 && count >= LANES; count -= LANES, rows += LANES, gradients += LANES) {
        prefetch_rows(rows, MIN(count, 2 * LANES), MIN(count, 3 * LANES), 2);
        adagrad_scalars(rows, gradients, rates);
    }
#define ADAGRAD(dim) STEP_ROWS(adagrad_row, dim, 2)
    WITH_DIM(width - 1, ADAGRAD);
}

/* FTRL-Proximal (McMahan and others, 2013), with beta folded into the first accumulator. */
INLINE void ftrl_row(float *restrict row, const float *restrict gradients, size_t width,
                     kernel_rates rates)
{
    float *const accumulators = row + width;
    float *const duals = row + 2 * width;
    EACH (k, width) {
        ftrl_step(&row[k], &accumulators[k], &duals[k], gradients[k], rates);
    }
    row[0] = ftrl_sparse_weight(accumulators[0], duals[0], rates);
}

static void ftrl(float *const *rows, const float *gradients, size_t count, size_t width,
                 kernel_rates rates)
{
#define FTRL(dim) STEP_ROWS(ftrl_row, dim, 3)
    WITH_DIM(width - 1, FTRL);
}

INLINE void average(float *restrict averages, const float *restrict weights, size_t count,
                    float kept)
{
    EACH (k, count) {
        averages[k] = average_with(averages[k], weights[k], kept);
    }
}

static void average_rows(float *const *rows, size_t count, size_t width, size_t offset, double mass)
{
    const double inverse = mass > 0 ? 1 / mass : 0;
#define AVERAGE_ROWS(dim)                                                                          \
    for (size_t i = 0; i < count; i++) {                                                           \
        prefetch_rows(rows, i > 0 ? i + ROWS_AHEAD - 1 : 0, MIN(count, i + ROWS_AHEAD),            \
                      offset + (dim) + 3);                                                         \
        float *averages = rows[i] + offset;                                                        \
        double own_mass;                                                                           \
        memcpy(&own_mass, averages + (dim) + 1, sizeof own_mass);                                  \
        average(averages, rows[i], (dim) + 1, (float)(own_mass * inverse));                        \
        memcpy(averages + (dim) + 1, &mass, sizeof mass);                                          \
    }
    WITH_DIM(width - 1, AVERAGE_ROWS);
}

static void adam(float *restrict weights, float *restrict means, float *restrict squares,
                 const float *restrict gradients, size_t count, kernel_adam step)
{
    for (size_t i = 0; i < count; i++) {
        adam_step(&weights[i], &means[i], &squares[i], gradients[i], step);
    }
}
