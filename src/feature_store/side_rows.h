/* Encodes the rows of one side table's file, and puts them in order of their ids' keys. */
#ifndef MUSTER_FEATURE_STORE_SIDE_ROWS_H
#define MUSTER_FEATURE_STORE_SIDE_ROWS_H

#include "feature_store/id_names.h"
#include "feature_store/side_data.h"

/* Everything is borrowed. */
typedef struct {
    side_role role;
    const input *from;        /* It can be read again. NULL if there is no file. */
    const schema *main;       /* Its user or item column gives the ids their keys. */
    const side_data *earlier; /* Rows that are kept unless the file has their ids. */
    uint64_t memory_bytes;    /* A table that takes more while it is read is refused. */
    id_collector *names;      /* Gets the file's ids as they are written, unless it is NULL. */
} side_rows_plan;

/* Fills the table of `out`, which has its schema. An id may repeat only with the same cells. */
MUST_USE muster_status side_rows_read(side_data *out, const side_rows_plan *plan,
                                      muster_error *error);

#endif
