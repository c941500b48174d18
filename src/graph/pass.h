/* Runs a graph's nodes over one slice, forwards or backwards. It only calls ops and never touches a
 * float itself, so the same code drives a CPU and a GPU. */
#ifndef MUSTER_GRAPH_PASS_H
#define MUSTER_GRAPH_PASS_H

#include "graph/event_list.h"
#include "graph/op.h"

/* Floats from one buffer's start to another's are a multiple of this. cuBLAS chooses its method by
 * alignment, and a CPU wants whole cache lines. */
#define PASS_ALIGNMENT ((size_t)64)

/* The nodes that run together. */
typedef enum {
    GRAPH_BOTTOM, /* The nodes of the bottom half that work on fields. */
    GRAPH_ITEMS,  /* The nodes of the bottom half that look up a sequence's items. */
    GRAPH_TOP,    /* The top half. */
} graph_part;

/* How many rows the tensors of each axis have room for. */
typedef struct {
    size_t rows;                  /* PER_ROW */
    size_t features;              /* PER_FEATURE */
    size_t events[MAX_SEQUENCES]; /* PER_EVENT, for each sequence. */
} pass_sizes;

typedef struct {
    const graph *graph;
    const op_pair *device_ops; /* A GPU's ops by op_kind, or NULL to compute on the CPU. */
    op_call call;              /* The owner sets the fields that are the same for every node. */
    pass_sizes sizes;          /* As given to pass_begin(). */
    event_list events[MAX_SEQUENCES]; /* The owner sets those that the graph reads. */
    const float *dense;               /* [graph->dense_count] */
    float *dense_gradients;           /* [graph->dense_count] for the backward calls */
    float *values[GRAPH_MAX_TENSORS];
    float *gradients[GRAPH_MAX_TENSORS];
} graph_pass;

/* Floats that the tensors, their gradients and the scratch take. */
size_t pass_floats(const graph *of, const pass_sizes *sizes);

/* Starts a pass whose tensors lie in `memory`, which is aligned and holds pass_floats(). */
void pass_begin(graph_pass *self, const graph *of, const pass_sizes *sizes, float *memory);

/* Runs node number `index` forwards. */
void pass_forward_node(graph_pass *self, size_t index);

/* Runs node number `index` backwards. */
void pass_backward_node(graph_pass *self, size_t index);

/* Runs the nodes of one part in order. */
void pass_forward(graph_pass *self, graph_part part);

/* Runs the nodes of one part in reverse. The top starts from the gradient of the logit. */
void pass_backward(graph_pass *self, graph_part part);

#endif
