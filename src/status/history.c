#include "status/history.h"

#include "base/machine.h"
#include "metrics/sample.h"

#include <stdio.h>
#include <sys/stat.h>

#define MAX_MESSAGES 200
#define MAX_CHECKPOINTS 200
#define MAX_PLOTS 16

static const char *const step_curves[HISTORY_STEP_CURVES] = {
    "train_logloss", "valid_logloss", "train_auc", "valid_auc", "valid_recall", "valid_ndcg"};

static void absorb(curve *self, size_t index, double x, double y, uint64_t weight)
{
    const uint64_t total = self->points[index].weight += weight;
    self->points[index].x = x;
    self->points[index].y += (y - self->points[index].y) * (double)weight / (double)total;
}

static void halve(curve *self)
{
    self->count /= 2;
    self->halvings++;
    for (size_t i = 0; i < self->count; i++) {
        const size_t next = 2 * i + 1;
        self->points[i] = self->points[2 * i];
        absorb(self, i, self->points[next].x, self->points[next].y, self->points[next].weight);
    }
}

void curve_add(curve *self, double x, double y)
{
    const bool is_empty = self->count == 0;
    if (!isfinite(y) || (!is_empty && x <= self->points[self->count - 1].x)) {
        return;
    }
    if (!is_empty && self->points[self->count - 1].weight < UINT64_C(1) << self->halvings) {
        absorb(self, self->count - 1, x, y, 1);
        return;
    }
    if (self->count == CURVE_MAX_POINTS) {
        halve(self);
    }
    self->points[self->count].x = x;
    self->points[self->count].y = y;
    self->points[self->count++].weight = 1;
}

void curve_cut_after(curve *self, double x)
{
    while (self->count > 0 && self->points[self->count - 1].x > x) {
        self->count--;
    }
}

/* An array of [x, y]. */
static json_t *curve_to_json(const curve *self)
{
    json_t *points = json_array();
    for (size_t i = 0; i < self->count; i++) {
        json_array_append_new(points, json_pack("[ff]", self->points[i].x, self->points[i].y));
    }
    return points;
}

static double now_seconds(void)
{
    return (double)clock_microseconds() / 1e6;
}

void history_init(history *self)
{
    *self = (history){.messages = json_array(),
                      .checkpoints = json_array(),
                      .plots = json_array(),
                      .importance = json_array(),
                      .spent = json_object(),
                      .origin = now_seconds()};
}

static const char *tag_of(const json_t *sample, const char *key)
{
    return json_text_at(json_object_get(sample, "tags"), key);
}

static double time_of(history *self, const json_t *sample)
{
    const double at = fmax(sample_seconds(sample) - self->origin, 0);
    self->latest = fmax(self->latest, at);
    return at;
}

static void keep_newest(json_t *list, size_t most, json_t *added)
{
    json_array_append_new(list, added);
    if (json_array_size(list) > most) {
        json_array_remove(list, 0);
    }
}

/* A run publishes either "logloss" or "loss", so the two share their curves. */
static void add_score(history *self, const json_t *sample)
{
    const char *measure = json_text_at(sample, "name");
    const short_text name = text_format("%s_%s", tag_of(sample, "split"),
                                        strcmp(measure, "loss") == 0 ? "logloss" : measure);
    for (size_t i = 0; i < HISTORY_STEP_CURVES; i++) {
        if (strcmp(name.text, step_curves[i]) == 0) {
            curve_add(&self->by_step[i], (double)json_count_at(sample, "step"),
                      json_real_at(sample, "value"));
        }
    }
}

static void add_throughput(history *self, const json_t *sample)
{
    curve_add(&self->throughput, time_of(self, sample), json_real_at(sample, "value"));
}

static void add_time_spent(history *self, const json_t *sample)
{
    const char *name = json_text_at(sample, "name");
    const char *purpose = strcmp(name, "validation_seconds") == 0   ? "validation"
                          : strcmp(name, "checkpoint_seconds") == 0 ? "checkpoints"
                          : strcmp(name, "importance_seconds") == 0 ? "importance"
                                                                    : tag_of(sample, "phase");
    const double before = fmax(json_real_at(self->spent, purpose), 0);
    json_object_set_new(self->spent, purpose, json_real(before + json_real_at(sample, "sum")));
}

static void add_checkpoint(history *self, const json_t *sample)
{
    const uint64_t step = json_count_at(json_object_get(sample, "fields"), "step");
    const bool is_full = json_array_size(self->checkpoints) == MAX_CHECKPOINTS;
    for (size_t i = 0; is_full && i < MAX_CHECKPOINTS / 2; i++) { /* Every other one goes. */
        json_array_remove(self->checkpoints, i);
    }
    json_array_append_new(self->checkpoints, json_pack("{sf sI}", "at", time_of(self, sample),
                                                       "step", (json_int_t)step));
}

static void add_message(history *self, const json_t *sample)
{
    keep_newest(self->messages, MAX_MESSAGES,
                json_pack("{sf ss ss ss}", "at", time_of(self, sample), "time",
                          json_text_at(sample, "time"), "level", tag_of(sample, "level"), "text",
                          json_text_at(json_object_get(sample, "fields"), "text")));
}

