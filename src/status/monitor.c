#include "status/monitor.h"

#include "base/machine.h"
#include "base/replacement.h"
#include "base/thread.h"
#include "checkpoint/run_directory.h"
#include "metrics/process_usage.h"
#include "net/http_server.h"
#include "status/page_sink.h"
#include "status/progress.h"

#define STATE_VERSION 1
#define METRICS_VERSION 1
#define MAX_CONNECTIONS 64 /* To the status page. */
#define IDLE_SECONDS 10
#define LONGEST_REPORT ((size_t)64 << 20)
/* An empty file in the claim's directory that has the permissions of the report that
 * was removed. */
#define OLD_REPORT "old-report"

struct monitor {
    job_events *events;
    bool has_steps;
    path metrics_file;
    const char *report_name;
    page_sink *page_sink;
    double opened; /* In seconds since 1970. The `start` event carries it for later processes. */
    publisher *publisher;
    http_server *server;
    const claim *_Atomic owner; /* NULL until the job has begun. */

    /* Guards `sources`. It cannot be `lock`: a source takes locks of its own, under which other
     * threads send events, and on_event() takes `lock`. */
    pthread_mutex_t sources_lock;
    monitor_source sources[SOURCE_COUNT];

    pthread_mutex_t lock; /* Guards `shown` and `progress`. Nothing waits while holding it. */
    json_t *shown;        /* What monitor_show() has given the page. */
    progress progress;

    /* Used only by refresh(), which never runs twice at once. */
    process_usage usage;
    uint64_t refreshed_rows;
    uint64_t refreshed_ns;
};

static json_t *without_quotations(const char *message)
{
    path text = path_format("%s", message);
    char *quote = strchr(text.text, '"');
    if (quote != NULL) {
        *quote = '\0';
    }
    text_make_printable(text.text);
    return json_sprintf("%s%s", text.text, quote != NULL ? "…" : "");
}

static json_t *without_reasons(const json_t *event)
{
    json_t *copy = json_deep_copy(event);
    const json_t *columns = json_object_get(copy, "columns");
    for (size_t i = 0; i < json_array_size(columns); i++) {
        json_object_del(json_array_get(columns, i), "reason");
    }
    return copy;
}

/* If a warning begins by naming a column, the page gets the column and the clause that follows.
 * Such a warning shows cells only in its later clauses. */
static void show_column_warning(monitor *self, const char *warning)
{
    static const char opening[] = "column \"";
    if (strncmp(warning, opening, strlen(opening)) != 0) {
        return;
    }
    const char *name = warning + strlen(opening);
    const char *name_end = strstr(name, "\" ");
    if (name_end == NULL) {
        return;
    }
    const char *clause = name_end + 2;
    const size_t size = strcspn(clause, "\",;:(");
    LOCK_SCOPE(&self->lock);
    json_array_append_new(
        json_object_get(self->shown, "column_warnings"),
        json_pack("[s% s%+]", name, (size_t)(name_end - name), clause, size, " …"));
}

static void on_event(void *context, const char *kind, const json_t *fields)
{
    monitor *self = context;
    const char *text = json_text_at(fields, "text");
    if (strcmp(kind, "progress") == 0) {
        LOCK_SCOPE(&self->lock);
        progress_update(&self->progress, fields, clock_ns());
    } else if (strcmp(kind, "columns") == 0) {
        monitor_show(self, "schema", without_reasons(fields));
    } else if (text[0] != '\0' && self->owner != NULL) {
        registry_event(self->events->metrics, "message", TAGS("level", kind),
                       json_pack("{so}", "text", without_quotations(text)));
    } else if (strcmp(kind, "warning") == 0) {
        metric_add(registry_metric(self->events->metrics, METRIC_COUNTER, "early_warnings", NULL),
                   1);
        show_column_warning(self, text);
    }
}

/* For work that has no steps, such as a join, the rate is that of the rows of all its stages. */
static void measure_throughput(monitor *self, registry *into)
{
    pthread_mutex_lock(&self->lock);
    const uint64_t rows = self->progress.rows;
    pthread_mutex_unlock(&self->lock);
    const uint64_t now_ns = clock_ns();
    registry_set(into, "rows_per_second", NULL,
                 (double)(rows - self->refreshed_rows) * 1e9 /
                     (double)(now_ns - self->refreshed_ns));
    self->refreshed_rows = rows;
    self->refreshed_ns = now_ns;
}

static void refresh(void *context, registry *into)
{
    monitor *self = context;
    const bool is_due = process_usage_record(&self->usage, into,
                                             TAGS("role", "coordinator", "member", "coordinator"));
    if (is_due && !self->has_steps) {
        measure_throughput(self, into);
    }
    LOCK_SCOPE(&self->sources_lock);
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        if (self->sources[i].subject != NULL) {
            self->sources[i].measure(self->sources[i].subject, into);
        }
    }
}

