/* Successive halving (Jamieson and Talwalkar, 2016): how long each round's trials train, and which
 * go on to the next. Each round keeps a third of the trials and trains them three times as long. No
 * I/O. */
#ifndef MUSTER_TUNING_HALVING_H
#define MUSTER_TUNING_HALVING_H

#include "base/error.h"

/* Where one trial stands. A loss of NaN is worse than any other. */
typedef struct {
    bool is_in;     /* It takes part in the current round. */
    bool has_place; /* False, except within halving_advance(). */
    double loss;    /* Its best so far. */
    double outlook; /* The loss that it is expected to reach. */
} standing;

size_t halving_rounds(size_t trials);

/* The rows that each trial trains on in `round`, counted from 0. It is UINT64_MAX in the last.
 * `batch_rows` is the default batch. */
uint64_t halving_rows(size_t trials, size_t round, uint64_t epoch_rows, uint64_t batch_rows);

/* Takes out the trials that do not go on after `round`. Places go by turns to the lowest loss and
 * to the lowest outlook, so that a slow starter has its chance. Trial 0, which has the defaults,
 * always stays, so the winner is never worse than it. After the last round only the winner
 * is in. */
void halving_advance(standing *trials, size_t count, size_t round);

#endif
