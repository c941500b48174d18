/* Watches how often rows have one kind of fault, in all rows and in the stretch of rows where it is
 * worst. The stretch is found by a cumulative sum (CUSUM). Counts are of the rows that those looked
 * at stand for. */
#ifndef MUSTER_COLUMNS_FAULT_RATE_H
#define MUSTER_COLUMNS_FAULT_RATE_H

#include "base/error.h"

#define FEWEST_TO_WARN 10 /* Of the rows that are looked at. */
/* The fraction of values that may be unlike the profile even in the training data, where that
 * fraction is not known. */
#define ODD_EXPECTED 0.05

typedef struct {
    double excess;    /* Affected rows beyond the alarming fraction. */
    uint64_t start;   /* The first row. */
    const char *file; /* The file of that row. */
} stretch;

typedef struct {
    double expected;    /* The fraction of rows with the fault in training. */
    double alarming;    /* A stretch is rows whose fraction is above this. */
    uint64_t looked_at; /* The rows that were added. */
    double rows;        /* Those that they stand for. */
    double affected;    /* Those of `rows` that have the fault. */

    stretch current; /* Its excess is 0 if there is none. */
    stretch peak;    /* The one of greatest excess, of those that were too long to be chance. */
} fault_rate;

/* A row that is looked at. */
typedef struct {
    uint64_t number;  /* In the input. */
    double weight;    /* How many rows it stands for. */
    const char *file; /* The name of its file. */
} fault_row;

/* Rows must come in order. */
static inline void fault_rate_add(fault_rate *self, const fault_row *at, bool is_affected)
{
    self->looked_at++;
    self->rows += at->weight;
    self->affected += is_affected * at->weight;
    stretch *now = &self->current;
    if (now->excess == 0) {
        if (!is_affected || self->alarming >= 1) { /* No stretch begins here. */
            return;
        }
        *now = (stretch){.start = at->number, .file = at->file};
    }
    now->excess = MAX(0, now->excess + (is_affected - self->alarming) * at->weight);
    if (now->excess > self->peak.excess && now->excess >= FEWEST_TO_WARN * at->weight) {
        self->peak = *now;
    }
}

/* The fraction of all rows that have the fault. */
static inline double fault_rate_mean(const fault_rate *self)
{
    return self->affected / self->rows;
}

/* `chance` is the least that a row has of the fault by accident. A sorted file has stretches too,
 * so the input as a whole must also have more than training had. */
bool fault_rate_is_alarming(const fault_rate *self, uint64_t all_rows, double chance);

#endif