/* Consumes `sinks`. `best_step` is as history_to_json() takes it. */
static json_t *describe(monitor *self, json_t *sinks, uint64_t best_step)
{
    json_t *state = page_sink_describe(self->page_sink, best_step);
    pthread_mutex_lock(&self->lock);
    json_object_update_new(state, json_deep_copy(self->shown));
    json_object_set_new(state, "progress", progress_to_json(&self->progress, clock_ns()));
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_lock(&self->sources_lock);
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        if (self->sources[i].subject != NULL) {
            self->sources[i].describe(self->sources[i].subject, state);
        }
    }
    pthread_mutex_unlock(&self->sources_lock);
    json_object_set_new(state, "time", json_string(clock_utc().text));
    json_object_set_new(state, "sinks", sinks);
    return state;
}

static muster_status serve_page(void *context, http_exchange *exchange, muster_error *error)
{
    monitor *self = context;
    json_auto_t *state = describe(self, publisher_describe(self->publisher), HISTORY_LATEST);
    return page_write(state, &exchange->reply, error);
}

static muster_status serve_state(void *context, http_exchange *exchange, muster_error *error)
{
    monitor *self = context;
    json_auto_t *state = describe(self, publisher_describe(self->publisher), HISTORY_LATEST);
    return sample_append_line(&exchange->reply, state) ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status serve_metrics(void *context, http_exchange *exchange, muster_error *error)
{
    const monitor *self = context;
    return page_sink_to_prometheus(self->page_sink, &exchange->reply, error);
}

static const http_route routes[] = {
    {.path = "/", .content_type = "text/html; charset=utf-8", .answer = serve_page},
    {.path = "/state.json", .content_type = "application/json", .answer = serve_state},
    {.path = "/metrics",
     .content_type = "text/plain; version=0.0.4; charset=utf-8",
     .answer = serve_metrics},
    {.path = NULL},
};

/* The last part of the directory's path. The rest is not sent to shared services. */
static path name_of(const char *directory)
{
    path whole = path_format("%s", directory);
    for (size_t end = strlen(whole.text); end > 1 && whole.text[end - 1] == '/'; end--) {
        whole.text[end - 1] = '\0';
    }
    char real[PATH_MAX];
    path name = path_format("%s", basename(realpath(directory, real) != NULL ? real : whole.text));
    text_make_printable(name.text);
    return name;
}

static muster_status start(monitor *self, const monitor_settings *settings, muster_error *error)
{
    const path name = name_of(settings->directory);
    self->metrics_file =
        path_join(settings->directory, settings->holds_tables ? "_metrics.jsonl" : "metrics.jsonl");
    self->report_name = settings->holds_tables ? "_report.html" : "report.html";
    publisher_settings wanted = {.run = name.text,
                                 .every_ms = settings->every_ms,
                                 .events = self->events,
                                 .urls = settings->urls,
                                 .file = self->metrics_file.text,
                                 .counts_steps = !settings->has_steps,
                                 .refresh = refresh,
                                 .context = self};
    self->shown = json_pack("{si ss ss ss ss s[]}", "version", STATE_VERSION, "release",
                            MUSTER_VERSION, "command", settings->command, "name", name.text,
                            "state", "running", "column_warnings");
    TRY(page_sink_create(&self->page_sink, &wanted.extra, &self->opened, error));
    TRY(publisher_open(&wanted, &self->publisher, error));
    self->events->metrics = publisher_registry(self->publisher);
    if (settings->http != NULL) {
        endpoint address;
        const http_settings served = {.address = settings->http,
                                      .routes = routes,
                                      .context = self,
                                      .threads = 1,
                                      .max_connections = MAX_CONNECTIONS,
                                      .idle_seconds = IDLE_SECONDS};
        TRY(http_server_start(&served, &self->server, &address, error));
        job_events_note(self->events, "watch this run at http://%s/",
                        endpoint_format(&address).text);
    }
    return MUSTER_OK;
}

muster_status monitor_open(const monitor_settings *settings, monitor **out, muster_error *error)
{
    monitor *self;
    TRY(ALLOCATE(&self, 1, error));
    *self = (monitor){.events = settings->events,
                      .has_steps = settings->has_steps,
                      .sources_lock = PTHREAD_MUTEX_INITIALIZER,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .progress = progress_make(clock_ns()),
                      .refreshed_ns = clock_ns()};
    self->events->tap = on_event;
    self->events->tap_context = self;
    const muster_status status = start(self, settings, error);
    if (status != MUSTER_OK) {
        monitor_close(self, status, "", NULL);
        return status;
    }
    *out = self;
    return MUSTER_OK;
}

publisher *monitor_publisher(monitor *self)
{
    return self->publisher;
}

void monitor_show(monitor *self, const char *key, json_t *value)
{
    LOCK_SCOPE(&self->lock);
    json_object_set_new(self->shown, key, value);
}

void monitor_record_importance(monitor *self, json_t *fields)
{
    monitor_show(self, "importance", json_deep_copy(fields));
    registry_event(self->events->metrics, "importance", NULL, fields);
    publisher_publish(self->publisher);
}

void monitor_attach(monitor *self, source_slot slot, monitor_source source)
{
    LOCK_SCOPE(&self->sources_lock);
    self->sources[slot] = source;
}

void monitor_detach(monitor *self, source_slot slot)
{
    if (self == NULL || self->sources[slot].subject == NULL) {
        return;
    }
    const monitor_source leaving = self->sources[slot];
    json_t *last = json_object();
    leaving.describe(leaving.subject, last);
    pthread_mutex_lock(&self->lock);
    json_object_update_new(self->shown, last);
    pthread_mutex_unlock(&self->lock);
    monitor_attach(self, slot, (monitor_source){0});
    leaving.measure(leaving.subject, self->events->metrics);
}

void monitor_recall(monitor *self, const claim *owner, uint64_t step)
{
    static const char finished[] = "\"state\":\"finished\"";
    SCOPED(byte_array_free) byte_array text = {0};
    muster_error ignored;
    const bool is_reported = file_load(path_join(owner->run.text, self->report_name).text,
                                       LONGEST_REPORT, &text, &ignored) == MUSTER_OK &&
                             memmem(text.at, text.count, finished, strlen(finished)) != NULL;
    if (!is_reported) {
        page_sink_recall(self->page_sink, self->metrics_file.text, step);
        self->owner = owner;
    }
}

void monitor_begin(monitor *self, const claim *owner, const char *id, uint64_t step)
{
    muster_error ignored;
    const path report = path_join(owner->run.text, self->report_name);
    if (path_exists(report.text) &&
        run_directory_check_file(owner->run.text, self->report_name, &ignored) == MUSTER_OK) {
        const path old = claim_draft(owner, OLD_REPORT);
        if (file_save(old.text, span_of(""), &ignored) == MUSTER_OK) {
            replacement_keep_permissions(old.text, report.text);
        }
        /* After a kill it would pass for this process's. If it cannot go, later writes will say
         * why. */
        const muster_status removed = claim_remove(owner, self->report_name, &ignored);
        (void)removed;
    }
    if (step > 0) {
        page_sink_recall(self->page_sink, self->metrics_file.text, step);
    }
    publisher_begin(self->publisher, id, owner->directory.text, step);
    registry_event(self->events->metrics, "start", NULL,
                   json_pack("{si sI sI sf}", "version", METRICS_VERSION, "step", (json_int_t)step,
                             "generation", (json_int_t)owner->generation, "opened", self->opened));
    publisher_publish(self->publisher); /* That event comes before all that is timed from it. */
    self->owner = owner;
}

static muster_status save_report(const monitor *self, const json_t *state, muster_error *error)
{
    SCOPED(byte_array_free) byte_array text = {0};
    const path draft = claim_draft(self->owner, self->report_name);
    TRY(run_directory_check_file(self->owner->run.text, self->report_name, error));
    TRY(page_write(state, &text, error));
    SCOPED(file_close) file out = {0};
    TRY(file_create(&out, draft.text, error));
    replacement_keep_permissions(draft.text,
                                 path_join(self->owner->directory.text, OLD_REPORT).text);
    TRY(file_write(&out, text.at, text.count, error));
    TRY(file_finish(&out, error));
    return claim_commit(self->owner, draft.text, self->report_name, error);
}

static void write_report(monitor *self, json_t *sinks, muster_status outcome, const char *reason,
                         const json_t *result)
{
    const char *ending = outcome == MUSTER_STOPPED ? "stopped" : "failed";
    json_t *shown = outcome == MUSTER_OK ? json_deep_copy(result) : NULL;
    json_object_del(shown, "unjoined_ids");
    const bool has_best = json_object_get(shown, "best_step") != NULL;
    json_auto_t *state = describe(self, json_incref(sinks),
                                  has_best ? json_count_at(shown, "best_step") : HISTORY_LATEST);
    json_object_update_new(
        state,
        json_pack("{ss so* so*}", "state", outcome == MUSTER_OK ? "finished" : ending, "result",
                  shown, "reason", outcome != MUSTER_OK ? without_quotations(reason) : NULL));
    muster_error error;
    if (save_report(self, state, &error) != MUSTER_OK && outcome == MUSTER_OK) {
        job_events_warn(self->events, "%s; the run has no report", error.text);
    }
}

void monitor_close(monitor *self, muster_status outcome, const char *reason, json_t *result)
{
    if (self == NULL) {
        return;
    }
    http_server_stop(self->server);
    json_t *sinks = publisher_close(self->publisher);
    self->events->tap = NULL;
    self->events->metrics = NULL;
    uint64_t dropped = 0;
    for (size_t i = 0; i < json_array_size(sinks); i++) {
        dropped += json_count_at(json_array_get(sinks, i), "dropped");
    }
    if (dropped > 0) {
        json_object_set_new(result, "metrics_dropped", json_integer((json_int_t)dropped));
    }
    if (self->owner != NULL) {
        write_report(self, sinks, outcome, reason, result);
    }
    json_decref(sinks);
    json_decref(self->shown);
    page_sink_release(self->page_sink);
    pthread_mutex_destroy(&self->sources_lock);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
