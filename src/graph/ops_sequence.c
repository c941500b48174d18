/* The ops that go between a sequence's events and the rows or the items. None of them mixes the
 * events of different rows. */
#include "graph/event_list.h"
#include "graph/field_group.h"
#include "graph/op.h"

#include <string.h>

/* The rows of a matrix that make up y, one for each of `numbers`. They lie `step` floats apart. */
static kernel_choice choose(const op_call *call, const uint32_t *numbers, size_t step)
{
    return (kernel_choice){
        .numbers = numbers, .count = call->y[0].count, .width = call->y[0].width, .step = step};
}

/* event_lookup: y[events][dim] = the embedding of each event's item.
 * item_lookup: y[rows][dim] = the embedding of each row's own item.
 *
 * By the time of the backward pass, slice_clear_items() has replaced the items' values by zeros. */

static op_shape items_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {within->dim},
                      .problem = within->dim == 0 ? "the model has no embeddings" : NULL};
}

static kernel_choice choose_items(const op_call *call)
{
    return choose(call, call->is_per_event ? call->events->items : call->events->own_items,
                  1 + call->y[0].width);
}

static void items_forward(const op_call *call)
{
    call->kernel->take_chosen(choose_items(call), call->group->features.values + 1,
                              call->y[0].value);
}

static void items_backward(const op_call *call)
{
    call->kernel->add_to_chosen(choose_items(call), call->y[0].gradient,
                                call->group->features.values + 1);
}

const op_definition EVENT_LOOKUP = {
    .name = "event_lookup",
    .output_count = 1,
    .output_axis = PER_EVENT,
    .has_sequence = true,
    .reads_items = true,
    .infer_shape = items_shape,
    .cpu = {.forward = items_forward, .backward = items_backward},
};

const op_definition ITEM_LOOKUP = {
    .name = "item_lookup",
    .output_count = 1,
    .has_sequence = true,
    .reads_items = true,
    .infer_shape = items_shape,
    .cpu = {.forward = items_forward, .backward = items_backward},
};

/* repeat: y[events][width] = x[the event's row][width]. */

static op_shape repeat_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]}};
}

static void repeat_forward(const op_call *call)
{
    call->kernel->take_chosen(choose(call, call->events->rows, call->x[0].width), call->x[0].value,
                              call->y[0].value);
}

static void repeat_backward(const op_call *call)
{
    call->kernel->add_to_chosen(choose(call, call->events->rows, call->x[0].width),
                                call->y[0].gradient,
                                op_gradient_to_add_to(&call->x[0], call->rows));
}

const op_definition REPEAT = {
    .name = "repeat",
    .input_count = 1,
    .output_count = 1,
    .output_axis = PER_EVENT,
    .has_sequence = true,
    .infer_shape = repeat_shape,
    .cpu = {.forward = repeat_forward, .backward = repeat_backward},
};

/* positions: y[events][units] = weights[how many of the row's events are later][units]. */

static op_shape positions_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){
        .widths = {node->units}, .weight_rows = SEQUENCE_MAX_EVENTS, .weight_columns = node->units};
}

static void positions_forward(const op_call *call)
{
    call->kernel->take_chosen(choose(call, call->events->positions, call->y[0].width),
                              call->weights, call->y[0].value);
}

static void positions_backward(const op_call *call)
{
    const size_t units = call->y[0].width;
    memset(call->dweights, 0, SEQUENCE_MAX_EVENTS * units * sizeof(float));
    call->kernel->add_to_chosen(choose(call, call->events->positions, units), call->y[0].gradient,
                                call->dweights);
}

const op_definition POSITIONS = {
    .name = "positions",
    .output_count = 1,
    .output_axis = PER_EVENT,
    .weights = WEIGHTS_MATRIX,
    .start = START_RECENCY,
    .has_units = true,
    .has_sequence = true,
    .infer_shape = positions_shape,
    .cpu = {.forward = positions_forward, .backward = positions_backward},
};

/* event_softmax: y[events][1] = exp(x[events][1]), divided by the sum over the row's events. */

static op_shape event_softmax_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {1},
                      .problem = x[0] != 1 ? "its input must have a width of 1" : NULL};
}

static kernel_runs events_by_row(const op_call *call)
{
    return (kernel_runs){.count = call->rows, .starts = call->events->starts};
}

static void event_softmax_forward(const op_call *call)
{
    call->kernel->softmax_forward(events_by_row(call), call->x[0].value, call->y[0].value);
}

static void event_softmax_backward(const op_call *call)
{
    call->kernel->softmax_backward(events_by_row(call), call->y[0].value, call->y[0].gradient,
                                   op_gradient_to_add_to(&call->x[0], call->x[0].count));
}

const op_definition EVENT_SOFTMAX = {
    .name = "event_softmax",
    .input_count = 1,
    .output_count = 1,
    .input_axis = PER_EVENT,
    .output_axis = PER_EVENT,
    .backward_reads_output = true,
    .infer_shape = event_softmax_shape,
    .cpu = {.forward = event_softmax_forward, .backward = event_softmax_backward},
};

/* weighted_sum: y[rows][width] = the sum over a row's events of
 * x0[events][1] times x1[events][width]. */

static op_shape weighted_sum_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[1]},
                      .problem = x[0] != 1 ? "its weights must have a width of 1" : NULL};
}

static kernel_sums event_sums(const op_call *call)
{
    return (kernel_sums){.runs = events_by_row(call),
                         .sums = 1,
                         .width = call->x[1].width,
                         .weights = call->x[0].value,
                         .rows = call->x[1].value};
}

static void weighted_sum_forward(const op_call *call)
{
    const kernel_sums sums = event_sums(call);
    call->kernel->weighted_sums_forward(&sums, call->y[0].value);
}

static void weighted_sum_backward(const op_call *call)
{
    const kernel_sums sums = event_sums(call);
    const size_t events = call->x[0].count;
    call->kernel->weighted_sums_backward(&sums, call->y[0].gradient,
                                         op_gradient_to_add_to(&call->x[0], events),
                                         op_gradient_to_add_to(&call->x[1], events));
}

const op_definition WEIGHTED_SUM = {
    .name = "weighted_sum",
    .input_count = 2,
    .output_count = 1,
    .input_axis = PER_EVENT,
    .backward_reads_input = true,
    .infer_shape = weighted_sum_shape,
    .cpu = {.forward = weighted_sum_forward, .backward = weighted_sum_backward},
};
