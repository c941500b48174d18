/* MMoE (Ma and others, 2018): several experts that all heads share, each a ReLU layer over the
 * embeddings. Each head has a softmax gate that mixes the experts, and a tower over that mixture.
 *
 * Each expert has half the first width of --hidden, and each tower has the other widths. As in
 * deepfm.c, a factorization machine adds to the logits. If the rows have histories, the experts
 * also get what din's attention finds in them. */
#include "base/array.h"
#include "zoo/attention.h"

#define EXPERTS 4

/* From the heads' mixtures, [rows][heads * an expert's units], to [rows][heads]. */
static tensor_id towers(graph_builder *g, tensor_id x, const model_sizes *sizes)
{
    const size_t heads = sizes->heads;
    for (size_t i = 1; i < sizes->layer_count; i++) {
        x = graph_grouped_linear(g, x, heads, heads * sizes->hidden[i], "towers.%zu", i);
        x = graph_bias_relu(g, x, "towers.%zu", i);
    }
    return graph_grouped_linear(g, x, heads, heads, "output");
}

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const size_t units = EXPERTS * divide_up(sizes->hidden[0], 2);
    const feature_tensors features = graph_fm_lookup(g);
    tensor_id experts = graph_cut(g, graph_field_linear(g, features.embeddings, units, "experts"));
    tensor_id gates =
        graph_cut(g, graph_field_linear(g, features.embeddings, sizes->heads * EXPERTS, "gates"));
    const tensor_id linear = graph_cut(g, graph_sum_fields(g, features.weights));
    const tensor_id summed = graph_cut(g, graph_sum_fields(g, features.embeddings));

    tensor_id shared = graph_add(g, linear, graph_half_squared_norm(g, summed));
    for (size_t i = 0; i < sizes->sequences; i++) {
        const attended_history history = zoo_attend(g, i);
        experts = graph_add(g, experts,
                            graph_linear(g, history.summary, units, "experts.history.%zu", i));
        shared = graph_add(g, shared, history.match);
    }
    experts = graph_bias_relu(g, experts, "experts");
    gates = graph_softmax(g, graph_bias(g, gates, "gates"), sizes->heads);
    const tensor_id deep = towers(g, graph_mix(g, gates, experts, EXPERTS), sizes);
    return graph_logit_bias(g, graph_add(g, deep, zoo_for_heads(g, shared, sizes)), "output");
}

const zoo_model MODEL_MMOE = {
    .has_embeddings = true, .has_layers = true, .takes_heads = true, .build = build};
