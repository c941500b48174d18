/* A batch of a table or a columnar file, and the run of its rows that one chunk of a scan holds.
 *
 * The values stay as Arrow has them. The encoder takes numbers and dictionaries as they are
 * (features/typed_encode.h), and whoever wants a cell's text has it spelled then. */
#ifndef MUSTER_INPUT_BATCH_H
#define MUSTER_INPUT_BATCH_H

#include "input/arrow_column.h"
#include "input/digits.h"

#include <stdatomic.h>

/* What a scan's sink has made of each value of a dictionary. All the batches that have the
 * dictionary share it, and all threads fill it in, with equal words. */
typedef struct {
    atomic_size_t holders;     /* Batches. */
    const void *_Atomic owner; /* Whoever first used it. Its words mean nothing to another. */
    _Atomic uint64_t words[];  /* One for each value, and 0 until it is known. */
} dictionary_memo;

typedef struct {
    arrow_column type;        /* With what the spelling of its values has found. */
    const arrow_array *array; /* NULL for a wanted column that is not the file's own. */
    dictionary_memo *memo;    /* NULL unless it is a dictionary of single values. */
} batch_column;

/* Nothing in it changes once it is made, except `holders` and the memos. */
typedef struct {
    atomic_size_t holders;  /* The reader, and chunks. */
    arrow_array array;      /* A struct of the columns. */
    size_t count;           /* Of the columns. */
    batch_column columns[]; /* Those that were read, in the file's order. */
} shared_batch;

/* Fails unless `array` is a struct of `count` columns of those types. `name` is for messages. */
MUST_USE muster_status batch_check(const arrow_array *array, const arrow_column *types,
                                   size_t count, const char *name, muster_error *error);

/* Takes such an `array`, even if it fails, and gives a batch with one holder. `earlier` is the
 * batch that came before it, or NULL. */
MUST_USE muster_status batch_create(arrow_array *array, const arrow_column *types,
                                    const shared_batch *earlier, shared_batch **out,
                                    muster_error *error);

/* Gives up one hold on *self, which may be NULL, and sets it to NULL. */
void batch_drop(shared_batch **self);

/* Starts as all zeros, and can be reused. */
typedef struct {
    shared_batch *batch;         /* NULL if the chunk is text. */
    int64_t first;               /* The index of the run's first row in the batch's columns. */
    size_t count;                /* Of its rows, blank ones too. */
    u32_array kept;              /* Those that are neither blank nor skimmed, from `first`. */
    ARRAY(batch_column) columns; /* One for each wanted name. */
    byte_array cell;             /* The text that was last spelled. */
    char digits[DIGITS_ROOM];    /* The same, if it was an integer's. */
    /* [columns][kept] from batch_run_spell_kept(), or empty. A text's data is NULL if it was left.
     */
    ARRAY(span) texts;
    byte_array kept_digits; /* Those of the texts that are integers'. */
} batch_run;

/* Sets *out to the text of row number `row` of the run in a wanted column that the file has. It is
 * valid until the next call, and CSV_SLACK bytes may be read past it. A failure gives only the
 * cause, without file, row or column. */
MUST_USE muster_status batch_run_spell(batch_run *self, size_t row, size_t column,
                                       rules_version rules, span *out, muster_error *error);

/* Sets *out to the bytes of that text if the cell is a text or a list, and otherwise to 0. */
MUST_USE muster_status batch_run_size(batch_run *self, size_t row, size_t column,
                                      rules_version rules, size_t *out, muster_error *error);

/* Sets `texts` for the usual values of the rows in `kept`. Those of a sample lie far apart, and a
 * column at a time the processor waits for many at once. */
MUST_USE muster_status batch_run_spell_kept(batch_run *self, muster_error *error);

/* For each row in `kept`, sets out[i * stride] to its value in a wanted column if that is a boolean
 * or the integer 0 or 1, and otherwise to more than 1. */
void batch_run_read_bits(const batch_run *self, size_t column, uint64_t *out, size_t stride);

void batch_run_free(batch_run *self);

#endif
