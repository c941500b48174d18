#include "graph/cpu_pass.h"

#include <string.h>

#define GROUP_FLOATS ((size_t)16 << 10) /* What a group's features may take of the cache. */
#define LOOKUP_NODE 0

/* The scratch that the bottom's linear layers need for each feature. */
static size_t strip_width(const graph *of)
{
    size_t units = 0;
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        units = MAX(units, node->op == OP_FIELD_LINEAR ? node->units : 0);
    }
    return MIN(units, STRIP_UNITS);
}

/* A group holds at least one field, which may have a feature for each row. */
static size_t group_features(const graph *of, size_t rows, size_t strip)
{
    return MIN(rows * of->fields, MAX(rows, GROUP_FLOATS / (1 + of->dim + strip)));
}

size_t cpu_pass_floats(const graph *of, size_t rows)
{
    const size_t strip = strip_width(of);
    pass_sizes sizes = {.rows = rows, .features = group_features(of, rows, strip)};
    for (size_t i = 0; i < of->sequences; i++) {
        sizes.events[i] = rows * SEQUENCE_MAX_EVENTS;
    }
    const size_t event_numbers = 2 * of->sequences * rows * SEQUENCE_MAX_EVENTS;
    return PASS_ALIGNMENT + pass_floats(of, &sizes) + sizes.features * strip + event_numbers;
}

/* Fills pass.events and sizes->events for the sequences that the graph reads. */
static muster_status list_events(cpu_pass *self, const graph *of, const slice *rows,
                                 pass_sizes *sizes, muster_error *error)
{
    size_t total = 0;
    for (size_t i = 0; i < of->sequences; i++) {
        if (rows->sequences[i].starts.at == NULL) {
            return FAIL(error, MUSTER_DAMAGED,
                        "the model reads a sequence that its rows do not have");
        }
        sizes->events[i] = rows->sequences[i].events.count;
        total += sizes->events[i];
    }
    TRY(ARRAY_RESERVE(&self->event_numbers, 2 * total + 1, error));
    uint32_t *numbers = self->event_numbers.at;
    for (size_t i = 0; i < of->sequences; i++) {
        const slice_sequence *from = &rows->sequences[i];
        uint32_t *event_rows = numbers;
        uint32_t *positions = numbers + sizes->events[i];
        numbers += 2 * sizes->events[i];
        for (uint32_t row = 0; row < rows->rows; row++) {
            const uint32_t end = from->starts.at[row + 1];
            for (uint32_t event = from->starts.at[row]; event < end; event++) {
                event_rows[event] = row;
                positions[event] = MIN(end - 1 - event, SEQUENCE_MAX_EVENTS - 1);
            }
        }
        self->pass.events[i] = (event_list){.starts = from->starts.at,
                                            .items = from->events.at,
                                            .rows = event_rows,
                                            .positions = positions,
                                            .own_items = from->own_items.at};
    }
    return MUSTER_OK;
}

muster_status cpu_pass_begin(cpu_pass *self, const graph *of, const slice *rows, float *values,
                             const cpu_kernel *kernel, muster_error *error)
{
    const size_t strip = strip_width(of);
    const size_t features = group_features(of, rows->rows, strip);
    pass_sizes sizes = {.rows = rows->rows, .features = features};
    TRY(list_events(self, of, rows, &sizes, error));
    const size_t tensor_floats = pass_floats(of, &sizes);
    TRY(ARRAY_RESERVE(&self->memory, PASS_ALIGNMENT + tensor_floats + features * strip, error));
    float *aligned = self->memory.at + -(uintptr_t)self->memory.at / sizeof(float) % PASS_ALIGNMENT;
    pass_begin(&self->pass, of, &sizes, aligned);
    self->pass.call.kernel = kernel;
    self->pass.call.group = &self->group;
    self->slice = rows;
    self->group_features = features;
    self->group.features.values = values;
    self->group.features.dim = of->dim;
    self->group.strip = aligned + tensor_floats;
    return MUSTER_OK;
}

/* Makes the group that begins at field `first` the current one, and gives the field after it. */
static size_t take_group(cpu_pass *self, size_t first)
{
    const slice *rows = self->slice;
    const uint32_t *starts = rows->feature_starts.at;
    size_t end = first + 1;
    while (end < self->pass.graph->fields &&
           starts[end + 1] - starts[first] <= self->group_features) {
        end++;
    }
    field_group *group = &self->group;
    group->first_field = first;
    group->starts = starts + first;
    group->cells = (kernel_cells){.refs = rows->refs.at + first * rows->stride,
                                  .stride = rows->stride,
                                  .fields = end - first,
                                  .rows = rows->rows,
                                  .first = starts[first]};
    group->features.places = rows->places.at + starts[first];
    group->features.count = starts[end] - starts[first];
    return end;
}

void cpu_pass_forward_bottom(cpu_pass *self)
{
    const graph *of = self->pass.graph;
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        if (tensor_producer(of, id)->sums_fields) {
            memset(self->pass.values[id], 0,
                   self->slice->rows * of->tensors[id].width * sizeof(float));
        }
    }
    for (size_t field = 0; field < of->fields;) {
        field = take_group(self, field);
        pass_forward(&self->pass, GRAPH_BOTTOM);
    }
    pass_forward(&self->pass, GRAPH_ITEMS);
}

void cpu_pass_backward_bottom(cpu_pass *self)
{
    const graph *of = self->pass.graph;
    bool reads_features = false;
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        reads_features |= op_is_bottom(OPS[node->op]) && OPS[node->op]->backward_reads_input;
    }
    for (size_t field = 0; field < of->fields;) {
        field = take_group(self, field);
        if (reads_features) { /* Each group's lookup has overwritten the one before. */
            pass_forward_node(&self->pass, LOOKUP_NODE);
        }
        pass_backward(&self->pass, GRAPH_BOTTOM);
    }
    pass_backward(&self->pass, GRAPH_ITEMS);
}

void cpu_pass_free(cpu_pass *self)
{
    free(self->memory.at);
    free(self->event_numbers.at);
    self->memory = (f32_array){0};
    self->event_numbers = (u32_array){0};
}
