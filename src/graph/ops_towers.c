/* The ops that make a vector for a user and one for an item. */
#include "graph/event_list.h"
#include "graph/field_group.h"
#include "graph/op.h"

#include <math.h>
#include <string.h>

/* event_mean: y[rows][dim] = the mean embedding of a row's events, or zeros if it has none. It
 * makes no tensor with a row for each event, so a history may be long. */

static op_shape event_mean_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {within->dim},
                      .scratch_count = within->dim,
                      .problem = within->dim == 0 ? "the model has no embeddings" : NULL};
}

/* The embedding of an event's item, or in the backward pass its gradient. */
static float *event_embedding(const op_call *call, size_t event)
{
    return call->group->features.values + call->events->items[event] * (1 + call->y[0].width) + 1;
}

/* Sets to[dim] to from[dim] divided by the number of the row's events. */
static void divide_by_events(const op_call *call, size_t row, const float *from, float *to)
{
    const uint32_t count = call->events->starts[row + 1] - call->events->starts[row];
    const float share = 1 / (float)MAX(count, 1);
    for (size_t k = 0; k < call->y[0].width; k++) {
        to[k] = from[k] * share;
    }
}

static void event_mean_forward(const op_call *call)
{
    const size_t dim = call->y[0].width;
    const uint32_t *starts = call->events->starts;
    for (size_t row = 0; row < call->rows; row++) {
        memset(call->scratch, 0, dim * sizeof(float));
        for (size_t event = starts[row]; event < starts[row + 1]; event++) {
            call->kernel->add(call->scratch, event_embedding(call, event), dim);
        }
        divide_by_events(call, row, call->scratch, call->y[0].value + row * dim);
    }
}

static void event_mean_backward(const op_call *call)
{
    const size_t dim = call->y[0].width;
    const uint32_t *starts = call->events->starts;
    for (size_t row = 0; row < call->rows; row++) {
        divide_by_events(call, row, call->y[0].gradient + row * dim, call->scratch);
        for (size_t event = starts[row]; event < starts[row + 1]; event++) {
            call->kernel->add(event_embedding(call, event), call->scratch, dim);
        }
    }
}

const op_definition EVENT_MEAN = {
    .name = "event_mean",
    .output_count = 1,
    .has_sequence = true,
    .reads_items = true,
    .infer_shape = event_mean_shape,
    .cpu = {.forward = event_mean_forward, .backward = event_mean_backward},
};

/* residual: y[rows][width] = x + x times weights[width][width], which start at zero. */

static op_shape residual_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]}, .weight_rows = x[0], .weight_columns = x[0]};
}

static void residual_forward(const op_call *call)
{
    const size_t width = call->x[0].width;
    memcpy(call->y[0].value, call->x[0].value, call->rows * width * sizeof(float));
    call->kernel->multiply_onto(matrix_of(call->x[0].value, width), matrix_of(call->weights, width),
                                call->y[0].value, call->rows, width, width);
}

static void residual_backward(const op_call *call)
{
    const size_t width = call->x[0].width;
    const kernel_matrix dy = matrix_of(call->y[0].gradient, width);
    float *dx = op_gradient_to_add_to(&call->x[0], call->rows);
    call->kernel->multiply(transpose_of(call->x[0].value, width), dy, call->dweights, width,
                           call->rows, width);
    call->kernel->add(dx, call->y[0].gradient, call->rows * width);
    call->kernel->multiply_onto(dy, transpose_of(call->weights, width), dx, call->rows, width,
                                width);
}

const op_definition RESIDUAL = {
    .name = "residual",
    .input_count = 1,
    .output_count = 1,
    .weights = WEIGHTS_MATRIX,
    .start = START_ZERO,
    .backward_reads_input = true,
    .infer_shape = residual_shape,
    .cpu = {.forward = residual_forward, .backward = residual_backward},
};

/* The two ops below treat a row of x[rows][width] as a direction, which is all its floats but the
 * last, and a last float. They give a user's direction a length of 1, and an item's less than 1.
 *
 * item_vector: y = the direction, and then the last float as it is. That is the item's bias.
 * user_vector: y = the node's factor times the direction and a 1, or zeros for a row of zeros.
 *
 * So the dot product of the two is the factor times the sum of their directions' and the bias. */

