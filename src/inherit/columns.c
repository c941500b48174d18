#include "inherit/columns.h"

#include "graph/op.h"
#include "score/row_columns.h"

#define ABSENT SIZE_MAX /* In place of a number, for what the parent lacks. */

/* --- Matching fields --- */

static size_t find_column(const row_columns *among, const row_column *wanted)
{
    for (size_t i = 0; i < among->all.count; i++) {
        const row_column *next = &among->all.at[i];
        if (strcmp(next->field->name, wanted->field->name) == 0 &&
            strcmp(next->table != NULL ? next->table : "",
                   wanted->table != NULL ? wanted->table : "") == 0) {
            return i;
        }
    }
    return ABSENT;
}

/* Lists the columns that a graph's fields stand for. Those of two towers are the user's. */
static muster_status list_fields(const feature_store *store, row_columns *out, muster_error *error)
{
    return store->layout.has_towers ? row_columns_of_side(out, &store->sides[SIDE_USERS], error)
                                    : row_columns_open(out, store, error);
}

/* Sets (*out)[field] to the number of each field in the parent's graph, or ABSENT. The caller frees
 * *out even after a failure. */
static muster_status match_fields(const model *parent, const feature_store *store, size_t **out,
                                  muster_error *error)
{
    SCOPED(row_columns_free) row_columns before = {0};
    SCOPED(row_columns_free) row_columns now = {0};
    TRY(list_fields(&parent->store, &before, error));
    TRY(list_fields(store, &now, error));
    const size_t fields = row_fields(&store->layout);
    TRY(ALLOCATE(out, fields, error));
    /* The sequences' fields come last, and no run adds or drops a sequence. */
    const size_t plain = fields - row_history_fields(&store->layout);
    for (size_t i = 0; i < fields; i++) {
        (*out)[i] =
            i < plain ? find_column(&before, &now.all.at[i]) : parent->graph.fields - (fields - i);
    }
    return MUSTER_OK;
}

static void list_absent(const row_columns *these, const row_columns *others, char *list,
                        size_t size)
{
    for (size_t i = 0; i < these->all.count; i++) {
        if (find_column(others, &these->all.at[i]) == ABSENT) {
            text_append(list, size, "%s%s", list[0] != '\0' ? ", " : "",
                        text_excerpt(span_of(these->names.items[i])).text);
        }
    }
}

muster_status inherit_report_columns(const model *parent, const feature_store *store,
                                     job_events *events, muster_error *error)
{
    SCOPED(row_columns_free) row_columns before = {0};
    SCOPED(row_columns_free) row_columns now = {0};
    TRY(row_columns_open(&before, &parent->store, error));
    TRY(row_columns_open(&now, store, error));
    char added[400] = "";
    char dropped[400] = "";
    list_absent(&now, &before, added, sizeof added);
    list_absent(&before, &now, dropped, sizeof dropped);
    if (added[0] != '\0') {
        job_events_note(events, "adding to the model of --init-from: %s", added);
    }
    if (dropped[0] != '\0') {
        job_events_note(events,
                        "dropping from the model of --init-from: %s; the new model is compared "
                        "with the earlier one as it scores after the drop",
                        dropped);
    }
    return MUSTER_OK;
}

/* --- Matching weights --- */

/* What the floats in a row of a tensor stand for. */
typedef enum {
    UNITS_PLAIN,  /* Nothing that depends on the fields. */
    UNITS_FIELDS, /* Equally many for each field, side by side. */
    UNITS_PAIRS,  /* One for each pair of fields, as graph_pairwise_dots() orders them. */
} units_kind;

/* Whether each float of an op's output comes from the same place in its inputs. */
static bool keeps_places(op_kind op)
{
    return op == OP_ADD || op == OP_MULTIPLY || op == OP_CROSS || op == OP_BIAS ||
           op == OP_BIAS_RELU || op == OP_SCALE || op == OP_RESIDUAL || op == OP_REPEAT;
}

/* Sets kinds[tensor]. A layer's output stands for the fields if it is later combined with a tensor
 * that does, as in dcn, so kinds spread backwards too. */
static void classify_tensors(const graph *of, units_kind *kinds)
{
    for (bool has_spread = true; has_spread;) {
        has_spread = false;
        for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
            units_kind *output = &kinds[node->outputs[0]];
            *output = node->op == OP_CONCAT_FIELDS   ? UNITS_FIELDS
                      : node->op == OP_PAIRWISE_DOTS ? UNITS_PAIRS
                                                     : *output;
            for (size_t i = 0; keeps_places(node->op) && i < OPS[node->op]->input_count; i++) {
                units_kind *operand = &kinds[node->inputs[i]];
                has_spread |= *operand != *output;
                *operand = *output = MAX(*operand, *output);
            }
        }
    }
}

/* The rows or the columns of one node's weights. */
typedef struct {
    units_kind kind;
    size_t size;
    size_t parent_size;
} weights_axis;

typedef struct {
    const model *parent;
    const graph *network;
    const size_t *origins; /* From match_fields(). */
    units_kind kinds[GRAPH_MAX_TENSORS];
} weight_matcher;

static size_t count_pairs(size_t fields)
{
    return fields * (fields - 1) / 2;
}

static bool axis_fits(const weight_matcher *self, weights_axis axis)
{
    const size_t fields = self->network->fields;
    const size_t before = self->parent->graph.fields;
    switch (axis.kind) {
    case UNITS_FIELDS:
        return axis.size * before == axis.parent_size * fields;
    case UNITS_PAIRS:
        return axis.parent_size == count_pairs(before);
    default:
        return axis.size == axis.parent_size;
    }
}

