/* What the registry's files share. */
#ifndef MUSTER_METRICS_REGISTRY_STATE_H
#define MUSTER_METRICS_REGISTRY_STATE_H

#include "base/array.h"
#include "metrics/registry.h"

#include <pthread.h>
#include <stdatomic.h>

/* A timer counts durations by their highest four bits. */
#define TIMER_STEP_BITS 3
#define TIMER_BUCKETS (64 << TIMER_STEP_BITS)

/* Threads that share a counter mostly add to different cache lines. */
#define COUNTER_LANES 8
#define LANE_WORDS 8

struct metric {
    metric_type type;
    json_t *identity; /* Used only under the registry's lock. */
    atomic_bool is_fresh;
    atomic_bool is_paced;
    atomic_bool was_reached;
    _Atomic uint64_t total;
    _Atomic double value;
    _Atomic uint64_t cells[]; /* A timer's buckets, or a counter's lanes. */
};

struct registry {
    pthread_mutex_t lock;
    ARRAY(metric *) metrics;
    json_t *places; /* By an identity's text, its index in `metrics`. */
    json_t *events;
    _Atomic uint64_t dropped;
};

extern const char *const metric_type_names[METRIC_TIMER + 1];

/* These two consume their JSON, which may be NULL. */
metric *registry_find(registry *self, metric_type type, const char *name, json_t *tags);
void registry_add_event(registry *self, json_t *sample);

/* Moves what a counter's lanes hold into its total. */
void metric_fold(metric *self);

/* NULL if a key or value is not UTF-8. */
json_t *registry_tags(const char *const *tags);

/* Moves the waiting events to the end of `samples`. The caller holds the lock. */
void registry_take_events(registry *self, json_t *samples);

#endif
