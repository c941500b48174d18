/* The ops that read features. Each call covers one group of fields, so an output that sums over the
 * fields starts as zero, and every call adds to it.
 *
 * In a team, each thread goes forwards through all the fields, and computes some rows or columns of
 * each output. Backwards, each takes some of the fields. Only a bottom with a linear layer is
 * divided forwards. */
#include "graph/field_group.h"
#include "graph/op.h"

#include <string.h>

/* lookup: y0[features][1] = linear weights, y1[features][dim] = embeddings. */

static op_shape lookup_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {1, within->dim}};
}

static void lookup_forward(const op_call *call)
{
    call->kernel->lookup_forward(&call->group->features, call->y[0].value, call->y[1].value);
}

/* The gradient of an output that the model does not use is zero. */
static const float *output_gradient(const op_call *call, size_t index)
{
    return op_gradient_to_add_to(&call->y[index], call->group->features.count);
}

static void lookup_backward(const op_call *call)
{
    call->kernel->lookup_backward(&call->group->features, output_gradient(call, 0),
                                  output_gradient(call, 1));
}

const op_definition LOOKUP = {
    .name = "lookup",
    .output_count = 2,
    .output_axis = PER_FEATURE,
    .infer_shape = lookup_shape,
    .cpu = {.forward = lookup_forward, .backward = lookup_backward},
};

/* fm_lookup: y0[features][1] = linear weight - |embedding|^2 / 2,
 *            y1[features][dim] = embeddings. */

static void fm_lookup_forward(const op_call *call)
{
    call->kernel->fm_forward(&call->group->features, call->y[0].value, call->y[1].value);
}

static void fm_lookup_backward(const op_call *call)
{
    call->kernel->fm_backward(&call->group->features, output_gradient(call, 0),
                              output_gradient(call, 1));
}

const op_definition FM_LOOKUP = {
    .name = "fm_lookup",
    .output_count = 2,
    .output_axis = PER_FEATURE,
    .infer_shape = lookup_shape,
    .cpu = {.forward = fm_lookup_forward, .backward = fm_lookup_backward},
};

/* The group's cells in the rows that this forward pass computes. Sets `first` to the first
 * of them. */
static kernel_cells own_cells(const field_group *group, size_t *first)
{
    const range rows = team_share(group->part, group->cells.rows);
    kernel_cells cells = group->cells;
    cells.refs += rows.begin;
    cells.rows = rows.end - rows.begin;
    *first = rows.begin;
    return cells;
}

/* sum_fields: y[rows][width] = the sum over a row's cells of x[features][width]. */

static op_shape sum_fields_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {x[0]}};
}

static void sum_fields_forward(const op_call *call)
{
    const size_t width = call->x[0].width;
    size_t first;
    const kernel_cells cells = own_cells(call->group, &first);
    call->kernel->gather(cells, call->x[0].value, call->y[0].value + first * width, width, width);
}

static void sum_fields_backward(const op_call *call)
{
    const size_t width = call->x[0].width;
    float *dx = op_gradient_to_add_to(&call->x[0], call->group->features.count);
    call->kernel->scatter(call->group->cells, call->y[0].gradient, width, dx, width);
}

const op_definition SUM_FIELDS = {
    .name = "sum_fields",
    .input_count = 1,
    .output_count = 1,
    .input_axis = PER_FEATURE,
    .sums_fields = true,
    .infer_shape = sum_fields_shape,
    .cpu = {.forward = sum_fields_forward, .backward = sum_fields_backward},
};

/* field_linear: y[rows][units] = the sum over a row's cells of
 * x[features][width] times weights[the cell's field][width][units].
 *
 * That is a linear layer over the row's x laid side by side. Because it is linear, each distinct
 * feature is multiplied once, however many cells hold it. */

static op_shape field_linear_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {node->units},
                      .weight_rows = within->fields * x[0],
                      .weight_columns = node->units};
}

/* One field's part of a group. */
typedef struct {
    size_t first_feature; /* Within the group. */
    size_t features;      /* How many it has. */
    size_t weights;       /* The offset of its [width][units] block of the node's weights. */
} field_part;

