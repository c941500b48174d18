/* The rows that `muster predict` writes: the kept columns, the predictions and their explanations.
 * They are CSV text, or for Parquet the cells that lake/module.h describes. */
#ifndef MUSTER_COMMANDS_PREDICTION_TEXT_H
#define MUSTER_COMMANDS_PREDICTION_TEXT_H

#include "score/scorer.h"

/* Set the first three fields, and leave the others zero. */
typedef struct {
    bool escapes_formulas; /* From --escape-formulas. */
    bool is_parquet;       /* Cells have their length before them, and numbers are floats. */
    size_t reasons;        /* From --explain, or 0. prediction_text_header() lowers it to fit. */

    strings names;                /* Of the output's columns. */
    atomic_size_t formulas;       /* Cells and names that were copied without an escape. */
    atomic_size_t formula_column; /* The first column that had one of them. */
} prediction_text;

/* Lists the names, and for CSV appends the header's line. Call it once, before the
 * other functions. */
MUST_USE muster_status prediction_text_header(prediction_text *self, const scorer *from,
                                              byte_array *out, muster_error *error);

/* Whether the output's column number `column` holds numbers. */
bool prediction_text_is_number(const prediction_text *self, const scorer *from, size_t column);

/* Sets scored->text to a line for each row of the chunk. Any thread may call it. */
MUST_USE muster_status prediction_text_rows(prediction_text *self, const scorer *from,
                                            scan_chunk *chunk, scored_chunk *scored,
                                            muster_error *error);

/* Warns of the cells that a spreadsheet would run as formulas, if there were any. */
void prediction_text_report(const prediction_text *self, job_events *events);

void prediction_text_free(prediction_text *self);

#endif
