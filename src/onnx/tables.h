/* The constant tables in which an ONNX graph looks values up. A value is 1 + dim floats. */
#ifndef MUSTER_ONNX_TABLES_H
#define MUSTER_ONNX_TABLES_H

#include "onnx/cells.h"

/* [entries][1 + dim]: the entries of the columns, one column after another. Sets each column's
 * `first_row`. */
onnx_value onnx_entry_table(onnx_builder *b, const model *of, onnx_column *const *columns,
                            size_t count);

/* The two functions below pool the side tables' cells ahead of time, since those never change. They
 * mark the ids in those cells as found. */

/* [entries][1 + dim]: each entry of `space` as an item of a sequence. */
MUST_USE muster_status onnx_item_table(onnx_builder *b, vocabulary *found,
                                       const column_vocabulary *space, onnx_value *out,
                                       muster_error *error);

/* [entries][fields][1 + dim]: for each entry of the side table's id column, the values of that
 * table's fields, in the order of its schema. */
MUST_USE muster_status onnx_side_table(onnx_builder *b, vocabulary *found, side_role role,
                                       onnx_value *out, muster_error *error);

#endif
