/* A graph as JSON, for model files and for workers. docs/formats.md describes the form. */
#ifndef MUSTER_GRAPH_GRAPH_JSON_H
#define MUSTER_GRAPH_GRAPH_JSON_H

#include "base/json.h"
#include "graph/graph.h"

/* NULL if memory runs out. */
json_t *graph_to_json(const graph *self);

/* Builds the graph again, for rows of `fields` fields, with all of the builder's checks. An op that
 * this release does not have is MUSTER_INVALID, and any other fault is MUSTER_DAMAGED. The caller
 * checks out->sequences and graph_heads() against its rows. */
MUST_USE muster_status graph_from_json(graph *out, const json_t *from, size_t fields,
                                       muster_error *error);

#endif
