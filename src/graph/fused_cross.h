/* Runs three nodes as one on a CPU: a linear layer that widens its input, a cross layer over that,
 * and a linear layer that narrows the result. This is the middle of a low-rank dcn.
 *
 * The two tensors between the nodes are as wide as all of a row's embeddings, and do not fit the
 * cache. So all three nodes work on a few columns at a time. Every sum keeps the order that it has
 * in the nodes' own ops, and the results are the same bytes. */
#ifndef MUSTER_GRAPH_FUSED_CROSS_H
#define MUSTER_GRAPH_FUSED_CROSS_H

#include "graph/op.h"

/* The three nodes, in the graph's order. */
enum {
    FUSED_WIDEN,
    FUSED_CROSS,
    FUSED_NARROW,
    FUSED_NODES
};

/* Whether node number `index` is one of three that can run as one. If so, this sets `nodes` to
 * their numbers. */
bool fused_cross_find(const graph *of, size_t index, size_t nodes[FUSED_NODES]);

/* Takes the call of each node. The tensors between the nodes serve as scratch, so only
 * fused_cross_backward() can use their values. */
void fused_cross_forward(const op_call calls[FUSED_NODES]);

/* Computes the gradients of the three nodes' weights, and of their inputs from other nodes. */
void fused_cross_backward(const op_call calls[FUSED_NODES]);

#endif
