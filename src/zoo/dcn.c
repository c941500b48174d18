/* DCN-v2 (Wang and others, 2021), in its parallel, low-rank form. With x0 as the row's embeddings
 * side by side, each of two cross layers raises the degree of their interactions by one:
 *
 *     x1 = x0 * (x0 V0 U0 + b0) + x0
 *     x2 = x0 * (x1 V1 U1 + b1) + x1
 *
 * The paper then takes the dot product of x2 and a vector w. That equals dot(x1 V1, x0 M) with
 * M = diag(w) transpose(U1), plus terms that are linear in x1 and in x0. So this model learns M in
 * place of U1 and w, and never makes x2, which saves about a third of its time. A bias beside x0 M
 * gives the term in x1, and the ids' linear weights give the term in x0.
 *
 * The logit adds up those terms and a perceptron over x0. */
#include "zoo/zoo.h"

/* Twice this rank takes 40% more time, and gained under 0.001 of AUC on each of four tables. */
#define LEAST_RANK ((size_t)16)

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const size_t rank = MAX(LEAST_RANK, sizes->dim);
    const feature_tensors features = graph_lookup(g);
    const tensor_id embeddings = features.embeddings;
    /* field_linear multiplies x0 by a matrix, and does so only once for each distinct id. */
    tensor_id x = graph_field_linear(g, embeddings, rank, "cross.0.v");
    x = graph_linear(g, x, sizes->fields * sizes->dim, "cross.0.u");
    x = graph_cross(g, graph_concat_fields(g, embeddings), x, "cross.0");
    x = graph_linear(g, x, rank, "cross.1.v");
    tensor_id factors = graph_field_linear(g, embeddings, sizes->heads * rank, "cross.1.m");
    factors = graph_bias(g, factors, "cross.1.m");
    /* Each head has its own M, and mix takes the dot product for each. */
    const tensor_id crossed =
        sizes->heads == 1 ? graph_dot(g, factors, x) : graph_mix(g, factors, x, rank);

    const tensor_id first = graph_field_linear(g, embeddings, sizes->hidden[0], "hidden.0");
    const tensor_id deep = graph_add(g, zoo_mlp(g, first, sizes), crossed);
    const tensor_id linear = zoo_for_heads(g, graph_sum_fields(g, features.weights), sizes);
    return graph_logit_bias(g, graph_add(g, deep, linear), "output");
}

const zoo_model MODEL_DCN = {
    .has_embeddings = true, .has_layers = true, .takes_heads = true, .build = build};
