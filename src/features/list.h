/* Splits the cell of a multi column into its values: a|b|c, or a list in brackets as Python, JSON,
 * NumPy, Spark and PostgreSQL print it. */
#ifndef MUSTER_FEATURES_LIST_H
#define MUSTER_FEATURES_LIST_H

#include "cell/cell.h"

#define LIST_USUAL_SEPARATOR "|"

typedef struct {
    span rest;         /* What has not been read. The list ends when this is empty. */
    span separator;    /* Empty if white space separates the values. */
    bool is_bracketed; /* Then a value may be in quotes. */
    span untrimmed;    /* The latest value, with any spaces that it had within its quotes. */
} list_reader;

/* Borrows the trimmed cell `text`. Under RULES_1, brackets are ordinary text. */
list_reader list_open(span text, cell_rules rules);

/* Gives the next value, trimmed and without its quotes. It may be empty, and may borrow from
 * `scratch`. */
MUST_USE muster_status list_next(list_reader *self, span *value, byte_array *scratch,
                                 muster_error *error);

/* Sets *out to what --list-separator `given` means, or refuses it. The caller frees *out. */
MUST_USE muster_status list_read_separator(const char *given, char **out, muster_error *error);

#endif
