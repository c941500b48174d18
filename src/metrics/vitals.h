/* What a process uses of its machine. */
#ifndef MUSTER_METRICS_VITALS_H
#define MUSTER_METRICS_VITALS_H

#include "metrics/registry.h"

/* Starts as all zeros. */
typedef struct {
    uint64_t read_ns;
    uint64_t busy_ns;
} vitals;

/* Records `memory_bytes` and `busy_cores`, unless it did so less than half a second ago. Returns
 * whether it did. */
bool vitals_record(vitals *self, registry *into, const char *const *tags);

#endif