static op_shape vector_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]},
                      .problem = x[0] < 2 ? "its input must have a width of at least 2" : NULL};
}

static float length_padding(bool is_user)
{
    return is_user ? USER_LENGTH_PADDING : ITEM_LENGTH_PADDING;
}

static float squared_length(const op_call *call, const float *row)
{
    float square;
    call->kernel->dot_rows(&square, row, row, 1, call->x[0].width - 1);
    return square;
}

static void vectors_forward(const op_call *call, bool is_user)
{
    const size_t last = call->x[0].width - 1;
    const float factor = is_user ? (float)call->factor : 1;
    for (size_t row = 0; row < call->rows; row++) {
        const float *restrict x = call->x[0].value + row * (last + 1);
        float *restrict y = call->y[0].value + row * (last + 1);
        const float square = squared_length(call, x);
        const float scale = factor / sqrtf(square + length_padding(is_user));
        for (size_t k = 0; k < last; k++) {
            y[k] = scale * x[k];
        }
        y[last] = is_user ? (square > 0 ? factor : 0) : x[last];
    }
}

/* For the direction, dx = factor (dy - x (x . dy) / s) / sqrt(s), where s is the padded square of
 * the length. A user's row of zeros has none. */
static void vectors_backward(const op_call *call, bool is_user)
{
    const size_t last = call->x[0].width - 1;
    const float factor = is_user ? (float)call->factor : 1;
    float *all_dx = op_gradient_to_add_to(&call->x[0], call->rows);
    for (size_t at = 0; at < call->rows * (last + 1); at += last + 1) {
        const float *restrict x = call->x[0].value + at;
        const float *restrict dy = call->y[0].gradient + at;
        float *restrict dx = all_dx + at;
        dx[last] += is_user ? 0 : dy[last];
        const float square = squared_length(call, x);
        if (is_user && square == 0) {
            continue;
        }
        float along;
        call->kernel->dot_rows(&along, x, dy, 1, last);
        along /= square + length_padding(is_user);
        const float scale = factor / sqrtf(square + length_padding(is_user));
        for (size_t k = 0; k < last; k++) {
            dx[k] += scale * (dy[k] - along * x[k]);
        }
    }
}

static void user_vector_forward(const op_call *call)
{
    vectors_forward(call, true);
}

static void user_vector_backward(const op_call *call)
{
    vectors_backward(call, true);
}

const op_definition USER_VECTOR = {
    .name = "user_vector",
    .input_count = 1,
    .output_count = 1,
    .has_factor = true,
    .backward_reads_input = true,
    .infer_shape = vector_shape,
    .cpu = {.forward = user_vector_forward, .backward = user_vector_backward},
};

static void item_vector_forward(const op_call *call)
{
    vectors_forward(call, false);
}

static void item_vector_backward(const op_call *call)
{
    vectors_backward(call, false);
}

const op_definition ITEM_VECTOR = {
    .name = "item_vector",
    .input_count = 1,
    .output_count = 1,
    .backward_reads_input = true,
    .infer_shape = vector_shape,
    .cpu = {.forward = item_vector_forward, .backward = item_vector_backward},
};

/* towers: y[rows][2 * width] = the user's vector x0[rows][width], and then the item's x1. */

static op_shape towers_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {2 * x[0]},
                      .problem = x[0] != x[1] ? "its inputs have different widths" : NULL};
}

static void towers_forward(const op_call *call)
{
    const size_t width = call->x[0].width;
    for (size_t i = 0; i < 2 * call->rows; i++) {
        memcpy(call->y[0].value + i * width, call->x[i % 2].value + i / 2 * width,
               width * sizeof(float));
    }
}

static void towers_backward(const op_call *call)
{
    const size_t width = call->x[0].width;
    for (size_t side = 0; side < 2; side++) {
        float *dx = op_gradient_to_add_to(&call->x[side], call->rows);
        for (size_t row = 0; row < call->rows; row++) {
            call->kernel->add(dx + row * width, call->y[0].gradient + (2 * row + side) * width,
                              width);
        }
    }
}

const op_definition TOWERS = {
    .name = "towers",
    .input_count = 2,
    .output_count = 1,
    .infer_shape = towers_shape,
    .cpu = {.forward = towers_forward, .backward = towers_backward},
};
