/* `muster eval`: the measures of a model on labelled rows, or of a two-tower model on events. */
#include "commands/commands.h"

#include "base/hash.h"
#include "commands/scoring.h"
#include "graph/loss.h"
#include "model/evaluation.h"
#include "recommend/top_importance.h"

#define MAX_SEGMENTS 10000

typedef struct {
    command *cmd;
    evaluator evaluator;
    evaluator alone;         /* The same for the label holder's own model, if its half has one. */
    recommender recommender; /* For a two-tower model. */
    top_measures top;        /* Takes the place of `evaluator` for a two-tower model. */
    json_t *segments;        /* The number of each value of --by, in order of first appearance. */
    importance importance;
} evaluating;

/* The extra columns are that of --group and then that of --by, each if it was given. */
static muster_status find_place(evaluating *self, const scorer *from, scan_chunk *chunk, size_t row,
                                byte_array *scratch, row_place *out, muster_error *error)
{
    const options *given = &self->cmd->options;
    const cell_rules rules = schema_cell_rules(&from->layout);
    *out = (row_place){0};
    if (given->group != NULL) {
        span text = scan_text(chunk, row, scorer_extra_column(from, 0));
        TRY(cell_spell(rules, &text, scratch, error));
        out->group = XXH3_64bits(text.data, text.size);
    }
    if (given->by == NULL) {
        return MUSTER_OK;
    }
    span text = scan_text(chunk, row, scorer_extra_column(from, given->group != NULL));
    TRY(cell_spell(rules, &text, scratch, error));
    const json_t *known = json_object_getn(self->segments, text.data, text.size);
    out->segment =
        known != NULL ? (size_t)json_integer_value(known) : json_object_size(self->segments);
    if (out->segment == MAX_SEGMENTS) {
        return FAIL(error, MUSTER_INVALID,
                    "--by %s has over %s values; choose a coarser column, or use --group for the "
                    "mean AUC within its values",
                    given->by, text_count(MAX_SEGMENTS).text);
    }
    if (known == NULL && json_object_setn_new(self->segments, text.data, text.size,
                                              json_integer((json_int_t)out->segment)) != 0) {
        return FAIL_MEMORY(error);
    }
    return MUSTER_OK;
}

static muster_status add_row(evaluator *to, const scorer *from, const uint64_t *words,
                             const float *sampled_logits, row_place place, muster_error *error)
{
    float logits[MAX_HEADS];
    for (size_t head = 0; head < engine_heads(&from->engine); head++) {
        logits[head] = head_unsampled_logit(&from->model->heads[head], sampled_logits[head]);
    }
    return evaluator_add(to, words, logits, place, error);
}

/* The sums must be taken in order, so no work is done on many threads. */
static muster_status add_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                               muster_error *error)
{
    evaluating *self = from->sink.context;
    const size_t heads = engine_heads(&from->engine);
    for (size_t row = 0, good = 0; row < chunk->rows.count; row++) {
        if (chunk->rows.at[row].is_bad) {
            continue;
        }
        const size_t at = good * heads;
        row_place place;
        const uint64_t *words = scored->good.rows.at[good++];
        TRY(find_place(self, from, chunk, row, &scored->text, &place, error));
        TRY(add_row(&self->evaluator, from, words, scored->good.logits.at + at, place, error));
        if (scorer_has_fallback(from)) {
            TRY(add_row(&self->alone, from, words, scored->alone.logits.at + at, place, error));
        }
        TRY(self->cmd->options.importance ? importance_add(&self->importance, words, error)
                                          : MUSTER_OK);
    }
    return MUSTER_OK;
}

