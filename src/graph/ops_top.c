/* The ops that turn each row of their inputs into one row of their output. Those with
 * `takes_events` work in the same way on tensors that have a row for each event. */
#include "graph/op.h"
#include "graph/dropout.h"
#include "graph/team_products.h"

#include <string.h>

static size_t float_count(const op_tensor *of)
{
    return of->count * of->width;
}

/* For an op that works in place: gives y's value, which starts as that of x[0]. */
static float *start_from_input(const op_call *call)
{
    if (call->y[0].value != call->x[0].value) {
        memcpy(call->y[0].value, call->x[0].value, float_count(call->x) * sizeof(float));
    }
    return call->y[0].value;
}

/* Gives y's gradient unchanged to an input of the same shape. */
static void pass_gradient_to(const op_call *call, const op_tensor *x)
{
    if (x->has_gradient) {
        call->kernel->add(x->gradient, call->y[0].gradient, float_count(x));
    } else if (x->gradient != call->y[0].gradient) {
        memcpy(x->gradient, call->y[0].gradient, float_count(x) * sizeof(float));
    }
}

/* linear: y[rows][units] = x[rows][width] times weights[width][units].
 *
 * The sparse product skips zeros, which over half of a ReLU's outputs and gradients are. */

static op_shape linear_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {node->units}, .weight_rows = x[0], .weight_columns = node->units};
}

static void linear_forward(const op_call *call)
{
    const size_t width = call->x[0].width;
    const size_t units = call->y[0].width;
    const team_product product = {.multiply = call->kernel->multiply_sparse,
                                  .a = matrix_of(call->x[0].value, width),
                                  .b = matrix_of(call->weights, units),
                                  .c = call->y[0].value,
                                  .m = call->y[0].count,
                                  .k = width,
                                  .n = units};
    team_multiply(call->team, &product, 1);
}

static void linear_backward(const op_call *call)
{
    const cpu_kernel *kernel = call->kernel;
    const op_tensor *x = &call->x[0];
    const size_t units = call->y[0].width;
    const kernel_matrix dy = matrix_of(call->y[0].gradient, units);
    const team_product products[] = {
        {.multiply = kernel->multiply_sparse,
         .a = transpose_of(x->value, x->width),
         .b = dy,
         .c = call->dweights,
         .m = x->width,
         .k = call->y[0].count,
         .n = units},
        {.multiply = x->has_gradient ? kernel->multiply_onto : kernel->multiply_sparse,
         .a = dy,
         .b = transpose_of(call->weights, units),
         .c = x->gradient,
         .m = call->y[0].count,
         .k = units,
         .n = x->width},
    };
    team_multiply(call->team, products, COUNT_OF(products));
}

const op_definition LINEAR = {
    .name = "linear",
    .input_count = 1,
    .output_count = 1,
    .takes_events = true,
    .weights = WEIGHTS_MATRIX,
    .has_units = true,
    .backward_reads_input = true,
    .infer_shape = linear_shape,
    .cpu = {.forward = linear_forward, .backward = linear_backward},
};

/* logit_linear: a linear layer that differs only in the values that it starts with. */

const op_definition LOGIT_LINEAR = {
    .name = "logit_linear",
    .input_count = 1,
    .output_count = 1,
    .weights = WEIGHTS_MATRIX,
    .start = START_FIRST_UNIT,
    .has_units = true,
    .backward_reads_input = true,
    .infer_shape = linear_shape,
    .cpu = {.forward = linear_forward, .backward = linear_backward},
};

/* bias: y[rows][width] = x[rows][width] + weights[width]. */

static op_shape bias_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]}, .weight_rows = 1, .weight_columns = x[0]};
}

static void bias_forward(const op_call *call)
{
    call->kernel->bias_forward(start_from_input(call), call->weights, call->y[0].count,
                               call->y[0].width);
}

static void bias_backward(const op_call *call)
{
    call->kernel->sum_rows(call->dweights, call->y[0].gradient, call->y[0].count, call->y[0].width);
    pass_gradient_to(call, &call->x[0]);
}

