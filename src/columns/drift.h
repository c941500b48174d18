/* Looks at rows as they are encoded, to profile training data and to warn where other data differs
 * from it: a column that has gone empty, numbers far out of range, values spelled another way. New
 * ids that are spelled like the old are expected, and get no warning.
 *
 * It looks at each of the first rows and then at fewer and fewer, so it costs little on a large
 * input and still sees a change that begins late. Which rows those are depends only on their
 * numbers. */
#ifndef MUSTER_COLUMNS_DRIFT_H
#define MUSTER_COLUMNS_DRIFT_H

#include "features/hasher.h"

struct scan_chunk;

typedef enum {
    DRIFT_TRAINING,
    DRIFT_VALIDATION,
    DRIFT_SCORING,
} drift_purpose;

/* What the rows are for, and what they are compared with. All borrowed. */
typedef struct {
    drift_purpose purpose;
    const schema *trained; /* Its fields are compared with those of the same names. May be NULL. */
    const void *model;     /* The model that the rows meet, or NULL if there is none yet. */
    bool (*has_key)(const void *model, uint64_t key); /* Whether `model` has learned `key`. */
    /* If not 0, the rows from this one on are compared with those before it, and `trained` is NULL.
     * Bad rows count. */
    uint64_t first_held_out;
    unsigned thinning; /* Each unit about halves the rows of a large input that are looked at. */
} drift_baseline;

/* Starts as all zeros. */
typedef struct {
    const schema *layout;
    drift_baseline baseline;
    struct drift_column *columns; /* One for each field. */
    uint64_t rows;                /* That have passed, without the bad ones. */
    uint64_t bad_rows;            /* That have passed. */
    uint64_t first_row;           /* Where the rows that are judged begin. */
    uint64_t next_row;            /* The next one to look at. */
    uint64_t looked_at;           /* How many rows have been looked at. */
    cell_scratch scratch;
} drift;

/* Borrows `layout`, the schema that encodes the rows. Close `self` even after a failure. */
MUST_USE muster_status drift_open(drift *self, const schema *layout, drift_baseline baseline,
                                  muster_error *error);

/* For a sink's `commit`. `rows` are the words that encoder_work() made of the chunk. */
MUST_USE muster_status drift_observe(drift *self, struct scan_chunk *chunk, const uint64_t *rows,
                                     muster_error *error);

/* For an input of so many `rows`, none of them bad: appends the numbers of those that a drift which
 * has just been opened will look at. */
MUST_USE muster_status drift_list_rows(const drift *self, uint64_t rows, u64_array *out,
                                       muster_error *error);

/* Passes over the rows before number `row`, none of which may be among those. */
static inline void drift_skip_to(drift *self, uint64_t row)
{
    self->rows = row;
}

/* Completes the profiles of `layout`, which is the schema that `self` was opened with. */
void drift_write_profiles(const drift *self, schema *layout);

/* Warns of the differences and of rounded ids. When a model scores, notes the new values. Call it
 * while the input is open. */
void drift_report(const drift *self, job_events *events);

void drift_close(drift *self);

#endif
