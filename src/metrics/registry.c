#include "metrics/registry_state.h"

#include "base/machine.h"

const char *const metric_type_names[] = {"counter", "gauge", "timer"};

muster_status registry_create(registry **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    pthread_mutex_init(&(*out)->lock, NULL);
    (*out)->places = json_object();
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
    json_decref(self->places);
    json_decref(self->events);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

json_t *registry_tags(const char *const *tags)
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
    muster_error ignored;
    const size_t place = self->metrics.count;
    if (place == REGISTRY_MAX_METRICS ||
        ARRAY_RESERVE(&self->metrics, place + 1, &ignored) != MUSTER_OK) {
        return NULL;
    }
    static const size_t cells[] = {
        [METRIC_COUNTER] = (COUNTER_LANES + 1) * LANE_WORDS, [METRIC_TIMER] = TIMER_BUCKETS};
    metric *added = calloc(1, sizeof(metric) + cells[type] * sizeof(uint64_t));
    if (added == NULL ||
        json_object_set_new(self->places, key, json_integer((json_int_t)place)) != 0) {
        free(added);
        return NULL;
    }
    added->type = type;
    added->identity = json_deep_copy(identity);
    self->metrics.at[self->metrics.count++] = added;
    return added;
}

metric *registry_find(registry *self, metric_type type, const char *name, json_t *tags)
{
    json_t *identity =
        json_pack("{ss ss so}", "name", name, "type", metric_type_names[type], "tags", tags);
    char *key = json_dumps(identity, JSON_COMPACT | JSON_SORT_KEYS);
    metric *found = NULL;
    if (key != NULL) {
        pthread_mutex_lock(&self->lock);
        const json_t *place = json_object_get(self->places, key);
        found = place != NULL ? self->metrics.at[json_integer_value(place)]
                              : add(self, type, identity, key);
        pthread_mutex_unlock(&self->lock);
    }
    self->dropped += found == NULL;
    free(key);
    json_decref(identity);
    return found;
}

metric *registry_metric(registry *self, metric_type type, const char *name, const char *const *tags)
{
    return self != NULL ? registry_find(self, type, name, registry_tags(tags)) : NULL;
}

static void touch(metric *self)
{
    if (!self->is_fresh) { /* A store would take the line from every other core. */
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

void metric_fold(metric *self)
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
        touch(counter);
    }
}

void metric_reach(metric *counter, uint64_t total)
{
    if (counter == NULL) {
        return;
    }
    const bool was_reached = atomic_exchange(&counter->was_reached, true);
    if (atomic_exchange(&counter->total, total) != total || !was_reached) {
        touch(counter);
    }
}

void metric_set(metric *gauge, double value)
{
    if (gauge != NULL) {
        gauge->value = value;
        touch(gauge);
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

void registry_add_event(registry *self, json_t *sample)
{
    pthread_mutex_lock(&self->lock);
    if (json_array_size(self->events) == REGISTRY_MAX_EVENTS) {
        json_decref(sample);
        sample = NULL;
    }
    self->dropped += json_array_append_new(self->events, sample) != 0;
    pthread_mutex_unlock(&self->lock);
}

void registry_event(registry *self, const char *name, const char *const *tags, json_t *fields)
{
    if (self == NULL) {
        json_decref(fields);
        return;
    }
    registry_add_event(self,
                       json_pack("{ss ss ss so so}", "time", clock_utc().text, "name", name, "type",
                                 "event", "tags", registry_tags(tags), "fields", fields));
}

size_t registry_events_waiting(registry *self)
{
    pthread_mutex_lock(&self->lock);
    const size_t count = json_array_size(self->events);
    pthread_mutex_unlock(&self->lock);
    return count;
}

uint64_t registry_dropped(registry *self)
{
    return self->dropped;
}

void registry_take_events(registry *self, json_t *samples)
{
    json_array_extend(samples, self->events);
    json_array_clear(self->events);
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
        double share;
    } ranks[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};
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
    metric_fold(item);
    return json_pack("{so}", "value",
                     item->type == METRIC_GAUGE ? json_figure(item->value)
                                                : json_integer((json_int_t)item->total));
}

static json_t *collect_fresh(registry *self, bool takes_paced)
{
    json_t *samples = json_array();
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < self->metrics.count; i++) {
        metric *item = self->metrics.at[i];
        if ((takes_paced || !item->is_paced) && atomic_exchange(&item->is_fresh, false)) {
            json_t *sample = json_deep_copy(item->identity);
            json_object_update_new(sample, collect(item));
            json_array_append_new(samples, sample);
        }
    }
    registry_take_events(self, samples);
    pthread_mutex_unlock(&self->lock);
    return samples;
}

json_t *registry_collect(registry *self)
{
    return collect_fresh(self, true);
}

json_t *registry_collect_unpaced(registry *self)
{
    return collect_fresh(self, false);
}

void registry_rewind(registry *self)
{
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < self->metrics.count; i++) {
        metric *item = self->metrics.at[i];
        item->was_reached = false;
        if (item->is_paced && atomic_exchange(&item->is_fresh, false)) {
            json_decref(collect(item));
        }
    }
    pthread_mutex_unlock(&self->lock);
}