/* The same for a two-tower model. The measures rank its rows on threads of their own. */
static muster_status add_events(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                                muster_error *error)
{
    evaluating *self = from->sink.context;
    const tower_model of = self->recommender.of;
    for (size_t row = 0, good = 0; row < chunk->rows.count; row++) {
        if (chunk->rows.at[row].is_bad) {
            continue;
        }
        row_place place;
        TRY(find_place(self, from, chunk, row, &scored->text, &place, error));
        const uint64_t *words = scored->good.rows.at[good];
        const measured_row event = {.query =
                                        tower_model_query(of, &scored->good.encoded, good++, words),
                                    .item = tower_model_row_item(of, words),
                                    .weight = row_weight(words),
                                    .segment = place.segment};
        TRY(top_measures_add(&self->top, &event, error));
        TRY(self->cmd->options.importance ? top_importance_add(&self->importance, &event, error)
                                          : MUSTER_OK);
        TRY(self->top.rows.count == 0 ? job_events_check(&self->cmd->events, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

/* Refuses the flags that do not suit the model. */
static muster_status check_flags(const options *given, const model *of, muster_error *error)
{
    if (given->importance && of->is_half) {
        return FAIL(error, MUSTER_INVALID,
                    "--importance needs a whole model, since it shuffles every column");
    }
    if (!of->schema.is_retrieval && (given->top != UNSET || given->include_seen)) {
        return FAIL(error, MUSTER_INVALID,
                    "--%s is for a two-tower model, and this model scores only the rows that it is "
                    "given",
                    given->include_seen ? "include-seen" : "top");
    }
    if (of->schema.is_retrieval && (given->positive != NULL || given->group != NULL)) {
        return FAIL(error, MUSTER_INVALID,
                    "%s is for a label, and a two-tower model has none; --by gives the recall and "
                    "NDCG for each value of a column",
                    given->positive != NULL ? "--positive" : "--group, which gives an AUC,");
    }
    if (of->schema.heads.count == 0 || of->heads[0].loss == LOSS_LOGISTIC) {
        return MUSTER_OK;
    }
    /* Labels come before targets, so the model has no label. */
    if (given->positive != NULL || given->group != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "%s is for a label, and this model predicts the number %s",
                    given->positive != NULL ? "--positive" : "--group, which gives an AUC,",
                    of->schema.label);
    }
    return MUSTER_OK;
}

static void warn_of_undefined_figures(job_events *events, const schema *layout,
                                      const evaluation *scored)
{
    for (size_t i = 0; i < layout->heads.count; i++) {
        const schema_head *head = &layout->heads.at[i];
        const char *positive = i == 0 ? layout->positive : NULL;
        positive =
            positive == NULL && head->positives.count == 1 ? head->positives.items[0] : positive;
        const bool is_one = layout->heads.count == 1;
        if (scored->heads[i].weight == 0) {
            job_events_warn(events, "no row has a value for %s, so it has no figures", head->name);
        } else if (head->rule.loss == LOSS_LOGISTIC && isnan(scored->heads[i].auc)) {
            job_events_warn(events, "every row has the same class%s%s, so there is no AUC%s%s",
                            is_one ? "" : " in ", is_one ? "" : head->name,
                            positive != NULL ? "; the positive label is " : "",
                            positive != NULL ? positive : "");
        }
    }
}

static json_t *figures_of(const evaluation *scored, const model *of, bool has_groups)
{
    const char *names[MAX_HEADS];
    for (size_t i = 0; i < of->schema.heads.count; i++) {
        names[i] = of->schema.heads.at[i].name;
    }
    return evaluation_to_json(scored, of->heads, names, of->schema.heads.count, has_groups);
}

/* Adds each measure in `alone` to `figures` as NAME_alone. Counts are the same in both. */
static void add_measures_alone(json_t *figures, json_t *alone)
{
    const char *name;
    json_t *value;
    json_object_foreach (alone, name, value) {
        if (json_is_real(value) || json_is_null(value)) {
            json_object_set(figures, text_format("%s_alone", name).text, value);
        }
    }
}

/* The figures of the label holder's own model go beside those of the same rows and head. */
static void add_figures_alone(json_t *figures, const evaluation *scored, const model *of,
                              bool has_groups)
{
    json_auto_t *alone = figures_of(scored, of, has_groups);
    add_measures_alone(figures, alone);
    const char *name;
    json_t *head;
    json_object_foreach (json_object_get(alone, "heads"), name, head) {
        add_measures_alone(json_object_get(json_object_get(figures, "heads"), name), head);
    }
}

static uint64_t segment_rows(const evaluating *self, const model *of, size_t segment)
{
    return of->schema.is_retrieval ? self->top.segments.at[segment].rows
                                   : self->evaluator.segments.at[segment].rows;
}

static json_t *segment_figures(const evaluating *self, const model *of, size_t segment)
{
    json_t *fields = json_pack("{sI}", "rows", (json_int_t)segment_rows(self, of, segment));
    json_object_update_new(fields,
                           of->schema.is_retrieval
                               ? top_totals_to_json(&self->top.segments.at[segment])
                               : figures_of(&self->evaluator.segments.at[segment], of, false));
    if (segment < self->alone.segments.count) {
        add_figures_alone(fields, &self->alone.segments.at[segment], of, false);
    }
    return fields;
}

/* Adds "segments" to `figures`: those of each value of --by, with the most rows first. */
static muster_status add_segments(const evaluating *self, const model *of, json_t *figures,
                                  muster_error *error)
{
    const size_t count = json_object_size(self->segments);
    AUTO_FREE sort_pair *order = NULL;
    AUTO_FREE const char **values = NULL;
    TRY(ALLOCATE(&order, count, error));
    TRY(ALLOCATE(&values, count, error));
    void *at = json_object_iter(self->segments);
    for (size_t i = 0; i < count; i++, at = json_object_iter_next(self->segments, at)) {
        values[i] = json_object_iter_key(at);
        order[i] = (sort_pair){.key = ~segment_rows(self, of, i), .value = i};
    }
    TRY(sort_pairs(order, count, error));
    json_t *all = json_object();
    for (size_t i = 0; i < count; i++) {
        json_object_set_new(all, values[order[i].value], segment_figures(self, of, order[i].value));
    }
    json_object_set_new(figures, "segments", all);
    return MUSTER_OK;
}

static muster_status add_importance(evaluating *self, const engine *with, json_t *figures,
                                    muster_error *error)
{
    command *cmd = self->cmd;
    json_t *by_column;
    TRY(with->model->schema.is_retrieval
            ? top_importance_measure(&self->importance, &self->top, &with->columns, &cmd->events,
                                     &by_column, error)
            : importance_measure(&self->importance, importance_model_of(with, cmd->threads),
                                 &cmd->events, &by_column, error));
    json_object_update_new(figures, json_pack("{sI so}", "importance_rows",
                                              (json_int_t)self->importance.sampled.count,
                                              "importance", by_column));
    return MUSTER_OK;
}

static muster_status check_totals(const scorer *from, uint64_t rows, double weight,
                                  muster_error *error)
{
    if (rows == 0) {
        return FAIL(error, MUSTER_INVALID, "%s has no rows to evaluate",
                    input_name(&from->input, 0));
    }
    return weight > 0 ? MUSTER_OK : FAIL(error, MUSTER_INVALID, "the rows' weights add up to zero");
}

/* Leaves *figures NULL at the party that gets no scores. */
static muster_status measure_heads(evaluating *self, scorer *rows, json_t **figures,
                                   muster_error *error)
{
    const options *given = &self->cmd->options;
    const evaluator_settings measured = {.heads = rows->model->heads,
                                         .head_count = rows->layout.heads.count,
                                         .has_groups = given->group != NULL,
                                         .has_segments = given->by != NULL};
    evaluator_reset(&self->evaluator, &measured);
    evaluator_reset(&self->alone, &measured);
    TRY(scorer_run(rows, error));
    if (!scorer_gets_scores(rows)) {
        return MUSTER_OK;
    }
    evaluation scored;
    TRY(evaluator_finish(&self->evaluator, &scored, error));
    TRY(check_totals(rows, scored.rows, scored.weight, error));
    warn_of_undefined_figures(&self->cmd->events, &rows->layout, &scored);
    *figures = figures_of(&scored, rows->model, given->group != NULL);
    if (scorer_has_fallback(rows)) {
        TRY(evaluator_finish(&self->alone, &scored, error));
        add_figures_alone(*figures, &scored, rows->model, given->group != NULL);
    }
    return MUSTER_OK;
}

static muster_status measure_top(evaluating *self, scorer *rows, json_t **figures,
                                 muster_error *error)
{
    command *cmd = self->cmd;
    top_measures *top = &self->top;
    *top = (top_measures){.with = &self->recommender, .settings = command_recommend_settings(cmd)};
    TRY(recommender_open(&self->recommender, engine_towers(&rows->engine), error));
    /* The command's own pool is inside the scan whenever rows are added. */
    TRY(pool_create(pool_threads(cmd->threads), &top->threads, error));
    rows->sink.commit = add_events;
    rows->sink.needs_no_logits = true;
    TRY(scorer_run(rows, error));
    TRY(top_measures_finish(top, error));
    TRY(check_totals(rows, top->all.rows, top->all.weight, error));
    top_measures_report(top, &cmd->events);
    *figures = json_pack("{sI}", "top", (json_int_t)top->settings.top);
    json_object_update_new(*figures, top_totals_to_json(&top->all));
    json_object_update_new(*figures,
                           json_pack("{sI sI sI}", "popular_rows", (json_int_t)top->popular_rows,
                                     "seen_rows", (json_int_t)top->seen_rows, "unknown_item_rows",
                                     (json_int_t)top->unknown_item_rows));
    return MUSTER_OK;
}

static muster_status evaluate(evaluating *self, scorer *rows, json_t **figures, muster_error *error)
{
    const options *given = &self->cmd->options;
    TRY(check_flags(given, rows->model, error));
    TRY((rows->model->schema.is_retrieval ? measure_top : measure_heads)(self, rows, figures,
                                                                         error));
    if (!scorer_gets_scores(rows)) {
        return MUSTER_OK;
    }
    TRY(given->by != NULL ? add_segments(self, rows->model, *figures, error) : MUSTER_OK);
    return given->importance ? add_importance(self, &rows->engine, *figures, error) : MUSTER_OK;
}

muster_status command_eval(command *cmd, muster_error *error)
{
    const options *given = &cmd->options;
    char *names[] = {given->group != NULL ? given->group : given->by, given->by};
    const strings extras = {.items = names,
                            .count = (size_t)(given->group != NULL) + (given->by != NULL)};
    evaluating self = {
        .cmd = cmd, .segments = json_object(), .importance = {.seed = option_or(given->seed, 1)}};
    scorer rows = {0};
    json_t *figures = NULL;
    const scorer_sink sink = {.scope = given->weight != NULL ? ENCODE_WEIGHTS : ENCODE_LABELS,
                              .extras = &extras,
                              .compares_fallback = true,
                              .context = &self,
                              .commit = add_chunk};
    muster_status status = scoring_open(cmd, sink, &rows, error);
    if (status == MUSTER_OK) {
        status = evaluate(&self, &rows, &figures, error);
    }
    cmd->result = scorer_close(&rows, status, figures);
    evaluator_free(&self.evaluator);
    evaluator_free(&self.alone);
    pool_free(self.top.threads);
    top_measures_free(&self.top);
    recommender_close(&self.recommender);
    json_decref(self.segments);
    importance_free(&self.importance);
    return status;
}
