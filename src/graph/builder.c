#include "graph/builder.h"

#include "features/row.h"
#include "graph/op.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._"

static bool has_failed(const graph_builder *g)
{
    return g->mistake.text[0] != '\0';
}

graph_builder graph_begin(graph *out, size_t fields, size_t dim)
{
    *out = (graph){.fields = fields, .dim = dim};
    return (graph_builder){.graph = out};
}

/* The axis that the node's inputs must have. */
static tensor_axis input_axis(const graph *self, const graph_node *node)
{
    const op_definition *op = OPS[node->op];
    return op->takes_events && self->tensors[node->inputs[0]].axis == PER_EVENT ? PER_EVENT
                                                                                : op->input_axis;
}

static const char *check_input(const graph *self, const graph_node *node, size_t index)
{
    if (node->inputs[index] >= self->tensor_count) {
        return "its input is not the output of an earlier node";
    }
    const graph_tensor *x = &self->tensors[node->inputs[index]];
    const tensor_axis wanted = input_axis(self, node);
    if (wanted == PER_FEATURE && x->axis != wanted) {
        return "its input must be an output of the lookup";
    }
    if (x->axis == PER_FEATURE && x->axis != wanted) {
        return "its input is per feature; take it through sum_fields, field_linear or "
               "concat_fields";
    }
    if (x->axis != wanted) {
        return wanted == PER_ROW ? "its input is per event; take it through weighted_sum"
                                 : "its input is per row; take it through repeat";
    }
    if (x->sequence != self->tensors[node->inputs[0]].sequence) {
        return "its inputs have the events of different sequences";
    }
    return x->width == 0 ? "its input is empty: the model has no embeddings, or too few columns"
                         : NULL;
}

static const char *check_inputs(const graph *self, const graph_node *node)
{
    const op_definition *op = OPS[node->op];
    assert(op->input_count <= OP_MAX_INPUTS && op->output_count <= OP_MAX_OUTPUTS);
    if (self->node_count == GRAPH_MAX_NODES) {
        return "the graph has too many nodes";
    }
    if ((op->output_axis == PER_FEATURE) != (self->node_count == 0)) {
        return "a graph has one lookup, which is its first node";
    }
    const char *problem = NULL;
    for (size_t i = 0; i < op->input_count && problem == NULL; i++) {
        problem = check_input(self, node, i);
    }
    return problem;
}

/* Checks the numbers that the model chose for the node. */
static const char *check_choices(const graph *self, const graph_node *node)
{
    const op_definition *op = OPS[node->op];
    if (op->has_units &&
        (node->units == 0 || node->units > MAX(GRAPH_MAX_WIDTH, self->fields * self->dim))) {
        return "it has no units, or too many";
    }
    if (op->has_groups && (node->groups == 0 || node->groups > GRAPH_MAX_WIDTH)) {
        return "it has no groups, or too many";
    }
    return op->has_sequence && node->sequence >= MAX_SEQUENCES ? "no row has so many sequences"
                                                               : NULL;
}

static const char *check_name(const graph *self, const graph_node *node)
{
    const weights_kind weights = OPS[node->op]->weights;
    if (weights == WEIGHTS_NONE) {
        return NULL;
    }
    if (node->name[0] == '\0' || node->name[strspn(node->name, NAME_CHARACTERS)] != '\0') {
        return "its weights need a name of up to 31 letters, digits, dots and underscores";
    }
    for (const graph_node *other = self->nodes; other < self->nodes + self->node_count; other++) {
        if (strcmp(other->name, node->name) == 0 && OPS[other->op]->weights == weights) {
            return "an earlier node's weights have the same name";
        }
    }
    return NULL;
}

static op_shape infer_shape(const graph *self, const graph_node *node)
{
    const char *problem = check_inputs(self, node);
    problem = problem != NULL ? problem : check_choices(self, node);
    problem = problem != NULL ? problem : check_name(self, node);
    if (problem != NULL) {
        return (op_shape){.problem = problem};
    }
    size_t widths[OP_MAX_INPUTS] = {0};
    for (size_t i = 0; i < OPS[node->op]->input_count; i++) {
        widths[i] = self->tensors[node->inputs[i]].width;
    }
    return OPS[node->op]->infer_shape(self, widths, node);
}

tensor_id graph_add_node(graph_builder *g, const graph_node *added)
{
    if (has_failed(g)) {
        return 0;
    }
    graph *self = g->graph;
    const op_definition *op = OPS[added->op];
    const op_shape shape = infer_shape(self, added);
    if (shape.problem != NULL) {
        error_format(&g->mistake, "node %zu (%s): %s", self->node_count, op->name, shape.problem);
        return 0;
    }
    graph_node node = *added;
    if (op->has_sequence) {
        self->sequences = MAX(self->sequences, node.sequence + 1);
    } else {
        node.sequence = op->input_count > 0 ? self->tensors[node.inputs[0]].sequence : 0;
    }
    const tensor_axis axis = op->takes_events ? input_axis(self, &node) : op->output_axis;
    for (size_t i = 0; i < self->node_count; i++) {
        node.ordinal += self->nodes[i].op == node.op;
    }
    node.weight_rows = shape.weight_rows;
    node.weight_columns = shape.weight_columns;
    node.weight_offset = self->dense_count;
    self->scratch_count = MAX(self->scratch_count, shape.scratch_count);
    self->dense_count += shape.weight_rows * shape.weight_columns;
    for (size_t i = 0; i < op->output_count; i++) {
        const tensor_id id = node.outputs[i] = self->tensor_count++;
        self->tensors[id] = (graph_tensor){.axis = axis,
                                           .sequence = axis == PER_EVENT ? node.sequence : 0,
                                           .width = shape.widths[i],
                                           .producer = self->node_count,
                                           .buffer = id};
    }
    self->nodes[self->node_count++] = node;
    return node.outputs[0];
}

