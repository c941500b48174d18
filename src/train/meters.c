#include "train/meters.h"

#include "base/machine.h"

static metric *find(meters *self, metric_type type, const char *name, const char *key,
                    const char *value)
{
    return registry_metric(self->registry, type, name, (const char *[]){key, value, NULL});
}

muster_status meters_open(meters *self, task *job, const claim *owner, const plan *steps,
                          uint64_t step, muster_error *error)
{
    static const char *const phases[] = {"dedupe", "pull", "compute", "push", "apply"};
    self->job = job;
    self->owner = owner;
    self->entry_bytes = entry_bytes(&steps->store.rules);
    self->next_write_ns = clock_ns() + (uint64_t)job->options.metrics_every_ms * NS_PER_MS;
    TRY(registry_create(&self->registry, error));
    self->rows = find(self, METRIC_COUNTER, "rows", NULL, NULL);
    self->step_time = find(self, METRIC_TIMER, "step_seconds", NULL, NULL);
    for (size_t i = 0; i <= PHASE_COUNT; i++) {
        self->phase_times[i] = find(self, METRIC_TIMER, "phase_seconds", "phase", phases[i]);
    }
    self->ids = find(self, METRIC_GAUGE, "table_ids", NULL, NULL);
    self->table_bytes = find(self, METRIC_GAUGE, "table_bytes", NULL, NULL);
    return meters_rewind(self, step, error);
}

muster_status meters_rewind(meters *self, uint64_t step, muster_error *error)
{
    json_decref(registry_collect(self->registry));
    self->since_report = self->since_write = (tally){0};
    self->written_step = step;
    file_close(&self->out);
    return jsonl_open(&self->out, path_join(self->job->options.out, "metrics.jsonl").text, step,
                      error);
}

void meters_record_step(meters *self, const step_report *report, uint64_t duration_ns)
{
    tally *const tallies[] = {&self->total, &self->since_report, &self->since_write};
    for (size_t i = 0; i < COUNT_OF(tallies); i++) {
        tallies[i]->rows += report->rows;
        tallies[i]->loss += report->slices.loss;
        tallies[i]->duration_ns += duration_ns;
    }
    metric_add(self->rows, report->rows);
    metric_time(self->step_time, duration_ns);
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        metric_time(self->phase_times[i], report->slices.phase_ns[i]);
    }
    metric_time(self->phase_times[PHASE_COUNT], report->apply_ns);
    metric_set(self->ids, (double)report->ids);
    metric_set(self->table_bytes, (double)(report->ids * self->entry_bytes));
}

void meters_record_validation(meters *self, const score_report *scored, uint64_t duration_ns)
{
    metric_set(find(self, METRIC_GAUGE, "logloss", "split", "valid"), scored->logloss);
    metric_set(find(self, METRIC_GAUGE, "auc", "split", "valid"), scored->auc);
    metric_time(find(self, METRIC_TIMER, "validation_seconds", NULL, NULL), duration_ns);
}

void meters_record_checkpoint(meters *self, uint64_t duration_ns)
{
    metric_time(find(self, METRIC_TIMER, "checkpoint_seconds", NULL, NULL), duration_ns);
}

void meters_write(meters *self, uint64_t step, bool at_once)
{
    const uint64_t now_ns = clock_ns();
    if (!self->out.is_open ||
        (!at_once && (now_ns < self->next_write_ns || step == self->written_step))) {
        return;
    }
    if (!path_exists(self->owner->directory.text)) { /* The file is a newer run's now. */
        return;
    }
    self->next_write_ns = now_ns + (uint64_t)self->job->options.metrics_every_ms * NS_PER_MS;
    self->written_step = step;
    const tally recent = self->since_write;
    self->since_write = (tally){0};
    if (recent.rows > 0) {
        metric_set(find(self, METRIC_GAUGE, "logloss", "split", "train"),
                   recent.loss / (double)recent.rows);
        metric_set(find(self, METRIC_GAUGE, "rows_per_second", NULL, NULL),
                   (double)recent.rows * 1e9 / (double)recent.duration_ns);
    }
    muster_error error;
    if (jsonl_write(&self->out, self->registry, step, &error) != MUSTER_OK) {
        watcher_warn(&self->job->watcher, "%s; training goes on without it", error.text);
        file_close(&self->out);
    }
}

void meters_close(meters *self)
{
    registry_free(self->registry);
    file_close(&self->out);
}
