#include "train/meters.h"

static registry *registry_of(const meters *self)
{
    return publisher_registry(self->publisher);
}

static metric *paced(const meters *self, metric_type type, const char *name,
                     const char *const *tags)
{
    return metric_pace(registry_metric(registry_of(self), type, name, tags));
}

static void set(const meters *self, const char *name, const char *const *tags, double value)
{
    if (isfinite(value)) {
        metric_set(paced(self, METRIC_GAUGE, name, tags), value);
    }
}

muster_status meters_open(meters *self, const train_settings *settings, const training_data *data,
                          const training_plan *planned, publisher *sinks, control_server *control,
                          uint64_t step, muster_error *error)
{
    static const char *const parts[SPENT_COUNT] = {"dedupe", "pull",  "compute", "push",
                                                   "feed",   "apply", "peer",    "waiting"};
    *self = (meters){.settings = settings,
                     .data = data,
                     .plan = planned,
                     .publisher = sinks,
                     .control = control,
                     .written_step = step,
                     .plotted_step = UINT64_MAX};
    self->rows = paced(self, METRIC_COUNTER, "rows", NULL);
    self->step_time = paced(self, METRIC_TIMER, "step_seconds", NULL);
    for (size_t i = 0; i < SPENT_COUNT; i++) {
        self->spent[i] = paced(self, METRIC_TIMER, "phase_seconds", TAGS("phase", parts[i]));
    }
    self->ids = paced(self, METRIC_GAUGE, "table_ids", NULL);
    self->table_bytes = paced(self, METRIC_GAUGE, "table_bytes", NULL);
    self->durable =
        registry_metric(registry_of(self), METRIC_GAUGE, "durable_index", TAGS("side", "own"));
    metric_set(self->durable, (double)step);
    return ALLOCATE(&self->plots, MAX(data->schema.heads.count, 1), error);
}

void meters_free(meters *self)
{
    free(self->plots);
}

void meters_count_rollbacks(meters *self, uint64_t added)
{
    self->rollbacks += added;
    metric_add(registry_metric(registry_of(self), METRIC_COUNTER, "rollbacks", NULL), added);
}

void meters_rewind(meters *self, uint64_t step)
{
    publisher_rewind(self->publisher, step);
    self->since_report = self->since_write = (tally){0};
    self->written_step = step;
    self->plotted_step = UINT64_MAX;
    meters_count_rollbacks(self, 1);
    metric_set(self->durable, (double)step);
}

/* How many slices can be computed at once. */
static size_t count_slots(const meters *self)
{
    const size_t slices = divide_up(self->plan->steps.batch_rows, self->plan->steps.slice_rows);
    const size_t slots = self->settings->is_cluster ? control_server_count(self->control).slots
                                                    : pool_threads(self->settings->threads);
    return MAX(self->settings->is_async ? slots : MIN(slots, slices), 1);
}

/* A phase is charged with its time on the average slot, so that the parts add up to the step. */
static void divide_time(meters *self, const step_report *report, uint64_t duration_ns)
{
    uint64_t parts[SPENT_COUNT] = {[SPENT_FEED] = report->feed_ns,
                                   [SPENT_APPLY] = report->apply_ns,
                                   [SPENT_PEER] = report->wait_ns};
    const size_t slots = count_slots(self);
    self->idle_ns += (int64_t)duration_ns;
    for (size_t i = 0; i < SPENT_WAITING; i++) {
        parts[i] = i < PHASE_COUNT ? report->slices.phase_ns[i] / slots : parts[i];
        self->idle_ns -= (int64_t)parts[i];
        metric_time(i != SPENT_PEER || report->has_peer ? self->spent[i] : NULL, parts[i]);
    }
    metric_time(self->spent[SPENT_WAITING], (uint64_t)MAX(self->idle_ns, 0));
    self->idle_ns = MIN(self->idle_ns, 0);
}

void meters_record_step(meters *self, const step_report *report, uint64_t duration_ns)
{
    tally *const tallies[] = {&self->total, &self->since_report, &self->since_write};
    for (size_t i = 0; i < COUNT_OF(tallies); i++) {
        tallies[i]->rows += report->rows;
        tallies[i]->loss += report->slices.loss;
        tallies[i]->duration_ns += duration_ns;
        pairs_add(&tallies[i]->pairs, report->slices.pairs);
    }
    metric_add(self->rows, report->rows);
    metric_time(self->step_time, duration_ns);
    divide_time(self, report, duration_ns);
    if (report->ids > 0) {
        metric_set(self->ids, (double)report->ids);
        metric_set(self->table_bytes,
                   (double)(report->ids * entry_bytes(&self->plan->steps.store.rules)));
    }
}

/* For any model but that of one label. */
static void record_heads(const meters *self, const evaluation *scored)
{
    const schema *columns = &self->data->schema;
    for (size_t head = 0; head < columns->heads.count; head++) {
        json_t *figures = figures_of_head(scored, columns, head, "head_");
        const char *name;
        json_t *value;
        json_object_foreach (figures, name, value) {
            set(self, name, TAGS("split", "valid", "head", columns->heads.at[head].name),
                json_real_at(figures, name));
        }
        json_decref(figures);
    }
}

