/* The ops of a mixture of experts. Each divides a row into groups of equal width, so that one node
 * serves all the experts or all the heads. */
#include "graph/op.h"

#define UNEVEN_GROUPS "its groups do not divide its rows evenly"

/* grouped_linear: for each group, y[rows][units] = x[rows][width] times weights[width][units].
 * Here `width` and `units` are those of one group. */

static op_shape grouped_linear_shape(const graph *within, const size_t *x, const graph_node *node)
{
    const bool is_even = x[0] % node->groups == 0 && node->units % node->groups == 0;
    return (op_shape){.widths = {node->units},
                      .weight_rows = x[0],
                      .weight_columns = node->units / node->groups,
                      .problem = is_even ? NULL : UNEVEN_GROUPS};
}

static void grouped_linear_forward(const op_call *call)
{
    const op_tensor *x = &call->x[0];
    const op_tensor *y = &call->y[0];
    const size_t width = x->width / call->groups;
    const size_t units = y->width / call->groups;
    for (size_t group = 0; group < call->groups; group++) {
        call->kernel->multiply_part(matrix_of(x->value + group * width, x->width),
                                    matrix_of(call->weights + group * width * units, units),
                                    y->value + group * units, y->width, y->count, width, units);
    }
}

static void grouped_linear_backward(const op_call *call)
{
    const cpu_kernel *kernel = call->kernel;
    const op_tensor *x = &call->x[0];
    const op_tensor *y = &call->y[0];
    const size_t width = x->width / call->groups;
    const size_t units = y->width / call->groups;
    for (size_t group = 0; group < call->groups; group++) {
        const size_t block = group * width * units;
        const kernel_matrix dy = matrix_of(y->gradient + group * units, y->width);
        kernel->multiply(transpose_of(x->value + group * width, x->width), dy,
                         call->dweights + block, width, y->count, units);
        (x->has_gradient ? kernel->multiply_part_onto : kernel->multiply_part)(
            dy, transpose_of(call->weights + block, units), x->gradient + group * width, x->width,
            y->count, units, width);
    }
}

const op_definition GROUPED_LINEAR = {
    .name = "grouped_linear",
    .input_count = 1,
    .output_count = 1,
    .weights = WEIGHTS_MATRIX,
    .has_units = true,
    .has_groups = true,
    .backward_reads_input = true,
    .infer_shape = grouped_linear_shape,
    .cpu = {.forward = grouped_linear_forward, .backward = grouped_linear_backward},
};

/* softmax: y[rows][groups][width] = exp(x[rows][groups][width]), divided by its group's sum. */

static op_shape softmax_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]}, .problem = x[0] % node->groups != 0 ? UNEVEN_GROUPS : NULL};
}

static kernel_runs softmax_runs(const op_call *call)
{
    return (kernel_runs){.count = call->rows * call->groups,
                         .length = call->x[0].width / call->groups};
}

static void softmax_forward(const op_call *call)
{
    call->kernel->softmax_forward(softmax_runs(call), call->x[0].value, call->y[0].value);
}

static void softmax_backward(const op_call *call)
{
    call->kernel->softmax_backward(softmax_runs(call), call->y[0].value, call->y[0].gradient,
                                   op_gradient_to_add_to(&call->x[0], call->rows));
}

const op_definition SOFTMAX = {
    .name = "softmax",
    .input_count = 1,
    .output_count = 1,
    .has_groups = true,
    .backward_reads_output = true,
    .infer_shape = softmax_shape,
    .cpu = {.forward = softmax_forward, .backward = softmax_backward},
};

/* mix: for each row, y[heads][width] = x0[heads][experts] times x1[experts][width]. The node's
 * groups are the experts. */

static op_shape mix_shape(const graph *within, const size_t *x, const graph_node *node)
{
    const size_t heads = x[0] / node->groups;
    const size_t width = x[1] / node->groups;
    if (x[0] % node->groups != 0 || x[1] % node->groups != 0) {
        return (op_shape){.problem = UNEVEN_GROUPS};
    }
    return heads > GRAPH_MAX_WIDTH / width
               ? (op_shape){.problem = "its output is wider than a layer may be"}
               : (op_shape){.widths = {heads * width}};
}

static kernel_sums mix_sums(const op_call *call)
{
    return (kernel_sums){.runs = {.count = call->rows, .length = call->groups},
                         .sums = call->x[0].width / call->groups,
                         .width = call->x[1].width / call->groups,
                         .weights = call->x[0].value,
                         .rows = call->x[1].value};
}

static void mix_forward(const op_call *call)
{
    const kernel_sums sums = mix_sums(call);
    call->kernel->weighted_sums_forward(&sums, call->y[0].value);
}

static void mix_backward(const op_call *call)
{
    const kernel_sums sums = mix_sums(call);
    call->kernel->weighted_sums_backward(&sums, call->y[0].gradient,
                                         op_gradient_to_add_to(&call->x[0], call->rows),
                                         op_gradient_to_add_to(&call->x[1], call->rows));
}

const op_definition MIX = {
    .name = "mix",
    .input_count = 2,
    .output_count = 1,
    .has_groups = true,
    .backward_reads_input = true,
    .infer_shape = mix_shape,
    .cpu = {.forward = mix_forward, .backward = mix_backward},
};
