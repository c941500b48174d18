/* What a drift has seen of one column. drift.c gathers it, and drift_report.c puts it in words. */
#ifndef MUSTER_COLUMNS_DRIFT_COLUMN_H
#define MUSTER_COLUMNS_DRIFT_COLUMN_H

#include "cell/exponent.h"
#include "columns/drift.h"
#include "columns/fault_rate.h"

/* Values that are unlike the profile get a warning once they have this fraction. */
#define ODD_ALARMING 0.2
/* Where nothing is known of the spelling, only a column of hardly anything but new values does. */
#define NEW_ALARMING 0.8

typedef struct drift_column {
    field_hasher hasher;
    size_t word;      /* Where a row has its cell, unless that follows a list. */
    bool is_optional; /* Rows that are scored need not have it. */
    bool is_compared;
    bool is_split;     /* It has more bins than it was trained with. */
    bool holds_ids;    /* By its name. */
    profile reference; /* What it is compared with. */
    fault_rate missing;
    fault_rate odd;         /* Of the cells that are not missing, those unlike the reference. */
    short_text odd_example; /* The latest such cell that continued a stretch, or else the first. */
    uint64_t new_cells;     /* Of those looked at, the ones with a value that the model lacks. */
    uint64_t odd_values;    /* How many values were unlike the reference. */
    uint64_t new_words;     /* Those of them that were new words in the form of the old ones. */
    exponent_tally exponents;
    profile_builder values;

    bool reads_inner_bins; /* Numbers outside the first and last bin must be read too. */
    uint64_t zero_keys[2]; /* Of the bin of 0, and of its neighbour if that is as near to 0. */
    fault_rate zeros;      /* Of the numbers, those with such a key. */
    double least;          /* Of the numbers that were read. */
    double most;           /* Of the numbers that were read. */
    double moved;          /* The rows with a number out of range, but in the same unit. */
} drift_column;

/* Whether the field is a number that had only 0 and 1 in training. */
static inline bool is_boolean_number(const field *of)
{
    return of->is_boolean && of->edge_count == 1;
}

#endif
