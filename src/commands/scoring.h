/* What the commands that score share. */
#ifndef MUSTER_COMMANDS_SCORING_H
#define MUSTER_COMMANDS_SCORING_H

#include "options/command.h"
#include "recommend/recommender.h"
#include "score/scorer.h"

/* Opens `out` for the model of the first operand and the files of the others. Close it even after a
 * failure. */
MUST_USE muster_status scoring_open(command *cmd, scorer_sink output, scorer *out,
                                    muster_error *error);

/* Points *out at the command's loaded model, or else opens that of the first operand in `own`.
 * Close `own`, which starts as all zeros, even after a failure. */
MUST_USE muster_status command_open_model(const command *cmd, model_use use, model *own,
                                          const model **out, muster_error *error);

/* What --top, --include-seen and --exact say. */
recommend_settings command_recommend_settings(const command *cmd);

#endif
