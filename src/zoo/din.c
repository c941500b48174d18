/* DIN (Zhou and others, 2018): the row's item chooses which of the user's earlier items matter.
 *
 * This is deepfm.c with attention over each history (attention.c). The history's summary is one
 * more input of the perceptron, and its match with the row's item adds to the logit. */
#include "zoo/attention.h"

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const size_t units = sizes->hidden[0];
    const feature_tensors features = graph_fm_lookup(g);
    tensor_id first = graph_field_linear(g, features.embeddings, units, "hidden.0");
    const tensor_id linear = graph_sum_fields(g, features.weights);
    const tensor_id summed = graph_sum_fields(g, features.embeddings);

    tensor_id shared = graph_add(g, linear, graph_half_squared_norm(g, summed));
    for (size_t i = 0; i < sizes->sequences; i++) {
        const attended_history history = zoo_attend(g, i);
        first =
            graph_add(g, first, graph_linear(g, history.summary, units, "hidden.0.history.%zu", i));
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