static field_part part_of(const op_call *call, size_t index)
{
    const field_group *group = call->group;
    return (field_part){
        .first_feature = group->starts[index] - group->starts[0],
        .features = group->starts[index + 1] - group->starts[index],
        .weights = (group->first_field + index) * call->x[0].width * call->y[0].width,
    };
}

static void field_linear_forward(const op_call *call)
{
    const field_group *group = call->group;
    const size_t width = call->x[0].width;
    const size_t units = call->y[0].width;
    const range columns = field_group_columns(group, call->ordinal, units);
    for (size_t first = columns.begin; first < columns.end; first += STRIP_UNITS) {
        const size_t strip = MIN(STRIP_UNITS, columns.end - first);
        for (size_t i = 0; i < group->cells.fields; i++) {
            const field_part at = part_of(call, i);
            call->kernel->multiply(matrix_of(call->x[0].value + at.first_feature * width, width),
                                   matrix_of(call->weights + at.weights + first, units),
                                   group->strip + at.first_feature * strip, at.features, width,
                                   strip);
        }
        call->kernel->gather(group->cells, group->strip, call->y[0].value + first, units, strip);
    }
}

static void field_linear_backward(const op_call *call)
{
    const field_group *group = call->group;
    const cpu_kernel *kernel = call->kernel;
    const size_t width = call->x[0].width;
    const size_t units = call->y[0].width;
    float *dx = op_gradient_to_add_to(&call->x[0], group->features.count);
    for (size_t first = 0; first < units; first += STRIP_UNITS) {
        const size_t strip = MIN(STRIP_UNITS, units - first);
        memset(group->strip, 0, group->features.count * strip * sizeof(float));
        kernel->scatter(group->cells, call->y[0].gradient + first, units, group->strip, strip);
        for (size_t i = 0; i < group->cells.fields; i++) {
            const field_part at = part_of(call, i);
            const kernel_matrix dy = matrix_of(group->strip + at.first_feature * strip, strip);
            kernel->multiply_part(transpose_of(call->x[0].value + at.first_feature * width, width),
                                  dy, call->dweights + at.weights + first, units, width,
                                  at.features, strip);
            kernel->multiply_onto(dy, transpose_of(call->weights + at.weights + first, units),
                                  dx + at.first_feature * width, at.features, strip, width);
        }
    }
}

const op_definition FIELD_LINEAR = {
    .name = "field_linear",
    .input_count = 1,
    .output_count = 1,
    .input_axis = PER_FEATURE,
    .weights = WEIGHTS_MATRIX,
    .has_units = true,
    .sums_fields = true,
    .backward_reads_input = true,
    .infer_shape = field_linear_shape,
    .cpu = {.forward = field_linear_forward, .backward = field_linear_backward},
};

/* concat_fields: y[rows][fields * width] = x[features][width] of a row's cells, side by side. */

static op_shape concat_fields_shape(const graph *within, const size_t *x, const graph_node *node)
{
    return (op_shape){.widths = {within->fields * x[0]}};
}

/* Field number `index` of the group, as a group of its own. */
static kernel_cells one_field(const field_group *group, size_t index)
{
    kernel_cells cells = group->cells;
    cells.refs += index * cells.stride;
    cells.fields = 1;
    return cells;
}

static void concat_fields_forward(const op_call *call)
{
    const field_group *group = call->group;
    const size_t width = call->x[0].width;
    const size_t step = call->y[0].width;
    size_t first;
    const kernel_cells cells = own_cells(group, &first);
    call->kernel->concat(cells, call->x[0].value,
                         call->y[0].value + first * step + group->first_field * width, step, width);
}

static void concat_fields_backward(const op_call *call)
{
    const field_group *group = call->group;
    const size_t width = call->x[0].width;
    float *dx = op_gradient_to_add_to(&call->x[0], group->features.count);
    for (size_t i = 0; i < group->cells.fields; i++) {
        call->kernel->scatter(one_field(group, i),
                              call->y[0].gradient + (group->first_field + i) * width,
                              call->y[0].width, dx, width);
    }
}

const op_definition CONCAT_FIELDS = {
    .name = "concat_fields",
    .input_count = 1,
    .output_count = 1,
    .input_axis = PER_FEATURE,
    .infer_shape = concat_fields_shape,
    .cpu = {.forward = concat_fields_forward, .backward = concat_fields_backward},
};
