/* A caller's Arrow stream, as the rows of a delimited file with no header.
 *
 * Turning values into text costs time, but leaves one reader of cells. That is why a table and its
 * CSV give the same model, and will whatever that reader learns. */
#ifndef MUSTER_INPUT_ARROW_TABLE_H
#define MUSTER_INPUT_ARROW_TABLE_H

#include "base/file.h"
#include "base/job_events.h"
#include "input/arrow_column.h"
#include "input/csv.h"

/* ASCII's unit and record separators: few values need quotes, and a line's number is its row's. */
#define ARROW_DIALECT ((csv_dialect){'\x1f', '\x1e'})

/* One thread at a time. */
typedef struct {
    path name;      /* Stands for the table among a job's paths. */
    strings names;  /* "" for an index that pandas had no name for. */
    strings folded; /* The names as cell_add_name() spells them. */
    arrow_column *columns;
    rules_version rules; /* Those of the input that reads it, which decide how a list is written. */

    arrow_stream stream; /* Empty after its last batch. */
    arrow_array batch;
    int64_t next_row; /* Of the batch. */
    byte_array text;  /* Made, and from `text_from` on not yet read. */
    size_t text_from;
    bool is_begun;
    bool has_warned_of_rounding;
} arrow_table;

/* Sets the names and the columns of a table that has only its `name`. A columnar file uses such a
 * table, with no stream, to describe itself. Close it even after a failure. */
MUST_USE muster_status arrow_table_describe(arrow_table *self, const arrow_schema *schema,
                                            muster_error *error);
void arrow_table_close(arrow_table *self);

/* The error for a call on the stream of the table `name` that returned `cause`. */
MUST_USE muster_status arrow_stream_fail(arrow_stream *stream, const char *name, int cause,
                                         muster_error *error);

/* The warnings for a column that has `has_fraction`, and for one that has `has_rounded_whole`. */
void arrow_warn_of_fractions(const char *table, size_t column, const char *name,
                             job_events *events);
void arrow_warn_of_rounding(const char *table, size_t column, const char *name, job_events *events);

typedef ARRAY(arrow_table *) arrow_tables;

/* Reads the stream's schema, and appends the table. Takes the stream even if it fails. */
MUST_USE muster_status arrow_tables_add(arrow_tables *list, arrow_stream *stream,
                                        muster_error *error);

/* NULL if `name` is not a table's. Accepts NULL for `list`. */
arrow_table *arrow_tables_find(const arrow_tables *list, const char *name);

/* The most that any of the tables declares of the column `name`, which is spelled as by
 * cell_add_name(). Accepts NULL for `list`. */
arrow_declaration arrow_tables_declare(const arrow_tables *list, const char *name);

/* For a column that is read as lists of ids, once it has been read. Warns if a table's lists in it
 * held fractions. Accepts NULL for `list`. */
void arrow_tables_warn_of_fractions(const arrow_tables *list, const char *name, job_events *events);

void arrow_tables_free(arrow_tables *list);

/* Applies --columns. The table takes the names if there is one for each of its columns, and none
 * is already the name of another. Otherwise it keeps its own, with a warning if they differ. */
MUST_USE muster_status arrow_table_rename(arrow_table *self, const strings *given,
                                          job_events *events, muster_error *error);

/* Starts the only pass that a stream allows. */
MUST_USE muster_status arrow_table_begin(arrow_table *self, muster_error *error);

/* Gives `size` bytes, or fewer at the end. */
MUST_USE muster_status arrow_table_read(arrow_table *self, const job_events *events, char *data,
                                        size_t size, size_t *count, muster_error *error);

/* Fails if the rows read so far show that a column which the job needs cannot be used. */
MUST_USE muster_status arrow_table_check(arrow_table *self, size_t column, job_events *events,
                                         muster_error *error);

#endif
