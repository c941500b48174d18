/* A tensor of the model's graph has these shapes here:
 *
 *   PER_ROW      [N][width]
 *   PER_FEATURE  [N][fields][width]
 *   PER_EVENT    [N][SEQUENCE_MAX_EVENTS][width], or a shape that broadcasts to that. Places that
 *                hold no event have finite values that the ops over events leave out.
 */
#include "onnx/network.h"

#include "graph/loss.h"
#include "graph/op.h"
#include "onnx/trees.h"

#include <float.h>

/* One node that is being translated. */
typedef struct {
    onnx_builder *b;
    const graph *within;
    const graph_node *node;
    const onnx_fields *fields;
    const float *weights;          /* The node's own. */
    onnx_value x[OP_MAX_INPUTS];   /* Its inputs. */
    int64_t widths[OP_MAX_INPUTS]; /* Their widths. */
    onnx_value second_output;      /* Set by an op that has two. */
} translation;

/* Adds the operators of one op, and gives its first output. graph/builder.h defines the ops. */
typedef onnx_value translator(translation *t);

static onnx_value weights_shaped(const translation *t, onnx_list shape)
{
    return onnx_constant(t->b, ONNX_FLOAT, shape, t->weights);
}

static onnx_value weight_matrix(const translation *t)
{
    return weights_shaped(
        t, ONNX_LIST((int64_t)t->node->weight_rows, (int64_t)t->node->weight_columns));
}

/* The first length of `shape` is -1, which stands for N. */
static onnx_value reshape(const translation *t, onnx_value x, onnx_list shape)
{
    return onnx_with_list(t->b, "Reshape", x, shape);
}

/* [N][groups][the rest] */
static onnx_value in_groups(const translation *t, size_t index, int64_t groups)
{
    return reshape(t, t->x[index], ONNX_LIST(-1, groups, t->widths[index] / groups));
}

/* [N][the output's width] */
static onnx_value as_output(const translation *t, onnx_value y)
{
    return reshape(t, y, ONNX_LIST(-1, (int64_t)t->within->tensors[t->node->outputs[0]].width));
}

static onnx_value transpose(const translation *t, onnx_value x, onnx_list order)
{
    onnx_value y = ONNX_OP(t->b, "Transpose", x);
    onnx_set_list(t->b, "perm", order);
    return y;
}

/* The last axis keeps a length of 1. */
static onnx_value dot_of(onnx_builder *b, onnx_value x0, onnx_value x1)
{
    return onnx_with_list(b, "ReduceSum", ONNX_OP(b, "Mul", x0, x1), ONNX_LIST(-1));
}

static onnx_value embeddings_of(const translation *t, onnx_value values)
{
    return onnx_slice(t->b, values, -1, 1, INT64_MAX);
}

static onnx_value lookup(translation *t)
{
    if (t->fields->values == NULL) { /* Two towers with no --users: no node reads the outputs. */
        return NULL;
    }
    t->second_output = embeddings_of(t, t->fields->values);
    return onnx_slice(t->b, t->fields->values, -1, 0, 1);
}

static onnx_value fm_lookup(translation *t)
{
    onnx_value weights = lookup(t);
    onnx_value squares = dot_of(t->b, t->second_output, t->second_output);
    return ONNX_OP(t->b, "Sub", weights, onnx_with(t->b, "Mul", squares, ONNX_FLOAT, 0.5));
}

static onnx_value sum_fields(translation *t)
{
    return onnx_sum(t->b, t->x[0], 1);
}

static onnx_value concat_fields(translation *t)
{
    return ONNX_OP(t->b, "Flatten", t->x[0]);
}

static onnx_value linear(translation *t)
{
    return ONNX_OP(t->b, "MatMul", t->x[0], weight_matrix(t));
}

static onnx_value field_linear(translation *t)
{
    t->x[0] = concat_fields(t);
    return linear(t);
}

