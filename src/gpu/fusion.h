/* Finds the nodes of a graph that a step's fused kernels compute. Any other node runs as its own
 * op, so every graph can run, and the usual ones take few launches. No I/O.
 *
 *   bottom      the lookup, and one sum over the fields of each of its outputs
 *   perceptron  layers with ReLUs that lead straight from the embeddings to the only logit
 *   head        the sums, the bias and the squared norm that make the logits */
#ifndef MUSTER_GPU_FUSION_H
#define MUSTER_GPU_FUSION_H

#include "gpu/step.h"

#define FUSION_NONE SIZE_MAX /* In place of a node or a tensor: the graph has none such. */

/* The lookup's outputs, which are the first tensors of any graph. */
#define LOOKUP_WEIGHTS ((tensor_id)0)
#define LOOKUP_EMBEDDINGS ((tensor_id)1)

/* The two nodes of one layer. */
typedef struct {
    size_t linear; /* Its product. */
    size_t relu;   /* Its bias_relu. */
} fused_layer;

typedef struct {
    /* A copy for the device. Its nodes' weights are aligned as in gpu_dense, and the uses of the
     * lookup's outputs count only the nodes that are not fused. */
    graph graph;
    bool is_fused[GRAPH_MAX_NODES]; /* For each node. */
    tensor_id sums[2];              /* For each output of the lookup, its fused sum. */

    fused_layer layers[GPU_MAX_LAYERS]; /* The first comes first. */
    size_t layer_count;                 /* 0 if there is no perceptron. */
    size_t output;                      /* The node from the last layer to the logit. */

    tensor_id terms[GPU_MAX_TERMS]; /* The tensors that the head adds as they are. */
    size_t term_count;              /* Of those. */
    size_t add_count;               /* Of the fused nodes that add. */
    size_t bias;                    /* The node of the head's bias. */
    bool squares_summed;            /* The head adds half the squared norm of the second sum. */
} fusion;

/* Fills `out` for a finished graph. */
void fusion_find(const graph *of, fusion *out);

#endif
