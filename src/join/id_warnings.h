/* Signs that a party's ids would miss their rows or join rows that do not belong together: ids that
 * a spreadsheet or a float changed, and placeholders that stand for no one in particular. */
#ifndef MUSTER_JOIN_ID_WARNINGS_H
#define MUSTER_JOIN_ID_WARNINGS_H

#include "base/job_events.h"
#include "join/id_columns.h"

/* An id is suspected of being a placeholder if it has at least one row in so many. */
#define ID_WARNINGS_ONE_IN 20

/* A count of ids or of one id's rows, with an id to show. */
typedef struct {
    uint64_t count;
    short_text id;
} id_count;

/* How rows are spread over ids. */
typedef struct {
    uint64_t rows; /* Of all the ids. */
    uint64_t ids;  /* How many have been added. */
    id_count frequent[ID_WARNINGS_ONE_IN];
    size_t frequent_count;
} id_spread;

/* For ids that have so many rows in all. */
static inline id_spread id_spread_make(uint64_t rows)
{
    return (id_spread){.rows = rows};
}

/* Adds one distinct id, as it is matched, with the count of its rows. */
void id_spread_add(id_spread *self, span id, uint64_t rows);

/* Warns of ids that may be placeholders. `rows` is what the warning calls the rows. */
void id_spread_report(const id_spread *self, const char *rows, const char *column,
                      job_events *events);

/* How the distinct ids are spelled in one of their columns. */
typedef struct {
    uint64_t long_ids;       /* Whole numbers with more digits than a spreadsheet keeps. */
    id_count zeroed;         /* Long ids in which all those further digits are 0. */
    id_count bare_exponents; /* Those like 3E5, which are matched as text. */
    uint64_t other_ids;      /* Those that are neither plain digits nor like 3E5. */
} id_spellings;

/* How the ids are spelled. Its owner sets the two pointers, which it borrows. */
typedef struct {
    const id_columns *columns;          /* Those of the id. */
    const id_tally *tally;              /* Of all the rows, as the files spell them. */
    id_spellings parts[MAX_ID_COLUMNS]; /* One for each of `columns`. */
} id_warnings;

/* Adds one distinct id, as it is matched. */
void id_warnings_add(id_warnings *self, span id);

/* Warns of what the ids have shown. */
void id_warnings_report(const id_warnings *self, job_events *events);

#endif
