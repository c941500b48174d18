/* The first pass over training data: makes the schema, and shows it as a "columns" event. */
#ifndef MUSTER_COLUMNS_SCHEMA_INFERENCE_H
#define MUSTER_COLUMNS_SCHEMA_INFERENCE_H

#include "columns/column_flags.h"
#include "features/schema.h"
#include "input/input.h"

/* Fills `out`, which has only its rules and spellings so far, and counts the input's rows, bad ones
 * too. With a `parent`, its heads and fields are kept as they are, and a flag that contradicts it
 * is refused. Only a column that has had nothing to learn from is inferred anew. */
MUST_USE muster_status infer_schema(const input *from, const column_flags *flags,
                                    const schema *parent, schema *out, uint64_t *rows,
                                    muster_error *error);

/* Appends the names of the first file's columns to `out`, as cell_add_name() spells them. `known`
 * is one of them in the user's spelling, by which the header row is found, or NULL. */
MUST_USE muster_status list_input_columns(const input *from, const char *known, strings *out,
                                          muster_error *error);

#endif
