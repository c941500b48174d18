/* The parts of an ONNX graph that read cells as the encoder does (features/hasher.h). They turn
 * inputs into entries of a column's vocabulary, and into the weights of those entries. N is the
 * number of rows, and K that of the columns. */
#ifndef MUSTER_ONNX_CELLS_H
#define MUSTER_ONNX_CELLS_H

#include "onnx/builder.h"
#include "onnx/vocabulary.h"

/* A column of the main data, as the graph has it. */
typedef struct {
    const column_vocabulary *of;
    onnx_value input;  /* [N] its cells */
    int64_t first_row; /* Where its entries begin in the table that it is looked up in. */
} onnx_column;

/* What the graph makes of some cells. A function sets only the fields that its comment names. */
typedef struct {
    onnx_value rows;       /* Integers: rows of the table. */
    onnx_value weights;    /* Floats: how much each of them counts. */
    onnx_value unreadable; /* [N] true where the graph cannot read the cell, or NULL if it can. */
} onnx_cells;

/* onnx/text_cells.c has the functions below. */

/* Maps strings of any shape to their entries, each with `first_row` added. */
onnx_value onnx_read_values(onnx_builder *b, onnx_value texts, const column_vocabulary *of,
                            int64_t first_row);

/* Splits lists. `rows` is [N][L], for some L of at least 1, and is padded with ENTRY_MISSING. Sets
 * `unreadable`. */
onnx_cells onnx_read_lists(onnx_builder *b, const onnx_column *column);

/* Reads times as lists of their hour, weekday and day. Sets the same fields. */
onnx_cells onnx_read_times(onnx_builder *b, const onnx_column *column);

/* Reads vectors. `weights` is [N][length], centred and scaled. Sets `unreadable`. */
onnx_cells onnx_read_vectors(onnx_builder *b, const onnx_column *column);

/* onnx/number_cells.c has the functions below. They read all their columns at once, since a row's
 * time in a runtime depends mostly on the number of nodes. */

/* Gives [N][K]: the table row of each number's bin. */
onnx_value onnx_read_bins(onnx_builder *b, const onnx_column *const *columns, size_t count);

/* Reads smooth numbers. `rows` and `weights` are both [N][K][SMOOTH_MEMBERS]. */
onnx_cells onnx_read_smooth_numbers(onnx_builder *b, const onnx_column *const *columns,
                                    size_t count);

#endif
