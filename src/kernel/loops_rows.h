/* Loops over embeddings and optimizer state. Part of loops.h.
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
        } else {                                                                                   \
            body(dim);                                                                             \
        }                                                                                          \
    } while (0)

/* Loops over one embedding stay loops until they are vectorised; unrolled first, they are not. */
#define EACH(k, count)                                                                             \
    UNROLL(4)                                                                                      \
    for (size_t k = 0; (k) < (count); (k)++)

/* Sums elements k and up of a row's embeddings, and their squares, a `type` of `lanes` floats at a
 * time. */
#define SUM_FIELDS(type, lanes)                                                                    \
    for (; k + (lanes) <= dim; k += (lanes)) {                                                     \
        type sum = {0};                                                                            \
        type square = {0};                                                                         \
        for (size_t field = 0; field < in.fields; field++) {                                       \
            type part;                                                                             \
            memcpy(&part, in.values + refs[field] * (dim + 1) + 1 + k, sizeof part);               \
            sum += part;                                                                           \
            square += part * part;                                                                 \
        }                                                                                          \
        memcpy(out.summed + row * dim + k, &sum, sizeof sum);                                      \
        memcpy(squared + k, &square, sizeof square);                                               \
    }

INLINE void gather_rows(kernel_rows in, kernel_terms out, size_t dim)
{
    for (size_t row = 0; row < in.rows; row++) {
        const uint32_t *refs = in.refs + row * in.fields;
        float linear = 0;
        UNROLL(4)
        for (size_t field = 0; field < in.fields; field++) {
            linear += in.values[refs[field] * (dim + 1)];
        }
        float squared[KERNEL_MAX_DIM];
        size_t k = 0;
        SUM_FIELDS(vector, LANES)
        SUM_FIELDS(four_floats, 4)
        SUM_FIELDS(float, 1)
        float squares = 0;
        for (k = 0; k < dim; k++) {
            squares += squared[k];
        }
        out.scalar[row] = linear - 0.5f * squares;
    }
}

static void gather(const kernel_rows *in, const kernel_terms *out)
{
#define GATHER(dim) gather_rows(*in, *out, dim)
    WITH_DIM(in->dim, GATHER);
}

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

INLINE void join_rows(kernel_rows in, kernel_group out, size_t dim)
{
    for (size_t row = 0; row < in.rows; row++) {
        const uint32_t *refs = in.refs + row * in.fields + out.first;
        for (size_t i = 0; i < out.count; i++, out.joined += dim) {
            copy_floats(out.joined, in.values + refs[i] * (dim + 1) + 1, dim);
        }
    }
}

static void join(const kernel_rows *in, kernel_group out)
{
#define JOIN(dim) join_rows(*in, out, dim)
    WITH_DIM(in->dim, JOIN);
}

INLINE void scatter_cell(float *restrict out, float scalar, const float *restrict summed,
                         const float *restrict joined, size_t dim)
{
    out[0] += scalar;
    EACH (k, dim) {
        out[1 + k] += joined != NULL ? summed[k] + joined[k] : summed[k];
    }
}

INLINE void scatter_rows(kernel_rows in, kernel_terms gradients, kernel_group group, float *out,
                         size_t dim)
{
    for (size_t row = 0; row < in.rows; row++) {
        const float scalar = gradients.scalar[row];
        const float *summed = gradients.summed + row * dim;
        const uint32_t *refs = in.refs + row * in.fields + group.first;
        if (group.joined == NULL) {
            EACH (i, group.count) {
                scatter_cell(out + refs[i] * (dim + 1), scalar, summed, NULL, dim);
            }
            continue;
        }
        for (size_t i = 0; i < group.count; i++) {
            scatter_cell(out + refs[i] * (dim + 1), scalar, summed,
                         group.joined + (row * group.count + i) * dim, dim);
        }
    }
}

static void scatter(const kernel_rows *in, const kernel_terms *gradients, kernel_group group,
                    float *out)
{
#define SCATTER(dim) scatter_rows(*in, *gradients, group, out, dim)
    WITH_DIM(in->dim, SCATTER);
}

INLINE void unpair_row(float *restrict sum, const float *restrict value, size_t dim)
{
    const float scalar = sum[0];
    EACH (k, dim) {
        sum[1 + k] -= scalar * value[1 + k];
    }
}

static void unpair(float *sums, const float *values, size_t count, size_t any_dim)
{
#define UNPAIR(dim)                                                                                \
    for (size_t at = 0; at < count * ((dim) + 1); at += (dim) + 1)                                 \
    unpair_row(sums + at, values + at, dim)
    WITH_DIM(any_dim, UNPAIR);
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

static void add_rows(float *to, const uint32_t *index, const float *from, size_t count,
                     size_t width)
{
#define ADD_ROWS(dim)                                                                              \
    for (size_t i = 0; i < count; i++)                                                             \
    add(to + index[i] * ((dim) + 1), from + i * ((dim) + 1), (dim) + 1)
    WITH_DIM(width - 1, ADD_ROWS);
}

INLINE void adagrad_row(float *restrict row, const float *restrict gradients, size_t width,
                        kernel_rates rates)
{
    EACH (k, width) {
        const float gradient = gradients[k] + rates.l2 * row[k];
        row[width + k] += gradient * gradient;
        row[k] -= rates.rate * gradient / sqrtf(row[width + k]);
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

static void adagrad(float *const *rows, const float *gradients, size_t count, size_t width,
                    kernel_rates rates)
{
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
        const float before = sqrtf(accumulators[k]);
        accumulators[k] += gradients[k] * gradients[k];
        const float after = sqrtf(accumulators[k]);
        duals[k] += gradients[k] - (after - before) / rates.rate * row[k];
        row[k] = -duals[k] / (after / rates.rate + rates.l2);
    }
    const float excess = fabsf(duals[0]) - rates.l1;
    const float scale = sqrtf(accumulators[0]) / rates.rate + rates.l2;
    row[0] = excess > 0 ? -copysignf(excess, duals[0]) / scale : 0;
}

static void ftrl(float *const *rows, const float *gradients, size_t count, size_t width,
                 kernel_rates rates)
{
#define FTRL(dim) STEP_ROWS(ftrl_row, dim, 3)
    WITH_DIM(width - 1, FTRL);
}

static void adam(float *restrict weights, float *restrict means, float *restrict squares,
                 const float *restrict gradients, size_t count, kernel_adam step)
{
    for (size_t i = 0; i < count; i++) {
        means[i] += (1 - KERNEL_ADAM_BETA1) * (gradients[i] - means[i]);
        squares[i] += (1 - KERNEL_ADAM_BETA2) * (gradients[i] * gradients[i] - squares[i]);
        weights[i] -= step.rate * means[i] / (sqrtf(squares[i]) + step.epsilon);
    }
}
