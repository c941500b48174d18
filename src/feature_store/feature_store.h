/* What is known of users and items beyond a row's own cells: the side tables of --users and
 * --items, and the log of each user's events. A model keeps its store (feature_store/stored.h).
 *
 * The encoder makes a row of the columns that a caller supplies. The store then completes it: each
 * section gets the user's cells and then the item's after the row's own, and the history is filled.
 * Training and scoring both do that with feature_store_complete().
 *
 * The store of a retrieval model keeps every event, in memory, and the ids as they were written.
 * Without --time, every event has the time 0. There feature_store_complete() gives short event
 * rows, and feature_store_add_tower_row() makes the rows that the graph reads. */
#ifndef MUSTER_FEATURE_STORE_FEATURE_STORE_H
#define MUSTER_FEATURE_STORE_FEATURE_STORE_H

#include "feature_store/id_names.h"
#include "feature_store/store_layers.h"
#include "features/encode.h"

/* Starts as all zeros, and must not move once it is prepared. Any number of threads may complete
 * rows with it. */
typedef struct {
    side_data sides[SIDE_COUNT];
    event_log events;
    /* More events, of a followed run or its served model. Histories are made from both. */
    store_layers layers;
    /* Only a retrieval model has names. Its users are those of `events`, and have the same numbers.
     * Its items are those of the events and of --items. */
    id_names names[SIDE_COUNT];
    const uint64_t *popularity;           /* [items] the count of each item's events */
    u64_array own_popularity;             /* What that points at, unless it borrows from a model. */
    id_collector found_names[SIDE_COUNT]; /* Gathers `names` while the input is read. */

    /* Set by feature_store_prepare(). */
    const schema *main;               /* Borrowed: the schema of the rows that are completed. */
    row_layout layout;                /* Of the rows that the graph reads. */
    numeric_field *numerics;          /* What `layout` points at. */
    size_t id_words[SIDE_COUNT];      /* Where a row has the user's key and the item's, or 0. */
    uint64_t missing_ids[SIDE_COUNT]; /* The key of a missing user, and of a missing item. */
    bool has_history;                 /* Rows have a sequence that is filled from `events`. */
    size_t history;                   /* The number of that sequence among the sequences. */
} feature_store;

/* Call it once the side tables have their schemas. Borrows `main`. */
MUST_USE muster_status feature_store_prepare(feature_store *self, const schema *main,
                                             muster_error *error);

/* A layer that borrows the store's events and tables. It is not to be freed. */
store_layer feature_store_as_layer(const feature_store *self);

/* Exchanges the store's events and tables, and the memory that holds them, with those of `other`.
 */
void feature_store_swap_layer(feature_store *self, store_layer *other);

/* Has a prepared store borrow its tables and earlier events from `layers`. It may be a copy of
 * another store, and then no longer reads that one's tables. */
void feature_store_use_layers(feature_store *self, const store_layers *layers);

/* The layout of the rows that the graph reads. It borrows from `self`. */
static inline row_layout feature_store_layout(const feature_store *self)
{
    return self->layout;
}

/* The words of an event row, after its header. */
enum {
    EVENT_ROW_USER = 1, /* The user's key. */
    EVENT_ROW_ITEM,     /* The item's key. */
    EVENT_ROW_TIME,     /* The time as an int64_t: ENCODE_NO_TIME if missing, 0 without --time. */
    EVENT_ROW_WORDS,
};

/* The layout of the rows of feature_store_complete(). It borrows from `self`. */
static inline row_layout feature_store_completed_layout(const feature_store *self)
{
    return self->layout.has_towers ? (row_layout){.singles = EVENT_ROW_WORDS - 1} : self->layout;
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

/* What a row for two towers is made of. */
typedef struct {
    uint64_t user;           /* The key of the user, whose columns the row gets. */
    const uint64_t *history; /* The keys of the user's other items, oldest first. */
    size_t history_count;    /* At most ROW_MAX_TOWER_EVENTS. */
    uint64_t item;           /* The key of the row's own item. */
    float weight;            /* In the loss. */
    size_t loss_words;       /* Zeros at the end, which the caller fills in for the loss. */
} tower_row;

/* What stands for the row of an id that a side table lacks. With no such table, it has no cells. */
const uint64_t *feature_store_missing_row(const feature_store *self, side_role role);

/* Appends a row to `out`, given its `user`'s row of --users. */
MUST_USE muster_status tower_row_append(const tower_row *row, const uint64_t *user, u64_array *out,
                                        muster_error *error);

/* Appends a row to `out`, for the store of a retrieval model. */
MUST_USE muster_status feature_store_add_tower_row(const feature_store *self, const tower_row *row,
                                                   u64_array *out, muster_error *error);

/* Adds the counts of one batch of rows to `total`. */
void side_matches_add(side_matches *total, const side_matches *added);

/* Warns if many rows found no row in a side table. `rows` names them, such as "training rows". */
void feature_store_report(const feature_store *self, const side_matches *total, const char *rows,
                          job_events *events);

/* The memory that the store owns. */
uint64_t feature_store_resident_bytes(const feature_store *self);

void feature_store_free(feature_store *self);

#endif
