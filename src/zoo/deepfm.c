/* DeepFM (Guo and others, 2017): a factorization machine, as in fm.c, plus a perceptron over the
 * same embeddings laid side by side. */
#include "zoo/zoo.h"

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    /* These weights hold part of the FM's pairs. A model with no FM needs graph_lookup(). */
    const feature_tensors features = graph_fm_lookup(g);
    const tensor_id first =
        graph_field_linear(g, features.embeddings, sizes->hidden[0], "hidden.0");
    const tensor_id linear = graph_cut(g, graph_sum_fields(g, features.weights));
    const tensor_id summed = graph_cut(g, graph_sum_fields(g, features.embeddings));

    const tensor_id deep = zoo_mlp(g, graph_cut(g, first), sizes);
    const tensor_id fm = graph_add(g, linear, graph_half_squared_norm(g, summed));
    return graph_add(g, deep, graph_logit_bias(g, zoo_for_heads(g, fm, sizes), "output"));
}

const zoo_model MODEL_DEEPFM = {
    .has_embeddings = true, .has_layers = true, .takes_heads = true, .build = build};
