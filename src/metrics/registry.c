#include "metrics/registry.h"

#include "base/array.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* A timer counts durations by their highest four bits. */
#define STEP_BITS 3
#define BUCKETS (64 << STEP_BITS)

struct metric {
    metric *next;
    metric_type type;
    json_t *identity;
    atomic_bool is_fresh;
    _Atomic uint64_t total;
    _Atomic double value;
    _Atomic uint32_t buckets[]; /* Timers only. */
};

struct registry {
    pthread_mutex_t lock;
    metric *first;
};

muster_status registry_create(registry **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    pthread_mutex_init(&(*out)->lock, NULL);
    return MUSTER_OK;
}

void registry_free(registry *self)
{
    if (self == NULL) {
        return;
    }
    for (metric *item = self->first, *next; item != NULL; item = next) {
        next = item->next;
        json_decref(item->identity);
        free(item);
    }
    pthread_mutex_destroy(&self->lock);
    free(self);
}

metric *registry_metric(registry *self, metric_type type, const char *name, const char *const *tags)
{
    static const char *const type_names[] = {"counter", "gauge", "timer"};
    json_t *tag_object = json_object();
    for (; tags != NULL && tags[0] != NULL; tags += 2) {
        json_object_set_new(tag_object, tags[0], json_string(tags[1]));
    }
    json_t *identity =
        json_pack("{ss ss so}", "name", name, "type", type_names[type], "tags", tag_object);

    pthread_mutex_lock(&self->lock);
    metric **link = &self->first;
    while (*link != NULL && !json_equal((*link)->identity, identity)) {
        link = &(*link)->next;
    }
    if (*link == NULL && identity != NULL) {
        *link = calloc(1, sizeof(metric) + (type == METRIC_TIMER ? BUCKETS * sizeof(uint32_t) : 0));
        if (*link != NULL) {
            (*link)->type = type;
            (*link)->identity = json_incref(identity);
        }
    }
    metric *found = *link;
    json_decref(identity);
    pthread_mutex_unlock(&self->lock);
    return found;
}

static void touch(metric *self)
{
    atomic_store_explicit(&self->is_fresh, true, memory_order_release);
}

void metric_add(metric *counter, uint64_t amount)
{
    if (counter != NULL) {
        atomic_fetch_add_explicit(&counter->total, amount, memory_order_relaxed);
        touch(counter);
    }
}

void metric_set(metric *gauge, double value)
{
    if (gauge != NULL) {
        atomic_store_explicit(&gauge->value, value, memory_order_relaxed);
        touch(gauge);
    }
}

void metric_time(metric *timer, uint64_t duration_ns)
{
    if (timer != NULL) {
        const int shift = 63 - STEP_BITS - __builtin_clzll(duration_ns | 1 << STEP_BITS);
        const size_t bucket = ((size_t)shift << STEP_BITS) + (duration_ns >> shift);
        atomic_fetch_add_explicit(&timer->buckets[bucket], 1, memory_order_relaxed);
        metric_add(timer, duration_ns);
    }
}

static double bucket_seconds(size_t bucket)
{
    const size_t shift = MAX(bucket >> STEP_BITS, 1) - 1;
    return ldexp((double)(bucket - (shift << STEP_BITS)) + 0.5, (int)shift) / 1e9;
}

static json_t *collect_timer(metric *timer)
{
    static const struct {
        const char *name;
        double share;
    } ranks[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};
    uint32_t counts[BUCKETS];
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        counts[bucket] = atomic_exchange(&timer->buckets[bucket], 0);
        count += counts[bucket];
    }
    json_t *fields = json_pack("{sI sf}", "count", (json_int_t)count, "sum",
                               (double)atomic_exchange(&timer->total, 0) / 1e9);
    size_t bucket = 0;
    uint64_t reached = counts[0];
    for (size_t i = 0; count > 0 && i < COUNT_OF(ranks); i++) {
        while ((double)reached < ranks[i].share * (double)count) {
            reached += counts[++bucket];
        }
        json_object_set_new(fields, ranks[i].name, json_real(bucket_seconds(bucket)));
    }
    return fields;
}

static json_t *collect(metric *item)
{
    if (item->type == METRIC_TIMER) {
        return collect_timer(item);
    }
    return json_pack("{so}", "value",
                     item->type == METRIC_GAUGE ? json_figure(item->value)
                                                : json_integer((json_int_t)item->total));
}

json_t *registry_collect(registry *self)
{
    json_t *samples = json_array();
    pthread_mutex_lock(&self->lock);
    for (metric *item = self->first; item != NULL; item = item->next) {
        if (atomic_exchange(&item->is_fresh, false)) {
            json_t *sample = json_deep_copy(item->identity);
            json_object_update_new(sample, collect(item));
            json_array_append_new(samples, sample);
        }
    }
    pthread_mutex_unlock(&self->lock);
    return samples;
}
