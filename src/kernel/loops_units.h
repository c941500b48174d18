/* Loops over the units of a hidden layer. Part of loops.h. */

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

static void multiply_shifted(float *restrict to, const float *a, const float *b,
                             const float *biases, size_t count, bool adds)
{
    for (size_t i = 0; i < count; i++) {
        const float product = a[i] * (b[i] + biases[i] + 1);
        to[i] = adds ? to[i] + product : product;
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

static void sum_rows(float *restrict sum, const float *restrict from, size_t rows, size_t width)
{
    memset(sum, 0, width * sizeof *sum);
    for (size_t row = 0; row < rows; row++, from += width) {
        for (size_t j = 0; j < width; j++) {
            sum[j] += from[j];
        }
    }
}
