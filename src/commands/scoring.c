#include "commands/scoring.h"

#include "options/resolve.h"

/* Adds to a failure to open the model, if the operands are as in `predict data.csv run`. */
static muster_status explain_order(const command *cmd, muster_status status, muster_error *error)
{
    if (status != MUSTER_DAMAGED || cmd->operands.count < 2) {
        return status;
    }
    const char *last = cmd->operands.items[cmd->operands.count - 1];
    return path_exists(path_join(last, MODEL_FILE_NAME).text)
               ? FAIL(error, status, "%s; %s is a run, and the run comes before the data",
                      error->text, last)
               : status;
}

muster_status scoring_open(command *cmd, scorer_sink output, scorer *out, muster_error *error)
{
    link_settings link;
    TRY(resolve_link(cmd, &link, error));
    TRY(scorer_connect(out, &link, error));
    TRY(command_start_threads(cmd, error));
    const scorer_settings settings = {
        .model_name = cmd->operands.items[0],
        .loaded = cmd->loaded,
        .positive = cmd->options.positive,
        .weight = cmd->options.weight,
        .files = {.items = cmd->operands.items + 1, .count = cmd->operands.count - 1},
        .input = command_input_settings(cmd),
        .sink = output,
    };
    return explain_order(cmd, scorer_open(out, &settings, error), error);
}

muster_status command_open_model(const command *cmd, model_use use, model *own, const model **out,
                                 muster_error *error)
{
    *out = cmd->loaded != NULL ? cmd->loaded : own;
    return cmd->loaded != NULL
               ? MUSTER_OK
               : explain_order(cmd, model_open_for(own, cmd->operands.items[0], use, error), error);
}

recommend_settings command_recommend_settings(const command *cmd)
{
    return (recommend_settings){.top = option_or(cmd->options.top, RECOMMEND_USUAL_TOP),
                                .includes_seen = cmd->options.include_seen,
                                .is_exact = cmd->options.exact};
}
