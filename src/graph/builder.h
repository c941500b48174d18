/* The calls that a model is made of. Each adds a node to a graph and gives its output.
 *
 * No call needs checking. After a mistake the later calls do nothing, and graph_finish() reports
 * the first one. A call with weights takes their name last, as a printf format. The name has up to
 * 31 letters, digits, dots and underscores, and the model file adds ".weight" or ".bias" to it. So
 * a layer's matrix and its bias may have the same name. */
#ifndef MUSTER_GRAPH_BUILDER_H
#define MUSTER_GRAPH_BUILDER_H

#include "base/error.h"
#include "graph/graph.h"

typedef struct {
    graph *graph;
    muster_error mistake; /* The first one, or empty. */
} graph_builder;

/* What the table holds for each feature: one value of one field, such as city = Oslo. */
typedef struct {
    tensor_id weights;    /* [features][1] */
    tensor_id embeddings; /* [features][dim] */
} feature_tensors;

/* The bottom half. A graph begins with exactly one lookup, and may leave either output unused. */

/* Each feature's linear weight and embedding. */
feature_tensors graph_lookup(graph_builder *g);

/* The lookup of a factorization machine: each weight has |embedding|^2 / 2 taken from it. */
feature_tensors graph_fm_lookup(graph_builder *g);

/* [features][width] to [rows][width]: the sum over each row's features. */
tensor_id graph_sum_fields(graph_builder *g, tensor_id x);

/* [features][width] to [rows][units]: a linear layer, with no bias, over each row's features laid
 * side by side. Its weights are [fields * width][units]. */
PRINTF_LIKE(4)
tensor_id graph_field_linear(graph_builder *g, tensor_id x, size_t units, const char *name, ...);

/* [features][width] to [rows][fields * width]: each row's features laid side by side. That is no
 * sum, so two parties cannot train a model that uses it. */
tensor_id graph_concat_fields(graph_builder *g, tensor_id x);

/* Marks the output of graph_sum_fields() or graph_field_linear() as a place where two parties
 * meet, and returns it. Two parties can train a model that marks all of those outputs. */
tensor_id graph_cut(graph_builder *g, tensor_id x);

/* A sequence holds a row's earlier items, its events, and the row's own item. An item's embedding
 * includes its columns from the side table. Two parties cannot train a model that looks them up. */

/* [events][dim]: the embedding of each event in sequence number `sequence`. */
tensor_id graph_event_lookup(graph_builder *g, size_t sequence);

/* [rows][dim]: the embedding of each row's own item, of the kind that the sequence holds. */
tensor_id graph_item_lookup(graph_builder *g, size_t sequence);

/* [rows][dim]: the mean embedding of each row's events. It is zero for a row that has none. */
tensor_id graph_event_mean(graph_builder *g, size_t sequence);

/* The top half. linear, bias, bias_relu, half_squared_norm, add, multiply and dot also take
 * [events][width] in place of [rows][width]. There is no dropout on events. */

/* [rows][width] to [rows][units]: a linear layer with no bias. */
PRINTF_LIKE(4)
tensor_id graph_linear(graph_builder *g, tensor_id x, size_t units, const char *name, ...);

/* [rows][width] to [rows][width]: adds a bias. */
PRINTF_LIKE(3) tensor_id graph_bias(graph_builder *g, tensor_id x, const char *name, ...);

/* [rows][width] to [rows][width]: adds a bias, applies ReLU and, in training, --dropout. */
PRINTF_LIKE(3) tensor_id graph_bias_relu(graph_builder *g, tensor_id x, const char *name, ...);

/* [rows][1] to [rows][heads]: a linear layer that shares one term among the heads. At first it
 * gives the term to the first head alone. */
PRINTF_LIKE(4)
tensor_id graph_logit_linear(graph_builder *g, tensor_id x, size_t heads, const char *name, ...);

/* [rows][heads] to [rows][heads]: adds the model's bias. For a label, it starts at the log-odds. */
PRINTF_LIKE(3) tensor_id graph_logit_bias(graph_builder *g, tensor_id x, const char *name, ...);

/* [rows][width] to [rows][1]: half the sum of each row's squares. */
tensor_id graph_half_squared_norm(graph_builder *g, tensor_id x);

/* The sum of two tensors of [rows][width]. */
tensor_id graph_add(graph_builder *g, tensor_id x0, tensor_id x1);

