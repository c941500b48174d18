#include "status/watch.h"

#include "base/machine.h"
#include "cell/timestamp.h"
#include "input/scan.h"
#include "metrics/sample.h"

muster_status watch_open(const watch_settings *settings, monitor **out, muster_error *error)
{
    if (settings->event_columns->count > 0 && settings->sample_rate == 0) {
        job_events_warn(settings->monitor.events,
                        "--event-columns has no effect without --sample-events");
    }
    TRY(monitor_open(&settings->monitor, out, error));
    watch_show_settings(settings, *out, NULL);
    return MUSTER_OK;
}

static void add_row(json_t *rows, span name, const char *value)
{
    path text = path_format("%s", value);
    text_make_printable(text.text);
    json_array_append_new(rows, json_pack("[s%s]", name.data, name.size, text.text));
}

void watch_show_settings(const watch_settings *settings, monitor *page, json_t *resolved)
{
    json_t *rows = json_array();
    json_auto_t *rest = json_copy(resolved);
    for (size_t i = 0; i < settings->data->count; i++) {
        add_row(rows, span_of("data"), settings->data->items[i]);
    }
    for (size_t i = 0; i < settings->flags->count; i++) {
        const char *flag = settings->flags->items[i];
        const size_t size = strcspn(flag, "=");
        add_row(rows, (span){flag, size}, flag + size + (flag[size] == '='));
        json_object_del(rest, path_format("%.*s", (int)size - 2, flag + 2).text);
    }
    const char *name;
    const json_t *value;
    json_object_foreach (rest, name, value) {
        add_row(rows, span_of(path_format("--%s", name).text), json_text_at(rest, name));
    }
    monitor_show(page, "settings", rows);
}

/* One pass over the input. */
typedef struct {
    double rate;            /* The fraction of the rows that get an event. */
    const strings *columns; /* Those whose cells go in the events. */
    const char *time;       /* The column that dates the rows, or NULL. */
    registry *metrics;
    wanted_columns wanted; /* The chosen columns, the time's, and the known column. */
    timeline *by_thread;   /* A time for each row of its chunk. */
    timeline *out;         /* NULL if the times are not wanted. */
    int64_t newest;        /* The latest time so far. */
    uint64_t unread;       /* Rows whose time cannot be read. */
} pass;

static void record(const pass *self, scan_chunk *chunk, size_t row, int64_t time)
{
    const uint64_t index = chunk->first_row + row;
    json_t *cells = json_object();
    for (size_t i = 0; i < self->columns->count; i++) {
        json_object_set_new(cells, self->wanted.names.items[i],
                            event_cell(scan_text(chunk, row, i)));
    }
    registry_event(self->metrics, "row", NULL,
                   json_pack("{sI ss* so}", "index", (json_int_t)index, "event_time",
                             time != TIMELINE_UNKNOWN ? clock_spell(time).text : NULL, "columns",
                             cells));
}

static muster_status read_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    const pass *self = context;
    timeline *times = &self->by_thread[chunk->thread];
    TRY(ARRAY_RESERVE(times, chunk->rows.count, error));
    for (size_t row = 0; row < chunk->rows.count; row++) {
        const bool is_good = !chunk->rows.at[row].is_bad;
        if (!is_good || self->time == NULL ||
            !timestamp_read(scan_text(chunk, row, self->columns->count), &times->at[row])) {
            times->at[row] = TIMELINE_UNKNOWN;
        }
        if (is_good && event_is_sampled(self->rate, chunk->first_row + row)) {
            record(self, chunk, row, times->at[row]);
        }
    }
    return MUSTER_OK;
}

static muster_status note_times(void *context, scan_chunk *chunk, muster_error *error)
{
    pass *self = context;
    const timeline *times = &self->by_thread[chunk->thread];
    for (size_t row = 0; self->out != NULL && self->time != NULL && row < chunk->rows.count;
         row++) {
        self->unread += times->at[row] == TIMELINE_UNKNOWN && !chunk->rows.at[row].is_bad;
        self->newest = MAX(self->newest, times->at[row]);
        self->out->count = (chunk->first_row + row) / TIMELINE_STRIDE;
        TRY(ARRAY_APPEND(self->out, &self->newest, 1, error));
    }
    return MUSTER_OK;
}

static muster_status scan_rows(pass *self, const input *from, const char *known_column,
                               muster_error *error)
{
    for (size_t i = 0; i < self->columns->count; i++) {
        TRY(cell_add_name(&self->wanted.names, span_of(self->columns->items[i]), error));
    }
    if (self->time != NULL) {
        TRY(cell_add_name(&self->wanted.names, span_of(self->time), error));
    }
    self->wanted.required = self->wanted.names.count;
    TRY(cell_add_name(&self->wanted.names, span_of(known_column), error));
    input lenient = *from;
    lenient.settings.skip_bad_rows = true;
    scan_totals totals;
    const char *stage = self->rate > 0 ? "sampling events" : "reading event columns";
    TRY(scan_run(
        &lenient, &self->wanted,
        &(scan_sink){.stage = stage, .context = self, .work = read_chunk, .commit = note_times},
        &totals, error));
    if (timestamp_is_like_day_number(self->newest)) {
        job_events_warn(from->settings.events,
                        "--event-time %s is read as seconds since 1970, but looks like a "
                        "spreadsheet's day numbers",
                        self->time);
    } else if (self->unread > 0) {
        job_events_warn(
            from->settings.events,
            "--event-time %s: %s of %s rows have no time such as 2030-01-31T12:00:00Z or "
            "1896091200",
            self->time, text_count(self->unread).text, text_count(totals.rows).text);
    }
    return MUSTER_OK;
}

static muster_status run_pass(pass *self, const input *from, const char *known_column,
                              muster_error *error)
{
    const size_t threads = pool_threads(from->settings.threads);
    self->metrics = from->settings.events->metrics;
    self->newest = TIMELINE_UNKNOWN;
    TRY(ALLOCATE(&self->by_thread, threads, error));
    const muster_status status = scan_rows(self, from, known_column, error);
    for (size_t i = 0; i < threads; i++) {
        free(self->by_thread[i].at);
    }
    free(self->by_thread);
    strings_free(&self->wanted.names);
    return status;
}

int64_t timeline_at(const timeline *self, uint64_t rows)
{
    return self->count > 0 && rows > 0
               ? self->at[MIN((rows - 1) / TIMELINE_STRIDE, self->count - 1)]
               : TIMELINE_UNKNOWN;
}

muster_status watch_check_rows(const watch_settings *settings, const input *from,
                               const char *known_column, timeline *times, muster_error *error)
{
    pass self = {.columns = settings->event_columns, .time = settings->event_time, .out = times};
    return self.time != NULL || (settings->sample_rate > 0 && self.columns->count > 0)
               ? run_pass(&self, from, known_column, error)
               : MUSTER_OK;
}

void watch_sample_rows(const watch_settings *settings, monitor *sinks, const input *from,
                       const char *known_column)
{
    if (settings->sample_rate == 0) {
        return;
    }
    pass self = {.rate = settings->sample_rate,
                 .columns = settings->event_columns,
                 .time = settings->event_time != NULL ? settings->event_time : settings->join_time};
    muster_error error;
    const muster_status status = run_pass(&self, from, known_column, &error);
    if (status != MUSTER_OK && status != MUSTER_STOPPED) {
        job_events_warn(settings->monitor.events, "--sample-events: %s; the run goes on",
                        error.text);
    }
    publisher_publish(monitor_publisher(sinks));
}
