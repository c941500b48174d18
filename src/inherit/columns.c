#include "inherit/columns.h"

#include "graph/op.h"
#include "score/row_columns.h"

#define ABSENT SIZE_MAX /* In place of a number, for what the parent lacks. */

/* --- Matching fields --- */

static size_t find_column(const row_columns *among, const row_column *wanted)
{
    for (size_t i = 0; i < among->all.count; i++) {
        const row_column *next = &among->all.at[i];
        if (strcmp(next->field->name, wanted->field->name) == 0 && next->side == wanted->side) {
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

/* For each field and each sequence of a graph, its number in the parent's, or ABSENT. */
typedef struct {
    size_t *fields;
    size_t sequences[MAX_SEQUENCES];
} column_origins;

static void column_origins_free(column_origins *self)
{
    free(self->fields);
}

/* Free `out` even after a failure. */
static muster_status match_columns(const model *parent, const feature_store *store,
                                   column_origins *out, muster_error *error)
{
    SCOPED(row_columns_free) row_columns before = {0};
    SCOPED(row_columns_free) row_columns now = {0};
    TRY(list_fields(&parent->store, &before, error));
    TRY(list_fields(store, &now, error));
    const size_t fields = row_fields(&store->layout);
    const size_t plain = fields - row_history_fields(&store->layout);
    TRY(ALLOCATE(&out->fields, fields, error));
    for (size_t i = 0; i < plain; i++) {
        out->fields[i] = find_column(&before, &now.all.at[i]);
    }
    /* The sequences come last, and each makes two fields. That of two towers is no column. */
    const size_t old_plain = parent->graph.fields - row_history_fields(&parent->layout);
    for (size_t i = 0; plain + i < now.all.count; i++) {
        const size_t column = find_column(&before, &now.all.at[plain + i]);
        out->sequences[i] = column != ABSENT ? column - old_plain : ABSENT;
        for (size_t part = 0; part < 2; part++) {
            out->fields[plain + 2 * i + part] =
                column != ABSENT ? old_plain + 2 * out->sequences[i] + part : ABSENT;
        }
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
    for (size_t i = 0; i < now.all.count; i++) {
        if (now.all.at[i].item_word > 0 && find_column(&before, &now.all.at[i]) == ABSENT) {
            job_events_note(events,
                            "the sequence %s moves the scores before it is learned, so the earlier "
                            "model is measured worse than it is; to be sure of the new one, run "
                            "`muster eval` on both",
                            text_excerpt(span_of(now.names.items[i])).text);
        }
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
    const column_origins *origins;
    size_t sequences[GRAPH_MAX_NODES];        /* What find_sequences() gives for `network`. */
    size_t parent_sequences[GRAPH_MAX_NODES]; /* And for the parent's graph. */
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
        const size_t origin = self->origins->fields[place / width];
        return origin != ABSENT ? origin * width + place % width : ABSENT;
    }
    size_t later = 1;
    while (count_pairs(later + 1) <= place) {
        later++;
    }
    const size_t one = self->origins->fields[later];
    const size_t other = self->origins->fields[place - count_pairs(later)];
    return MAX(one, other) != ABSENT ? count_pairs(MAX(one, other)) + MIN(one, other) : ABSENT;
}

/* Sets out[node] to the one sequence from which all of a node's inputs come, or to ABSENT. */
static void find_sequences(const graph *of, size_t *out)
{
    size_t sources[GRAPH_MAX_TENSORS] = {0}; /* The same for each tensor. */
    for (size_t i = 0; i < of->node_count; i++) {
        const graph_node *node = &of->nodes[i];
        const op_definition *op = OPS[node->op];
        out[i] = op->has_sequence      ? node->sequence
                 : op->input_count > 0 ? sources[node->inputs[0]]
                                       : ABSENT;
        for (size_t at = 0; at < op->input_count; at++) {
            out[i] = sources[node->inputs[at]] == out[i] ? out[i] : ABSENT;
        }
        for (size_t at = 0; at < op->output_count; at++) {
            sources[node->outputs[at]] = out[i];
        }
    }
}

/* For a node of a sequence that has another number in the parent, and so another name: the node
 * that stands at the same place among those of that sequence. */
static const graph_node *find_renumbered(const weight_matcher *self, size_t number, size_t origin)
{
    size_t place = 0;
    for (size_t i = 0; i < number; i++) {
        place += self->sequences[i] == self->sequences[number];
    }
    const graph *old = &self->parent->graph;
    for (size_t i = 0; i < old->node_count; i++) {
        if (self->parent_sequences[i] == origin && place-- == 0) {
            return old->nodes[i].op == self->network->nodes[number].op ? &old->nodes[i] : NULL;
        }
    }
    return NULL;
}

static const graph_node *find_by_name(const graph *within, const graph_node *like)
{
    for (const graph_node *node = within->nodes; node < within->nodes + within->node_count;
         node++) {
        if (node->op == like->op && strcmp(node->name, like->name) == 0) {
            return node;
        }
    }
    return NULL;
}

/* The parent's node that `node` continues, or NULL. */
static const graph_node *find_node(const weight_matcher *self, const graph_node *node)
{
    const size_t number = (size_t)(node - self->network->nodes);
    const size_t sequence = self->sequences[number];
    const size_t origin = sequence != ABSENT ? self->origins->sequences[sequence] : ABSENT;
    if (origin == sequence) {
        return find_by_name(&self->parent->graph, node);
    }
    return origin != ABSENT ? find_renumbered(self, number, origin) : NULL;
}

/* Copies what the parent has of a node's weights. With `out` NULL, it only checks their shape. */
static muster_status copy_node(const weight_matcher *self, const graph_node *node, float *out,
                               muster_error *error)
{
    const graph_node *old = find_node(self, node);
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

static muster_status copy_nodes(const model *parent, const graph *network,
                                const column_origins *origins, float *out, muster_error *error)
{
    weight_matcher matcher = {.parent = parent, .network = network, .origins = origins};
    classify_tensors(network, matcher.kinds);
    find_sequences(network, matcher.sequences);
    find_sequences(&parent->graph, matcher.parent_sequences);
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
    SCOPED(column_origins_free) column_origins origins = {0};
    TRY(match_columns(parent, store, &origins, error));
    if (has_same_fields(old, network, origins.fields)) {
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
        network->field_scales[i] =
            origins.fields[i] != ABSENT ? old->field_scales[origins.fields[i]] : fresh;
    }
    return copy_nodes(parent, network, &origins, NULL, error);
}

muster_status inherit_dense(const model *parent, const feature_store *store, const graph *network,
                            weight_initializer how, float *out, muster_error *error)
{
    SCOPED(column_origins_free) column_origins origins = {0};
    TRY(match_columns(parent, store, &origins, error));
    if (has_same_fields(&parent->graph, network, origins.fields)) {
        memcpy(out, parent->dense, network->dense_count * sizeof *out);
        return MUSTER_OK;
    }
    graph_initial_weights(network, how, (range){0, network->dense_count}, out);
    return copy_nodes(parent, network, &origins, out, error);
}
