#include "commands/scoring.h"

#include "options/resolve.h"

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
    return scorer_open(out, &settings, error);
}

muster_status command_open_model(const command *cmd, model_use use, model *own, const model **out,
                                 muster_error *error)
{
    *out = cmd->loaded != NULL ? cmd->loaded : own;
    if (cmd->loaded != NULL) {
        return MUSTER_OK;
    }
    const muster_status status = model_open_for(own, cmd->operands.items[0], use, error);
    const char *last = cmd->operands.items[cmd->operands.count - 1];
    if (status != MUSTER_OK && cmd->operands.count > 1 &&
        path_exists(path_join(last, MODEL_FILE_NAME).text)) {
        return FAIL(error, status, "%s; %s is a run, and the run comes before the data",
                    error->text, last);
    }
    return status;
}

recommend_settings command_recommend_settings(const command *cmd)
{
    return (recommend_settings){.top = option_or(cmd->options.top, RECOMMEND_USUAL_TOP),
                                .includes_seen = cmd->options.include_seen,
                                .is_exact = cmd->options.exact};
}
