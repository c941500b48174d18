/* The names and types of a table's columns, and the tables that a caller has given to a job. */
#ifndef MUSTER_INPUT_ARROW_TABLE_H
#define MUSTER_INPUT_ARROW_TABLE_H

#include "base/file.h"
#include "base/job_events.h"
#include "input/arrow_column.h"

#include <pthread.h>

/* A caller's table, or the description of a columnar file. */
typedef struct {
    path name;             /* Stands for the table among a job's paths. */
    strings names;         /* "" for an index that pandas had no name for. */
    strings folded;        /* The names as cell_add_name() spells them. */
    arrow_column *columns; /* One for each name. */

    arrow_stream stream;  /* Empty after its last batch. input/table_batches.h reads it. */
    bool is_begun;        /* A batch has been asked for. */
    pthread_mutex_t lock; /* Held for each call into the stream or one of its batches. */
} arrow_table;

/* Sets the names and the columns of a table that has only its `name`. A columnar file uses such a
 * table, with no stream, to describe itself. Close it even after a failure. */
MUST_USE muster_status arrow_table_describe(arrow_table *self, const arrow_schema *schema,
                                            muster_error *error);
void arrow_table_close(arrow_table *self);

/* The error for a call on the stream of the table `name` that returned `cause`. */
MUST_USE muster_status arrow_stream_fail(arrow_stream *stream, const char *name, int cause,
                                         muster_error *error);

/* Releases `stream` unless it is empty, and leaves it so. */
void arrow_stream_release(arrow_stream *stream);

typedef ARRAY(arrow_table *) arrow_tables;

/* Reads the stream's schema, and appends the table. Takes the stream even if it fails. */
MUST_USE muster_status arrow_tables_add(arrow_tables *list, arrow_stream *stream,
                                        muster_error *error);

/* NULL if `name` is not a table's. Accepts NULL for `list`. */
arrow_table *arrow_tables_find(const arrow_tables *list, const char *name);

/* The most that any of the tables declares of the column `name`, which is spelled as by
 * cell_add_name(). Accepts NULL for `list`. */
arrow_declaration arrow_tables_declare(const arrow_tables *list, const char *name);

void arrow_tables_free(arrow_tables *list);

/* Applies --columns. The table takes the names if there is one for each of its columns, and none
 * is already the name of another. Otherwise it keeps its own, with a warning if they differ. */
MUST_USE muster_status arrow_table_rename(arrow_table *self, const strings *given,
                                          job_events *events, muster_error *error);

/* Fails if a column which the job needs cannot be used. */
MUST_USE muster_status arrow_table_check(const arrow_table *self, size_t column,
                                         muster_error *error);

#endif
