/* What is known of users and items beyond a row's own cells: the side tables of --users and
 * --items, and the log of each user's events. A model keeps its store (feature_store/stored.h).
 *
 * The encoder makes a row of the columns that a caller supplies. The store then completes it: each
 * section gets the user's cells and then the item's after the row's own, and the history is filled.
 * Training and scoring both do that with feature_store_complete(). */
#ifndef MUSTER_FEATURE_STORE_FEATURE_STORE_H
#define MUSTER_FEATURE_STORE_FEATURE_STORE_H

#include "feature_store/event_log.h"
#include "feature_store/side_data.h"
#include "features/encode.h"

/* Starts as all zeros, and must not move once it is prepared. Any number of threads may complete
 * rows with it. */
typedef struct {
    side_data sides[SIDE_COUNT];
    event_log events;

    /* Set by feature_store_prepare(). */
    const schema *main;               /* Borrowed: the schema of the rows that are completed. */
    row_layout layout;                /* Of completed rows. */
    numeric_field *numerics;          /* What `layout` points at. */
    size_t id_words[SIDE_COUNT];      /* Where a row has the user's key and the item's, or 0. */
    uint64_t missing_ids[SIDE_COUNT]; /* The key of a missing user, and of a missing item. */
    bool has_history;                 /* Rows have a sequence that is filled from `events`. */
    size_t history;                   /* The number of that sequence among the sequences. */
} feature_store;

/* Call it once the side tables have their schemas. Borrows `main`. */
MUST_USE muster_status feature_store_prepare(feature_store *self, const schema *main,
                                             muster_error *error);

/* The layout of completed rows. It borrows from `self`. */
static inline row_layout feature_store_layout(const feature_store *self)
{
    return self->layout;
}

/* Whether it has no side table and no history, so that completing a row changes nothing. */
static inline bool feature_store_is_empty(const feature_store *self)
{
    return !self->has_history && !side_data_is_present(&self->sides[SIDE_USERS]) &&
           !side_data_is_present(&self->sides[SIDE_ITEMS]);
}

/* How many rows looked for a row in each side table. Starts as all zeros. */
typedef struct {
    uint64_t sought[SIDE_COUNT];  /* The rows whose id is not missing. */
    uint64_t unknown[SIDE_COUNT]; /* Those of them whose id the table lacks. */
} side_matches;

/* One thread's completed rows. Starts as all zeros, and can be reused. */
typedef struct {
    const u64_array *words; /* The rows, one after another. With an empty store, the encoder's. */
    side_matches matches;   /* Of these rows. */
    u64_array own_words;
    byte_array scratch; /* For events that are read from disk. */
} completed_rows;

/* Completes all of `rows`, which an encoder made under the main schema. A row that has no time sees
 * its user's latest events. Once `out` is warm, it allocates nothing. */
MUST_USE muster_status feature_store_complete(const feature_store *self, const encoded *rows,
                                              completed_rows *out, muster_error *error);

void completed_rows_free(completed_rows *self);

/* Adds the counts of one batch of rows to `total`. */
void side_matches_add(side_matches *total, const side_matches *added);

/* Warns if many rows found no row in a side table. `rows` names them, such as "training rows". */
void feature_store_report(const feature_store *self, const side_matches *total, const char *rows,
                          job_events *events);

/* The memory that the store owns. */
uint64_t feature_store_resident_bytes(const feature_store *self);

void feature_store_free(feature_store *self);

#endif
