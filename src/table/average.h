/* The average of the weights over the steps of training (Polyak and Juditsky, 1992), which is what
 * a run validates and exports. It is free of most of the noise that the last steps leave.
 *
 * Later steps count for more. The first t steps together have the mass t^p, where p is set so that
 * the mean step lies `share` of the way back from the latest. So the average needs no warm-up, and
 * suits a run of any length.
 *
 * An id's weights w stay as they are between its steps. If its average was a at the mass m, then at
 * the mass M it is w + (a - w) m / M. An entry is therefore touched only when it is stepped. */
#ifndef MUSTER_TABLE_AVERAGE_H
#define MUSTER_TABLE_AVERAGE_H

#include "table/entry.h"

#define AVERAGE_LEAST_SHARE 0.05f /* With less, the mass of a long run would overflow. */
#define AVERAGE_MOST_SHARE 0.5f   /* All steps then count alike. */

/* The mass of the first `steps` steps. */
double average_mass(float share, uint64_t steps);

/* The share that the first `steps` steps keep in the average once there is one more. */
float average_kept(float share, uint64_t steps);

/* Brings the averages of up to TABLE_FIND_AT_ONCE entries to `mass`, before their
 * weights change. */
void average_catch_up(const entry_rules *rules, const cpu_kernel *kernel, entry *const *entries,
                      size_t count, double mass);

/* Writes the average that an entry has at `mass` to `out`, which may be the entry's own weights. */
void average_read(const entry_rules *rules, const entry *from, double mass, float *out);

#endif