static tensor_id add_named_node(graph_builder *g, graph_node node, const char *name,
                                va_list arguments)
{
    if (vsnprintf(node.name, sizeof node.name, name, arguments) >= GRAPH_NAME_SIZE) {
        node.name[0] = '\0'; /* Refused, and not cut short. */
    }
    return graph_add_node(g, &node);
}

/* The body of a call whose last fixed parameter is `name`. */
#define RETURN_NAMED_NODE(...)                                                                     \
    va_list arguments;                                                                             \
    va_start(arguments, name);                                                                     \
    const tensor_id y = add_named_node(g, (graph_node){__VA_ARGS__}, name, arguments);             \
    va_end(arguments);                                                                             \
    return y

static feature_tensors add_lookup(graph_builder *g, op_kind op)
{
    const tensor_id weights = graph_add_node(g, &(graph_node){.op = op});
    return (feature_tensors){.weights = weights, .embeddings = weights + 1};
}

feature_tensors graph_lookup(graph_builder *g)
{
    return add_lookup(g, OP_LOOKUP);
}

feature_tensors graph_fm_lookup(graph_builder *g)
{
    return add_lookup(g, OP_FM_LOOKUP);
}

tensor_id graph_sum_fields(graph_builder *g, tensor_id x)
{
    return graph_add_node(g, &(graph_node){.op = OP_SUM_FIELDS, .inputs = {x}});
}

tensor_id graph_field_linear(graph_builder *g, tensor_id x, size_t units, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_FIELD_LINEAR, .inputs = {x}, .units = units);
}

tensor_id graph_concat_fields(graph_builder *g, tensor_id x)
{
    return graph_add_node(g, &(graph_node){.op = OP_CONCAT_FIELDS, .inputs = {x}});
}

tensor_id graph_bias(graph_builder *g, tensor_id x, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_BIAS, .inputs = {x});
}

tensor_id graph_linear(graph_builder *g, tensor_id x, size_t units, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_LINEAR, .inputs = {x}, .units = units);
}

tensor_id graph_bias_relu(graph_builder *g, tensor_id x, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_BIAS_RELU, .inputs = {x});
}

tensor_id graph_logit_bias(graph_builder *g, tensor_id x, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_LOGIT_BIAS, .inputs = {x});
}

tensor_id graph_half_squared_norm(graph_builder *g, tensor_id x)
{
    return graph_add_node(g, &(graph_node){.op = OP_HALF_SQUARED_NORM, .inputs = {x}});
}

tensor_id graph_add(graph_builder *g, tensor_id x0, tensor_id x1)
{
    return graph_add_node(g, &(graph_node){.op = OP_ADD, .inputs = {x0, x1}});
}

tensor_id graph_multiply(graph_builder *g, tensor_id x0, tensor_id x1)
{
    return graph_add_node(g, &(graph_node){.op = OP_MULTIPLY, .inputs = {x0, x1}});
}

tensor_id graph_pairwise_dots(graph_builder *g, tensor_id x)
{
    return graph_add_node(g, &(graph_node){.op = OP_PAIRWISE_DOTS, .inputs = {x}});
}

tensor_id graph_logit_linear(graph_builder *g, tensor_id x, size_t heads, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_LOGIT_LINEAR, .inputs = {x}, .units = heads);
}

tensor_id graph_cross(graph_builder *g, tensor_id x0, tensor_id x1, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_CROSS, .inputs = {x0, x1});
}

tensor_id graph_scale(graph_builder *g, tensor_id x, size_t factor)
{
    return graph_add_node(g, &(graph_node){.op = OP_SCALE, .inputs = {x}, .factor = factor});
}

tensor_id graph_dot(graph_builder *g, tensor_id x0, tensor_id x1)
{
    return graph_add_node(g, &(graph_node){.op = OP_DOT, .inputs = {x0, x1}});
}

tensor_id graph_grouped_linear(graph_builder *g, tensor_id x, size_t groups, size_t units,
                               const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_GROUPED_LINEAR, .inputs = {x}, .units = units, .groups = groups);
}

tensor_id graph_softmax(graph_builder *g, tensor_id x, size_t groups)
{
    return graph_add_node(g, &(graph_node){.op = OP_SOFTMAX, .inputs = {x}, .groups = groups});
}

tensor_id graph_mix(graph_builder *g, tensor_id gates, tensor_id x, size_t experts)
{
    return graph_add_node(g, &(graph_node){.op = OP_MIX, .inputs = {gates, x}, .groups = experts});
}