static void add_start(history *self, const json_t *sample)
{
    const json_t *fields = json_object_get(sample, "fields");
    if (json_count_at(fields, "step") > 0) {
        keep_newest(self->messages, MAX_MESSAGES,
                    json_pack("{sf ss ss ss+}", "at", time_of(self, sample), "time",
                              json_text_at(sample, "time"), "level", "resume", "text",
                              "resumed from step ",
                              text_count(json_count_at(fields, "step")).text));
    }
}

static void add_plots(history *self, const json_t *sample)
{
    keep_newest(self->plots, MAX_PLOTS, json_deep_copy(json_object_get(sample, "fields")));
}

static void add_importance(history *self, const json_t *sample)
{
    keep_newest(self->importance, MAX_PLOTS, json_deep_copy(json_object_get(sample, "fields")));
}

static const struct {
    const char *name;
    void (*add)(history *self, const json_t *sample);
} readers[] = {
    {.name = "logloss", .add = add_score},
    {.name = "loss", .add = add_score},
    {.name = "auc", .add = add_score},
    {.name = "recall", .add = add_score},
    {.name = "ndcg", .add = add_score},
    {.name = "rows_per_second", .add = add_throughput},
    {.name = "phase_seconds", .add = add_time_spent},
    {.name = "validation_seconds", .add = add_time_spent},
    {.name = "checkpoint_seconds", .add = add_time_spent},
    {.name = "importance_seconds", .add = add_time_spent},
    {.name = "checkpoint", .add = add_checkpoint},
    {.name = "message", .add = add_message},
    {.name = "start", .add = add_start},
    {.name = "best_validation", .add = add_plots},
    {.name = "importance", .add = add_importance},
};

static size_t find_reader(span name)
{
    size_t index = 0;
    while (index < COUNT_OF(readers) && !span_is(name, readers[index].name)) {
        index++;
    }
    return index;
}

/* A program's own metrics are its members', and may have any name and fields. */
static bool is_foreign(const json_t *sample)
{
    return tag_of(sample, "member")[0] != '\0';
}

void history_add(history *self, const json_t *sample)
{
    const size_t index = find_reader(span_of(json_text_at(sample, "name")));
    if (index < COUNT_OF(readers) && !is_foreign(sample)) {
        readers[index].add(self, sample);
    }
}

void history_rewind(history *self, uint64_t step)
{
    for (size_t i = 0; i < HISTORY_STEP_CURVES; i++) {
        curve_cut_after(&self->by_step[i], (double)step);
    }
    for (size_t i = json_array_size(self->plots); i-- > 0;) {
        if (json_count_at(json_array_get(self->plots, i), "step") > step) {
            json_array_remove(self->plots, i);
        }
    }
}

/* Most lines are of no use here, and are not parsed. The name comes before any text of a user's. */
static span name_in(const char *line)
{
    static const char key[] = "\"name\":\"";
    const char *found = strstr(line, key);
    const char *name = found != NULL ? found + strlen(key) : "";
    return (span){name, strcspn(name, "\"")};
}

static void read_lines(history *self, FILE *in, uint64_t step)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, in) > 0) {
        if (find_reader(name_in(line)) == COUNT_OF(readers)) {
            continue;
        }
        json_auto_t *sample = json_loads(line, 0, NULL);
        if (sample == NULL) {
            break;
        }
        const bool stays =
            json_count_at(sample, "step") <= step || sample_outlives_rewind(sample, step);
        if (stays && span_is(name_in(line), "start") && !is_foreign(sample)) {
            self->origin = json_real_at(json_object_get(sample, "fields"), "opened") - self->latest;
        }
        if (stays) {
            history_add(self, sample);
        }
    }
}

void history_load(history *self, const char *name, uint64_t step)
{
    struct stat info;
    FILE *in = stat(name, &info) == 0 && S_ISREG(info.st_mode) ? fopen(name, "re") : NULL;
    if (in != NULL) {
        const double opened = self->origin;
        history_free(self);
        history_init(self);
        read_lines(self, in, step);
        self->origin = opened - self->latest;
        fclose(in);
    }
}

/* The newest in `list` that is of `step`, or NULL. */
static const json_t *find_step(const json_t *list, uint64_t step)
{
    for (size_t i = json_array_size(list); i-- > 0;) {
        if (json_count_at(json_array_get(list, i), "step") == step) {
            return json_array_get(list, i);
        }
    }
    return NULL;
}

json_t *history_to_json(const history *self, uint64_t best_step)
{
    json_t *curves = json_pack("{so}", "rows_per_second", curve_to_json(&self->throughput));
    for (size_t i = 0; i < HISTORY_STEP_CURVES; i++) {
        json_object_set_new(curves, step_curves[i], curve_to_json(&self->by_step[i]));
    }
    const json_t *latest = json_array_get(self->plots, json_array_size(self->plots) - 1);
    const uint64_t step = best_step == HISTORY_LATEST ? json_count_at(latest, "step") : best_step;
    return json_pack("{sf so so so so so* so*}", "seconds", now_seconds() - self->origin, "curves",
                     curves, "messages", json_deep_copy(self->messages), "checkpoints",
                     json_deep_copy(self->checkpoints), "spent", json_deep_copy(self->spent),
                     "plots", json_deep_copy(find_step(self->plots, step)), "importance",
                     json_deep_copy(find_step(self->importance, step)));
}

void history_free(history *self)
{
    json_decref(self->messages);
    json_decref(self->checkpoints);
    json_decref(self->plots);
    json_decref(self->importance);
    json_decref(self->spent);
}