static onnx_value bias(translation *t)
{
    return ONNX_OP(t->b, "Add", t->x[0], weights_shaped(t, ONNX_LIST(t->widths[0])));
}

static onnx_value bias_relu(translation *t)
{
    return ONNX_OP(t->b, "Relu", bias(t));
}

static onnx_value half_squared_norm(translation *t)
{
    return onnx_with(t->b, "Mul", dot_of(t->b, t->x[0], t->x[0]), ONNX_FLOAT, 0.5);
}

static onnx_value add(translation *t)
{
    return ONNX_OP(t->b, "Add", t->x[0], t->x[1]);
}

static onnx_value multiply(translation *t)
{
    return ONNX_OP(t->b, "Mul", t->x[0], t->x[1]);
}

static onnx_value cross(translation *t)
{
    onnx_value shifted = ONNX_OP(t->b, "Add", t->x[1], weights_shaped(t, ONNX_LIST(t->widths[1])));
    return ONNX_OP(t->b, "Mul", t->x[0], onnx_with(t->b, "Add", shifted, ONNX_FLOAT, 1));
}

static onnx_value scale(translation *t)
{
    return onnx_with(t->b, "Mul", t->x[0], ONNX_FLOAT, (double)t->node->factor);
}

static onnx_value dot(translation *t)
{
    return dot_of(t->b, t->x[0], t->x[1]);
}

static onnx_value pairwise_dots(translation *t)
{
    const int64_t fields = (int64_t)t->within->fields;
    const int64_t pairs = fields * (fields - 1) / 2;
    int64_t *places = onnx_allocate(t->b, (size_t)pairs, sizeof *places);
    for (int64_t i = 1, pair = 0; places != NULL && i < fields; i++) {
        for (int64_t j = 0; j < i; j++) {
            places[pair++] = i * fields + j;
        }
    }
    onnx_value x = in_groups(t, 0, fields);
    onnx_value all = ONNX_OP(t->b, "MatMul", x, transpose(t, x, ONNX_LIST(0, 2, 1)));
    all = ONNX_OP(t->b, "Flatten", all);
    onnx_value y =
        ONNX_OP(t->b, "Gather", all, onnx_constant(t->b, ONNX_INT64, ONNX_LIST(pairs), places));
    onnx_set_integer(t->b, "axis", 1);
    return y;
}

static onnx_value grouped_linear(translation *t)
{
    const int64_t groups = (int64_t)t->node->groups;
    const onnx_list swap = ONNX_LIST(1, 0, 2);
    onnx_value weights = weights_shaped(
        t, ONNX_LIST(groups, t->widths[0] / groups, (int64_t)t->node->weight_columns));
    onnx_value y = ONNX_OP(t->b, "MatMul", transpose(t, in_groups(t, 0, groups), swap), weights);
    return as_output(t, transpose(t, y, swap));
}

static onnx_value softmax(translation *t)
{
    return as_output(t, ONNX_OP(t->b, "Softmax", in_groups(t, 0, (int64_t)t->node->groups)));
}

static onnx_value mix(translation *t)
{
    const int64_t experts = (int64_t)t->node->groups;
    onnx_value gates = in_groups(t, 0, t->widths[0] / experts);
    return as_output(t, ONNX_OP(t->b, "MatMul", gates, in_groups(t, 1, experts)));
}

static onnx_value event_lookup(translation *t)
{
    return embeddings_of(t, t->fields->sequences[t->node->sequence].events);
}

static onnx_value item_lookup(translation *t)
{
    return embeddings_of(t, t->fields->sequences[t->node->sequence].own_item);
}

static onnx_value repeat(translation *t)
{
    return onnx_with_list(t->b, "Unsqueeze", t->x[0], ONNX_LIST(1));
}

/* The latest event comes first, so an event's place is its position. */
static onnx_value positions(translation *t)
{
    return weight_matrix(t);
}

