/* Loops over embeddings and optimizer state. Part of loops.h.
 *
 * Each works element by element, so the compiler can vectorise it without reordering a sum. */
#include <math.h>
#include <string.h>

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
#define EACH(k, count) _Pragma("GCC unroll 4") for (size_t k = 0; (k) < (count); (k)++)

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

typedef float four_floats __attribute__((vector_size(16)));

INLINE void gather_rows(kernel_rows in, kernel_terms out, size_t dim)
{
    for (size_t row = 0; row < in.rows; row++) {
        const uint32_t *refs = in.refs + row * in.fields;
        float linear = 0;
#pragma GCC unroll 4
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
        for (size_t field = 0; out.joined != NULL && field < in.fields; field++) {
            memcpy(out.joined + (row * in.fields + field) * dim,
                   in.values + refs[field] * (dim + 1) + 1, dim * sizeof(float));
        }
    }
}

static void gather(const kernel_rows *in, const kernel_terms *out)
{
#define GATHER(dim) gather_rows(*in, *out, dim)
    WITH_DIM(in->dim, GATHER);
}

INLINE void scatter_value(float *restrict out, const float *restrict value, float scalar,
                          const float *restrict summed, const float *restrict joined, size_t dim)
{
    out[0] += scalar;
    if (joined == NULL) {
        EACH (k, dim) {
            out[1 + k] += summed[k] - scalar * value[1 + k];
        }
    } else {
        EACH (k, dim) {
            out[1 + k] += summed[k] - scalar * value[1 + k] + joined[k];
        }
    }
}

INLINE void scatter_rows(kernel_rows in, kernel_terms gradients, float *out, size_t dim)
{
    for (size_t row = 0; row < in.rows; row++) {
        const float scalar = gradients.scalar[row];
#pragma GCC unroll 4
        for (size_t cell = row * in.fields; cell < (row + 1) * in.fields; cell++) {
            const size_t at = in.refs[cell] * (dim + 1);
            scatter_value(out + at, in.values + at, scalar, gradients.summed + row * dim,
                          gradients.joined != NULL ? gradients.joined + cell * dim : NULL, dim);
        }
    }
}

static void scatter(const kernel_rows *in, const kernel_terms *gradients, float *out)
{
#define SCATTER(dim) scatter_rows(*in, *gradients, out, dim)
    WITH_DIM(in->dim, SCATTER);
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

static void adagrad(float *const *rows, const float *gradients, size_t count, size_t width,
                    kernel_rates rates)
{
#define ADAGRAD(dim)                                                                               \
    for (size_t i = 0; i < count; i++)                                                             \
    adagrad_row(rows[i], gradients + i * ((dim) + 1), (dim) + 1, rates)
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
#define FTRL(dim)                                                                                  \
    for (size_t i = 0; i < count; i++)                                                             \
    ftrl_row(rows[i], gradients + i * ((dim) + 1), (dim) + 1, rates)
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
