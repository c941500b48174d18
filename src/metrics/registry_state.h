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

struct metric {
    metric_type type;
    json_t *identity; /* Used only under the registry's lock. */
    atomic_bool is_fresh;
    atomic_bool is_paced;
    _Atomic uint64_t total;
    _Atomic double value;
    _Atomic uint32_t buckets[]; /* Timers only. */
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

/* NULL if a key or value is not UTF-8. */
json_t *registry_tags(const char *const *tags);

/* Moves the waiting events to the end of `samples`. The caller holds the lock. */
void registry_take_events(registry *self, json_t *samples);

#endif
