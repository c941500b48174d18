/* DCN-v2 (Wang and others, 2021), in its parallel, low-rank form. With x0 as the row's embeddings
 * side by side, each cross layer raises the degree of their interactions by one:
 *
 *     x[l + 1] = x0 * (x[l] V U + b) + x[l]
 *
 * The logit adds up a linear function of the last x, a perceptron over x0, and the ids' linear
 * weights. The paper has no linear weights, but the table holds them for every model. */
#include "zoo/zoo.h"

#define CROSS_LAYERS 2
#define CROSS_RANK 32

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const feature_tensors features = graph_lookup(g);
    const tensor_id x0 = graph_concat_fields(g, features.embeddings);
    tensor_id x = x0;
    for (size_t layer = 0; layer < CROSS_LAYERS; layer++) {
        /* field_linear gives x0 V too, and multiplies each distinct id only once. */
        tensor_id product =
            layer == 0 ? graph_field_linear(g, features.embeddings, CROSS_RANK, "cross.0.v")
                       : graph_linear(g, x, CROSS_RANK, "cross.%zu.v", layer);
        product = graph_linear(g, product, sizes->fields * sizes->dim, "cross.%zu.u", layer);
        product = graph_bias(g, product, "cross.%zu", layer);
        x = graph_add(g, graph_multiply(g, x0, product), x);
    }
    const tensor_id crossed = graph_linear(g, x, sizes->heads, "cross.output");
    const tensor_id first =
        graph_field_linear(g, features.embeddings, sizes->hidden[0], "hidden.0");
    const tensor_id deep = graph_add(g, zoo_mlp(g, first, sizes), crossed);
    const tensor_id linear = zoo_for_heads(g, graph_sum_fields(g, features.weights), sizes);
    return graph_logit_bias(g, graph_add(g, deep, linear), "output");
}

const zoo_model MODEL_DCN = {
    .has_embeddings = true, .has_layers = true, .takes_heads = true, .build = build};
