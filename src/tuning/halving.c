#include "tuning/halving.h"

#include "base/array.h"

#include <math.h>

#define RATE 3 /* By which a round divides the trials, and multiplies their rows. */
#define FINALISTS 3
#define FIRST_EPOCHS 2
#define LEAST_FIRST_STEPS 200
#define MOST_FIRST_ROWS ((uint64_t)4 << 20)

/* How many places `round` has. Trial 0 takes part even if it has not earned one. */
static size_t places_in(size_t trials, size_t round)
{
    for (size_t i = 0; i < round; i++) {
        trials = divide_up(trials, RATE);
    }
    return trials;
}

size_t halving_rounds(size_t trials)
{
    size_t rounds = 1;
    while (places_in(trials, rounds - 1) > FINALISTS) {
        rounds++;
    }
    return rounds;
}

uint64_t halving_rows(size_t trials, size_t round, uint64_t epoch_rows, uint64_t batch_rows)
{
    uint64_t rows =
        MAX(MIN(FIRST_EPOCHS * epoch_rows, MOST_FIRST_ROWS), LEAST_FIRST_STEPS * batch_rows);
    for (size_t i = 0; i < round; i++) {
        rows *= RATE;
    }
    return round + 1 < halving_rounds(trials) ? rows : UINT64_MAX;
}

/* The best of the trials that are in and have no place yet, or `count`. A tie goes to the first. */
static size_t find_best(const standing *trials, size_t count, bool by_outlook)
{
    size_t best = count;
    double lowest = INFINITY;
    for (size_t i = 0; i < count; i++) {
        const double value = by_outlook ? trials[i].outlook : trials[i].loss;
        if (trials[i].is_in && !trials[i].has_place && value < lowest) {
            best = i;
            lowest = value;
        }
    }
    return best;
}

void halving_advance(standing *trials, size_t count, size_t round)
{
    const bool is_last = round + 1 == halving_rounds(count);
    const size_t places = is_last ? 1 : places_in(count, round + 1);
    size_t taken = 0;
    for (; taken < places; taken++) {
        const size_t best = find_best(trials, count, taken % 2 == 1);
        if (best == count) {
            break;
        }
        trials[best].has_place = true;
    }
    trials[0].has_place |= !is_last || taken == 0;
    for (size_t i = 0; i < count; i++) {
        trials[i].is_in = trials[i].has_place;
        trials[i].has_place = false;
    }
}
