#include "graph/product_timing.h"

#include "base/array.h"
#include "base/machine.h"
#include "base/random.h"
#include "graph/field_group.h"

#define ROUNDS 5
#define MOST_SIDE ((size_t)512) /* A larger product runs at the rate of one of this size. */
#define MOST_FLOATS (MOST_SIDE * MOST_SIDE)
#define ROWS_PER_FEATURE 4 /* In a usual field. */

/* The least time of a layer's three products. `floats` holds its inputs, its weights and
 * a result. */
static double time_layer(const cpu_kernel *kernel, float *floats, size_t rows, size_t width,
                         size_t units)
{
    const size_t m = MIN(rows, MOST_SIDE);
    const size_t k = MIN(width, MOST_SIDE);
    const size_t n = MIN(units, MOST_SIDE);
    const float *weights = floats + MOST_FLOATS;
    float *out = floats + 2 * MOST_FLOATS;
    uint64_t least_ns = UINT64_MAX;
    for (size_t round = 0; round < ROUNDS; round++) {
        const uint64_t start_ns = clock_ns();
        kernel->multiply_sparse(matrix_of(floats, k), matrix_of(weights, n), out, m, k, n);
        kernel->multiply_sparse(transpose_of(floats, k), matrix_of(weights, n), out, k, m, n);
        kernel->multiply_sparse(matrix_of(floats, n), transpose_of(weights, n), out, m, n, k);
        const uint64_t spent_ns = clock_ns() - start_ns;
        least_ns = MIN(least_ns, spent_ns);
    }
    return (double)least_ns * (double)(rows * width * units) / (double)(m * k * n);
}

static double time_node(const graph *of, const graph_node *node, size_t rows,
                        const cpu_kernel *kernel, float *floats)
{
    const size_t width = of->tensors[node->inputs[0]].width;
    if (node->op == OP_FIELD_LINEAR) {
        const size_t strip = MIN(STRIP_UNITS, node->units);
        return time_layer(kernel, floats, divide_up(rows, ROWS_PER_FEATURE), width, strip) *
               (double)(of->fields * node->units) / (double)strip;
    }
    return node->op == OP_LINEAR ? time_layer(kernel, floats, rows, width, node->units) : 0;
}

muster_status product_time_ratio(const graph *of, size_t rows, const cpu_kernel *chosen,
                                 const cpu_kernel *usual, double *ratio, muster_error *error)
{
    AUTO_FREE float *floats = NULL;
    TRY(ALLOCATE(&floats, 3 * MOST_FLOATS, error));
    for (size_t i = 0; i < 2 * MOST_FLOATS; i++) { /* As after a ReLU, most inputs are zero. */
        floats[i] = i >= MOST_FLOATS || random_below(random_at(0, i), 5) < 2 ? 1 : 0;
    }
    double chosen_ns = 0;
    double usual_ns = 0;
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        chosen_ns += time_node(of, node, rows, chosen, floats);
        usual_ns += time_node(of, node, rows, usual, floats);
    }
    *ratio = usual_ns > 0 ? chosen_ns / usual_ns : 1;
    return MUSTER_OK;
}
