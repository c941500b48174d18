/* Named counters, gauges and timers. Recording is lock-free and safe from any thread. */
#ifndef MUSTER_METRICS_REGISTRY_H
#define MUSTER_METRICS_REGISTRY_H

#include "base/json.h"

typedef enum {
    METRIC_COUNTER, /* A total that only grows. */
    METRIC_GAUGE,   /* The latest value. */
    METRIC_TIMER,   /* Durations, with percentiles to within 7%. */
} metric_type;

typedef struct registry registry;
typedef struct metric metric;

MUST_USE muster_status registry_create(registry **out, muster_error *error);
/* Accepts NULL. */
void registry_free(registry *self);

/* Finds or adds a metric, which lives as long as the registry. `tags` alternates keys and values
 * and ends in NULL, or is NULL. If memory runs out the result is NULL, which records nothing. */
metric *registry_metric(registry *self, metric_type type, const char *name,
                        const char *const *tags);

void metric_add(metric *counter, uint64_t amount);
void metric_set(metric *gauge, double value);
void metric_time(metric *timer, uint64_t duration_ns);

/* An array with an object for each metric that was recorded since the last call. A timer covers
 * only that interval. The caller owns the array. */
json_t *registry_collect(registry *self);

#endif
