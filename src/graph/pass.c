#include "graph/pass.h"

#include "base/array.h"
#include "graph/fused_cross.h"

/* The rows of a tensor. */
static size_t row_count(const graph_tensor *tensor, const pass_sizes *sizes)
{
    if (tensor->axis == PER_EVENT) {
        return sizes->events[tensor->sequence];
    }
    return tensor->axis == PER_ROW ? sizes->rows : sizes->features;
}

/* Of a tensor's value, and as many of its gradient. A tensor that is made in place takes none. */
static size_t tensor_floats(const graph *of, tensor_id id, const pass_sizes *sizes)
{
    const graph_tensor *tensor = &of->tensors[id];
    const size_t floats = row_count(tensor, sizes) * tensor->width;
    return tensor->buffer == id ? round_up(floats, PASS_ALIGNMENT) : 0;
}

size_t pass_floats(const graph *of, const pass_sizes *sizes)
{
    size_t floats = round_up(of->scratch_count, PASS_ALIGNMENT);
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        floats += 2 * tensor_floats(of, id, sizes);
    }
    return floats;
}

void pass_begin(graph_pass *self, const graph *of, const pass_sizes *sizes, float *memory)
{
    self->graph = of;
    self->sizes = *sizes;
    self->call.rows = sizes->rows;
    self->call.fields = of->fields;
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        const tensor_id buffer = of->tensors[id].buffer;
        const size_t floats = tensor_floats(of, id, sizes);
        self->values[id] = buffer == id ? memory : self->values[buffer];
        self->gradients[id] = buffer == id ? memory + floats : self->gradients[buffer];
        memory += 2 * floats;
    }
    self->call.scratch = memory;
}

static op_tensor view(const graph_pass *self, tensor_id id, bool has_gradient)
{
    return (op_tensor){.value = self->values[id],
                       .gradient = self->gradients[id],
                       .count = row_count(&self->graph->tensors[id], &self->sizes),
                       .width = self->graph->tensors[id].width,
                       .has_gradient = has_gradient};
}

/* Points self->call at a node's tensors and weights, and gives the functions to call it with. */
static const op_pair *prepare_call(graph_pass *self, const graph_node *node)
{
    const op_definition *op = OPS[node->op];
    op_call *call = &self->call;
    for (size_t i = 0; i < op->input_count; i++) {
        call->x[i] = view(self, node->inputs[i], node->has_gradient[i]);
    }
    for (size_t i = 0; i < op->output_count; i++) {
        call->y[i] = view(self, node->outputs[i], self->graph->tensors[node->outputs[i]].uses > 0);
    }
    call->weights = self->dense + node->weight_offset;
    call->ordinal = node->ordinal;
    call->groups = node->groups;
    call->factor = node->factor;
    call->events = &self->events[node->sequence];
    call->is_per_event = self->graph->tensors[node->outputs[0]].axis == PER_EVENT;
    return self->device_ops != NULL ? &self->device_ops[node->op] : &op->cpu;
}

static graph_part part_of(const graph_node *node)
{
    if (OPS[node->op]->reads_items) {
        return GRAPH_ITEMS;
    }
    return op_is_bottom(OPS[node->op]) ? GRAPH_BOTTOM : GRAPH_TOP;
}

/* As prepare_call(), for the backward pass. */
static const op_pair *prepare_backward(graph_pass *self, const graph_node *node)
{
    self->call.dweights = self->dense_gradients + node->weight_offset;
    return prepare_call(self, node);
}

/* Whether node number `index` runs together with others (graph/fused_cross.h). If so, they all run
 * when the pass comes to the middle one. */
static bool run_if_fused(graph_pass *self, size_t index, bool is_backward)
{
    const graph_node *nodes = self->graph->nodes;
    size_t fused[FUSED_NODES];
    if (self->device_ops != NULL || !fused_cross_find(self->graph, index, fused)) {
        return false;
    }
    if (index == fused[FUSED_CROSS]) {
        op_call calls[FUSED_NODES];
        for (size_t i = 0; i < FUSED_NODES; i++) {
            (is_backward ? prepare_backward : prepare_call)(self, &nodes[fused[i]]);
            calls[i] = self->call;
        }
        (is_backward ? fused_cross_backward : fused_cross_forward)(calls);
    }
    return true;
}

void pass_forward_node(graph_pass *self, size_t index)
{
    if (!run_if_fused(self, index, false)) {
        prepare_call(self, &self->graph->nodes[index])->forward(&self->call);
    }
}

void pass_backward_node(graph_pass *self, size_t index)
{
    if (!run_if_fused(self, index, true)) {
        prepare_backward(self, &self->graph->nodes[index])->backward(&self->call);
    }
}

void pass_forward(graph_pass *self, graph_part part)
{
    for (size_t index = 0; index < self->graph->node_count; index++) {
        if (part_of(&self->graph->nodes[index]) == part) {
            pass_forward_node(self, index);
        }
    }
}

void pass_backward(graph_pass *self, graph_part part)
{
    for (size_t index = self->graph->node_count; index-- > 0;) {
        if (part_of(&self->graph->nodes[index]) == part) {
            pass_backward_node(self, index);
        }
    }
}
