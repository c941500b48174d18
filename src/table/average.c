#include "table/average.h"

#include "base/exponential.h"
#include "table/table.h"

double average_mass(float share, uint64_t steps)
{
    const double power = 1 / (double)MAX(AVERAGE_LEAST_SHARE, MIN(share, AVERAGE_MOST_SHARE)) - 1;
    return share > 0 && steps > 0 ? repeatable_pow((double)steps, power) : 0;
}

float average_kept(float share, uint64_t steps)
{
    const double mass = average_mass(share, steps);
    return mass > 0 ? (float)(mass / average_mass(share, steps + 1)) : 0;
}

void average_catch_up(const entry_rules *rules, const cpu_kernel *kernel, entry *const *entries,
                      size_t count, double mass)
{
    float *rows[TABLE_FIND_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        rows[i] = entries[i]->floats;
    }
    kernel->average_rows(rows, count, rules->width, entry_optimizer_floats(rules), mass);
}

void average_read(const entry_rules *rules, const entry *from, double mass, float *out)
{
    const float *average = from->floats + entry_optimizer_floats(rules);
    double own_mass;
    memcpy(&own_mass, average + rules->width, sizeof own_mass);
    const float kept = mass > 0 ? (float)(own_mass / mass) : 0;
    for (size_t k = 0; k < rules->width; k++) {
        out[k] = average_with(average[k], from->floats[k], kept);
    }
}
