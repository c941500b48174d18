/* Loops over the units of a layer. Part of loops.h. */
#include "kernel/logistic.h"

static void bias_forward(float *restrict units, const float *restrict biases, size_t rows,
                         size_t width)
{
    if (width == 1) { /* The loop over rows is then the one to vectorise. */
        for (size_t row = 0; row < rows; row++) {
            units[row] += biases[0];
        }
        return;
    }
    for (size_t row = 0; row < rows; row++) {
        add(units + row * width, biases, width);
    }
}

static void multiply_elements(float *restrict to, const float *a, const float *b, size_t count,
                              bool adds)
{
    for (size_t i = 0; i < count; i++) {
        to[i] = adds ? to[i] + a[i] * b[i] : a[i] * b[i];
    }
}

/* Runs `body` for each vector in a row of `width` floats, and then for each float that is left. */
#define ALONG_ROW(width, body)                                                                     \
    do {                                                                                           \
        size_t k = 0;                                                                              \
        for (; k + LANES <= (width); k += LANES) {                                                 \
            body(stored_vector);                                                                   \
        }                                                                                          \
        for (; k < (width); k++) {                                                                 \
            body(float);                                                                           \
        }                                                                                          \
    } while (0)

/* The vector or the float at column k of a row. */
#define AT(type, row) (*(type *)((row) + k))

/* Adds `value` to `place`, or overwrites it. */
#define PUT(place, value, adds) ((adds) ? (void)((place) += (value)) : (void)((place) = (value)))

/* The processor does not foresee a few columns of wide rows, so this asks for a later row's. */
INLINE void prefetch_columns(const float *row, size_t step, size_t width)
{
    for (size_t k = 0; k < width; k += LINE_FLOATS) {
        __builtin_prefetch(row + ROWS_AHEAD * step + k);
    }
}

static void cross_forward(const kernel_cross *of, float *y)
{
    kernel_cross in = *of;
    for (; in.rows > 0; in.rows--, in.x0 += in.x0_step, in.x1 += in.width, y += in.width) {
        prefetch_columns(in.x0, in.x0_step, in.width);
#define CROSS_FORWARD(type)                                                                        \
    AT(type, y) = AT(type, in.x0) * (AT(type, in.x1) + AT(type, in.biases) + 1)
        ALONG_ROW(in.width, CROSS_FORWARD);
    }
}

static void cross_backward(const kernel_cross *of, const float *dy,
                           const kernel_cross_gradients *to)
{
    kernel_cross in = *of;
    kernel_cross_gradients out = *to;
    memset(out.dbiases, 0, in.width * sizeof *out.dbiases);
    for (; in.rows > 0; in.rows--, in.x0 += in.x0_step, in.x1 += in.width, dy += in.width) {
        prefetch_columns(out.dx0, in.x0_step, in.width);
#define CROSS_BACKWARD(type)                                                                       \
    const type dx0 = AT(type, dy) * (AT(type, in.x1) + AT(type, in.biases) + 1);                   \
    const type dx1 = AT(type, dy) * AT(type, in.x0);                                               \
    PUT(AT(type, out.dx0), dx0, out.adds_to_dx0);                                                  \
    PUT(AT(type, out.dx1), dx1, out.adds_to_dx1);                                                  \
    AT(type, out.dbiases) += dx1
        ALONG_ROW(in.width, CROSS_BACKWARD);
        out.dx0 += in.x0_step;
        out.dx1 += in.width;
    }
}

static void relu_forward(float *restrict units, const float *restrict biases, size_t rows,
                         size_t width)
{
    for (size_t row = 0; row < rows; row++, units += width) {
        for (size_t j = 0; j < width; j++) {
            const float sum = units[j] + biases[j];
            units[j] = sum < 0 ? 0 : sum;
        }
    }
}

static void relu_backward(float *restrict dunits, const float *restrict units, size_t count,
                          float gain)
{
    for (size_t i = 0; i < count; i++) {
        const float passed = dunits[i] * gain;
        dunits[i] = units[i] > 0 ? passed : 0;
    }
}

static void logistic_losses(const float *restrict logits, const float *restrict labels,
                            size_t count, float *restrict dlogits, double *restrict losses)
{
    for (size_t i = 0; i < count; i++) {
        const row_loss found = logistic_loss(logits[i], labels[i]);
        dlogits[i] = found.dlogit;
        losses[i] = found.loss;
    }
}
