/* The part of an ONNX graph that leads from the fields' values to its outputs: the nodes of the
 * model's graph, and then each head's link. */
#ifndef MUSTER_ONNX_NETWORK_H
#define MUSTER_ONNX_NETWORK_H

#include "onnx/fields.h"

/* Refuses a graph that has an op with no translation, and names the op. */
MUST_USE muster_status onnx_check_ops(const graph *of, muster_error *error);

/* The model's ops must have been checked. The graph borrows its weights. */
void onnx_add_network(onnx_builder *b, const model *of, const onnx_fields *fields);

#endif
