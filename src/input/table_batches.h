/* The batches of a caller's table, for one pass or for many.
 *
 * A stream gives each batch once. To be read again they are held, which costs nothing if the caller
 * holds the table anyway. But a stream may also make its batches as it goes, and be larger than
 * memory, so those beyond a limit are copied to a scratch file and released. */
#ifndef MUSTER_INPUT_TABLE_BATCHES_H
#define MUSTER_INPUT_TABLE_BATCHES_H

#include "input/arrow_table.h"
#include "input/batch.h"

typedef struct kept_batches kept_batches;

/* A place among a table's batches. Set the first four fields, which are borrowed. */
typedef struct {
    arrow_table *table;       /* Whose batches they are. */
    const kept_batches *kept; /* NULL to read the table's stream. */
    rules_version rules;      /* They decide how a list is copied. */
    const job_events *events; /* Say when to stop. */
    size_t taken;             /* How many batches have been given. */
    uint64_t rows;            /* How many the stream has given. */
    uint64_t offset;          /* Of the next one in the scratch file. */
} table_pass;

/* Sets *out to the next batch, with all of the table's columns, or to NULL after the last.
 * `earlier` is the one before it, or NULL. */
MUST_USE muster_status table_pass_next(table_pass *self, const shared_batch *earlier,
                                       shared_batch **out, muster_error *error);

/* Reads the table's stream to its end. It holds the first batch, and further ones while they fit in
 * *room, which it lowers. The rest go to `directory`. Free *out even after a failure. */
MUST_USE muster_status table_pass_keep(table_pass *self, uint64_t *room, const char *directory,
                                       kept_batches **out, muster_error *error);

/* Accepts NULL. */
void kept_batches_free(kept_batches *self);

#endif
