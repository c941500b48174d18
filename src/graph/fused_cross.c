#include "graph/fused_cross.h"

#include "graph/team.h"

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

static size_t block_count(const op_call *cross)
{
    return divide_up(cross->y[0].width, BLOCK_COLUMNS);
}

/* The cross layer's inputs in some rows of the block of columns that begins at `first`. The widened
 * values are stored block after block. */
static kernel_cross block_at(const op_call *cross, size_t first, range rows)
{
    const size_t width = MIN(BLOCK_COLUMNS, cross->y[0].width - first);
    return (kernel_cross){.rows = rows.end - rows.begin,
                          .width = width,
                          .x0 = cross->x[0].value + rows.begin * cross->x[0].width + first,
                          .x0_step = cross->x[0].width,
                          .x1 = cross->x[1].value + first * cross->rows + rows.begin * width,
                          .biases = cross->weights + first};
}

static void forward_rows(const op_call calls[FUSED_NODES], range rows)
{
    const op_call *widen = &calls[FUSED_WIDEN];
    const op_call *cross = &calls[FUSED_CROSS];
    const op_call *narrow = &calls[FUSED_NARROW];
    const cpu_kernel *kernel = cross->kernel;
    const size_t rank = widen->x[0].width;
    const size_t width = cross->y[0].width;
    const size_t units = narrow->y[0].width;
    float *crossed = cross->y[0].value + rows.begin * width;
    for (size_t first = 0; first < width; first += BLOCK_COLUMNS) {
        const kernel_cross block = block_at(cross, first, rows);
        kernel->multiply(matrix_of(widen->x[0].value + rows.begin * rank, rank),
                         matrix_of(widen->weights + first, width), (float *)block.x1, block.rows,
                         rank, block.width);
        kernel->cross_forward(&block, crossed);
        (first > 0 ? kernel->multiply_onto : kernel->multiply)(
            matrix_of(crossed, block.width), matrix_of(narrow->weights + first * units, units),
            narrow->y[0].value + rows.begin * units, block.rows, block.width, units);
    }
}

/* Computes all the gradients that belong to the block that begins at column `first`. That of its
 * widened values is left in the cross layer's gradient, from float number `scratch` on. */
static void backward_block(const op_call calls[FUSED_NODES], size_t first, size_t scratch)
{
    const op_call *widen = &calls[FUSED_WIDEN];
    const op_call *cross = &calls[FUSED_CROSS];
    const op_call *narrow = &calls[FUSED_NARROW];
    const cpu_kernel *kernel = cross->kernel;
    const size_t rank = widen->x[0].width;
    const size_t units = narrow->y[0].width;
    const kernel_matrix dy = matrix_of(narrow->y[0].gradient, units);
    const kernel_cross block = block_at(cross, first, (range){0, cross->rows});
    float *crossed = cross->y[0].value + scratch;
    float *gradient = cross->y[0].gradient + scratch;
    kernel->cross_forward(&block, crossed);
    kernel->multiply(transpose_of(crossed, block.width), dy, narrow->dweights + first * units,
                     block.width, block.rows, units);
    kernel->multiply(dy, transpose_of(narrow->weights + first * units, units), gradient, block.rows,
                     units, block.width);
    kernel->cross_backward(&block, gradient,
                           &(kernel_cross_gradients){.dx0 = cross->x[0].gradient + first,
                                                     .dx1 = gradient,
                                                     .dbiases = cross->dweights + first,
                                                     .adds_to_dx0 = cross->x[0].has_gradient});
    kernel->multiply_part(transpose_of(widen->x[0].value, rank), matrix_of(gradient, block.width),
                          widen->dweights + first, cross->y[0].width, rank, block.rows,
                          block.width);
}

/* Adds what backward_block() left to some rows of the gradient of the first node's input. */
static void add_to_input(const op_call calls[FUSED_NODES], size_t first, size_t scratch, range rows)
{
    const op_call *widen = &calls[FUSED_WIDEN];
    const op_call *cross = &calls[FUSED_CROSS];
    const op_tensor *x = &widen->x[0];
    const kernel_cross block = block_at(cross, first, rows);
    const float *dwide = cross->y[0].gradient + scratch + rows.begin * block.width;
    (first > 0 || x->has_gradient ? cross->kernel->multiply_onto : cross->kernel->multiply)(
        matrix_of(dwide, block.width), transpose_of(widen->weights + first, cross->y[0].width),
        x->gradient + rows.begin * x->width, block.rows, block.width, x->width);
}

static range rows_of_part(const op_call calls[FUSED_NODES], size_t index)
{
    return team_share((team_part){.index = index, .count = calls->team->size}, calls->rows);
}

static void forward_part(void *calls, size_t index, size_t thread)
{
    forward_rows(calls, rows_of_part(calls, index));
}

/* In a team, each block has scratch of its own. */
static void backward_block_part(void *context, size_t index, size_t thread)
{
    const op_call *calls = context;
    backward_block(calls, index * BLOCK_COLUMNS, index * BLOCK_COLUMNS * calls->rows);
}

static void add_to_input_part(void *context, size_t index, size_t thread)
{
    const op_call *calls = context;
    for (size_t first = 0; first < calls[FUSED_CROSS].y[0].width; first += BLOCK_COLUMNS) {
        add_to_input(calls, first, first * calls->rows, rows_of_part(calls, index));
    }
}

void fused_cross_forward(const op_call calls[FUSED_NODES])
{
    if (calls->team != NULL) {
        team_run(calls->team, calls->team->size, forward_part, (void *)calls);
    } else {
        forward_rows(calls, (range){0, calls->rows});
    }
}

void fused_cross_backward(const op_call calls[FUSED_NODES])
{
    const op_call *cross = &calls[FUSED_CROSS];
    if (calls->team != NULL) {
        team_run(calls->team, block_count(cross), backward_block_part, (void *)calls);
        team_run(calls->team, calls->team->size, add_to_input_part, (void *)calls);
        return;
    }
    for (size_t first = 0; first < cross->y[0].width; first += BLOCK_COLUMNS) {
        backward_block(calls, first, 0);
        add_to_input(calls, first, 0, (range){0, calls->rows});
    }
}
