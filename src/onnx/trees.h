/* The part of an ONNX graph that leads from the codes of a row's cells to its logit under a forest.
 * Every row goes down every tree side by side, one level at a time. */
#ifndef MUSTER_ONNX_TREES_H
#define MUSTER_ONNX_TREES_H

#include "model/model.h"
#include "onnx/builder.h"

/* Refuses a model with a column whose codes the graph cannot find, and names the column. */
MUST_USE muster_status onnx_check_trees(const model *of, muster_error *error);

/* `codes` is [N][any count][1] floats, with 0 for no code. Gives [N][1]. The graph borrows from
 * `of`. */
onnx_value onnx_add_trees(onnx_builder *b, const forest *of, onnx_value codes);

#endif