const op_definition BIAS = {
    .name = "bias",
    .input_count = 1,
    .output_count = 1,
    .takes_events = true,
    .weights = WEIGHTS_BIAS,
    .works_in_place = true,
    .infer_shape = bias_shape,
    .cpu = {.forward = bias_forward, .backward = bias_backward},
};

/* bias_relu: y[rows][width] = dropout(max(x[rows][width] + weights[width], 0)). */

static op_shape bias_relu_shape(const graph *within, const size_t *x, const graph_node *node)
{
    op_shape shape = bias_shape(within, x, node);
    shape.problem = x[0] > GRAPH_MAX_WIDTH ? "its input is wider than a layer may be" : NULL;
    return shape;
}

/* Events have no dropout, since an event's place in its batch is not known. */
static dropout_draws dropout_of(const op_call *call)
{
    return call->is_per_event ? (dropout_draws){0} : call->dropout;
}

static void dropout_forward(const op_call *call)
{
    const size_t width = call->y[0].width;
    const uint32_t threshold = dropout_threshold(call->dropout);
    const float gain = dropout_gain(call->dropout);
    uint16_t draws[GRAPH_MAX_WIDTH];
    for (size_t row = 0; row < call->y[0].count; row++) {
        const uint64_t stream = dropout_stream(call->dropout, row, call->ordinal);
        for (size_t j = 0; j < width; j += 4) {
            const uint64_t bits = dropout_four_draws(stream, j);
            memcpy(draws + j, &bits, sizeof bits);
        }
        float *y = call->y[0].value + row * width;
        for (size_t j = 0; j < width; j++) {
            y[j] *= draws[j] < threshold ? 0 : gain;
        }
    }
}

static void bias_relu_forward(const op_call *call)
{
    call->kernel->relu_forward(start_from_input(call), call->weights, call->y[0].count,
                               call->y[0].width);
    if (dropout_of(call).rate > 0) {
        dropout_forward(call);
    }
}

/* A unit that was negative or was dropped is zero in y, and passes no gradient. */
static void bias_relu_backward(const op_call *call)
{
    const op_tensor *y = &call->y[0];
    call->kernel->relu_backward(y->gradient, y->value, float_count(y),
                                dropout_gain(dropout_of(call)));
    bias_backward(call);
}

const op_definition BIAS_RELU = {
    .name = "bias_relu",
    .input_count = 1,
    .output_count = 1,
    .takes_events = true,
    .weights = WEIGHTS_BIAS,
    .works_in_place = true,
    .backward_reads_output = true,
    .infer_shape = bias_relu_shape,
    .cpu = {.forward = bias_relu_forward, .backward = bias_relu_backward},
};

/* logit_bias: a bias for each head, which differs only in the values that it starts with. */

static op_shape logit_bias_shape(const graph *within, const size_t *x, const graph_node *node)
{
    op_shape shape = bias_shape(within, x, node);
    shape.problem = x[0] > MAX_HEADS ? "its input must have one logit for each head" : NULL;
    return shape;
}

const op_definition LOGIT_BIAS = {
    .name = "logit_bias",
    .input_count = 1,
    .output_count = 1,
    .weights = WEIGHTS_BIAS,
    .start = START_LOGIT_BIAS,
    .works_in_place = true,
    .infer_shape = logit_bias_shape,
    .cpu = {.forward = bias_forward, .backward = bias_backward},
};

/* half_squared_norm: y[rows][1] = |x[rows][width]|^2 / 2. */

static op_shape half_squared_norm_shape(const graph *within, const size_t *x,
                                        const graph_node *node)
{
    return (op_shape){.widths = {1}};
}

static void half_squared_norm_forward(const op_call *call)
{
    const size_t width = call->x[0].width;
    for (size_t row = 0; row < call->y[0].count; row++) {
        const float *x = call->x[0].value + row * width;
        float squares = 0;
        for (size_t k = 0; k < width; k++) {
            squares += x[k] * x[k];
        }
        call->y[0].value[row] = 0.5f * squares;
    }
}

