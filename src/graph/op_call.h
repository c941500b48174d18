/* What the forward or backward function of an op is given, on a CPU or on a GPU.
 *
 * The GPU module includes this header too, so it must stay valid C++. */
#ifndef MUSTER_GRAPH_OP_CALL_H
#define MUSTER_GRAPH_OP_CALL_H

#include "graph/graph.h"

/* What is added to the squared length of a tower's direction, before it is divided by its length.
 * For a user this only keeps zeros as zeros. An item whose embedding is short keeps a short vector,
 * so that --l2 can hold an item near its bias until its events show more. */
#define USER_LENGTH_PADDING 1e-12f
#define ITEM_LENGTH_PADDING 1.0f

typedef struct {
    float *value;      /* [rows, events or features][width] */
    float *gradient;   /* Of the loss, in the same shape. */
    size_t count;      /* Its rows, unless it is PER_FEATURE. */
    size_t width;      /* Floats in each of its rows. */
    bool has_gradient; /* Whether `gradient` has been written. If so, `backward` adds to it. */
} op_tensor;

/* Which units a training slice drops. A scoring slice has a rate of 0. */
typedef struct {
    float rate;       /* The chance that a unit is dropped. */
    uint64_t stream;  /* Of random numbers, for this step. */
    size_t first_row; /* Of the slice within its batch. */
} dropout_draws;

typedef struct {
    op_tensor x[OP_MAX_INPUTS];  /* The inputs. */
    op_tensor y[OP_MAX_OUTPUTS]; /* The outputs. */
    const float *weights;        /* The node's own. */
    float *dweights;             /* Their gradients, which `backward` overwrites. */
    size_t ordinal;              /* How many earlier nodes have the same op. */
    size_t groups; /* The node's own, for an op that divides a row into equal parts. */
    size_t factor; /* The node's own, for an op that has a fixed factor. */
    const struct event_list *events; /* Those of the node's sequence. */
    bool is_per_event;               /* Whether y[0] has a row for each event. */

    /* The fields below are the same for every node. */
    size_t rows;
    size_t fields;
    float *scratch; /* [graph->scratch_count] Nothing stays there from one call to the next. */
    dropout_draws dropout;
    const struct cpu_kernel *kernel; /* On a CPU, the inner loops. */
    const struct field_group *group; /* On a CPU, the fields that the bottom is working on. */
    const struct slice_team *team;   /* On a CPU, the threads that may share the work, or NULL. */
    struct gpu_lane *lane; /* On a GPU, the stream. All float pointers are the device's. */
} op_call;

typedef struct {
    /* From the values of x to the values of y. */
    void (*forward)(const op_call *call);
    /* From the gradients of y to those of x and of the weights. */
    void (*backward)(const op_call *call);
} op_pair;

#endif
