/* `muster eval`: the measures of a model on labelled rows. */
#include "commands/commands.h"

#include "base/hash.h"
#include "commands/scoring.h"
#include "model/evaluation.h"

/* The sums must be taken in order, so no work is done on many threads. */
static muster_status add_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                               muster_error *error)
{
    for (size_t row = 0, good = 0; row < chunk->rows.count; row++) {
        if (chunk->rows.at[row].is_bad) {
            continue;
        }
        uint64_t group = 0;
        if (from->sink.extras != NULL) {
            span text = scan_text(chunk, row, scorer_extra_column(from, 0));
            TRY(cell_spell(schema_cell_rules(&from->layout), &text, &scored->text, error));
            group = XXH3_64bits(text.data, text.size);
        }
        TRY(evaluator_add(from->sink.context, scored->good.rows.at[good],
                          scored->good.logits.at + good, (row_place){.group = group}, error));
        good++;
    }
    return MUSTER_OK;
}

static muster_status evaluate(command *cmd, scorer *rows, evaluator *all, json_t **figures,
                              muster_error *error)
{
    evaluation scored;
    evaluator_reset(all, &(evaluator_settings){.heads = rows->model->heads,
                                               .head_count = 1,
                                               .has_groups = cmd->options.group != NULL});
    TRY(scorer_run(rows, error));
    if (!scorer_gets_scores(rows)) {
        return MUSTER_OK;
    }
    TRY(evaluator_finish(all, &scored, error));
    if (scored.rows == 0) {
        return FAIL(error, MUSTER_INVALID, "%s has no rows to evaluate",
                    input_name(&rows->input, 0));
    }
    if (scored.weight == 0) {
        return FAIL(error, MUSTER_INVALID, "the rows' weights add up to zero");
    }
    if (isnan(scored.heads[0].auc)) {
        const char *positive = rows->layout.positive;
        job_events_warn(&cmd->events, "every row has the same class, so there is no AUC%s%s",
                        positive != NULL ? "; the positive label is " : "",
                        positive != NULL ? positive : "");
    }
    *figures =
        head_evaluation_to_json(&scored.heads[0], rows->model->heads, cmd->options.group != NULL);
    return MUSTER_OK;
}

muster_status command_eval(command *cmd, muster_error *error)
{
    const strings group = {&cmd->options.group, 1};
    evaluator all = {0};
    scorer rows = {0};
    json_t *figures = NULL;
    const scorer_sink sink = {.scope = cmd->options.weight != NULL ? ENCODE_WEIGHTS : ENCODE_LABELS,
                              .extras = cmd->options.group != NULL ? &group : NULL,
                              .context = &all,
                              .commit = add_chunk};
    muster_status status = scoring_open(cmd, sink, &rows, error);
    if (status == MUSTER_OK) {
        status = evaluate(cmd, &rows, &all, &figures, error);
    }
    cmd->result = scorer_close(&rows, status, figures);
    evaluator_free(&all);
    return status;
}
