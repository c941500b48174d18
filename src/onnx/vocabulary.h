/* The texts that a model's ids stand for. A model keeps only hashes, so the texts are found by
 * reading data again. Only texts that mean something to the model are kept, so memory grows with
 * the model and not with the data. */
#ifndef MUSTER_ONNX_VOCABULARY_H
#define MUSTER_ONNX_VOCABULARY_H

#include "score/engine.h"

#define HOURS 24
#define WEEKDAYS 7

/* The entries that every column begins with. */
enum {
    ENTRY_UNKNOWN, /* Any value that the model has not learned. Its weights are zero. */
    ENTRY_MISSING,
    /* A category or a list goes on with its values, in the order in which they were found. A number
     * goes on with its bins and, if it is smooth, its knots and its normal score. A time goes on
     * with 24 hours, 7 weekdays and its periods or days. A vector goes on with its places. */
    ENTRY_FIRST,
};

/* One way to write an entry's value. */
typedef struct {
    size_t start;   /* Of its bytes in the column's `texts`. */
    uint32_t size;  /* In bytes. */
    uint32_t entry; /* The entry that it stands for. */
    uint32_t next;  /* 1 more than the number of that entry's next spelling, or 0. */
} spelling;

typedef struct column_vocabulary {
    const field *field;
    const char *name; /* As score/row_columns.h has it. */
    side_role side;   /* The side table that has the column, or SIDE_COUNT for the main data. */
    field_hasher hasher;
    /* Where its values are listed: here or, for a sequence, in the column whose values it has. */
    struct column_vocabulary *space;
    const side_table *rows[SIDE_COUNT]; /* The side tables whose ids its values are, or NULL. */
    u32_array row_entries[SIDE_COUNT];  /* The entry of each of those tables' rows, or 0. */

    u64_array keys;            /* Of each entry. */
    u32_array first_spellings; /* For each entry, 1 more than the number of its first, or 0. */
    ARRAY(spelling) spellings; /* In the order in which they were found. */
    byte_array texts;
    ARRAY(int64_t) days; /* Those that a time keeps, counted from 1970. */

    bool has_brackets;        /* Its lists may be in brackets. */
    uint64_t misbinned_cells; /* Numbers that fall into another bin as a float32. */
} column_vocabulary;

/* Starts as all zeros. */
typedef struct {
    const model *model;
    ARRAY(column_vocabulary) columns; /* In the order of a completed row's cells. */
    uint32_t *id_entries; /* For each of the model's ids, its entry, or 0 if not found. */
    uint64_t found_ids;
    cell_scratch scratch;
} vocabulary;

/* Borrows from `of`. Free `self` even after a failure. */
MUST_USE muster_status vocabulary_open(vocabulary *self, const engine *of, muster_error *error);

/* Adds the cells of a chunk that was scanned for the engine's encoder. */
MUST_USE muster_status vocabulary_add_chunk(vocabulary *self, scan_chunk *chunk,
                                            muster_error *error);

/* Adds the ids of a side table's file, and the values of its other columns. */
MUST_USE muster_status vocabulary_add_side_file(vocabulary *self, side_role role, const input *from,
                                                muster_error *error);

/* Adds the spellings of missing values and of booleans that the data did not have. Call it last, so
 * that each entry's first spelling is the user's. */
MUST_USE muster_status vocabulary_finish(vocabulary *self, muster_error *error);

/* Counts the id of `key` as found, though its text may not be known. */
void vocabulary_mark_found(vocabulary *self, uint64_t key);

/* The column of the main data that has this name, which must exist. */
column_vocabulary *vocabulary_find(const vocabulary *self, const char *name);

/* How many rows of a side table have an id that was found. */
uint64_t vocabulary_found_rows(const vocabulary *self, side_role role);

static inline span spelling_text(const column_vocabulary *column, const spelling *of)
{
    return (span){.data = column->texts.at + of->start, .size = of->size};
}

/* Whether the column's entries are values that the data must name. */
static inline bool column_has_values(const column_vocabulary *column)
{
    return column->field->kind == FIELD_CATEGORY || column->field->kind == FIELD_MULTI;
}

void vocabulary_free(vocabulary *self);

#endif
