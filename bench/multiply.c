/* Compares Muster's matrix product with OpenBLAS's, on one thread, at the sizes of a slice's
 * layers. Each figure covers a layer's three products: forward, and the gradients of inputs and
 * weights. */
#include "base/machine.h"
#include "kernel/kernel.h"

#include <cblas.h>
#include <stdio.h>

#define ROWS 256
#define MOST_FLOATS (624 * 400)
#define ROUNDS 200

static float inputs[MOST_FLOATS];
static float weights[MOST_FLOATS];
static float deltas[MOST_FLOATS];
static float out[MOST_FLOATS];

static void by_muster(const kernel *loops, size_t k, size_t n)
{
    loops->multiply((kernel_matrix){inputs, k, 1}, (kernel_matrix){weights, n, 1}, out, ROWS, k, n);
    loops->multiply((kernel_matrix){deltas, n, 1}, (kernel_matrix){weights, 1, n}, out, ROWS, n, k);
    loops->multiply((kernel_matrix){inputs, 1, k}, (kernel_matrix){deltas, n, 1}, out, k, ROWS, n);
}

static void by_openblas(int k, int n)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, ROWS, n, k, 1, inputs, k, weights, n, 0,
                out, n);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, ROWS, k, n, 1, deltas, n, weights, n, 0,
                out, k);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, k, n, ROWS, 1, inputs, k, deltas, n, 0,
                out, n);
}

int main(void)
{
    static const int layers[][2] = {{624, 64}, {64, 32}, {624, 400}, {400, 400}};
    const kernel *loops;
    if (kernel_choose(NULL, &loops, &(muster_error){{0}}) != MUSTER_OK) {
        return 1;
    }
    openblas_set_num_threads(1);
    for (size_t i = 0; i < MOST_FLOATS; i++) {
        inputs[i] = weights[i] = deltas[i] = (float)(i % 7) / 8;
    }
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        const int k = layers[i][0];
        const int n = layers[i][1];
        uint64_t ours_ns = UINT64_MAX;
        uint64_t theirs_ns = UINT64_MAX;
        for (int round = 0; round < ROUNDS; round++) {
            const uint64_t start_ns = clock_ns();
            by_muster(loops, (size_t)k, (size_t)n);
            const uint64_t middle_ns = clock_ns();
            by_openblas(k, n);
            const uint64_t end_ns = clock_ns();
            ours_ns = MIN(ours_ns, middle_ns - start_ns);
            theirs_ns = MIN(theirs_ns, end_ns - middle_ns);
        }
        printf("layer of %d x %d, %s: %.0f GFLOP/s, %.2f x OpenBLAS\n", k, n, loops->name,
               6.0 * ROWS * k * n / (double)ours_ns, (double)theirs_ns / (double)ours_ns);
    }
    return 0;
}