static void half_squared_norm_backward(const op_call *call)
{
    const size_t width = call->x[0].width;
    const float *restrict x = call->x[0].value;
    float *restrict dx = op_gradient_to_add_to(&call->x[0], call->y[0].count);
    for (size_t row = 0; row < call->y[0].count; row++) {
        const float dy = call->y[0].gradient[row];
        for (size_t k = row * width; k < (row + 1) * width; k++) {
            dx[k] += dy * x[k];
        }
    }
}

const op_definition HALF_SQUARED_NORM = {
    .name = "half_squared_norm",
    .input_count = 1,
    .output_count = 1,
    .takes_events = true,
    .backward_reads_input = true,
    .infer_shape = half_squared_norm_shape,
    .cpu = {.forward = half_squared_norm_forward, .backward = half_squared_norm_backward},
};

/* add: y[rows][width] = x0[rows][width] + x1[rows][width]. */

static op_shape elementwise_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]},
                      .problem = x[0] != x[1] ? "its inputs must have the same width" : NULL};
}

static void add_forward(const op_call *call)
{
    call->kernel->add(start_from_input(call), call->x[1].value, float_count(call->y));
}

static void add_backward(const op_call *call)
{
    pass_gradient_to(call, &call->x[0]);
    pass_gradient_to(call, &call->x[1]);
}

const op_definition ADD = {
    .name = "add",
    .input_count = 2,
    .output_count = 1,
    .takes_events = true,
    .works_in_place = true,
    .infer_shape = elementwise_shape,
    .cpu = {.forward = add_forward, .backward = add_backward},
};

/* multiply: y[rows][width] = x0[rows][width] * x1[rows][width]. */

static void multiply_forward(const op_call *call)
{
    call->kernel->multiply_elements(call->y[0].value, call->x[0].value, call->x[1].value,
                                    float_count(call->y), false);
}

static void multiply_backward(const op_call *call)
{
    for (size_t i = 0; i < 2; i++) {
        call->kernel->multiply_elements(call->x[i].gradient, call->y[0].gradient,
                                        call->x[1 - i].value, float_count(call->y),
                                        call->x[i].has_gradient);
    }
}

const op_definition MULTIPLY = {
    .name = "multiply",
    .input_count = 2,
    .output_count = 1,
    .takes_events = true,
    .backward_reads_input = true,
    .infer_shape = elementwise_shape,
    .cpu = {.forward = multiply_forward, .backward = multiply_backward},
};

/* cross: y[rows][width] = x0[rows][width] * (x1[rows][width] + weights[width] + 1). */

static op_shape cross_shape(const graph *within, const size_t *x, const graph_node *node)
{
    op_shape shape = bias_shape(within, x, node);
    shape.problem = elementwise_shape(within, x, node).problem;
    return shape;
}

static kernel_cross cross_inputs(const op_call *call)
{
    return (kernel_cross){.rows = call->y[0].count,
                          .width = call->y[0].width,
                          .x0 = call->x[0].value,
                          .x0_step = call->x[0].width,
                          .x1 = call->x[1].value,
                          .biases = call->weights};
}

static void cross_forward(const op_call *call)
{
    const kernel_cross inputs = cross_inputs(call);
    call->kernel->cross_forward(&inputs, call->y[0].value);
}

static void cross_backward(const op_call *call)
{
    const kernel_cross inputs = cross_inputs(call);
    call->kernel->cross_backward(&inputs, call->y[0].gradient,
                                 &(kernel_cross_gradients){.dx0 = call->x[0].gradient,
                                                           .dx1 = call->x[1].gradient,
                                                           .dbiases = call->dweights,
                                                           .adds_to_dx0 = call->x[0].has_gradient,
                                                           .adds_to_dx1 = call->x[1].has_gradient});
}

const op_definition CROSS = {
    .name = "cross",
    .input_count = 2,
    .output_count = 1,
    .weights = WEIGHTS_BIAS,
    .backward_reads_input = true,
    .infer_shape = cross_shape,
    .cpu = {.forward = cross_forward, .backward = cross_backward},
};

/* scale: y[rows][width] = the node's factor * x[rows][width]. */

static op_shape scale_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]}, .problem = node->factor == 0 ? "its factor is 0" : NULL};
}

