#include "columns/fault_rate.h"

#include <math.h>

/* Fewer rows get a warning if all have a fault, and the chance of that is below this. */
#define LEAST_CHANCE 1e-3

bool fault_rate_is_alarming(const fault_rate *self, uint64_t all_rows, double chance)
{
    if (self->looked_at < FEWEST_TO_WARN) {
        return self->alarming < 1 && self->expected <= ODD_EXPECTED &&
               self->affected == (double)all_rows &&
               pow(MAX(self->expected, chance), self->affected) < LEAST_CHANCE;
    }
    const double usual = self->expected;
    const double surplus = fault_rate_mean(self) - usual;
    const double deviation = sqrt(usual * (1 - usual) / (double)self->looked_at);
    const double peak = self->peak.excess / self->rows;
    return (fault_rate_mean(self) > self->alarming && surplus > 3 * deviation) ||
           (peak > 0.001 + usual / 10 && surplus > peak / 2);
}
