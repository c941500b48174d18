/* One party's rows for a join, grouped by id, in the order of the ids' hashes. Both parties have
 * that order in common, whatever the order of their files. */
#ifndef MUSTER_JOIN_ID_INDEX_H
#define MUSTER_JOIN_ID_INDEX_H

#include "base/sorter.h"
#include "input/input.h"
#include "join/id_columns.h"

typedef enum {
    REPEATS_REFUSED, /* An id that repeats is an error. */
    REPEATS_DROPPED, /* An id's first row stands for it. */
    REPEATS_TIMED,   /* Each row is an event. */
} repeat_rule;

/* Everything is borrowed. `time` and `carried` are as the user spells them. */
typedef struct {
    const id_columns *id;
    const char *time;       /* Or NULL. */
    const strings *carried; /* The columns whose cells each row carries. */
    repeat_rule repeats;
    bool keeps_rows_without_id; /* They are set aside, and are not bad rows. */
    const char *directory;      /* For the scratch file. */
    uint64_t max_bytes;         /* Rows beyond this go to that file. */
} id_index_plan;

/* A row. Its text is its id, a cell and a NUL for each of `carried`, and a line of CSV. */
typedef struct {
    int64_t time;     /* In microseconds since 1970, or 0 without --time. */
    uint64_t line;    /* In its file, for messages. */
    const char *file; /* Borrowed from the input. */
    uint32_t id_size;
    uint32_t carried_size;
    uint64_t csv_size;
    char text[];
} id_index_row;

static inline span id_index_row_id(const id_index_row *row)
{
    return (span){row->text, row->id_size};
}

static inline span id_index_row_csv(const id_index_row *row)
{
    return (span){row->text + row->id_size + row->carried_size, row->csv_size};
}

/* Starts as all zeros. */
typedef struct {
    repeat_rule repeats;
    strings columns;
    const id_columns *id; /* The plan's. */
    size_t id_column;     /* The place of the id's first column among `columns`. */
    uint64_t rows_read;   /* Without bad ones. */
    uint64_t skipped_rows;
    uint64_t ids;          /* How many are distinct. */
    uint64_t fingerprint;  /* A hash of the column names, the rows, and which of them lack an id. */
    rules_version rules;   /* Those under which the input was read. */
    uint64_t expanded_ids; /* Cells of ids in exponent form, which are matched as plain digits. */
    sorter sorter;         /* The id_index_rows, by their ids' hashes. */
    sorter without_id; /* The id_index_rows that the plan keeps, in order of their CSV's hash. */

    wide_key key;                     /* The hash of the id that id_index_next() found. */
    uint64_t number;                  /* That id's number in the order. */
    ARRAY(const id_index_row *) rows; /* That id's rows, in order of time and then of content. */
} id_index;

/* Borrows the input's file names until id_index_free(). */
MUST_USE muster_status id_index_read(id_index *self, const input *from, const id_index_plan *plan,
                                     muster_error *error);

/* Goes back to before the first id. */
void id_index_rewind(id_index *self);

/* Moves to the next id. There are `ids` of them. */
MUST_USE muster_status id_index_next(id_index *self, muster_error *error);

void id_index_free(id_index *self);

#endif
