/* What defines an op. docs/design.md lists the steps to add one. */
#ifndef MUSTER_GRAPH_OP_H
#define MUSTER_GRAPH_OP_H

#include "graph/op_call.h"
#include "kernel/kernel.h"

/* What follows from a node's inputs. */
typedef struct {
    size_t widths[OP_MAX_OUTPUTS]; /* Of the outputs. */
    size_t weight_rows;
    size_t weight_columns;
    size_t scratch_count; /* Floats that its functions need of call->scratch. */
    const char *problem;  /* Why the op cannot take these inputs, or NULL. */
} op_shape;

/* The values that an op's weights start with. */
typedef enum {
    START_USUAL,      /* A matrix is random, as in Glorot and Bengio, 2010, and a bias is zero. */
    START_LOGIT_BIAS, /* For each head, the logit that fits the training rows best. */
    START_FIRST_UNIT, /* 1 for the first weight, and 0 for the others. */
    START_ZERO,       /* Zeros, even in a matrix. */
    START_RECENCY,    /* -ln p throughout row number p, counting from 1. */
} weights_start;

typedef struct {
    const char *name; /* In stored graphs and in messages. */
    size_t input_count;
    size_t output_count;
    tensor_axis input_axis;
    tensor_axis output_axis;
    weights_kind weights;
    weights_start start;
    bool has_units;    /* The model chooses the output's width. */
    bool has_groups;   /* The model chooses into how many parts the op divides a row. */
    bool has_sequence; /* The model chooses the sequence. Other ops take that of their inputs. */
    bool has_factor;   /* The model chooses a whole number that the op multiplies by. */
    bool takes_events; /* Its inputs may all be PER_EVENT, and its output then is too. */
    bool reads_items;  /* It looks up the embeddings of a sequence's items. */

    bool sums_fields;    /* Its output is a sum over the fields, so two parties can add theirs. */
    bool works_in_place; /* y[0] may share memory with x[0], and so may their gradients. */
    bool backward_reads_input;  /* `backward` needs the values of x. */
    bool backward_reads_output; /* `backward` needs the values of y. */

    /* `x` holds the widths of the node's inputs. */
    op_shape (*infer_shape)(const graph *within, const size_t *x, const graph_node *node);
    op_pair cpu;
} op_definition;

/* In ops_bottom.c. */
extern const op_definition LOOKUP, FM_LOOKUP, SUM_FIELDS, FIELD_LINEAR, CONCAT_FIELDS;
/* In ops_top.c. */
extern const op_definition LINEAR, BIAS, BIAS_RELU, LOGIT_BIAS, HALF_SQUARED_NORM, ADD, MULTIPLY,
    PAIRWISE_DOTS, LOGIT_LINEAR, DOT, CROSS, SCALE;
/* In ops_mixture.c. */
extern const op_definition GROUPED_LINEAR, SOFTMAX, MIX;
/* In ops_sequence.c. */
extern const op_definition EVENT_LOOKUP, ITEM_LOOKUP, REPEAT, POSITIONS, EVENT_SOFTMAX,
    WEIGHTED_SUM;
/* In ops_towers.c. */
extern const op_definition EVENT_MEAN, RESIDUAL, USER_VECTOR, ITEM_VECTOR, TOWERS;

/* By op_kind. */
extern const op_definition *const OPS[OP_COUNT];

/* Whether an op belongs to the bottom half of a graph. */
static inline bool op_is_bottom(const op_definition *op)
{
    return op->input_axis == PER_FEATURE || op->output_axis == PER_FEATURE || op->reads_items;
}

/* The op that writes a tensor. */
static inline const op_definition *tensor_producer(const graph *within, tensor_id id)
{
    return OPS[within->nodes[within->tensors[id].producer].op];
}

/* The gradient of `x`, which has `count` rows, made ready to be added to. */
float *op_gradient_to_add_to(const op_tensor *x, size_t count);

/* A matrix that is stored by rows of `columns` floats. */
static inline kernel_matrix matrix_of(const float *at, size_t columns)
{
    return (kernel_matrix){.at = at, .row_step = columns, .column_step = 1};
}

/* The transpose of such a matrix. */
static inline kernel_matrix transpose_of(const float *at, size_t columns)
{
    return (kernel_matrix){.at = at, .row_step = 1, .column_step = columns};
}

#endif