tensor_id graph_event_lookup(graph_builder *g, size_t sequence)
{
    return graph_add_node(g, &(graph_node){.op = OP_EVENT_LOOKUP, .sequence = sequence});
}

tensor_id graph_item_lookup(graph_builder *g, size_t sequence)
{
    return graph_add_node(g, &(graph_node){.op = OP_ITEM_LOOKUP, .sequence = sequence});
}

tensor_id graph_repeat(graph_builder *g, tensor_id x, size_t sequence)
{
    return graph_add_node(g, &(graph_node){.op = OP_REPEAT, .inputs = {x}, .sequence = sequence});
}

tensor_id graph_positions(graph_builder *g, size_t sequence, size_t units, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_POSITIONS, .units = units, .sequence = sequence);
}

tensor_id graph_event_softmax(graph_builder *g, tensor_id x)
{
    return graph_add_node(g, &(graph_node){.op = OP_EVENT_SOFTMAX, .inputs = {x}});
}

tensor_id graph_weighted_sum(graph_builder *g, tensor_id weights, tensor_id x)
{
    return graph_add_node(g, &(graph_node){.op = OP_WEIGHTED_SUM, .inputs = {weights, x}});
}

tensor_id graph_event_mean(graph_builder *g, size_t sequence)
{
    return graph_add_node(g, &(graph_node){.op = OP_EVENT_MEAN, .sequence = sequence});
}

tensor_id graph_residual(graph_builder *g, tensor_id x, const char *name, ...)
{
    RETURN_NAMED_NODE(.op = OP_RESIDUAL, .inputs = {x});
}

tensor_id graph_user_vector(graph_builder *g, tensor_id x, size_t factor)
{
    return graph_add_node(g, &(graph_node){.op = OP_USER_VECTOR, .inputs = {x}, .factor = factor});
}

tensor_id graph_item_vector(graph_builder *g, tensor_id x)
{
    return graph_add_node(g, &(graph_node){.op = OP_ITEM_VECTOR, .inputs = {x}});
}

tensor_id graph_towers(graph_builder *g, tensor_id user, tensor_id item)
{
    return graph_add_node(g, &(graph_node){.op = OP_TOWERS, .inputs = {user, item}});
}

tensor_id graph_cut(graph_builder *g, tensor_id x)
{
    graph *self = g->graph;
    if (has_failed(g)) {
        return x;
    }
    bool is_new_sum = x < self->tensor_count && tensor_producer(self, x)->sums_fields;
    for (size_t i = 0; i < self->cut_count; i++) {
        is_new_sum &= self->cuts[i] != x;
    }
    if (!is_new_sum || self->cut_count == GRAPH_MAX_CUTS) {
        error_format(&g->mistake,
                     "cut %zu: a graph may cut up to %d outputs of sum_fields or field_linear, "
                     "each once",
                     self->cut_count, GRAPH_MAX_CUTS);
    } else {
        self->cuts[self->cut_count++] = x;
    }
    return x;
}

/* Visits the nodes in the order of the backward pass, so a tensor's first use writes
 * its gradient. */
static void count_uses(graph *self)
{
    self->tensors[self->logit].uses = 1;
    for (size_t index = self->node_count; index-- > 0;) {
        graph_node *node = &self->nodes[index];
        for (size_t i = 0; i < OPS[node->op]->input_count; i++) {
            node->has_gradient[i] = self->tensors[node->inputs[i]].uses++ > 0;
        }
    }
}

/* An op may overwrite its input if nothing else will read that, forwards or backwards. */
static void share_buffers(graph *self)
{
    for (const graph_node *node = self->nodes; node < self->nodes + self->node_count; node++) {
        const graph_tensor *x = &self->tensors[node->inputs[0]];
        if (OPS[node->op]->works_in_place && x->uses == 1 &&
            !tensor_producer(self, node->inputs[0])->backward_reads_output) {
            self->tensors[node->outputs[0]].buffer = x->buffer;
        }
    }
}

muster_status graph_finish(graph_builder *g, tensor_id logit, muster_error *error)
{
    graph *self = g->graph;
    if (has_failed(g)) {
        return FAIL(error, MUSTER_INVALID, "%s", g->mistake.text);
    }
    if (logit >= self->tensor_count || self->tensors[logit].axis != PER_ROW ||
        self->tensors[logit].width == 0 ||
        (self->tensors[logit].width > MAX_HEADS && tensor_producer(self, logit) != &TOWERS)) {
        return FAIL(error, MUSTER_INVALID,
                    "the output must be one logit for each row and each of up to %d heads",
                    MAX_HEADS);
    }
    self->logit = logit;
    count_uses(self);
    for (const graph_tensor *at = self->tensors; at < self->tensors + self->tensor_count; at++) {
        if (at->axis != PER_FEATURE && at->uses == 0) {
            return FAIL(error, MUSTER_INVALID, "node %zu (%s): nothing uses its output",
                        at->producer, OPS[self->nodes[at->producer].op]->name);
        }
    }
    share_buffers(self);
    return MUSTER_OK;
}