/* The first input, with `filler` in the places that hold no event. */
static onnx_value only_events(const translation *t, double filler)
{
    const size_t sequence = t->within->tensors[t->node->inputs[0]].sequence;
    return ONNX_OP(t->b, "Where", t->fields->sequences[sequence].is_event, t->x[0],
                   onnx_number(t->b, ONNX_FLOAT, filler));
}

static onnx_value event_softmax(translation *t)
{
    onnx_value y = ONNX_OP(t->b, "Softmax", only_events(t, -FLT_MAX / 4));
    onnx_set_integer(t->b, "axis", 1);
    return y;
}

static onnx_value weighted_sum(translation *t)
{
    return onnx_sum(t->b, ONNX_OP(t->b, "Mul", only_events(t, 0), t->x[1]), 1);
}

static onnx_value event_mean(translation *t)
{
    onnx_value mask = onnx_cast(t->b, t->fields->sequences[t->node->sequence].is_event, ONNX_FLOAT);
    onnx_value count = onnx_with(t->b, "Max", onnx_sum(t->b, mask, 1), ONNX_FLOAT, 1);
    return ONNX_OP(t->b, "Div", onnx_sum(t->b, event_lookup(t), 1), count);
}

static onnx_value residual(translation *t)
{
    return ONNX_OP(t->b, "Add", t->x[0], linear(t));
}

/* All but the last float of the input, over the root of their squared length plus `padding`.
 * Sets *square to that squared length. */
static onnx_value direction(const translation *t, float padding, onnx_value *square)
{
    onnx_value x = onnx_slice(t->b, t->x[0], 1, 0, t->widths[0] - 1);
    *square = dot_of(t->b, x, x);
    onnx_value padded = onnx_with(t->b, "Add", *square, ONNX_FLOAT, padding);
    return ONNX_OP(t->b, "Div", x, ONNX_OP(t->b, "Sqrt", padded));
}

static onnx_value user_vector(translation *t)
{
    onnx_value square;
    onnx_value parts[2] = {direction(t, USER_LENGTH_PADDING, &square)};
    parts[1] = ONNX_OP(t->b, "Sign", square);
    return onnx_with(t->b, "Mul", onnx_concat(t->b, parts, 2, 1), ONNX_FLOAT,
                     (double)t->node->factor);
}

static onnx_value item_vector(translation *t)
{
    onnx_value square;
    onnx_value parts[2] = {direction(t, ITEM_LENGTH_PADDING, &square)};
    parts[1] = onnx_slice(t->b, t->x[0], 1, t->widths[0] - 1, t->widths[0]);
    return onnx_concat(t->b, parts, 2, 1);
}

static translator *const TRANSLATORS[OP_COUNT] = {
    [OP_LOOKUP] = lookup,
    [OP_FM_LOOKUP] = fm_lookup,
    [OP_SUM_FIELDS] = sum_fields,
    [OP_FIELD_LINEAR] = field_linear,
    [OP_CONCAT_FIELDS] = concat_fields,
    [OP_LINEAR] = linear,
    [OP_BIAS] = bias,
    [OP_BIAS_RELU] = bias_relu,
    [OP_LOGIT_BIAS] = bias,
    [OP_HALF_SQUARED_NORM] = half_squared_norm,
    [OP_ADD] = add,
    [OP_MULTIPLY] = multiply,
    [OP_PAIRWISE_DOTS] = pairwise_dots,
    [OP_LOGIT_LINEAR] = linear,
    [OP_CROSS] = cross,
    [OP_SCALE] = scale,
    [OP_DOT] = dot,
    [OP_GROUPED_LINEAR] = grouped_linear,
    [OP_SOFTMAX] = softmax,
    [OP_MIX] = mix,
    [OP_EVENT_LOOKUP] = event_lookup,
    [OP_ITEM_LOOKUP] = item_lookup,
    [OP_REPEAT] = repeat,
    [OP_POSITIONS] = positions,
    [OP_EVENT_SOFTMAX] = event_softmax,
    [OP_WEIGHTED_SUM] = weighted_sum,
    [OP_EVENT_MEAN] = event_mean,
    [OP_RESIDUAL] = residual,
    [OP_USER_VECTOR] = user_vector,
    [OP_ITEM_VECTOR] = item_vector,
    [OP_TOWERS] = dot, /* The graph's output is the two vectors' score. */
};

