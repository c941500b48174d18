/* `predict` for a caller in this process: floats for each row, kept in memory. */
#include "commands/commands.h"

#include "commands/scoring.h"

/* Appends `width` floats for each row of the chunk: the next of `good`, or NaN for a bad row. */
static muster_status keep_rows(const scan_chunk *chunk, const float *good, size_t width,
                               f32_array *all, muster_error *error)
{
    TRY(ARRAY_RESERVE(all, all->count + chunk->rows.count * width, error));
    for (size_t row = 0; row < chunk->rows.count; row++) {
        for (size_t i = 0; i < width; i++) {
            all->at[all->count++] = chunk->rows.at[row].is_bad ? NAN : *good++;
        }
    }
    return MUSTER_OK;
}

/* Replaces the logits by the predictions. */
static muster_status predict_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                                   muster_error *error)
{
    engine_predict(&from->engine, &scored->good, engine_heads(&from->engine),
                   scored->good.logits.at);
    return MUSTER_OK;
}

static muster_status keep_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                                muster_error *error)
{
    command *cmd = from->sink.context;
    const size_t heads = engine_heads(&from->engine);
    TRY(keep_rows(chunk, scored->good.logits.at, heads, &cmd->outputs, error));
    TRY(ARRAY_RESERVE(&cmd->probabilities, heads > 1 ? cmd->outputs.count / heads : 0, error));
    for (f32_array *first = &cmd->probabilities;
         heads > 1 && first->count < cmd->outputs.count / heads; first->count++) {
        first->at[first->count] = cmd->outputs.at[first->count * heads];
    }
    return from->sink.explains
               ? keep_rows(chunk, scored->explained.contributions.at,
                           heads * explanation_width(&from->engine), &cmd->contributions, error)
               : MUSTER_OK;
}

muster_status command_collect(command *cmd, muster_error *error)
{
    const options *given = &cmd->options;
    if (given->out != NULL || given->keep.count > 0 || given->listen != NULL ||
        given->connect != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "a loaded model scores alone and into memory; --out, --keep, --listen and "
                    "--connect are for `muster predict`");
    }
    scorer rows = {0};
    const scorer_sink sink = {.scope = ENCODE_FEATURES,
                              .explains = given->explain != UNSET,
                              .context = cmd,
                              .work = predict_chunk,
                              .commit = keep_chunk};
    TRY(ARRAY_RESERVE(&cmd->outputs, 0, error));
    TRY(sink.explains ? ARRAY_RESERVE(&cmd->contributions, 0, error) : MUSTER_OK);
    muster_status status = scoring_open(cmd, sink, &rows, error);
    if (status == MUSTER_OK) {
        status = scorer_run(&rows, error);
    }
    cmd->result = scorer_close(&rows, status, NULL);
    return status;
}
