/* What keeps a table fit to train without end: ids that are no longer seen leave it, and the rates
 * of the others stop falling for good. They fall only for a while, at the end of each period.
 *
 * Time is counted in periods, each of which is one file of `train --follow`. An entry holds the
 * number of the last period that trained it, so one that is idle is never written. */
#ifndef MUSTER_TABLE_AGING_H
#define MUSTER_TABLE_AGING_H

#include "table/table.h"

#define AGING_MOST_PERIODS (((uint32_t)1 << 31) - 1)

/* What one step does about age. With all zeros it does nothing. */
typedef struct {
    uint32_t period; /* The one that the step is in, from 1. */
    /* If not 0, the step ends its period, and removes the entries that so many periods in a row
     * have not trained. */
    uint32_t expire_after;
    float rate_cut; /* The share by which the step's rates are lowered, from 0 to under 1. */
} aging;

/* The `rate_cut` of step number `index`, from 0, among a period's `steps`. Rates fall in a straight
 * line over the period's last steps, so that the weights at its end, which are the ones that are
 * served, are not thrown about by the noise of a few batches. */
float aging_rate_cut(uint64_t index, uint64_t steps);

/* The optimizer's rates in a step that has this `rate_cut`. */
kernel_rates aging_rates(const entry_rules *rules, float rate_cut);

/* The most that an accumulator keeps from one period to the next. */
float aging_ceiling(const entry_rules *rules);

/* The `last_period` of an entry that a period, from 1, has trained. */
static inline uint32_t aging_mark_of(uint32_t period)
{
    return ~AGING_MOST_PERIODS | period;
}

/* The last period that trained an entry, or 0 if none has. */
static inline uint32_t entry_period(const entry *of)
{
    return of->last_period > AGING_MOST_PERIODS ? of->last_period & AGING_MOST_PERIODS : 0;
}

/* Call it before the optimizer steps some entries. In each that `period` has not trained yet, it
 * lowers the accumulators that have passed a ceiling, and so gives their rates a floor. */
void aging_limit_accumulators(const entry_rules *rules, uint32_t period, entry *const *entries,
                              size_t count);

/* Call it after the optimizer's step, to record that `period` has trained those entries. */
void aging_mark(uint32_t period, entry *const *entries, size_t count);

/* Removes the entries of a shard that have expired, if `now` ends a period. Where that takes many
 * periods, the shards take turns, so an entry may stay for up to a sixteenth longer. */
void aging_expire(table *rows, size_t shard, aging now);

#endif
