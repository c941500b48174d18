/* Looks in the sample for signs that a column is not read as its author meant. What it finds
 * changes no key: it only gives advice that names a flag. */
#ifndef MUSTER_COLUMNS_ADVICE_H
#define MUSTER_COLUMNS_ADVICE_H

#include "columns/sample.h"
#include "features/schema.h"

/* What the table of columns says of one. Starts as all zeros. */
typedef struct {
    char text[400];
    bool needs_a_look; /* The text has advice that the user should read. */
    char advice[400];  /* That advice alone, with "…" in place of every cell and figure. */
} column_notes;

#define NOTES_APPEND(notes, ...) text_append((notes)->text, sizeof(notes)->text, __VA_ARGS__)
/* Adds a sentence after those that are there. */
#define NOTES_ADD(notes, ...)                                                                      \
    (NOTES_APPEND(notes, "%s", (notes)->text[0] != '\0' ? "; " : ""),                              \
     NOTES_APPEND(notes, __VA_ARGS__))
/* Adds a sentence, and marks the column. */
#define ADVISE(notes, ...) (advice_mark(notes, __VA_ARGS__), NOTES_ADD(notes, __VA_ARGS__))

/* Marks the column, and adds `format` to its `advice`. It reads none of the other arguments. */
void advice_mark(column_notes *notes, const char *format, ...);

/* Whether NA or None, which count as missing, look like real values of a category column. */
void advice_on_missing(const sample *from, size_t column, cell_rules rules, column_notes *out);

/* Whether a column that is not multi holds lists. */
void advice_on_single_values(const sample *from, size_t column, column_notes *out);

/* Whether the lists of a multi column have another separator than `rules` say. */
void advice_on_separator(const sample *from, size_t column, cell_rules rules, column_notes *out);

/* Whether a column of `distinct` whole numbers is a saved row index. */
void advice_on_row_index(const sample *from, size_t column, size_t distinct, column_notes *out);

/* Whether a column of whole numbers holds ids that were rounded. */
void advice_on_rounding(const sample *from, size_t column, column_notes *out);

/* Whether float32 would merge two of the ascending `values` that an edge of `binned` parts. */
void advice_on_precision(const double *values, size_t count, const field *binned,
                         column_notes *out);

/* Whether two distinct `values` differ only as column names may, such as Oslo and OSLO. They stay
 * apart, since in ids the case often counts. */
MUST_USE muster_status advice_on_spelling(const span *values, size_t count, cell_rules rules,
                                          column_notes *out, muster_error *error);

#endif