muster_status onnx_check_ops(const graph *of, muster_error *error)
{
    for (size_t i = 0; i < of->node_count; i++) {
        if (TRANSLATORS[of->nodes[i].op] == NULL) {
            return FAIL(error, MUSTER_INVALID,
                        "the model uses the op \"%s\", which cannot be exported to ONNX",
                        OPS[of->nodes[i].op]->name);
        }
    }
    return MUSTER_OK;
}

/* As head_prediction(), and in doubles as that is. A runtime's Sigmoid of floats is too coarse for
 * small probabilities. */
static onnx_value predict(onnx_builder *b, const head_rule *rule, onnx_value logits)
{
    onnx_value x = onnx_cast(b, logits, ONNX_DOUBLE);
    if (rule->loss == LOSS_LOGISTIC) {
        const double shift = head_unsampled_logit(rule, 0);
        x = ONNX_OP(b, "Sigmoid", shift != 0 ? onnx_with(b, "Add", x, ONNX_DOUBLE, shift) : x);
    } else if (rule->loss == LOSS_SQUARED) {
        x = onnx_with(b, "Mul", x, ONNX_DOUBLE, (double)rule->deviation / 2);
        x = onnx_with(b, "Add", x, ONNX_DOUBLE, rule->mean);
    } else {
        x = onnx_with(b, "Mul", x, ONNX_DOUBLE, target_log_slope(rule));
        x = ONNX_OP(b, "Exp",
                    onnx_clip(b, x, ONNX_DOUBLE, -LOSS_MOST_LOG_RATIO, LOSS_MOST_LOG_RATIO));
        x = onnx_with(b, "Mul", x, ONNX_DOUBLE, rule->mean);
    }
    return onnx_cast(b, x, ONNX_FLOAT);
}

static void add_outputs(onnx_builder *b, const model *of, onnx_value logits, onnx_value unreadable)
{
    const size_t heads = of->outputs.count;
    if (unreadable != NULL) {
        unreadable = onnx_with_list(b, "Unsqueeze", unreadable, ONNX_LIST(1));
    }
    for (size_t head = 0; head < heads; head++) {
        const int64_t place = (int64_t)head;
        onnx_value y = predict(b, &of->heads[head],
                               heads > 1 ? onnx_slice(b, logits, 1, place, place + 1) : logits);
        if (unreadable != NULL) {
            y = ONNX_OP(b, "Where", unreadable, onnx_number(b, ONNX_FLOAT, NAN), y);
        }
        onnx_output(b, of->outputs.items[head], y);
    }
}

void onnx_add_network(onnx_builder *b, const model *of, const onnx_fields *fields)
{
    if (of->has_trees) {
        add_outputs(b, of, onnx_add_trees(b, &of->forest, fields->values), fields->unreadable);
        return;
    }
    const graph *within = &of->graph;
    onnx_value tensors[GRAPH_MAX_TENSORS] = {0};
    for (const graph_node *node = within->nodes; node < within->nodes + within->node_count;
         node++) {
        translation next = {.b = b,
                            .within = within,
                            .node = node,
                            .fields = fields,
                            .weights = of->dense + node->weight_offset};
        for (size_t i = 0; i < OPS[node->op]->input_count; i++) {
            next.x[i] = tensors[node->inputs[i]];
            next.widths[i] = (int64_t)within->tensors[node->inputs[i]].width;
        }
        tensors[node->outputs[0]] = TRANSLATORS[node->op](&next);
        if (next.second_output != NULL) {
            tensors[node->outputs[1]] = next.second_output;
        }
    }
    add_outputs(b, of, tensors[within->logit], fields->unreadable);
}
