#include "gpu/fusion.h"

#include "gpu/device.h"
#include "graph/op.h"

#define WEIGHT_ALIGNMENT (GPU_ALIGNMENT / sizeof(uint16_t)) /* In weights, for bf16. */
#define LAYER_GRAIN 8 /* The tensor cores' fast kernels need widths that are multiples of it. */

/* Whether a tensor comes from this op, and has only one reader. */
static bool is_only_use_of(const graph *of, tensor_id id, op_kind op)
{
    return of->tensors[id].uses == 1 && of->nodes[of->tensors[id].producer].op == op;
}

/* Lists the layers below `output`, from the last down, and gives their count. It is 0 unless they
 * reach the embeddings. */
static size_t list_layers(const graph *of, const graph_node *output, fused_layer *layers)
{
    tensor_id y = output->inputs[0];
    for (size_t count = 0; count < GPU_MAX_LAYERS; count++) {
        const size_t relu = of->tensors[y].producer;
        if (!is_only_use_of(of, y, OP_BIAS_RELU) || of->tensors[y].width % LAYER_GRAIN != 0) {
            return 0;
        }
        const tensor_id product = of->nodes[relu].inputs[0];
        layers[count] = (fused_layer){.linear = of->tensors[product].producer, .relu = relu};
        const graph_node *linear = &of->nodes[layers[count].linear];
        y = linear->inputs[0];
        if (is_only_use_of(of, product, OP_FIELD_LINEAR)) {
            return y == LOOKUP_EMBEDDINGS && linear->weight_rows % LAYER_GRAIN == 0 ? count + 1 : 0;
        }
        if (!is_only_use_of(of, product, OP_LINEAR)) {
            return 0;
        }
    }
    return 0;
}

static bool fuse_perceptron(fusion *self, size_t output)
{
    fused_layer downwards[GPU_MAX_LAYERS];
    const size_t count = list_layers(&self->graph, &self->graph.nodes[output], downwards);
    for (size_t i = 0; i < count; i++) {
        self->layers[i] = downwards[count - 1 - i];
        self->is_fused[downwards[i].linear] = self->is_fused[downwards[i].relu] = true;
    }
    self->layer_count = count;
    self->output = count > 0 ? output : FUSION_NONE;
    return count > 0;
}

/* Whether the head can take over node number `index`, whose output is one of its terms. */
static bool fuse_into_head(fusion *self, size_t index)
{
    const graph *of = &self->graph;
    const graph_node *node = &of->nodes[index];
    for (size_t i = 0; i < OPS[node->op]->input_count; i++) {
        if (of->tensors[node->inputs[i]].uses != 1) {
            return false;
        }
    }
    switch (node->op) {
    case OP_ADD:
        return ++self->add_count < GPU_MAX_TERMS;
    case OP_LOGIT_BIAS:
        self->bias = self->bias == FUSION_NONE ? index : self->bias;
        return self->bias == index;
    case OP_HALF_SQUARED_NORM:
        self->squares_summed |= node->inputs[0] == self->sums[LOOKUP_EMBEDDINGS];
        return node->inputs[0] == self->sums[LOOKUP_EMBEDDINGS];
    case OP_LINEAR:
        return node->units == 1 && self->layer_count == 0 && fuse_perceptron(self, index);
    default:
        return false;
    }
}

/* Takes the logit apart into terms. A node comes after its inputs, so one walk back does it. */
static void fuse_head(fusion *self)
{
    const graph *of = &self->graph;
    bool is_term[GRAPH_MAX_TENSORS] = {false};
    is_term[of->logit] = true;
    for (size_t index = of->node_count; index-- > 0;) {
        const graph_node *node = &of->nodes[index];
        if (!is_term[node->outputs[0]]) {
            continue;
        }
        if (!fuse_into_head(self, index)) {
            self->terms[self->term_count++] = node->outputs[0];
            continue;
        }
        self->is_fused[index] = true;
        const bool passes_terms = node->op == OP_ADD || node->op == OP_LOGIT_BIAS;
        for (size_t i = 0; passes_terms && i < OPS[node->op]->input_count; i++) {
            is_term[node->inputs[i]] = true;
        }
    }
}

static void fuse_bottom(fusion *self)
{
    self->is_fused[0] = true;
    for (size_t index = 1; index < self->graph.node_count; index++) {
        const graph_node *node = &self->graph.nodes[index];
        if (node->op == OP_SUM_FIELDS && self->sums[node->inputs[0]] == FUSION_NONE) {
            self->sums[node->inputs[0]] = node->outputs[0];
            self->is_fused[index] = true;
        }
    }
}

/* The fused nodes do not write the gradients of the lookup's outputs. Of the others, the first in
 * the backward pass must therefore overwrite them. */
static void recount_lookup_uses(fusion *self)
{
    graph *of = &self->graph;
    of->tensors[LOOKUP_WEIGHTS].uses = of->tensors[LOOKUP_EMBEDDINGS].uses = 0;
    for (size_t index = of->node_count; index-- > 0;) {
        graph_node *node = &of->nodes[index];
        if (!self->is_fused[index] && OPS[node->op]->input_axis == PER_FEATURE) {
            node->has_gradient[0] = of->tensors[node->inputs[0]].uses++ > 0;
        }
    }
}

static void align_weights(graph *of)
{
    of->dense_count = 0;
    for (graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        node->weight_offset = of->dense_count;
        of->dense_count += round_up(node->weight_rows * node->weight_columns, WEIGHT_ALIGNMENT);
    }
}

void fusion_find(const graph *of, fusion *out)
{
    *out = (fusion){.graph = *of,
                    .sums = {FUSION_NONE, FUSION_NONE},
                    .output = FUSION_NONE,
                    .bias = FUSION_NONE};
    fuse_bottom(out);
    if (!graph_has_towers(of)) {
        fuse_head(out);
    }
    recount_lookup_uses(out);
    align_weights(&out->graph);
}
