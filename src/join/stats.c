#include "join/stats.h"

#include "base/machine.h"
#include "metrics/registry.h"
#include "metrics/sample.h"

#define MAX_VALUES 1000 /* Further values of a column are counted together, as "(others)". */
#define MAX_EXAMPLES 5

static const char *const outcome_names[] = {"joined", "unjoined", "negative"};

join_stats join_stats_make(const join_settings *settings)
{
    return (join_stats){.settings = settings, .by_column = json_object(), .examples = json_array()};
}

static void record_event(const join_settings *settings, const id_index_row *row,
                         row_outcome outcome)
{
    json_t *cells = json_object();
    const char *cell = row->text + row->id_size;
    for (size_t i = 0; i < settings->index.carried->count; i++, cell += strlen(cell) + 1) {
        json_object_set_new(cells, settings->index.carried->items[i], event_cell(span_of(cell)));
    }
    registry_event(settings->events->metrics, "join_row", TAGS("fate", outcome_names[outcome]),
                   json_pack("{sI ss* so}", "line", (json_int_t)row->line, "event_time",
                             settings->index.time != NULL ? clock_spell(row->time).text : NULL,
                             "columns", cells));
}

static json_t *member(json_t *object, const char *key)
{
    if (json_object_get(object, key) == NULL) {
        json_object_set_new(object, key, json_object());
    }
    return json_object_get(object, key);
}

static int count_in(json_t *tally, const char *key, bool counts)
{
    json_t *number = json_object_get(tally, key);
    return number != NULL ? json_integer_set(number, json_integer_value(number) + counts)
                          : json_object_set_new(tally, key, json_integer(counts));
}

muster_status join_stats_add(join_stats *self, const id_index_row *row, row_outcome outcome,
                             uint64_t position, muster_error *error)
{
    const strings *columns = self->settings->stats_by;
    if (event_is_sampled(self->settings->sample_rate, position)) {
        record_event(self->settings, row, outcome);
    }
    int failures = 0;
    self->counts[outcome]++;
    if (outcome != ROW_JOINED && row->id_size > 0 &&
        json_array_size(self->examples) < MAX_EXAMPLES) {
        failures |= json_array_append_new(self->examples,
                                          json_string(text_excerpt(id_index_row_id(row)).text));
    }
    const char *value = row->text + row->id_size;
    for (size_t i = 0; i < columns->count; i++, value += strlen(value) + 1) {
        if (strings_find(columns, columns->items[i]) < i) {
            continue;
        }
        json_t *values = member(self->by_column, columns->items[i]);
        const bool has_room =
            json_object_size(values) < MAX_VALUES || json_object_get(values, value) != NULL;
        json_t *tally = member(values, has_room ? value : "(others)");
        failures |= count_in(tally, "joined", outcome == ROW_JOINED);
        failures |= count_in(tally, "unjoined", outcome != ROW_JOINED);
        failures |= count_in(tally, "negatives", outcome == ROW_NEGATIVE);
    }
    return failures == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

void join_stats_record_totals(const join_stats *self)
{
    const uint64_t *counts = self->counts;
    const uint64_t rows[] = {counts[ROW_JOINED], counts[ROW_UNJOINED] + counts[ROW_NEGATIVE],
                             counts[ROW_NEGATIVE]};
    for (size_t outcome = 0; outcome < COUNT_OF(rows); outcome++) {
        registry_set(self->settings->events->metrics, "join_rows",
                     TAGS("fate", outcome_names[outcome]), (double)rows[outcome]);
    }
    registry_set(self->settings->events->metrics, "join_rate", TAGS("side", "own"),
                 (double)rows[ROW_JOINED] / (double)(rows[ROW_JOINED] + rows[ROW_UNJOINED]));
}

void join_stats_record_by_column(const join_stats *self)
{
    static const char *const keys[] = {"joined", "unjoined", "negatives"};
    const char *column;
    json_t *values;
    json_object_foreach (self->by_column, column, values) {
        const char *value;
        const json_t *tally;
        json_object_foreach (values, value, tally) {
            for (size_t outcome = 0; outcome < COUNT_OF(keys); outcome++) {
                registry_set(self->settings->events->metrics, "join_rows_by",
                             TAGS("column", column, "value", value, "fate", outcome_names[outcome]),
                             json_real_at(tally, keys[outcome]));
            }
        }
    }
}

static json_t *rate(uint64_t joined, uint64_t unjoined)
{
    return json_figure((double)joined / (double)(joined + unjoined));
}

json_t *join_stats_report(const join_stats *self)
{
    const char *column;
    json_t *values;
    json_object_foreach (self->by_column, column, values) {
        const char *value;
        json_t *tally;
        json_object_foreach (values, value, tally) {
            json_object_set_new(
                tally, "join_rate",
                rate(json_count_at(tally, "joined"), json_count_at(tally, "unjoined")));
        }
    }
    const uint64_t unjoined = self->counts[ROW_UNJOINED] + self->counts[ROW_NEGATIVE];
    return json_pack("{sI so sO sO*}", "unjoined", (json_int_t)unjoined, "join_rate",
                     rate(self->counts[ROW_JOINED], unjoined), "unjoined_ids", self->examples, "by",
                     self->settings->stats_by->count > 0 ? self->by_column : NULL);
}

void join_stats_free(join_stats *self)
{
    json_decref(self->by_column);
    json_decref(self->examples);
}
