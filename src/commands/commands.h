/* The commands. Each has been given enough operands, and sets cmd->result if it succeeds. */
#ifndef MUSTER_COMMANDS_COMMANDS_H
#define MUSTER_COMMANDS_COMMANDS_H

#include "options/command.h"

MUST_USE muster_status command_train(command *cmd, muster_error *error);
MUST_USE muster_status command_predict(command *cmd, muster_error *error);
MUST_USE muster_status command_collect(command *cmd, muster_error *error);
MUST_USE muster_status command_recommend(command *cmd, muster_error *error);
MUST_USE muster_status command_eval(command *cmd, muster_error *error);
MUST_USE muster_status command_inspect(command *cmd, muster_error *error);
MUST_USE muster_status command_export(command *cmd, muster_error *error);
MUST_USE muster_status command_status(command *cmd, muster_error *error);
MUST_USE muster_status command_stop(command *cmd, muster_error *error);
MUST_USE muster_status command_serve(command *cmd, muster_error *error);
MUST_USE muster_status command_worker(command *cmd, muster_error *error);
MUST_USE muster_status command_server(command *cmd, muster_error *error);
MUST_USE muster_status command_run(command *cmd, muster_error *error);
MUST_USE muster_status command_keygen(command *cmd, muster_error *error);
MUST_USE muster_status command_join(command *cmd, muster_error *error);

#endif
