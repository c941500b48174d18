#include "graph/fused_cross.h"

/* With a slice of 256 rows, so many columns of each wide tensor stay in the second-level cache. */
#define BLOCK_COLUMNS ((size_t)48)

/* Whether the cross layer at node number `cross` is the middle one of three such nodes. */
static bool find_around(const graph *of, size_t cross, size_t nodes[FUSED_NODES])
{
    const graph_node *middle = &of->nodes[cross];
    const graph_tensor *wide = &of->tensors[middle->inputs[1]];
    const graph_node *widen = &of->nodes[wide->producer];
    const graph_node *narrow = middle + 1;
    if (cross + 1 == of->node_count || narrow->op != OP_LINEAR || widen->op != OP_LINEAR ||
        narrow->inputs[0] != middle->outputs[0] || of->tensors[middle->outputs[0]].uses != 1 ||
        wide->uses != 1 || widen->inputs[0] == middle->inputs[0]) {
        return false;
    }
    /* Another node of the top between them could change which node first writes a gradient. */
    for (const graph_node *between = widen + 1; between < middle; between++) {
        if (!op_is_bottom(OPS[between->op])) {
            return false;
        }
    }
    nodes[FUSED_WIDEN] = wide->producer;
    nodes[FUSED_CROSS] = cross;
    nodes[FUSED_NARROW] = cross + 1;
    return true;
}

bool fused_cross_find(const graph *of, size_t index, size_t nodes[FUSED_NODES])
{
    if (of->nodes[index].op != OP_LINEAR && of->nodes[index].op != OP_CROSS) {
        return false;
    }
    /* Only the first cross layer of a graph is tried, so that no node belongs to two threes. */
    size_t cross = 0;
    while (cross < of->node_count && of->nodes[cross].op != OP_CROSS) {
        cross++;
    }
    return cross < of->node_count && find_around(of, cross, nodes) &&
           (index == nodes[FUSED_WIDEN] || index == cross || index == nodes[FUSED_NARROW]);
}

/* The cross layer's inputs in the block of columns that begins at `first`. The widened values are
 * stored block after block. */
static kernel_cross block_at(const op_call *cross, size_t first)
{
    return (kernel_cross){.rows = cross->rows,
                          .width = MIN(BLOCK_COLUMNS, cross->y[0].width - first),
                          .x0 = cross->x[0].value + first,
                          .x0_step = cross->x[0].width,
                          .x1 = cross->x[1].value + first * cross->rows,
                          .biases = cross->weights + first};
}

void fused_cross_forward(const op_call calls[FUSED_NODES])
{
    const op_call *widen = &calls[FUSED_WIDEN];
    const op_call *cross = &calls[FUSED_CROSS];
    const op_call *narrow = &calls[FUSED_NARROW];
    const cpu_kernel *kernel = cross->kernel;
    const size_t rank = widen->x[0].width;
    const size_t width = cross->y[0].width;
    const size_t units = narrow->y[0].width;
    float *crossed = cross->y[0].value;
    for (size_t first = 0; first < width; first += BLOCK_COLUMNS) {
        const kernel_cross block = block_at(cross, first);
        kernel->multiply(matrix_of(widen->x[0].value, rank),
                         matrix_of(widen->weights + first, width),
                         cross->x[1].value + first * block.rows, block.rows, rank, block.width);
        kernel->cross_forward(&block, crossed);
        (first > 0 ? kernel->multiply_onto : kernel->multiply)(
            matrix_of(crossed, block.width), matrix_of(narrow->weights + first * units, units),
            narrow->y[0].value, block.rows, block.width, units);
    }
}

void fused_cross_backward(const op_call calls[FUSED_NODES])
{
    const op_call *widen = &calls[FUSED_WIDEN];
    const op_call *cross = &calls[FUSED_CROSS];
    const op_call *narrow = &calls[FUSED_NARROW];
    const cpu_kernel *kernel = cross->kernel;
    const size_t rank = widen->x[0].width;
    const size_t width = cross->y[0].width;
    const size_t units = narrow->y[0].width;
    const kernel_matrix dy = matrix_of(narrow->y[0].gradient, units);
    float *crossed = cross->y[0].value;
    /* It holds the gradient of the crossed block, and then that of the widened block. */
    float *gradient = cross->y[0].gradient;
    for (size_t first = 0; first < width; first += BLOCK_COLUMNS) {
        const kernel_cross block = block_at(cross, first);
        kernel->cross_forward(&block, crossed);
        kernel->multiply(transpose_of(crossed, block.width), dy, narrow->dweights + first * units,
                         block.width, block.rows, units);
        kernel->multiply(dy, transpose_of(narrow->weights + first * units, units), gradient,
                         block.rows, units, block.width);
        kernel->cross_backward(&block, gradient,
                               &(kernel_cross_gradients){.dx0 = cross->x[0].gradient + first,
                                                         .dx1 = gradient,
                                                         .dbiases = cross->dweights + first,
                                                         .adds_to_dx0 = cross->x[0].has_gradient});
        const kernel_matrix dwide = matrix_of(gradient, block.width);
        kernel->multiply_part(transpose_of(widen->x[0].value, rank), dwide, widen->dweights + first,
                              width, rank, block.rows, block.width);
        (first > 0 || widen->x[0].has_gradient ? kernel->multiply_onto : kernel->multiply)(
            dwide, transpose_of(widen->weights + first, width), widen->x[0].gradient, block.rows,
            block.width, rank);
    }
}
