#include "metrics/publisher.h"

#include "base/machine.h"
#include "base/thread.h"
#include "metrics/sink_queue.h"

#define POLL_MS 50
#define IDLE_POLL_MS 250  /* While a step loop publishes, and no event waits. */
#define LOOP_GRACE_MS 500 /* How long a step loop may be late before the thread steps in. */
#define NO_EVENT_TIME INT64_MIN

/* One sink, as the publisher sees it. */
typedef struct {
    sink_queue *queue;
    metric *dropped; /* The counter of the samples that it has lost. */
    bool has_warned;
} attached_sink;

struct publisher {
    publisher_settings settings;
    registry *registry;
    attached_sink sinks[PUBLISHER_MAX_URLS + 2];
    size_t sink_count;
    metric *dropped; /* The counter of what the registry has had no room for. */
    _Atomic uint64_t step;
    _Atomic int64_t event_time;
    _Atomic uint64_t due_ns;
    atomic_bool has_loop; /* A step loop has called publisher_is_due(). */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* Held through a publication or rewind, so that they have one order. */
    pthread_cond_t closing;
    bool is_closing;
    uint64_t published_ns;
    run_identity run;
    byte_array lines; /* The publication that is being made. */
};

static void publish(publisher *self, bool is_at_step)
{
    thread_assert_locked(&self->lock);
    const publisher_settings *settings = &self->settings;
    if (settings->refresh != NULL) {
        settings->refresh(settings->context, self->registry);
    }
    metric_reach(self->dropped, registry_dropped(self->registry));
    for (size_t i = 0; i < self->sink_count; i++) {
        metric_reach(self->sinks[i].dropped, sink_queue_count(self->sinks[i].queue).dropped);
    }
    json_t *samples =
        is_at_step ? registry_collect(self->registry) : registry_collect_unpaced(self->registry);
    const uint64_t step = settings->counts_steps ? ++self->step : self->step;
    const int64_t event_time = self->event_time;
    json_t *stamp =
        json_pack("{ss sI ss*}", "time", clock_utc().text, "step", (json_int_t)step, "event_time",
                  event_time != NO_EVENT_TIME ? clock_spell(event_time).text : NULL);
    size_t count = 0;
    self->lines.count = 0;
    for (size_t i = 0; i < json_array_size(samples); i++) {
        json_t *line = json_copy(stamp);
        count += json_object_update(line, json_array_get(samples, i)) == 0 &&
                 sample_append_line(&self->lines, line);
        json_decref(line);
    }
    for (size_t i = 0; count > 0 && i < self->sink_count; i++) {
        sink_queue_offer(self->sinks[i].queue, (span){self->lines.at, self->lines.count}, count);
    }
    json_decref(stamp);
    json_decref(samples);
    self->published_ns = clock_ns();
    if (is_at_step) {
        self->due_ns = self->published_ns + settings->every_ms * NS_PER_MS;
    }
}

static void warn_once(const publisher *self, attached_sink *which,
                      const sink_queue_figures *figures)
{
    if (!which->has_warned && figures->trouble.text[0] != '\0') {
        which->has_warned = true;
        job_events_warn(self->settings.events, "metrics for %s: %s; the run goes on", figures->name,
                        figures->trouble.text);
    }
}

static void publish_at_intervals(void *context)
{
    publisher *self = context;
    const uint64_t every_ms = self->settings.every_ms;
    pthread_mutex_lock(&self->lock);
    while (!self->is_closing) {
        const uint64_t wait_ms = every_ms + (self->has_loop ? LOOP_GRACE_MS : 0);
        if (clock_ns() - self->published_ns >= wait_ms * NS_PER_MS ||
            registry_events_waiting(self->registry) >= REGISTRY_MAX_EVENTS / 8) {
            publish(self, false);
        }
        pthread_mutex_unlock(&self->lock);
        for (size_t i = 0; i < self->sink_count; i++) {
            const sink_queue_figures figures = sink_queue_count(self->sinks[i].queue);
            warn_once(self, &self->sinks[i], &figures);
        }
        pthread_mutex_lock(&self->lock);
        if (!self->is_closing) {
            const bool is_idle = self->has_loop && registry_events_waiting(self->registry) == 0;
            thread_pause(&self->closing, &self->lock,
                         MIN(wait_ms, is_idle ? IDLE_POLL_MS : POLL_MS));
        }
    }
    pthread_mutex_unlock(&self->lock);
}

/* What follows `prefix`, or NULL. */
static const char *after(const char *url, const char *prefix)
{
    return strncasecmp(url, prefix, strlen(prefix)) == 0 ? url + strlen(prefix) : NULL;
}

static muster_status create_sink(const char *url, const char *run, sink **out, muster_error *error)
{
    if (after(url, "statsd://") != NULL) {
        return statsd_create(url, run, out, error);
    }
    if (after(url, "elasticsearch+http://") != NULL ||
        after(url, "elasticsearch+https://") != NULL) {
        return elasticsearch_create(after(url, "elasticsearch+"), run, out, error);
    }
    if (after(url, "tensorboard://") != NULL) {
        return tensorboard_create(after(url, "tensorboard://"), out, error);
    }
    return FAIL(error, MUSTER_INVALID,
                "--metrics takes statsd://HOST:PORT, elasticsearch+http(s)://HOST:PORT/INDEX or "
                "tensorboard://DIR; Prometheus scrapes --http HOST:PORT");
}

static muster_status attach(publisher *self, sink *target, muster_error *error)
{
    attached_sink *added = &self->sinks[self->sink_count];
    TRY(sink_queue_open(target, &added->queue, error));
    self->sink_count++;
    added->dropped = registry_metric(self->registry, METRIC_COUNTER, "metrics_dropped",
                                     TAGS("sink", sink_queue_count(added->queue).name));
    return MUSTER_OK;
}

