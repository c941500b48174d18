/* The values that a graph's dense weights start with. */
#ifndef MUSTER_GRAPH_INITIAL_WEIGHTS_H
#define MUSTER_GRAPH_INITIAL_WEIGHTS_H

#include "graph/graph.h"
#include "table/params.h"

typedef struct {
    uint64_t seed;
    float logit_biases[MAX_HEADS]; /* Each head's first bias. For a label, its log-odds. */
    size_t peer_fields;            /* The other party's fields, which feed the same sums. */
} weight_initializer;

/* Writes the dense weights in `wanted`, from out[0] on. A weight does not depend on the range. */
void graph_initial_weights(const graph *self, weight_initializer how, range wanted, float *out);

#endif
