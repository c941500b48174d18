#include "table/aging.h"

/* An accumulator's ceiling over its first value. A rate falls with the square root of that. */
#define MOST_GROWTH 1024
/* Each shard is searched at least so many times while an entry expires. The table holds the ids of
 * `expire_after` periods, so one period searches about this many times its own. */
#define SEARCHES_PER_LIFETIME 16
#define FALLING_PART 4 /* Rates fall over the last quarter of a period. */

float aging_rate_cut(uint64_t index, uint64_t steps)
{
    const uint64_t falling = steps / FALLING_PART;
    const uint64_t left = steps - index;
    return left <= falling ? 1 - (float)left / (float)(falling + 1) : 0;
}

float aging_ceiling(const entry_rules *rules)
{
    return MOST_GROWTH * rules->accumulator;
}

kernel_rates aging_rates(const entry_rules *rules, float rate_cut)
{
    kernel_rates rates = rules->rates;
    /* FTRL computes the weights from the rate, so a lower one would shrink them all at once. */
    rates.rate *= rules->optimizer != MUSTER_FTRL ? 1 - rate_cut : 1;
    return rates;
}

void aging_limit_accumulators(const entry_rules *rules, uint32_t period, entry *const *entries,
                              size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (entry_period(entries[i]) != period) {
            limit_accumulators(entries[i]->floats, rules->width, rules->optimizer == MUSTER_FTRL,
                               aging_ceiling(rules), rules->rates);
        }
    }
}

void aging_mark(uint32_t period, entry *const *entries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        entries[i]->last_period = aging_mark_of(period);
    }
}

static bool has_expired(void *context, const entry *candidate)
{
    const aging *now = context;
    return now->period - entry_period(candidate) >= now->expire_after;
}

void aging_expire(table *rows, size_t shard, aging now)
{
    const size_t turns = MAX(now.expire_after / SEARCHES_PER_LIFETIME, 1);
    const size_t turn = shard * turns / SHARD_COUNT;
    if (now.expire_after > 0 && now.period >= now.expire_after && now.period % turns == turn) {
        table_remove_where(rows, shard, has_expired, &now);
    }
}