static void scale_forward(const op_call *call)
{
    for (size_t i = 0; i < float_count(call->y); i++) {
        call->y[0].value[i] = (float)call->factor * call->x[0].value[i];
    }
}

static void scale_backward(const op_call *call)
{
    float *dx = op_gradient_to_add_to(&call->x[0], call->x[0].count);
    for (size_t i = 0; i < float_count(call->y); i++) {
        dx[i] += (float)call->factor * call->y[0].gradient[i];
    }
}

const op_definition SCALE = {
    .name = "scale",
    .input_count = 1,
    .output_count = 1,
    .has_factor = true,
    .infer_shape = scale_shape,
    .cpu = {.forward = scale_forward, .backward = scale_backward},
};

/* dot: y[rows][1] = the dot product of x0[rows][width] and x1[rows][width]. */

static op_shape dot_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {1}, .problem = elementwise_shape(within, x, node).problem};
}

static void dot_forward(const op_call *call)
{
    call->kernel->dot_rows(call->y[0].value, call->x[0].value, call->x[1].value, call->y[0].count,
                           call->x[0].width);
}

static void dot_backward(const op_call *call)
{
    for (size_t i = 0; i < 2; i++) {
        const op_tensor *x = &call->x[i];
        call->kernel->add_scaled_rows(op_gradient_to_add_to(x, x->count), call->y[0].gradient,
                                      call->x[1 - i].value, x->count, x->width);
    }
}

const op_definition DOT = {
    .name = "dot",
    .input_count = 2,
    .output_count = 1,
    .takes_events = true,
    .backward_reads_input = true,
    .infer_shape = dot_shape,
    .cpu = {.forward = dot_forward, .backward = dot_backward},
};

/* pairwise_dots: a row of x is a matrix e[fields][width], and its row of y is the part of e times
 * e transposed that lies below the diagonal. The scratch holds that whole
 * [fields][fields] product. */

static op_shape pairwise_dots_shape(const graph *within, const size_t *x, const graph_node *node)
{
    const size_t fields = within->fields;
    return (op_shape){.widths = {fields * (fields - 1) / 2},
                      .scratch_count = fields * fields,
                      .problem = fields < 2 || x[0] % fields != 0
                                     ? "its input must hold two or more fields, side by side"
                                     : NULL};
}

static void pairwise_dots_forward(const op_call *call)
{
    const size_t fields = call->fields;
    const size_t width = call->x[0].width / fields;
    float *y = call->y[0].value;
    for (size_t row = 0; row < call->y[0].count; row++) {
        const float *e = call->x[0].value + row * fields * width;
        call->kernel->multiply(matrix_of(e, width), transpose_of(e, width), call->scratch, fields,
                               width, fields);
        for (size_t i = 1; i < fields; y += i++) {
            memcpy(y, call->scratch + i * fields, i * sizeof *y);
        }
    }
}

/* With dy spread over both sides of the diagonal, de is that matrix times e. */
static void pairwise_dots_backward(const op_call *call)
{
    const size_t fields = call->fields;
    const size_t width = call->x[0].width / fields;
    const float *dy = call->y[0].gradient;
    float *dx = op_gradient_to_add_to(&call->x[0], call->y[0].count);
    float *spread = call->scratch;
    for (size_t row = 0; row < call->y[0].count; row++) {
        for (size_t i = 0; i < fields; i++) {
            for (size_t j = 0; j < i; j++) {
                spread[i * fields + j] = spread[j * fields + i] = *dy++;
            }
            spread[i * fields + i] = 0;
        }
        call->kernel->multiply_onto(matrix_of(spread, fields),
                                    matrix_of(call->x[0].value + row * fields * width, width),
                                    dx + row * fields * width, fields, fields, width);
    }
}

const op_definition PAIRWISE_DOTS = {
    .name = "pairwise_dots",
    .input_count = 1,
    .output_count = 1,
    .backward_reads_input = true,
    .infer_shape = pairwise_dots_shape,
    .cpu = {.forward = pairwise_dots_forward, .backward = pairwise_dots_backward},
};
