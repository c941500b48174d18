#include "dataset/counts.h"

#include "base/bits.h"
#include "base/random.h"

#include <math.h>

#define MOST_TOSSES 1024 /* More coins than this are not tossed one by one. */

/* The random words of one draw. */
typedef struct {
    uint64_t stream;
    uint64_t used;
} coins;

static uint64_t toss(coins *self, uint64_t count)
{
    uint64_t heads = 0;
    for (uint64_t done = 0; done < count; done += 64) {
        heads += bits_count(random_at(self->stream, self->used++) & bits_below(count - done));
    }
    return heads;
}

/* How many of `count` coins show heads. Many coins deviate from a half as MOST_TOSSES do, scaled by
 * the square root of their number, which is exact on every machine. */
static uint64_t count_heads(coins *self, uint64_t count)
{
    if (count <= MOST_TOSSES) {
        return toss(self, count);
    }
    const double surplus = (double)toss(self, MOST_TOSSES) - MOST_TOSSES / 2.0;
    return (uint64_t)rint((double)count / 2 + surplus * sqrt((double)count / MOST_TOSSES));
}

/* An event is held out if its random number is below the fraction. All the events' numbers are
 * compared with it a bit at a time, and each bit decides half of those that are still level. */
uint64_t counts_held_out(uint64_t count, double fraction, uint64_t seed, uint64_t row)
{
    coins source = {.stream = random_at(random_stream(seed, RANDOM_HOLDOUT, 1), row)};
    uint64_t held = 0;
    for (uint64_t bits = (uint64_t)ldexp(fraction, 64); bits != 0 && count > 0; bits <<= 1) {
        const uint64_t zeros = count_heads(&source, count);
        const uint64_t below = bits >> 63 ? zeros : 0;
        held += below;
        count = bits >> 63 ? count - zeros : zeros;
    }
    return held;
}
