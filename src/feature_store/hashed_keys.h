/* Finds a key among ascending keys that are hashes. They are spread evenly, so a key's value says
 * about where it is, and a search misses the cache three times where bisection would ten. Any other
 * keys are found too, in at most twice the steps of bisection. */
#ifndef MUSTER_FEATURE_STORE_HASHED_KEYS_H
#define MUSTER_FEATURE_STORE_HASHED_KEYS_H

#include "base/sort.h"

/* An index near that of `key`, or 0 if `count` is. Each round leaves about the square root of the
 * distance. It does not branch on the keys, so guesses for several lists overlap. */
static inline size_t hashed_keys_guess(const uint64_t *keys, size_t count, uint64_t key)
{
    int64_t guess = (int64_t)((__uint128_t)key * count >> 64);
    for (int round = 0; count > 0 && round < 2; round++) {
        const int64_t moved = (int64_t)(((__int128_t)key - keys[guess]) * count >> 64);
        guess = MIN(MAX(guess + moved, 0), (int64_t)count - 1);
    }
    return (size_t)guess;
}

/* What sorted_find() gives. It looks around `guess` first. */
static inline size_t hashed_keys_find_near(const uint64_t *keys, size_t count, uint64_t key,
                                           size_t guess)
{
    for (size_t reach = 8; count > 0; reach *= 8) {
        const size_t low = guess - MIN(guess, reach);
        const size_t high = MIN(guess + reach, count);
        if ((low == 0 || keys[low] <= key) && (high == count || key < keys[high])) {
            const size_t found = low + sorted_find(keys + low, high - low, key);
            return found < high ? found : count;
        }
    }
    return count;
}

/* The same, with a guess of its own. */
static inline size_t hashed_keys_find(const uint64_t *keys, size_t count, uint64_t key)
{
    return hashed_keys_find_near(keys, count, key, hashed_keys_guess(keys, count, key));
}

#endif