static muster_status start(publisher *self, const publisher_settings *settings, muster_error *error)
{
    sink *made;
    if (settings->extra != NULL) {
        TRY(attach(self, settings->extra, error));
    }
    if (settings->file != NULL) {
        TRY(jsonl_create(settings->file, &made, error));
        TRY(attach(self, made, error));
    }
    const strings *urls = settings->urls;
    if (urls != NULL && urls->count > PUBLISHER_MAX_URLS) {
        return FAIL(error, MUSTER_INVALID, "--metrics may be given at most %d times",
                    PUBLISHER_MAX_URLS);
    }
    path run = path_format("%s", settings->run);
    text_make_printable(run.text);
    for (size_t i = 0; urls != NULL && i < urls->count; i++) {
        if (strings_find(urls, urls->items[i]) == i) { /* A repeat would count everything twice. */
            TRY(create_sink(urls->items[i], run.text, &made, error));
            TRY(attach(self, made, error));
        }
    }
    self->dropped = registry_metric(self->registry, METRIC_COUNTER, "metrics_dropped",
                                    TAGS("sink", "registry"));
    TRY(thread_start(&self->thread, publish_at_intervals, self, error));
    self->has_thread = true;
    return MUSTER_OK;
}

muster_status publisher_open(const publisher_settings *settings, publisher **out,
                             muster_error *error)
{
    publisher *self;
    registry *metrics = NULL;
    if (ALLOCATE(&self, 1, error) != MUSTER_OK || registry_create(&metrics, error) != MUSTER_OK) {
        if (settings->extra != NULL) {
            settings->extra->free(settings->extra);
        }
        free(self);
        return MUSTER_NO_MEMORY;
    }
    const uint64_t now_ns = clock_ns();
    *self = (publisher){.settings = *settings,
                        .registry = metrics,
                        .event_time = NO_EVENT_TIME,
                        .due_ns = now_ns + settings->every_ms * NS_PER_MS,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .closing = PTHREAD_COND_INITIALIZER,
                        .published_ns = now_ns};
    const muster_status status = start(self, settings, error);
    if (status != MUSTER_OK) {
        json_decref(publisher_close(self));
        return status;
    }
    *out = self;
    return MUSTER_OK;
}

registry *publisher_registry(publisher *self)
{
    return self->registry;
}

void publisher_begin(publisher *self, const char *id, const char *guard, uint64_t step)
{
    pthread_mutex_lock(&self->lock);
    self->run = (run_identity){.id = text_format("%s", id),
                               .guard = path_format("%s", guard != NULL ? guard : "")};
    pthread_mutex_unlock(&self->lock);
    publisher_rewind(self, step);
}

void publisher_rewind(publisher *self, uint64_t step)
{
    LOCK_SCOPE(&self->lock);
    registry_rewind(self->registry);
    if (!self->settings.counts_steps) {
        self->step = step;
    }
    for (size_t i = 0; i < self->sink_count; i++) {
        sink_queue_rewind(self->sinks[i].queue, &self->run, step);
    }
}

void publisher_set_step(publisher *self, uint64_t step)
{
    atomic_store_explicit(&self->step, step, memory_order_relaxed);
}

void publisher_set_event_time(publisher *self, int64_t microseconds)
{
    self->event_time = microseconds;
}

bool publisher_is_due(publisher *self)
{
    atomic_store_explicit(&self->has_loop, true, memory_order_relaxed);
    return clock_ns() >= self->due_ns;
}

void publisher_publish(publisher *self)
{
    LOCK_SCOPE(&self->lock);
    publish(self, true);
}

static json_t *describe(sink_queue_figures figures)
{
    text_make_printable(figures.trouble.text);
    return json_pack("{ss sI sI sI ss sb}", "sink", figures.name, "sent", (json_int_t)figures.sent,
                     "queued", (json_int_t)figures.queued, "dropped", (json_int_t)figures.dropped,
                     "trouble", figures.trouble.text, "failing", figures.is_failing);
}

/* The registry is listed only once it has had to drop something. */
static json_t *with_registry(publisher *self, json_t *sinks)
{
    const sink_queue_figures figures = {.name = "registry",
                                        .dropped = registry_dropped(self->registry),
                                        .trouble = {"too many events or metrics were recorded"}};
    if (figures.dropped > 0) {
        json_array_append_new(sinks, describe(figures));
    }
    return sinks;
}

json_t *publisher_describe(publisher *self)
{
    json_t *sinks = json_array();
    for (size_t i = 0; i < self->sink_count; i++) {
        json_array_append_new(sinks, describe(sink_queue_count(self->sinks[i].queue)));
    }
    return with_registry(self, sinks);
}

json_t *publisher_close(publisher *self)
{
    if (self == NULL) {
        return NULL;
    }
    if (self->has_thread) {
        pthread_mutex_lock(&self->lock);
        self->is_closing = true;
        pthread_cond_signal(&self->closing);
        pthread_mutex_unlock(&self->lock);
        pthread_join(self->thread, NULL);
        publisher_publish(self);
    }
    for (size_t i = 0; i < self->sink_count; i++) {
        sink_queue_finish(self->sinks[i].queue);
    }
    json_t *sinks = json_array();
    for (size_t i = 0; i < self->sink_count; i++) {
        const sink_queue_figures figures = sink_queue_close(self->sinks[i].queue);
        warn_once(self, &self->sinks[i], &figures);
        json_array_append_new(sinks, describe(figures));
    }
    sinks = with_registry(self, sinks);
    registry_free(self->registry);
    pthread_cond_destroy(&self->closing);
    pthread_mutex_destroy(&self->lock);
    free(self->lines.at);
    free(self);
    return sinks;
}
