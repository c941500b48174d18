/* What the caller of an exported graph must do, because the graph cannot. */
#ifndef MUSTER_ONNX_ADVICE_H
#define MUSTER_ONNX_ADVICE_H

#include "onnx/vocabulary.h"

/* Appends one sentence for each thing that applies to the model's columns. */
MUST_USE muster_status onnx_list_advice(const vocabulary *found, strings *out, muster_error *error);

/* Warns of the data's cells for which the graph, given them as they are, differs from `predict`. */
void onnx_warn_of_cells(const vocabulary *found, job_events *events);

#endif
