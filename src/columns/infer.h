/* Decides from a sample whether a column holds categories, numbers or times, and says why. */
#ifndef MUSTER_COLUMNS_INFER_H
#define MUSTER_COLUMNS_INFER_H

#include "columns/advice.h"
#include "columns/bins.h"

typedef struct {
    field field;             /* Its name is an input, and so is its kind if `is_given`. */
    bool is_given;           /* An input: a flag or a table fixes the kind. */
    bool is_categorical;     /* An input: the column's type says that it holds categories. */
    number_encoding numbers; /* An input. */
    bool keeps_place; /* An input: an earlier model has fixed the field's section of a row. */
    /* An input: the number as an earlier model has it, if its bins may be split. Or NULL. */
    const field *earlier;
    bool is_split;   /* They have been: see bins_split(). */
    size_t distinct; /* Values in the sample. */
    size_t missing;  /* Rows of the sample without a value. */
    column_notes notes;
} inference;

/* Whether a column's name, as cell_add_name() spells it, is like user_id or sku. */
bool infer_is_named_like_id(const char *name);

/* How many other cells are taken for mistakes among so many numbers or times. The encoder then
 * reports them with their lines. */
size_t infer_tolerated_mistakes(size_t values);

MUST_USE muster_status infer_column(const sample *from, size_t column, cell_rules rules,
                                    inference *out, muster_error *error);

#endif
