/* Wide & Deep (Cheng and others, 2016): a linear model over the features, as in lr.c, plus a
 * perceptron over their embeddings laid side by side. */
#include "zoo/zoo.h"

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const feature_tensors features = graph_lookup(g);
    const tensor_id wide = graph_cut(g, graph_sum_fields(g, features.weights));
    const tensor_id first =
        graph_cut(g, graph_field_linear(g, features.embeddings, sizes->hidden[0], "hidden.0"));
    const tensor_id deep = zoo_mlp(g, first, sizes);
    return graph_logit_bias(g, graph_add(g, zoo_for_heads(g, wide, sizes), deep), "output");
}

const zoo_model MODEL_WIDE_DEEP = {
    .has_embeddings = true, .has_layers = true, .takes_heads = true, .build = build};
