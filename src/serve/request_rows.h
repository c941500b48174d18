/* The rows of one request, as the text of cells that the engine takes. A value gets the text that
 * it would have in a CSV file, so a row scores as it does there. */
#ifndef MUSTER_SERVE_REQUEST_ROWS_H
#define MUSTER_SERVE_REQUEST_ROWS_H

#include "features/schema.h"
#include "serve/json_reader.h"

#define NO_COLUMN UINT32_MAX

/* A key that a request has used, and the column that it names. */
typedef struct {
    char text[56];
    uint32_t stored_size; /* One more than the size of the text, or 0 in an empty slot. */
    uint32_t column;      /* Its field's number, or NO_COLUMN. */
} known_key;

/* Set `schema`, and leave the other fields zero. It can be reused for that schema. */
typedef struct {
    const schema *schema; /* Borrowed. */
    /* A hash table. Names match whatever their case and spacing, which is slow to work out. */
    ARRAY(known_key) keys;
    size_t known_keys; /* How many of its slots are in use. */

    size_t count;              /* Of the rows. */
    byte_array text;           /* The cells, each with a NUL after it. The first byte is unused. */
    u32_array starts;          /* [count][fields] where each cell begins, or 0 if it is absent. */
    ARRAY(const char *) cells; /* [count][fields] as request_rows_cells() gives them. */
} request_rows;

/* Starts again, with `count` rows whose cells are all absent. */
MUST_USE muster_status request_rows_begin(request_rows *self, size_t count, muster_error *error);

/* Sets *column to the number of the field that `key` names, or to NO_COLUMN. */
MUST_USE muster_status request_rows_find(request_rows *self, span key, uint32_t *column,
                                         muster_error *error);

static inline bool request_rows_has(const request_rows *self, size_t row, size_t column)
{
    return self->starts.at[row * self->schema->fields.count + column] != 0;
}

/* Sets a cell to one value. Here and below, a failure names the column but not the row. */
MUST_USE muster_status request_rows_set(request_rows *self, size_t row, size_t column, span value,
                                        muster_error *error);

/* Sets value number `index` of a cell that is a list of `count` values. Call it for each of them in
 * turn, with no other cell in between. */
MUST_USE muster_status request_rows_set_in_list(request_rows *self, size_t row, size_t column,
                                                span value, size_t index, size_t count,
                                                muster_error *error);

/* Sets a row's cells from a JSON object. Keys that name no column are ignored. */
MUST_USE muster_status request_rows_read(request_rows *self, size_t row,
                                         const request_value *object, muster_error *error);

/* Fails if a column that the model needs is absent from both `row` and `defaults`, which may be the
 * same row. */
MUST_USE muster_status request_rows_check(const request_rows *self, size_t row, size_t defaults,
                                          muster_error *error);

/* [count][fields], with NULL for an absent cell. Valid until a cell is set. */
const char *const *request_rows_cells(request_rows *self);

/* Whether the field's cells hold several values. */
static inline bool field_is_list(const field *of)
{
    return of->kind == FIELD_MULTI || of->kind == FIELD_VECTOR || of->kind == FIELD_SEQUENCE;
}

void request_rows_free(request_rows *self);

#endif
