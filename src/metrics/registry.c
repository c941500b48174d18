#include "metrics/registry.h"

#include "base/machine.h"
#include "base/thread.h"
#include "metrics/sample.h"

#include <stdatomic.h>

#define EXPORT_VERSION 1

/* A timer counts durations by their highest four bits. */
#define TIMER_STEP_BITS 3
#define TIMER_BUCKETS (64 << TIMER_STEP_BITS)

/* Threads that share a counter mostly add to different cache lines. */
#define COUNTER_LANES 8
#define LANE_WORDS 8

struct metric {
    metric_type type;
    json_t *identity;     /* Its name, type and tags. Used only under the registry's lock. */
    atomic_bool is_fresh; /* It was recorded since it was last collected. */
    atomic_bool is_paced;
    atomic_bool was_reached;  /* metric_reach() was called since the last rewind. */
    _Atomic uint64_t total;   /* A counter's count, or a timer's nanoseconds. */
    _Atomic double value;     /* A gauge's value. */
    _Atomic uint64_t cells[]; /* A timer's buckets, or a counter's lanes. */
};

struct registry {
    pthread_mutex_t lock; /* Guards `metrics`, `indexes` and `events`. */
    ARRAY(metric *) metrics;
    json_t *indexes; /* By an identity's text, its index in `metrics`. */
    json_t *events;
    _Atomic uint64_t dropped;
};

static const char *const metric_type_names[] = {"counter", "gauge", "timer"};

muster_status registry_create(registry **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    pthread_mutex_init(&(*out)->lock, NULL);
    (*out)->indexes = json_object();
    (*out)->events = json_array();
    return MUSTER_OK;
}