/* The parent's place for place number `place` of an axis, or ABSENT. */
static size_t origin_of(const weight_matcher *self, weights_axis axis, size_t place)
{
    if (axis.kind == UNITS_PLAIN) {
        return place;
    }
    if (axis.kind == UNITS_FIELDS) {
        const size_t width = axis.size / self->network->fields;
        const size_t origin = self->origins[place / width];
        return origin != ABSENT ? origin * width + place % width : ABSENT;
    }
    size_t later = 1;
    while (count_pairs(later + 1) <= place) {
        later++;
    }
    const size_t one = self->origins[later];
    const size_t other = self->origins[place - count_pairs(later)];
    return MAX(one, other) != ABSENT ? count_pairs(MAX(one, other)) + MIN(one, other) : ABSENT;
}

static const graph_node *find_node(const graph *within, const graph_node *like)
{
    for (const graph_node *node = within->nodes; node < within->nodes + within->node_count;
         node++) {
        if (node->op == like->op && strcmp(node->name, like->name) == 0) {
            return node;
        }
    }
    return NULL;
}

/* Copies what the parent has of a node's weights. With `out` NULL, it only checks their shape. */
static muster_status copy_node(const weight_matcher *self, const graph_node *node, float *out,
                               muster_error *error)
{
    const graph_node *old = find_node(&self->parent->graph, node);
    if (old == NULL || node->weight_rows == 0) {
        return MUSTER_OK;
    }
    const op_definition *op = OPS[node->op];
    const bool has_input_rows = op->weights == WEIGHTS_MATRIX && op->input_count > 0;
    const weights_axis rows = {.kind = node->op == OP_FIELD_LINEAR ? UNITS_FIELDS
                                       : has_input_rows            ? self->kinds[node->inputs[0]]
                                                                   : UNITS_PLAIN,
                               .size = node->weight_rows,
                               .parent_size = old->weight_rows};
    const weights_axis columns = {.kind = self->kinds[node->outputs[0]],
                                  .size = node->weight_columns,
                                  .parent_size = old->weight_columns};
    if (!axis_fits(self, rows) || !axis_fits(self, columns)) {
        return FAIL(error, MUSTER_INVALID,
                    "the model of --init-from cannot gain or lose columns, since its layer %s "
                    "would change its shape; train a new model",
                    node->name);
    }
    for (size_t row = 0; out != NULL && row < rows.size; row++) {
        const size_t old_row = origin_of(self, rows, row);
        for (size_t column = 0; old_row != ABSENT && column < columns.size; column++) {
            const size_t old_column = origin_of(self, columns, column);
            if (old_column != ABSENT) {
                out[node->weight_offset + row * columns.size + column] =
                    self->parent
                        ->dense[old->weight_offset + old_row * columns.parent_size + old_column];
            }
        }
    }
    return MUSTER_OK;
}

static muster_status copy_nodes(const model *parent, const graph *network, const size_t *origins,
                                float *out, muster_error *error)
{
    weight_matcher matcher = {.parent = parent, .network = network, .origins = origins};
    classify_tensors(network, matcher.kinds);
    for (size_t i = 0; i < network->node_count; i++) {
        TRY(copy_node(&matcher, &network->nodes[i], out, error));
    }
    return MUSTER_OK;
}

static bool has_same_fields(const graph *parent, const graph *network, const size_t *origins)
{
    bool is_same = network->fields == parent->fields;
    for (size_t i = 0; i < network->fields; i++) {
        is_same &= origins[i] == i;
    }
    return is_same;
}

muster_status inherit_graph(const model *parent, const feature_store *store, graph *network,
                            muster_error *error)
{
    const graph *old = &parent->graph;
    AUTO_FREE size_t *origins = NULL;
    TRY(match_fields(parent, store, &origins, error));
    if (has_same_fields(old, network, origins)) {
        *network = *old;
        return MUSTER_OK;
    }
    if (network->dim != old->dim) {
        return FAIL(error, MUSTER_DAMAGED, "the tensors of %s do not fit its settings",
                    parent->name.text);
    }
    if (old->has_field_scales && network->fields > GRAPH_MAX_SCALED_FIELDS) {
        return FAIL(error, MUSTER_INVALID,
                    "the model of --init-from cannot grow past %d columns; train a new model",
                    GRAPH_MAX_SCALED_FIELDS);
    }
    for (size_t i = 0; old->has_field_scales && i < network->fields; i++) {
        const float fresh = network->field_scales[i] > 0 ? network->field_scales[i] : 1;
        network->field_scales[i] = origins[i] != ABSENT ? old->field_scales[origins[i]] : fresh;
    }
    return copy_nodes(parent, network, origins, NULL, error);
}

muster_status inherit_dense(const model *parent, const feature_store *store, const graph *network,
                            weight_initializer how, float *out, muster_error *error)
{
    AUTO_FREE size_t *origins = NULL;
    TRY(match_fields(parent, store, &origins, error));
    if (has_same_fields(&parent->graph, network, origins)) {
        memcpy(out, parent->dense, network->dense_count * sizeof *out);
        return MUSTER_OK;
    }
    graph_initial_weights(network, how, (range){0, network->dense_count}, out);
    return copy_nodes(parent, network, origins, out, error);
}
