/* A model as data: a fixed list of nodes, each of which applies one op to earlier tensors.
 *
 * A function in zoo/ builds the list with the calls of graph/builder.h, and graph/pass.h runs it.
 * A graph holds no pointers and no weights, so it can be copied, and it never changes once built.
 *
 * A graph has two halves. The bottom looks up the rows' features and turns them into tensors
 * that have a row for each row, or for each event of a sequence. The top sees only those, and ends
 * in one logit for each row and head, or in the vectors of two towers.
 *
 * The GPU module includes this header too, so it must stay valid C++. */
#ifndef MUSTER_GRAPH_GRAPH_H
#define MUSTER_GRAPH_GRAPH_H

#include "features/head.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define GRAPH_MAX_NODES 128
#define GRAPH_MAX_TENSORS (GRAPH_MAX_NODES + 1) /* Only the lookup has two outputs. */
#define GRAPH_MAX_SCALED_FIELDS 256
#define GRAPH_MAX_CUTS 16
#define GRAPH_MAX_WIDTH 8192
#define GRAPH_NAME_SIZE 32
#define OP_MAX_INPUTS 2
#define OP_MAX_OUTPUTS 2

/* graph/builder.h says what each op computes. Files store an op's name, and never its number. */
typedef enum {
    OP_LOOKUP,
    OP_FM_LOOKUP,
    OP_SUM_FIELDS,
    OP_FIELD_LINEAR,
    OP_CONCAT_FIELDS,
    OP_LINEAR,
    OP_BIAS,
    OP_BIAS_RELU,
    OP_LOGIT_BIAS,
    OP_HALF_SQUARED_NORM,
    OP_ADD,
    OP_MULTIPLY,
    OP_PAIRWISE_DOTS,
    OP_LOGIT_LINEAR,
    OP_DOT,
    OP_CROSS,
    OP_SCALE,
    OP_GROUPED_LINEAR,
    OP_SOFTMAX,
    OP_MIX,
    OP_EVENT_LOOKUP,
    OP_ITEM_LOOKUP,
    OP_REPEAT,
    OP_POSITIONS,
    OP_EVENT_SOFTMAX,
    OP_WEIGHTED_SUM,
    OP_EVENT_MEAN,
    OP_RESIDUAL,
    OP_USER_VECTOR,
    OP_ITEM_VECTOR,
    OP_TOWERS,
    OP_COUNT,
} op_kind;

/* An index into a graph's tensors. */
typedef size_t tensor_id;

/* A tensor is a matrix of floats. This says what its rows stand for. */
typedef enum {
    PER_ROW,     /* [rows][width]: the rows of the slice. */
    PER_FEATURE, /* [features][width]: the distinct values in the slice's fields (graph/slice.h). */
    PER_EVENT,   /* [events][width]: the earlier items in one sequence, row by row. */
} tensor_axis;

typedef struct {
    tensor_axis axis;
    size_t sequence; /* For a tensor that is PER_EVENT, the sequence whose events it has. */
    size_t width;
    size_t producer;  /* The node that writes it. */
    size_t uses;      /* How many node inputs read it. The loss counts as one. */
    tensor_id buffer; /* Whose memory it lives in: its own, unless its op works in place. */
} graph_tensor;

/* The dense weights that a node owns. */
typedef enum {
    WEIGHTS_NONE,
    WEIGHTS_MATRIX, /* [inputs][units] */
    WEIGHTS_BIAS,   /* [units] */
} weights_kind;

typedef struct {
    op_kind op;
    tensor_id inputs[OP_MAX_INPUTS];
    size_t units;               /* The output's width, for an op that lets the model choose it. */
    size_t groups;              /* Into how many equal parts the op divides a row, if it does. */
    size_t sequence;            /* Which of the row's sequences the op works on, if any. */
    size_t factor;              /* What the op multiplies by, if it has a fixed factor. */
    char name[GRAPH_NAME_SIZE]; /* The model file calls its weights NAME.weight or NAME.bias. */

    /* The builder works out the fields below. */
    tensor_id outputs[OP_MAX_OUTPUTS];
    size_t ordinal;        /* How many earlier nodes have the same op. */
    size_t weight_rows;    /* Of its weights. A bias has one row. */
    size_t weight_columns; /* Of its weights, or 0 if it has none. */
    size_t weight_offset;  /* Where they begin among the graph's dense weights. */
    /* For each input, whether the backward pass has written its gradient before it gets here. */
    bool has_gradient[OP_MAX_INPUTS];
} graph_node;

typedef struct {
    size_t fields;    /* Columns of features in a row. */
    size_t dim;       /* Floats in an id's embedding. An id also has one linear weight. */
    size_t sequences; /* The ops read sequences below this number, so a row must have so many. */

    /* Each field's values are multiplied by its scale before the lookup. Under Adagrad, a smaller
     * scale makes a column start smaller and learn more slowly. */
    bool has_field_scales;
    float field_scales[GRAPH_MAX_SCALED_FIELDS];

    graph_node nodes[GRAPH_MAX_NODES]; /* A node comes after those whose outputs it reads. */
    size_t node_count;
    graph_tensor tensors[GRAPH_MAX_TENSORS];
    size_t tensor_count;
    tensor_id logit; /* The output: [rows][graph_output_width()]. */

    tensor_id cuts[GRAPH_MAX_CUTS]; /* The tensors at which two parties meet (graph/cut.h). */
    size_t cut_count;

    size_t dense_count;   /* Floats in all the nodes' weights, which lie in order of node. */
    size_t scratch_count; /* Floats of scratch that the op that needs most takes. */
} graph;

/* Makes the graph of a model that is not one, such as a forest. It has no nodes, and says only that
 * rows of so many fields get one logit. */
static inline void graph_make_empty(graph *self, size_t fields)
{
    memset(self, 0, sizeof *self);
    self->fields = fields;
    self->tensors[0].width = 1;
}

/* Whether the output is a vector for each row's user and one for its item, in place of logits. */
static inline bool graph_has_towers(const graph *self)
{
    return self->nodes[self->tensors[self->logit].producer].op == OP_TOWERS;
}

/* The floats that the graph gives for each row. */
static inline size_t graph_output_width(const graph *self)
{
    return self->tensors[self->logit].width;
}

/* The logits that the graph gives for each row. Two towers give none. */
static inline size_t graph_heads(const graph *self)
{
    return graph_has_towers(self) ? 0 : graph_output_width(self);
}

/* The floats in a user's or an item's vector, for a graph that has towers. */
static inline size_t graph_tower_width(const graph *self)
{
    return graph_output_width(self) / 2;
}

#endif
