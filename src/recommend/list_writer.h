/* Recommends for any number of users on all threads, and writes their lists in the users' order, as
 * CSV or into memory. It works through a batch at a time, so the CSV takes bounded memory. */
#ifndef MUSTER_RECOMMEND_LIST_WRITER_H
#define MUSTER_RECOMMEND_LIST_WRITER_H

#include "recommend/collected_lists.h"
#include "recommend/query_list.h"
#include "recommend/recommender.h"

/* Set the fields down to `events`, which are borrowed, and leave the others zero. */
typedef struct {
    const recommender *with;
    recommend_settings settings;
    const file *out;            /* Gets the CSV, unless it is NULL. */
    collected_lists *collected; /* Gets the lists if `out` is NULL. */
    bool escapes_formulas;      /* From --escape-formulas. */
    pool *threads;
    job_events *events;

    query_list pending;  /* The batch. A caller adds a query, and then calls list_writer_add(). */
    byte_array names;    /* What the CSV calls each user of the batch. */
    u64_array name_ends; /* Where each of those ends. */
    ARRAY(struct list_block) blocks; /* The parts of the batch that threads take. */
    size_t block_size;               /* The queries in each of them. */
    bool has_header;                 /* It has been written. */

    uint64_t lists;         /* That have been written. */
    uint64_t popular_lists; /* Those of them that have popular items. */
    uint64_t formulas;      /* The ids that a spreadsheet would run, and that were not escaped. */
} list_writer;

/* Takes the query that was just added to `pending`, and calls its user `name`. */
MUST_USE muster_status list_writer_add(list_writer *self, span name, muster_error *error);

/* Leaves an empty list in memory, so that lists still match the rows of the input. */
MUST_USE muster_status list_writer_skip(list_writer *self, muster_error *error);

/* Adds every user of the model. Shorter ids come first, so numbers are in their order. */
MUST_USE muster_status list_writer_add_everyone(list_writer *self, muster_error *error);

/* Writes the one list of the items that are nearest to the item `id`. It has no column of users. */
MUST_USE muster_status list_writer_add_like(list_writer *self, span id, muster_error *error);

/* Writes what is left, and warns of popular lists and of formulas. */
MUST_USE muster_status list_writer_finish(list_writer *self, muster_error *error);

void list_writer_free(list_writer *self);

#endif