/* `split` is "train" or "valid", and `auc` is that of the first head. */
static void record_loss(const meters *self, const char *split, double loss, double auc)
{
    const bool is_one_label = figures_are_of_one_label(&self->data->schema);
    set(self, is_one_label ? "logloss" : "loss", TAGS("split", split), loss);
    set(self, "auc", TAGS("split", split), is_one_label ? auc : NAN);
}

void meters_record_validation(meters *self, uint64_t step, const evaluation *scored,
                              uint64_t duration_ns)
{
    metric_time(paced(self, METRIC_TIMER, "validation_seconds", NULL), duration_ns);
    if (scored == NULL) {
        return;
    }
    record_loss(self, "valid", scored->loss, scored->heads[0].auc);
    if (self->data->schema.is_retrieval) {
        set(self, "recall", TAGS("split", "valid"), scored->top.recall);
        set(self, "ndcg", TAGS("split", "valid"), scored->top.ndcg);
        set(self, "popularity_recall", TAGS("split", "valid"), scored->popular_top.recall);
        set(self, "popularity_ndcg", TAGS("split", "valid"), scored->popular_top.ndcg);
    } else if (!figures_are_of_one_label(&self->data->schema)) {
        record_heads(self, scored);
    }
    self->plotted_step = step;
}

/* A head's name, and its figures and plots in the last validation. */
static json_t *describe_head(const meters *self, const evaluation *scored, size_t head)
{
    const head_rule *rule = &self->plan->steps.compute.heads[head];
    json_t *fields = json_pack("{ss sI}", "head", self->data->schema.heads.at[head].name, "rows",
                               (json_int_t)scored->heads[head].rows);
    json_object_update_new(fields, head_evaluation_to_json(&scored->heads[head], rule, false));
    json_object_update_new(fields, plots_to_json(&self->plots[head], rule->loss == LOSS_LOGISTIC));
    return fields;
}

/* The first head's fields, with the others' under "other_heads". */
static json_t *describe_heads(const meters *self, const evaluation *scored)
{
    json_t *fields = describe_head(self, scored, 0);
    json_t *others = json_array();
    for (size_t head = 1; head < self->data->schema.heads.count; head++) {
        json_array_append_new(others, describe_head(self, scored, head));
    }
    json_object_set_new(fields, "other_heads", others);
    return fields;
}

static json_t *describe_towers(const evaluation *scored)
{
    return json_pack("{sI so}", "rows", (json_int_t)scored->rows, "retrieval",
                     figures_of_towers(scored));
}

void meters_record_best(meters *self, uint64_t step, const evaluation *scored)
{
    if (self->plotted_step != step) {
        return;
    }
    json_t *fields = json_pack("{sI}", "step", (json_int_t)step);
    json_object_update_new(fields, self->data->schema.is_retrieval ? describe_towers(scored)
                                                                   : describe_heads(self, scored));
    registry_event(registry_of(self), "best_validation", NULL, fields);
}

void meters_record_checkpoint(meters *self, uint64_t step, uint64_t duration_ns)
{
    registry_time(registry_of(self), "checkpoint_seconds", NULL, duration_ns);
    registry_event(registry_of(self), "checkpoint", NULL,
                   json_pack("{sI}", "step", (json_int_t)step));
}

/* The newest of the rows that this epoch has trained on. A shuffled batch may hold any row. */
static void record_event_time(const meters *self, uint64_t step)
{
    const training_data *data = self->data;
    const uint64_t per_epoch = self->plan->schedule.steps_per_epoch;
    const uint64_t passed = self->plan->shuffles
                                ? per_epoch
                                : (step - self->plan->schedule.first_step - 1) % per_epoch + 1;
    const double fraction =
        fmin((double)(passed * self->plan->steps.batch_rows) / (double)data->train_count, 1);
    const int64_t time =
        timeline_at(&data->times, (uint64_t)llround(fraction * (double)data->train.end));
    if (time != TIMELINE_UNKNOWN) {
        publisher_set_event_time(self->publisher, time);
        set(self, "event_time_seconds", NULL, (double)time / 1e6);
    }
}

void meters_write(meters *self, uint64_t step, bool at_once)
{
    publisher_set_step(self->publisher, step);
    const bool is_due = publisher_is_due(self->publisher) && step != self->written_step;
    if (!at_once && !is_due) {
        return;
    }
    if (step != self->written_step) {
        const tally recent = self->since_write;
        self->since_write = (tally){0};
        self->written_step = step;
        set(self, "step", NULL, (double)step);
        record_loss(self, "train", recent.loss / (double)recent.rows,
                    recent.pairs.ordered / recent.pairs.all);
        set(self, "rows_per_second", NULL, (double)recent.rows * 1e9 / (double)recent.duration_ns);
        record_event_time(self, step);
    }
    publisher_publish(self->publisher);
}
