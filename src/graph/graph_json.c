#include "graph/graph_json.h"

#include "base/text.h"
#include "graph/builder.h"
#include "graph/op.h"

#include <stdio.h>

/* Consumes both. Gives NULL, and frees the list, if memory has run out. */
static json_t *appended(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) != 0) {
        json_decref(list);
        return NULL;
    }
    return list;
}

static json_t *ids_to_json(const tensor_id *ids, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        list = appended(list, json_integer((json_int_t)ids[i]));
    }
    return list;
}

/* NULL for a number that the op does not have, which json_pack() then leaves out. */
static json_t *choice_to_json(bool is_had, size_t number)
{
    return is_had ? json_integer((json_int_t)number) : NULL;
}

static json_t *node_to_json(const graph_node *node)
{
    const op_definition *op = OPS[node->op];
    return json_pack("{ss so so so* so* so* so* ss*}", "op", op->name, "inputs",
                     ids_to_json(node->inputs, op->input_count), "outputs",
                     ids_to_json(node->outputs, op->output_count), "units",
                     choice_to_json(op->has_units, node->units), "groups",
                     choice_to_json(op->has_groups, node->groups), "sequence",
                     choice_to_json(op->has_sequence, node->sequence), "factor",
                     choice_to_json(op->has_factor, node->factor), "name",
                     op->weights != WEIGHTS_NONE ? node->name : NULL);
}

json_t *graph_to_json(const graph *self)
{
    json_t *nodes = json_array();
    for (size_t i = 0; i < self->node_count; i++) {
        nodes = appended(nodes, node_to_json(&self->nodes[i]));
    }
    json_t *scales = self->has_field_scales ? json_array() : NULL;
    for (size_t i = 0; scales != NULL && i < self->fields; i++) {
        scales = appended(scales, json_real(self->field_scales[i]));
    }
    return json_pack("{sI so* so so sI}", "dim", (json_int_t)self->dim, "field_scales", scales,
                     "nodes", nodes, "cuts", ids_to_json(self->cuts, self->cut_count), "logit",
                     (json_int_t)self->logit);
}

static tensor_id id_at(const json_t *list, size_t index)
{
    return (tensor_id)json_integer_value(json_array_get(list, index));
}

static muster_status add_node(graph_builder *g, const json_t *from, muster_error *error)
{
    const char *op_name = json_text_at(from, "op");
    graph_node node = {.units = json_count_at(from, "units"),
                       .groups = json_count_at(from, "groups"),
                       .sequence = json_count_at(from, "sequence"),
                       .factor = json_count_at(from, "factor")};
    while (node.op < OP_COUNT && strcmp(OPS[node.op]->name, op_name) != 0) {
        node.op++;
    }
    if (node.op == OP_COUNT) {
        return FAIL(error, MUSTER_INVALID,
                    "its graph has the op \"%s\", which this Muster does not know; upgrade Muster",
                    text_excerpt(span_of(op_name)).text);
    }
    for (size_t i = 0; i < OPS[node.op]->input_count; i++) {
        node.inputs[i] = id_at(json_object_get(from, "inputs"), i);
    }
    snprintf(node.name, sizeof node.name, "%s", json_text_at(from, "name"));
    graph_add_node(g, &node);
    return MUSTER_OK;
}

static bool is_written_as(const graph *self, const json_t *text)
{
    json_auto_t *own = graph_to_json(self);
    return json_equal(own, text);
}

muster_status graph_from_json(graph *out, const json_t *from, size_t fields, muster_error *error)
{
    const json_t *nodes = json_object_get(from, "nodes");
    const json_t *cuts = json_object_get(from, "cuts");
    graph_builder g = graph_begin(out, fields, MIN(json_count_at(from, "dim"), KERNEL_MAX_DIM));
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        TRY(add_node(&g, json_array_get(nodes, i), error));
    }
    for (size_t i = 0; i < json_array_size(cuts); i++) {
        graph_cut(&g, id_at(cuts, i));
    }
    if (graph_finish(&g, json_count_at(from, "logit"), error) != MUSTER_OK) {
        return FAIL(error, MUSTER_DAMAGED, "its graph is malformed: %s", error->text);
    }
    const json_t *scales = json_object_get(from, "field_scales");
    out->has_field_scales = scales != NULL && fields <= GRAPH_MAX_SCALED_FIELDS;
    for (size_t i = 0; out->has_field_scales && i < fields; i++) {
        out->field_scales[i] = (float)MAX(0, MIN(json_real_value(json_array_get(scales, i)), 1));
    }
    /* This finds whatever was passed over or cut short above. */
    return is_written_as(out, from) ? MUSTER_OK
                                    : FAIL(error, MUSTER_DAMAGED, "its graph is malformed");
}
