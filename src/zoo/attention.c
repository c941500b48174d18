/* For a row's own item q and the events e of its history:
 *
 *     score(e) = a weight for e's position + a small perceptron over e, q and e * q
 *     summary  = the sum over the events of softmax(score) e
 *     match    = MATCH_FACTOR dot(summary, q)
 *
 * The perceptron is DIN's activation unit. The paper has no positions, softmax or match. */
#include "zoo/attention.h"

#define ATTENTION_UNITS 16
/* An item of a sparse log gets few steps, so its embedding stays small. With a factor of 1, other
 * terms memorise the rows before the match has grown, which costs 0.05 of AUC on Amazon Toys. */
#define MATCH_FACTOR 8

attended_history zoo_attend(graph_builder *g, size_t sequence)
{
    const tensor_id events = graph_event_lookup(g, sequence);
    const tensor_id item = graph_item_lookup(g, sequence);
    const tensor_id products = graph_multiply(g, events, graph_repeat(g, item, sequence));

    /* A layer over three inputs side by side is the sum of a layer over each. */
    tensor_id x = graph_linear(g, products, ATTENTION_UNITS, "attention.%zu.product", sequence);
    x = graph_add(g, x, graph_linear(g, events, ATTENTION_UNITS, "attention.%zu.event", sequence));
    const tensor_id own = graph_linear(g, item, ATTENTION_UNITS, "attention.%zu.item", sequence);
    x = graph_add(g, x, graph_repeat(g, own, sequence));
    x = graph_bias_relu(g, x, "attention.%zu", sequence);
    x = graph_linear(g, x, 1, "attention.%zu.score", sequence);
    x = graph_add(g, x, graph_positions(g, sequence, 1, "attention.%zu.position", sequence));

    const tensor_id summary = graph_weighted_sum(g, graph_event_softmax(g, x), events);
    const tensor_id match = graph_scale(g, graph_dot(g, summary, item), MATCH_FACTOR);
    return (attended_history){.summary = summary, .match = match};
}