void registry_free(registry *self)
{
    if (self == NULL) {
        return;
    }
    for (size_t i = 0; i < self->metrics.count; i++) {
        json_decref(self->metrics.at[i]->identity);
        free(self->metrics.at[i]);
    }
    free(self->metrics.at);
    json_decref(self->indexes);
    json_decref(self->events);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* NULL if a key or value is not UTF-8. */
static json_t *tags_to_json(const char *const *tags)
{
    json_t *object = json_object();
    for (; tags != NULL && tags[0] != NULL; tags += 2) {
        if (json_object_set_new(object, tags[0], json_string(tags[1])) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static metric *add(registry *self, metric_type type, const json_t *identity, const char *key)
{
    thread_assert_locked(&self->lock);
    muster_error ignored;
    const size_t index = self->metrics.count;
    if (index == REGISTRY_MAX_METRICS ||
        ARRAY_RESERVE(&self->metrics, index + 1, &ignored) != MUSTER_OK) {
        return NULL;
    }
    static const size_t cells[] = {
        [METRIC_COUNTER] = (COUNTER_LANES + 1) * LANE_WORDS, [METRIC_TIMER] = TIMER_BUCKETS};
    metric *added = calloc(1, sizeof(metric) + cells[type] * sizeof(uint64_t));
    if (added == NULL ||
        json_object_set_new(self->indexes, key, json_integer((json_int_t)index)) != 0) {
        free(added);
        return NULL;
    }
    added->type = type;
    added->identity = json_deep_copy(identity);
    self->metrics.at[self->metrics.count++] = added;
    return added;
}

/* Consumes `tags`, which may be NULL. */
static metric *find_or_add(registry *self, metric_type type, const char *name, json_t *tags)
{
    json_auto_t *identity =
        json_pack("{ss ss so}", "name", name, "type", metric_type_names[type], "tags", tags);
    AUTO_FREE char *key = json_dumps(identity, JSON_COMPACT | JSON_SORT_KEYS);
    metric *found = NULL;
    if (key != NULL) {
        LOCK_SCOPE(&self->lock);
        const json_t *index = json_object_get(self->indexes, key);
        found = index != NULL ? self->metrics.at[json_integer_value(index)]
                              : add(self, type, identity, key);
    }
    self->dropped += found == NULL;
    return found;
}

metric *registry_metric(registry *self, metric_type type, const char *name, const char *const *tags)
{
    return self != NULL ? find_or_add(self, type, name, tags_to_json(tags)) : NULL;
}

static void mark_fresh(metric *self)
{
    if (!self->is_fresh) { /* A store would take the cache line from every other core. */
        self->is_fresh = true;
    }
}

static _Atomic uint64_t *lane_of(metric *counter, size_t lane)
{
    return &counter->cells[(lane % COUNTER_LANES + 1) * LANE_WORDS];
}

static size_t own_lane(void)
{
    static atomic_size_t threads;
    static _Thread_local size_t lane;
    if (lane == 0) {
        lane = ++threads;
    }
    return lane;
}

/* Moves what a counter's lanes hold into its total. */
static void fold_lanes(metric *self)
{
    for (size_t lane = 0; self->type == METRIC_COUNTER && lane < COUNTER_LANES; lane++) {
        self->total += atomic_exchange(lane_of(self, lane), 0);
    }
}

void metric_add(metric *counter, uint64_t amount)
{
    if (counter != NULL) {
        *(counter->type == METRIC_COUNTER ? lane_of(counter, own_lane()) : &counter->total) +=
            amount;
        mark_fresh(counter);
    }
}

void metric_reach(metric *counter, uint64_t total)
{
    if (counter == NULL) {
        return;
    }
    const bool was_reached = atomic_exchange(&counter->was_reached, true);
    if (atomic_exchange(&counter->total, total) != total || !was_reached) {
        mark_fresh(counter);
    }
}

void metric_set(metric *gauge, double value)
{
    if (gauge != NULL) {
        gauge->value = value;
        mark_fresh(gauge);
    }
}

void metric_time(metric *timer, uint64_t duration_ns)
{
    if (timer != NULL) {
        const int shift =
            63 - TIMER_STEP_BITS - __builtin_clzll(duration_ns | 1 << TIMER_STEP_BITS);
        const size_t bucket = ((size_t)shift << TIMER_STEP_BITS) + (duration_ns >> shift);
        atomic_fetch_add_explicit(&timer->cells[bucket], 1, memory_order_relaxed);
        metric_add(timer, duration_ns);
    }
}

metric *metric_pace(metric *self)
{
    if (self != NULL) {
        self->is_paced = true;
    }
    return self;
}

/* Consumes `tags` and `fields`. If either is NULL, the event counts as dropped. */
static void add_event(registry *self, const char *time, const char *name, json_t *tags,
                      json_t *fields)
{
    json_t *sample = json_pack("{ss ss ss so so}", "time", time, "name", name, "type", "event",
                               "tags", tags, "fields", fields);
    LOCK_SCOPE(&self->lock);
    if (json_array_size(self->events) == REGISTRY_MAX_EVENTS) {
        json_decref(sample);
        sample = NULL;
    }
    self->dropped += json_array_append_new(self->events, sample) != 0;
}

void registry_event(registry *self, const char *name, const char *const *tags, json_t *fields)
{
    if (self == NULL) {
        json_decref(fields);
        return;
    }
    add_event(self, clock_utc().text, name, tags_to_json(tags), fields);
}

size_t registry_events_waiting(registry *self)
{
    LOCK_SCOPE(&self->lock);
    return json_array_size(self->events);
}

uint64_t registry_dropped(registry *self)
{
    return self->dropped;
}

static double bucket_seconds(size_t bucket)
{
    const size_t shift = MAX(bucket >> TIMER_STEP_BITS, 1) - 1;
    return ldexp((double)(bucket - (shift << TIMER_STEP_BITS)) + 0.5, (int)shift) / 1e9;
}

static json_t *collect_timer(metric *timer)
{
    static const struct {
        const char *name;
        double fraction;
    } quantiles[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};
    uint64_t counts[TIMER_BUCKETS];
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < TIMER_BUCKETS; bucket++) {
        counts[bucket] = timer->cells[bucket] > 0 ? atomic_exchange(&timer->cells[bucket], 0) : 0;
        count += counts[bucket];
    }
    json_t *fields = json_pack("{sI sf}", "count", (json_int_t)count, "sum",
                               (double)atomic_exchange(&timer->total, 0) / 1e9);
    size_t bucket = 0;
    uint64_t reached = counts[0];
    for (size_t i = 0; count > 0 && i < COUNT_OF(quantiles); i++) {
        while ((double)reached < quantiles[i].fraction * (double)count) {
            reached += counts[++bucket];
        }
        json_object_set_new(fields, quantiles[i].name, json_real(bucket_seconds(bucket)));
    }
    return fields;
}

static json_t *collect(metric *item)
{
    if (item->type == METRIC_TIMER) {
        return collect_timer(item);
    }
    fold_lanes(item);
    return json_pack("{so}", "value",
                     item->type == METRIC_GAUGE ? json_figure(item->value)
                                                : json_integer((json_int_t)item->total));
}

/* Takes the waiting events, and a sample of each metric recorded since the last time. */
static json_t *collect_fresh(registry *self, json_t *(*take_fields)(metric *item), bool takes_paced)
{
    json_t *samples = json_array();
    LOCK_SCOPE(&self->lock);
    for (size_t i = 0; i < self->metrics.count; i++) {
        metric *item = self->metrics.at[i];
        if ((takes_paced || !item->is_paced) && atomic_exchange(&item->is_fresh, false)) {
            json_t *sample = json_deep_copy(item->identity);
            json_object_update_new(sample, take_fields(item));
            json_array_append_new(samples, sample);
        }
    }
    json_array_extend(samples, self->events);
    json_array_clear(self->events);
    return samples;
}

json_t *registry_collect(registry *self)
{
    return collect_fresh(self, collect, true);
}

json_t *registry_collect_unpaced(registry *self)
{
    return collect_fresh(self, collect, false);
}

void registry_rewind(registry *self)
{
    LOCK_SCOPE(&self->lock);
    for (size_t i = 0; i < self->metrics.count; i++) {
        metric *item = self->metrics.at[i];
        item->was_reached = false;
        if (item->is_paced && atomic_exchange(&item->is_fresh, false)) {
            json_decref(collect(item));
        }
    }
}

/* An export is a JSON object: its version, the drops, and samples. A counter's `total` is its gain,
 * a timer's is nanoseconds, and a timer's `buckets` alternate an index and a count. */

static json_t *take_buckets(metric *timer)
{
    json_t *pairs = json_array();
    for (size_t i = 0; i < TIMER_BUCKETS; i++) {
        if (timer->cells[i] > 0) {
            json_array_append_new(pairs, json_integer((json_int_t)i));
            json_array_append_new(pairs,
                                  json_integer((json_int_t)atomic_exchange(&timer->cells[i], 0)));
        }
    }
    return pairs;
}

static json_t *export_fields(metric *item)
{
    if (item->type == METRIC_GAUGE) {
        return collect(item);
    }
    json_t *buckets = item->type == METRIC_TIMER ? take_buckets(item) : NULL;
    fold_lanes(item);
    return json_pack("{so* sI}", "buckets", buckets, "total",
                     (json_int_t)atomic_exchange(&item->total, 0));
}

void registry_export(registry *from, byte_array *out)
{
    json_auto_t *samples = collect_fresh(from, export_fields, true);
    const uint64_t dropped = atomic_exchange(&from->dropped, 0);
    json_auto_t *whole = json_pack("{si sI sO}", "version", EXPORT_VERSION, "dropped",
                                   (json_int_t)dropped, "samples", samples);
    if (json_array_size(samples) + dropped > 0 && !sample_append_line(out, whole)) {
        from->dropped += dropped + json_array_size(samples);
    }
}

static void merge_metric(metric *into, const json_t *sample)
{
    if (into->type == METRIC_GAUGE) {
        metric_set(into, json_real_at(sample, "value"));
        return;
    }
    const json_t *pairs = into->type == METRIC_TIMER ? json_object_get(sample, "buckets") : NULL;
    for (size_t i = 0; i + 1 < json_array_size(pairs); i += 2) {
        const uint64_t bucket = (uint64_t)json_integer_value(json_array_get(pairs, i));
        if (bucket < TIMER_BUCKETS) {
            into->cells[bucket] += (uint64_t)json_integer_value(json_array_get(pairs, i + 1));
        }
    }
    metric_add(into, json_count_at(sample, "total"));
}

/* Copies the tag `key`, if there is one, to a key that is free. */
static void rename_own_tag(json_t *tags, const char *key)
{
    json_t *own = json_object_get(tags, key);
    if (own == NULL) {
        return;
    }
    short_text other = text_format("tag_%s", key);
    while (json_object_get(tags, other.text) != NULL &&
           strlen(other.text) + 1 < sizeof other.text) {
        text_append(other.text, sizeof other.text, "_");
    }
    json_object_set(tags, other.text, own);
}

/* NULL unless the sample's own tags are an object of strings. */
static json_t *joined_tags(const json_t *sample, const char *const *added)
{
    json_t *tags = json_deep_copy(json_object_get(sample, "tags"));
    for (size_t i = 0; added != NULL && added[i] != NULL; i += 2) {
        rename_own_tag(tags, added[i]);
    }
    bool is_sound = json_object_update_new(tags, tags_to_json(added)) == 0;
    const char *key;
    const json_t *value;
    json_object_foreach (tags, key, value) {
        is_sound = is_sound && json_is_string(value);
    }
    if (!is_sound) {
        json_decref(tags);
        return NULL;
    }
    return tags;
}

static void merge_sample(registry *into, const char *const *added, const json_t *sample)
{
    const char *name = json_string_value(json_object_get(sample, "name"));
    const json_t *fields = json_object_get(sample, "fields");
    if (sample_is(sample, "event") && json_is_object(fields)) {
        add_event(into, json_text_at(sample, "time"), name, joined_tags(sample, added),
                  json_deep_copy(fields));
        return;
    }
    for (metric_type type = METRIC_COUNTER; type <= METRIC_TIMER; type++) {
        if (sample_is(sample, metric_type_names[type])) {
            metric *found = find_or_add(into, type, name, joined_tags(sample, added));
            if (found != NULL) {
                merge_metric(found, sample);
            }
            return;
        }
    }
    into->dropped++;
}

void registry_merge(registry *into, const char *const *tags, span exported)
{
    json_auto_t *whole = json_loadb(exported.data, exported.size, 0, NULL);
    const bool is_known = json_count_at(whole, "version") == EXPORT_VERSION;
    const json_t *samples = is_known ? json_object_get(whole, "samples") : NULL;
    into->dropped += is_known ? json_count_at(whole, "dropped") : 1;
    for (size_t i = 0; i < json_array_size(samples); i++) {
        merge_sample(into, tags, json_array_get(samples, i));
    }
}