/* The product of two tensors of [rows][width], element by element. */
tensor_id graph_multiply(graph_builder *g, tensor_id x0, tensor_id x1);

/* Two tensors of [rows][width] to [rows][width]: x0 * (x1 + a bias) + x0, element by element. It
 * does the work of bias, multiply and add in half of their passes over memory. */
PRINTF_LIKE(4)
tensor_id graph_cross(graph_builder *g, tensor_id x0, tensor_id x1, const char *name, ...);

/* [rows][width] to [rows][width]: multiplies by a fixed whole number. */
tensor_id graph_scale(graph_builder *g, tensor_id x, size_t factor);

/* Two tensors of [rows][width] to [rows][1]: each row's dot product. */
tensor_id graph_dot(graph_builder *g, tensor_id x0, tensor_id x1);

/* [rows][fields * width] to [rows][fields * (fields - 1) / 2]: the dot product of each pair of
 * fields, in the order (1, 0), (2, 0), (2, 1), (3, 0) and so on. */
tensor_id graph_pairwise_dots(graph_builder *g, tensor_id x);

/* [rows][groups * width] to [rows][units]: a separate linear layer for each group, which makes its
 * own part of the units. Its weights are [groups * width][units / groups]. */
PRINTF_LIKE(5)
tensor_id graph_grouped_linear(graph_builder *g, tensor_id x, size_t groups, size_t units,
                               const char *name, ...);

/* [rows][groups * width] to the same shape: a softmax within each group. */
tensor_id graph_softmax(graph_builder *g, tensor_id x, size_t groups);

/* gates[rows][heads * experts] and x[rows][experts * width] to [rows][heads * width]: for each
 * head, the sum of the experts' outputs, each multiplied by that head's gate for it. */
tensor_id graph_mix(graph_builder *g, tensor_id gates, tensor_id x, size_t experts);

/* [rows][width] to [events][width]: each event gets a copy of its row. */
tensor_id graph_repeat(graph_builder *g, tensor_id x, size_t sequence);

/* [events][units]: learned weights for each event's position p, where the latest has p = 1. They
 * are [SEQUENCE_MAX_EVENTS][units] and start at -ln p, so their softmax is in proportion to 1
 * / p. */
PRINTF_LIKE(4)
tensor_id graph_positions(graph_builder *g, size_t sequence, size_t units, const char *name, ...);

/* [events][1] to [events][1]: a softmax over each row's events. */
tensor_id graph_event_softmax(graph_builder *g, tensor_id x);

/* weights[events][1] and x[events][width] to [rows][width]: the weighted sum of each row's events.
 * It is zero for a row that has none. */
tensor_id graph_weighted_sum(graph_builder *g, tensor_id weights, tensor_id x);

/* [rows][width] to [rows][width]: x plus a linear layer of x, whose weights start at zero. */
PRINTF_LIKE(3) tensor_id graph_residual(graph_builder *g, tensor_id x, const char *name, ...);

/* [rows][width] to [rows][width]: gives all but the last float of each row a length of 1, makes the
 * last one 1, and multiplies them by `factor`. A row of zeros stays zeros. */
tensor_id graph_user_vector(graph_builder *g, tensor_id x, size_t factor);

/* [rows][width] to [rows][width]: gives all but the last float of each row a length below 1. The
 * last one stays, and is the item's bias in a dot product with a user's vector. */
tensor_id graph_item_vector(graph_builder *g, tensor_id x);

/* Two tensors of [rows][width] to [rows][2 * width]: the vector of each row's user, and then that
 * of its item. A retrieval model gives this in place of logits. */
tensor_id graph_towers(graph_builder *g, tensor_id user, tensor_id item);

/* The calls below are for the code that makes graphs, and not for a model's own function. */

/* Empties `out`, and gives the builder that fills it. */
graph_builder graph_begin(graph *out, size_t fields, size_t dim);

/* Adds a node of which the fields from `op` to `name` are set, as far as
 * the op has them. Gives its first output. */
tensor_id graph_add_node(graph_builder *g, const graph_node *added);

/* Checks the graph, and plans its buffers. A mistake is MUSTER_INVALID. */
MUST_USE muster_status graph_finish(graph_builder *g, tensor_id logit, muster_error *error);

#endif
