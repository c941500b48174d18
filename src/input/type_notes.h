/* What an input's tables and columnar files have shown of their columns, over all passes. It lets
 * a column's type decide its kind, and gives each warning once. Any thread may call these. */
#ifndef MUSTER_INPUT_TYPE_NOTES_H
#define MUSTER_INPUT_TYPE_NOTES_H

#include "input/arrow_table.h"

typedef struct type_notes type_notes;

MUST_USE muster_status type_notes_create(type_notes **out, muster_error *error);

/* Notes the types of a file's columns. `table` describes `schema`, which may be NULL, and
 * `file_name` is borrowed. It warns of a column among `positions` whose values cannot match those
 * of an earlier file. */
MUST_USE muster_status type_notes_add_file(type_notes *self, const char *file_name,
                                           const arrow_table *table, const arrow_schema *schema,
                                           const u32_array *positions, job_events *events,
                                           muster_error *error);

/* Notes what `read` found in the values of the column `name`, which is at `position` in
 * its file. */
void type_notes_add_values(type_notes *self, const char *file_name, size_t position,
                           const char *name, const arrow_column *read, job_events *events);

/* As arrow_tables_declare(), for the files that have been opened. */
arrow_declaration type_notes_declare(type_notes *self, const char *name);

/* For a column that is read as lists of ids, once it has been read. Warns if its lists held
 * fractions. */
void type_notes_warn_of_fractions(type_notes *self, const char *name, job_events *events);

/* Accepts NULL. */
void type_notes_free(type_notes *self);

#endif
