/* The columns of --id, and how a row's cells in them become the id that is matched.
 *
 * Each cell gets its one spelling (cell_spell()), and then goes through its column's rules of
 * --normalize. The id of one column is that text. The id of several is their texts as a line of
 * CSV, so that no two different lists of cells give the same id. */
#ifndef MUSTER_JOIN_ID_COLUMNS_H
#define MUSTER_JOIN_ID_COLUMNS_H

#include "cell/exponent.h"
#include "input/chunk.h"
#include "join/normalize.h"

#define MAX_ID_COLUMNS 8

/* One use of --normalize. */
typedef struct {
    size_t column;              /* Its place among the id's columns. */
    const normalize_rule *rule; /* What is done to that column's cells. */
} id_step;

/* Starts as all zeros. */
typedef struct {
    strings names;        /* As cell_add_name() spells them, in the order of the flags. */
    ARRAY(id_step) steps; /* In the order of the flags. */
} id_columns;

/* Takes the values of --id and of --normalize. Free `self` even after a failure. */
MUST_USE muster_status id_columns_parse(id_columns *self, const strings *ids,
                                        const strings *normalize, muster_error *error);

/* The name of the one column, or a list of the names of several. The caller releases it. */
json_t *id_columns_to_json(const id_columns *self);

/* A list of COLUMN=RULE, or NULL if there is no step. The caller releases it. */
json_t *id_columns_steps_to_json(const id_columns *self);

/* A hash of what was added since release 0.1: it is 0 for one column that is not normalized. */
uint64_t id_columns_hash(const id_columns *self);

/* The names with commas between them, for a message. */
short_text id_columns_show(const id_columns *self);

/* Takes the next column's text off the front of an id. Quotes that it was given stay. */
span id_columns_take_part(const id_columns *self, span *id);

/* Frees what id_columns_parse() made. */
void id_columns_free(id_columns *self);

/* What the cells of some rows have shown. Starts as all zeros. */
typedef struct {
    exponent_tally exponents[MAX_ID_COLUMNS]; /* Of each column, as the files spell it. */
    uint64_t expanded;                        /* Cells in exponent form, matched as plain digits. */
    uint64_t national_numbers;                /* Phone numbers without a country code. */
} id_tally;

/* Adds the counts of `later`, which has seen later rows. */
void id_tally_merge(id_tally *self, const id_tally *later);

/* One thread's memory for reading ids. Set `rules`, and leave the other fields zero. */
typedef struct {
    rules_version rules;  /* By which cells are spelled. */
    id_tally tally;       /* Of the rows that it has read. */
    byte_array spelled;   /* Scratch for cell_spell(). */
    byte_array normal[2]; /* A step reads from one and writes to the other. */
    byte_array line;      /* The id of several columns. */
} id_reader;

/* Takes the trimmed cell of the id's column number `part` in *text, and sets *text to the id so
 * far, which lasts until the next call. Call it for each column in turn. If the cell is missing or
 * does not fit a rule, fails with MUSTER_INVALID. `missing` is as in cell_rules. */
MUST_USE muster_status id_reader_add(id_reader *self, const id_columns *columns, size_t part,
                                     const strings *missing, span *text, muster_error *error);

/* Sets *id, which lasts until the next call. The id's columns are the chunk's from `first_column`
 * on. If a cell is missing or does not fit a rule, fails with MUSTER_INVALID as
 * scan_fail() does. */
MUST_USE muster_status id_reader_read(id_reader *self, const id_columns *columns, scan_chunk *chunk,
                                      size_t row, size_t first_column, span *id,
                                      muster_error *error);

/* Frees its buffers. */
void id_reader_free(id_reader *self);

#endif
