#include "graph/initial_weights.h"

#include "base/exponential.h"
#include "base/random.h"
#include "graph/op.h"

#include <math.h>

static float glorot_deviation(const graph *self, const graph_node *node, size_t peer_fields)
{
    const size_t peer_inputs =
        op_is_bottom(OPS[node->op]) ? peer_fields * self->tensors[node->inputs[0]].width : 0;
    const size_t inputs = node->weight_rows / (OPS[node->op]->has_groups ? node->groups : 1);
    return sqrtf(2 / (float)(inputs + peer_inputs + node->weight_columns));
}

/* Weight number `index` of a node whose weights are not random. */
static float fixed_weight(const graph_node *node, const weight_initializer *how, size_t index)
{
    const size_t position = 1 + index / node->weight_columns;
    switch (OPS[node->op]->start) {
    case START_LOGIT_BIAS:
        return how->logit_biases[index];
    case START_FIRST_UNIT:
        return index == 0 ? 1 : 0;
    case START_RECENCY:
        return (float)-repeatable_log((double)position);
    default:
        return 0;
    }
}

void graph_initial_weights(const graph *self, weight_initializer how, range wanted, float *out)
{
    size_t matrices = 0;
    for (const graph_node *node = self->nodes; node < self->nodes + self->node_count; node++) {
        const op_definition *op = OPS[node->op];
        const size_t begin = MAX(wanted.begin, node->weight_offset);
        const size_t end =
            MIN(wanted.end, node->weight_offset + node->weight_rows * node->weight_columns);
        if (op->weights == WEIGHTS_MATRIX && op->start == START_USUAL) {
            const uint64_t stream = random_stream(how.seed, RANDOM_LAYER, matrices++);
            const float deviation = glorot_deviation(self, node, how.peer_fields);
            for (size_t i = begin; i < end; i++) {
                out[i - wanted.begin] =
                    deviation * random_centred(random_at(stream, i - node->weight_offset));
            }
        } else {
            for (size_t i = begin; i < end; i++) {
                out[i - wanted.begin] = fixed_weight(node, &how, i - node->weight_offset);
            }
        }
    }
}
