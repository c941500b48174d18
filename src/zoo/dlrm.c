/* DLRM (Naumov and others, 2019): a perceptron over the dot product of every pair of embeddings.
 *
 * The paper turns the numeric columns into one more embedding, and also gives that one to the
 * perceptron directly. Here every column has an embedding of its own, so the perceptron gets them
 * all directly. The ids' linear weights, which the table holds for every model, add to
 * the logit. */
#include "zoo/zoo.h"

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const feature_tensors features = graph_lookup(g);
    /* A layer over the embeddings and the dots side by side is the sum of a layer over each. */
    tensor_id first = graph_field_linear(g, features.embeddings, sizes->hidden[0], "hidden.0");
    if (sizes->fields > 1) {
        const tensor_id dots = graph_pairwise_dots(g, graph_concat_fields(g, features.embeddings));
        first = graph_add(g, first, graph_linear(g, dots, sizes->hidden[0], "hidden.0.dots"));
    }
    const tensor_id deep = zoo_mlp(g, first, sizes);
    const tensor_id linear = zoo_for_heads(g, graph_sum_fields(g, features.weights), sizes);
    return graph_logit_bias(g, graph_add(g, deep, linear), "output");
}

const zoo_model MODEL_DLRM = {
    .has_embeddings = true, .has_layers = true, .takes_heads = true, .build = build};
