/* Named counters, gauges, timers and events. Every function is safe from any thread, and recording
 * through a metric takes no lock. A NULL registry or metric records nothing.
 *
 * A sample is a JSON object with `name`, `type` and `tags`, and the fields that docs/watching.md
 * gives for its type. */
#ifndef MUSTER_METRICS_REGISTRY_H
#define MUSTER_METRICS_REGISTRY_H

#include "base/array.h"
#include "base/json.h"
#include "base/text.h"

#define REGISTRY_MAX_METRICS 16384
#define REGISTRY_MAX_EVENTS 16384 /* Between two collections. */

typedef enum {
    METRIC_COUNTER, /* A total that only grows. */
    METRIC_GAUGE,   /* The latest value. */
    METRIC_TIMER,   /* Durations, with percentiles to within 7%. */
} metric_type;

typedef struct registry registry;
typedef struct metric metric;

/* Tags alternate keys and values and end in NULL, or are NULL. */
#define TAGS(...) ((const char *const[]){__VA_ARGS__, NULL})

MUST_USE muster_status registry_create(registry **out, muster_error *error);
/* Accepts NULL. */
void registry_free(registry *self);

/* Finds or adds a metric, which lives as long as the registry. It takes about a microsecond. Past
 * the limit, without memory, or for text that is not UTF-8, the result is NULL and a drop is
 * counted. */
metric *registry_metric(registry *self, metric_type type, const char *name,
                        const char *const *tags);

void metric_add(metric *counter, uint64_t amount);
/* For a total that is kept elsewhere. It has a sample the first time, and when it changes. */
void metric_reach(metric *counter, uint64_t total);
void metric_set(metric *gauge, double value);
void metric_time(metric *timer, uint64_t duration_ns);

/* For what is recorded too seldom to keep a pointer to its metric. */
static inline void registry_set(registry *self, const char *name, const char *const *tags,
                                double value)
{
    metric_set(registry_metric(self, METRIC_GAUGE, name, tags), value);
}

static inline void registry_reach(registry *self, const char *name, uint64_t total)
{
    metric_reach(registry_metric(self, METRIC_COUNTER, name, NULL), total);
}

static inline void registry_time(registry *self, const char *name, const char *const *tags,
                                 uint64_t duration_ns)
{
    metric_time(registry_metric(self, METRIC_TIMER, name, tags), duration_ns);
}

/* Leaves the metric out of registry_collect_unpaced(), so that its curve has one point a step at
 * most. Returns its argument. */
metric *metric_pace(metric *self);

/* Records that something happened now. Consumes `fields`, an object. */
void registry_event(registry *self, const char *name, const char *const *tags, json_t *fields);

size_t registry_events_waiting(registry *self);
/* The events and metrics that there was no room for, here or in a registry that was merged in. */
uint64_t registry_dropped(registry *self);

/* An array with a sample for each metric that was recorded since the last call, and for each event.
 * A timer covers only that interval. The caller owns the array. */
json_t *registry_collect(registry *self);
/* Like registry_collect(), without the metrics that were given to metric_pace(). */
json_t *registry_collect_unpaced(registry *self);

/* Forgets what paced metrics have recorded since they were last collected. Totals stay, and
 * the next metric_reach() of each has a sample, since sinks may have forgotten its last. */
void registry_rewind(registry *self);

/* Takes what is new out of a registry that nobody collects, and appends it to `out` for another
 * process's registry_merge(). Appends nothing if nothing is new. */
void registry_export(registry *from, byte_array *out);

/* Adds one export as if it had been recorded here, with `tags` on every sample. Counters add up and
 * timers keep their percentiles. A sample's own tag with one of those keys gets "tag_" in front.
 * What is malformed counts as dropped. */
void registry_merge(registry *into, const char *const *tags, span exported);

#endif
