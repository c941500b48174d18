/* Cells that a spreadsheet would run as formulas when it opens a CSV file. */
#ifndef MUSTER_INPUT_FORMULA_H
#define MUSTER_INPUT_FORMULA_H

#include "base/array.h"
#include "base/job_events.h"
#include "base/text.h"

/* Whether `content` begins with a tab or a carriage return, or, after any white space, with one of
 * = + - @ or its full-width form. A signed number and a lone hyphen are not formulas. */
bool formula_is_in(span content);

/* As csv_write_cell(), but with a ' before the content, which makes it text to a spreadsheet. */
MUST_USE muster_status formula_write_escaped(byte_array *out, span content, muster_error *error);

/* Writes users' text as cells, and escapes or counts the formulas among them. */
typedef struct {
    bool escapes;       /* From --escape-formulas. */
    uint64_t unescaped; /* The formulas that were written as they are. */
} formula_guard;

/* Appends a cell, with no separator after it. */
MUST_USE muster_status formula_guard_write(formula_guard *self, byte_array *out, span content,
                                           muster_error *error);

/* Warns of the formulas that were not escaped, if there were any. */
void formula_guard_report(const formula_guard *self, job_events *events);

#endif
