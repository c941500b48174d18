/* The part of an ONNX graph that leads from its inputs to the value of each field, as the feature
 * store and graph/slice.h do. A value is a linear weight and an embedding: 1 + dim floats. */
#ifndef MUSTER_ONNX_FIELDS_H
#define MUSTER_ONNX_FIELDS_H

#include "onnx/builder.h"
#include "onnx/vocabulary.h"

/* Every row has SEQUENCE_MAX_EVENTS places for events, with the latest first. For two towers
 * without a time, it has as many as the longest history needs, in no order. */
typedef struct {
    onnx_value events;   /* [N][places][1 + dim] the value of each event's item */
    onnx_value is_event; /* [N][places][1] whether the place holds an event */
    onnx_value own_item; /* [N][1 + dim] the value of the row's own item */
} onnx_sequence;

typedef struct {
    onnx_value values; /* [N][fields][1 + dim], or NULL if the graph has no fields */
    onnx_sequence sequences[MAX_SEQUENCES];
    onnx_value unreadable; /* [N] true for a row with a cell that cannot be read. May be NULL. */
} onnx_fields;

/* The name of a column's input. It is the column's own, unless an output has that name. */
path onnx_input_name(const column_vocabulary *column, const model *of);

/* Adds the inputs and all that `out` needs. The graph borrows from `found`, which it tells of the
 * ids that the side tables' rows bring in. */
MUST_USE muster_status onnx_add_fields(onnx_builder *b, vocabulary *found, onnx_fields *out,
                                       muster_error *error);

#endif
