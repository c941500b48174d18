/* DIN (Zhou and others, 2018): a row's item chooses which of the user's earlier items matter. */
#include "zoo/attention.h"

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const feature_tensors features = graph_lookup(g);
    tensor_id first = graph_field_linear(g, features.embeddings, sizes->hidden[0], "hidden.0");
    tensor_id shared = graph_sum_fields(g, features.weights);
    for (size_t i = 0; i < sizes->sequences; i++) {
        const attended_history history = zoo_attend(g, i);
        first = graph_add(
            g, first,
            graph_linear(g, history.summary, sizes->hidden[0], "hidden.0.history.%zu", i));
        shared = graph_add(g, shared, history.match);
    }
    const tensor_id deep = zoo_mlp(g, first, sizes);
    return graph_logit_bias(g, graph_add(g, deep, zoo_for_heads(g, shared, sizes)), "output");
}

const zoo_model MODEL_DIN = {.has_embeddings = true,
                             .has_layers = true,
                             .takes_heads = true,
                             .needs_sequence = true,
                             .build = build};
